"""Here `bench` is one lab with three real nodes, and `fleet` is a `RealFleet` on it: see tests/support/real_fleet.py.

These tests run in a pytest process of their own, because each worker of `pytest -n` would start such a lab.
"""

import os

import pytest

from drover.lab.real.needs import require_host
from drover.lab.running import Options, running_lab
from drover.model.errors import DroverError
from tests.support.fleet import POD_START
from tests.support.real_fleet import REAL_NODES, RealBench, RealFleet


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    """In CI, a test of this folder that is skipped for any reason fails."""
    report = yield
    if report.skipped and not hasattr(report, "wasxfail") and os.environ.get("CI") == "true":
        report.outcome, report.longrepr = "failed", f"CI must run the real-node tests. {report.longrepr[2]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def _real_nodes_can_run(request):
    try:
        require_host()
    except DroverError as error:
        pytest.skip(str(error))
    if hasattr(request.config, "workerinput"):
        pytest.skip("The real-node tests do not run under `pytest -n`. Run `make real`, or `pytest tests/real`.")


@pytest.fixture(scope="session")
async def bench(tmp_path_factory):
    options = Options(nodes=0, real_nodes=len(REAL_NODES), pod_start=POD_START, worker=False)
    async with running_lab(tmp_path_factory.mktemp("real"), options) as lab, RealBench.on(lab) as bench:
        await bench.remember_nodes()
        yield bench


@pytest.fixture
def fleet_class():
    return RealFleet
