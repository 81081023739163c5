"""The GPU dimension."""

from collections.abc import Callable
from functools import partial
from typing import Any

from drover.health.check import Check, Context
from drover.health.gpu import links, load, memory, presence, readings, xids
from drover.health.gpu.nvml import NVML
from drover.health.gpu.verdicts import Part, Verdict, each_gpu
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension


def _of_each_gpu(name: str, kind: type[Part], judge: Callable[[Part, str, Context], Verdict]) -> Check[readings.Nvml]:
    return Check(name, Dimension.GPU, NVML, partial(each_gpu, kind=kind, judge=judge), nvidia_only=True)


GPU_CHECKS: tuple[Check[Any], ...] = (
    Check("presence", Dimension.GPU, NVML, presence.presence, nvidia_only=True),
    Check("driver", Dimension.GPU, NVML, presence.driver, nvidia_only=True),
    _of_each_gpu("recovery-action", readings.Recovery, presence.recovery_action),
    _of_each_gpu("temperature", readings.Temperature, load.temperature),
    _of_each_gpu("utilization", readings.Utilization, load.utilization),
    _of_each_gpu("power", readings.Power, load.power),
    _of_each_gpu("clocks", readings.Clocks, load.clocks),
    _of_each_gpu("ecc", readings.Ecc, memory.ecc),
    _of_each_gpu("row-remap", readings.RowRemap, memory.row_remap),
    _of_each_gpu("retired-pages", readings.RetiredPages, memory.retired_pages),
    Check("nvlink", Dimension.GPU, NVML, links.nvlink, nvidia_only=True),
    _of_each_gpu("fabric", readings.Fabric, links.fabric),
    _of_each_gpu("pcie-link", readings.Pcie, links.pcie_link),
    Check("xid", Dimension.GPU, KERNEL_LOG, xids.xid, nvidia_only=True),
)
