"""Here `bench` is one lab with three real nodes, and `fleet` is a `RealFleet` on it: see tests/support/real_fleet.py.

The lab lasts for one module, so that it takes no processor from the tests that follow.
"""

import os
from pathlib import Path

import pytest

from drover.lab.real.prerequisites import require_host
from drover.lab.runtime.running import LabOptions, running_lab
from drover.model.common.errors import DroverError
from tests.support.fleet import POD_START
from tests.support.real_fleet import REAL_NODES, RealFleet, SharedRealLab


def pytest_collection_modifyitems(items):
    """These tests mostly wait. Put first, they all go to one worker of `pytest -n`, while the others use the cores."""
    items.sort(key=lambda item: item.path.parent != Path(__file__).parent)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    """In CI, a test of this folder that is skipped for any reason fails."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"CI must run the real-node tests. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _real_nodes_can_run():
    try:
        require_host()
    except DroverError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="module")
async def bench(tmp_path_factory):
    options = LabOptions(nodes=0, real_nodes=len(REAL_NODES), pod_start=POD_START, worker=False)
    async with running_lab(tmp_path_factory.mktemp("real"), options) as lab, SharedRealLab.on(lab) as bench:
        await bench.remember_nodes()
        yield bench


@pytest.fixture
def fleet_class():
    return RealFleet
