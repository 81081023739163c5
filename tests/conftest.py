"""Starts one lab for each pytest process, and a fresh fleet with invariant checks for each test that asks for one."""

import gc
import os
from contextlib import suppress
from pathlib import Path

import pytest

from drover.lab.runtime.running import LabOptions, running_lab
from tests.support.fleet import NODES, POD_START, LabFleet
from tests.support.node_owners import node_owners
from tests.support.processes.garbage import collect_garbage_less_often
from tests.support.shared_lab import SharedLab

# Several labs share the cores. Their Go servers use less CPU with one thread each, and fewer garbage collections.
os.environ |= {"GOMAXPROCS": "1", "GOGC": "400"}
# These turn off features that cost CPU and that no test observes. Labs that a test starts for itself keep them.
LEAN_FLAGS = {
    "kube-apiserver": ["--enable-priority-and-fairness=false"],  # no test has enough load for a request to be queued
    "kube-controller-manager": ["--controllers=*,-ttl-controller"],  # it writes a hint for the kubelet to each node
}
TIMER_SLACK_NS = 5_000_000


def pytest_configure(config):
    collect_garbage_less_often()
    # Linux divides the CPU by session. Each server has its own, so the tests would starve if they all shared one.
    if hasattr(config, "workerinput"):
        os.setsid()
    # The labs' processes inherit both settings. Timers that are due together then fire together, and a process that
    # wakes does not preempt another. That avoids most context switches, and about 15% of the processor time.
    with suppress(OSError):  # some sandboxes allow neither
        Path("/proc/self/timerslack_ns").write_text(str(TIMER_SLACK_NS))
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def pytest_collection_finish():
    gc.freeze()  # the SDKs' objects would otherwise be walked by every full collection


@pytest.fixture(scope="session")
async def bench(tmp_path_factory):
    options = LabOptions(nodes=len(NODES), pod_start=POD_START, worker=False, flags=LEAN_FLAGS)
    async with running_lab(tmp_path_factory.mktemp("lab"), options) as lab, SharedLab.on(lab) as bench:
        yield bench


@pytest.fixture
def fleet_class():
    return LabFleet


@pytest.fixture
async def fleet(bench, fleet_class, request, tmp_path):
    async with fleet_class.on(bench, tmp_path) as fleet:
        yield fleet
        await fleet.verify(test_passed=request.node.stash.get(_PASSED, False))


@pytest.fixture
async def owners(fleet):
    """Run Karpenter and Cluster API, as tests/support/node_owners.py shows, until after the fleet's final checks."""
    return await fleet.enter(node_owners(fleet))


_PASSED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if call.when == "call":
        item.stash[_PASSED] = report.passed
    fleet = (getattr(item, "funcargs", None) or {}).get("fleet")
    if report.failed and fleet:
        report.sections += fleet.post_mortem()
    return report
