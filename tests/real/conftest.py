"""Here `bench` is one lab with three real nodes, and `fleet` is a `RealFleet` on it: see tests/support/real_fleet.py.

These tests run in a pytest process of their own, because each worker of `pytest -n` would start such a lab.
"""

import pytest

from drover.lab.real.needs import require_host
from drover.lab.running import Options, running_lab
from drover.model.errors import DroverError
from tests.support.fleet import POD_START
from tests.support.real_fleet import REAL_NODES, RealBench, RealFleet, cannot_run


@pytest.fixture(scope="session", autouse=True)
def _real_nodes_can_run(request):
    """Where they cannot, every test here is skipped with the reason. In CI it fails."""
    try:
        require_host()
    except DroverError as error:
        reason = str(error)
    else:
        if not hasattr(request.config, "workerinput"):
            return
        reason = "The real-node tests do not run under `pytest -n`. Run `make real`, or `pytest tests/real`."
    cannot_run(reason)


@pytest.fixture(scope="session")
async def bench(tmp_path_factory):
    options = Options(nodes=0, real_nodes=len(REAL_NODES), pod_start=POD_START, worker=False)
    async with running_lab(tmp_path_factory.mktemp("real"), options) as lab, RealBench.on(lab) as bench:
        await bench.remember_nodes()
        yield bench


@pytest.fixture
def fleet_class():
    return RealFleet
