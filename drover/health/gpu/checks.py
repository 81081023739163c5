"""The GPU dimension."""

from collections.abc import Callable
from functools import partial
from typing import Any

from drover.health.check import CheckContext, HealthCheck
from drover.health.gpu import links, memory, performance, presence, readings, xids
from drover.health.gpu.evaluation import GpuEvaluation, ReadingT, evaluate_each_gpu
from drover.health.gpu.nvml import NVML
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension


def _of_each_gpu(
    name: str, kind: type[ReadingT], judge: Callable[[ReadingT, str, CheckContext], GpuEvaluation]
) -> HealthCheck[readings.NvmlSnapshot]:
    return HealthCheck(name, Dimension.GPU, NVML, partial(evaluate_each_gpu, kind=kind, judge=judge), nvidia_only=True)


GPU_CHECKS: tuple[HealthCheck[Any], ...] = (
    HealthCheck("presence", Dimension.GPU, NVML, presence.evaluate_presence, nvidia_only=True),
    HealthCheck("driver", Dimension.GPU, NVML, presence.evaluate_driver, nvidia_only=True),
    _of_each_gpu("recovery-action", readings.RecoveryAction, presence.evaluate_recovery_action),
    _of_each_gpu("temperature", readings.Temperature, performance.evaluate_temperature),
    _of_each_gpu("utilization", readings.Utilization, performance.evaluate_utilization),
    _of_each_gpu("power", readings.Power, performance.evaluate_power),
    _of_each_gpu("clocks", readings.Clocks, performance.evaluate_clocks),
    _of_each_gpu("ecc", readings.Ecc, memory.evaluate_ecc),
    _of_each_gpu("row-remap", readings.RowRemap, memory.evaluate_row_remap),
    _of_each_gpu("retired-pages", readings.RetiredPages, memory.evaluate_retired_pages),
    HealthCheck("nvlink", Dimension.GPU, NVML, links.evaluate_nvlink, nvidia_only=True),
    _of_each_gpu("fabric", readings.Fabric, links.evaluate_fabric),
    _of_each_gpu("pcie-link", readings.Pcie, links.evaluate_pcie_link),
    HealthCheck("xid", Dimension.GPU, KERNEL_LOG, xids.evaluate_xids, nvidia_only=True),
)
