import pytest

from drover.health.checks import HOST_CHECKS
from drover.health.kernel.log import KERNEL_LOG, KernelEvents
from drover.health.runner import CheckRunner
from drover.lab.agents.host_readings import HOST_FAULTS, host_readings
from drover.model.health.rules import CheckConfig

TROUBLE = {
    "disk-full": {"disk-space": "degraded"},
    "disk-read-only": {"disk-writable": "failed"},
    "infiniband-down": {"infiniband": "degraded"},
    "memory-error": {"memory-errors": "failed"},
    "kubelet-down": {"kubelet": "failed"},
    "runtime-down": {"runtime": "degraded"},
    "gpu-missing": {"pci-gpus": "failed"},
    "xid-79": {"pci-gpus": "failed"},
    "overheat": {},
}


class Simulated:
    def __init__(self):
        self.faults, self.now = [], 0
        self._examiner = CheckRunner(HOST_CHECKS, self)

    async def read(self, source, brief):
        reading = KernelEvents() if source is KERNEL_LOG else host_readings(8, self.faults)[source.name]
        if isinstance(reading, Exception):
            raise reading
        return reading

    def boot_id(self):
        return "first"

    def uptime(self):
        return self.now

    def vendor(self):
        return None

    async def results(self):
        return (await self._examiner.run_checks(CheckConfig(gpus=8))).results

    async def trouble(self):
        return {
            result.check: result.state for result in await self.results() if result.state not in ("healthy", "skipped")
        }


@pytest.mark.parametrize("fault", sorted({*HOST_FAULTS, *TROUBLE}))
async def test_a_simulated_fault_shows_in_its_own_check_until_it_is_cleared(fault):
    machine = Simulated()
    machine.faults = [fault]
    assert await machine.trouble() == TROUBLE[fault]
    machine.faults = []
    assert await machine.trouble() == {}


@pytest.mark.parametrize("fault", HOST_FAULTS)
async def test_a_degraded_check_says_whether_it_fails_if_it_lasts(fault):
    machine = Simulated()
    await machine.trouble()
    machine.faults = [fault]
    [first] = [result for result in await machine.results() if result.is_problem]
    for _ in range(5):
        machine.now += 240
        later = await machine.trouble()
    assert first.fails_if_it_lasts == (first.state == "degraded" and later[first.check] == "failed")
    assert first.fails_if_it_lasts == (fault in ("infiniband-down", "runtime-down"))
