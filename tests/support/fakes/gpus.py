"""A machine whose GPU readings and clock a test sets."""

from dataclasses import replace

from drover.health.checks import GPU_CHECKS
from drover.health.runner import CheckRunner
from drover.lab.agents.gpu_readings import gpu_readings
from drover.model.health.rules import CheckConfig, HealthThresholds


class FakeGpuMachine:
    def __init__(self, *faults, gpus=2, **limits):
        self.readings = gpu_readings("gpu-1", gpus, faults)
        self.now = 7200.0
        self.brief = CheckConfig(gpus=gpus, limits=HealthThresholds.model_validate(limits))
        self._runner = CheckRunner(GPU_CHECKS, self)

    async def read(self, source, brief):
        return self.readings[source.name]

    def boot_id(self):
        return "boot-1"

    def uptime(self):
        return self.now

    def vendor(self):
        return None

    def set(self, kind, **values):
        """Change a reading of the first GPU."""
        parts = self.readings["nvml"].gpus[0].parts
        parts[kind] = replace(parts[kind], **values)

    async def results(self, *only, after=0):
        self.now += after
        return (await self._runner.run_checks(self.brief.model_copy(update={"only": only}))).results

    async def verdict(self, check, after=0):
        first = (await self.results(check, after=after))[0]
        return f"{first.state} {first.remedy}".removesuffix(" none")


def unhealthy_checks(results):
    return {result.check: (result.state, result.remedy) for result in results if result.state in ("degraded", "failed")}
