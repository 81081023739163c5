"""Lists the checks of the GPU dimension."""

from functools import partial
from typing import Any

from drover.health.check import HealthCheck
from drover.health.gpu import links, memory, performance, presence, readings, xids
from drover.health.gpu.evaluation import GpuEvaluator, ReadingT, evaluate_each_gpu
from drover.health.gpu.nvml import NVML
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension


def _per_gpu(name: str, kind: type[ReadingT], evaluate: GpuEvaluator[ReadingT]) -> HealthCheck[readings.NvmlSnapshot]:
    evaluate_all = partial(evaluate_each_gpu, kind=kind, evaluate=evaluate)
    return HealthCheck(name, Dimension.GPU, NVML, evaluate_all, nvidia_only=True)


GPU_CHECKS: tuple[HealthCheck[Any], ...] = (
    HealthCheck("presence", Dimension.GPU, NVML, presence.evaluate_presence, nvidia_only=True),
    HealthCheck("driver", Dimension.GPU, NVML, presence.evaluate_driver, nvidia_only=True),
    _per_gpu("recovery-action", readings.RecoveryAction, presence.evaluate_recovery_action),
    _per_gpu("temperature", readings.Temperature, performance.evaluate_temperature),
    _per_gpu("utilization", readings.Utilization, performance.evaluate_utilization),
    _per_gpu("power", readings.Power, performance.evaluate_power),
    _per_gpu("clocks", readings.Clocks, performance.evaluate_clocks),
    _per_gpu("ecc", readings.Ecc, memory.evaluate_ecc),
    _per_gpu("row-remap", readings.RowRemap, memory.evaluate_row_remap),
    _per_gpu("retired-pages", readings.RetiredPages, memory.evaluate_retired_pages),
    HealthCheck("nvlink", Dimension.GPU, NVML, links.evaluate_nvlink, nvidia_only=True),
    _per_gpu("fabric", readings.Fabric, links.evaluate_fabric),
    _per_gpu("pcie-link", readings.Pcie, links.evaluate_pcie_link),
    HealthCheck("xid", Dimension.GPU, KERNEL_LOG, xids.evaluate_xids, nvidia_only=True),
)
