"""One Temporal server for each pytest process, and a worker with fake activities for each test."""

import pytest
from temporalio.client import Client

from drover.servers.temporal import running_temporal
from drover.temporal.converter import DATA_CONVERTER
from tests.support.runbooks.groups import FakePool
from tests.support.runbooks.harness import Runbooks
from tests.support.runbooks.recalls import FakeRecalledNode

# By default a timer may fire a second late, and a run lasts a second at least before it continues as new.
_NO_DELAYS = ('history.timerProcessorMaxTimeShift="10ms"', 'history.workflowIdReuseMinimalInterval="0s"')
# No test here lists workflows, so the server need not keep its index of them up to date.
_NO_INDEXING = ("history.visibilityTaskBatchSize=1", "history.visibilityProcessorMaxPollRPS=1")


@pytest.fixture(scope="session")
async def temporal_without_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("temporal")
    async with running_temporal(folder, dynamic_config=(*_NO_DELAYS, *_NO_INDEXING)) as server:
        yield server.address


@pytest.fixture(scope="session")
def temporal_address(request):
    if any("bench" in test.fixturenames for test in request.session.items):
        return request.getfixturevalue("bench").lab.temporal_address
    return request.getfixturevalue("temporal_without_lab")


@pytest.fixture(scope="session")
async def temporal_client(temporal_address):
    return await Client.connect(temporal_address, data_converter=DATA_CONVERTER)


@pytest.fixture
async def runbooks(temporal_client, request):
    """A test module lists the activities that it expects, with their usual answers, in `FAKES`."""
    async with Runbooks.running(temporal_client, getattr(request.module, "FAKES", {})) as runbooks:
        yield runbooks


@pytest.fixture
def pool(runbooks):
    return FakePool(runbooks)


@pytest.fixture
def node(runbooks):
    return FakeRecalledNode(runbooks)
