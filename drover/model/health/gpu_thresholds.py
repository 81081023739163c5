"""The thresholds of the GPU checks and the kernel log."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ConfigModel
from drover.model.common.durations import Duration

MAX_NVML_DEADLINE = timedelta(seconds=60)

_Span = Annotated[Duration, Field(le=timedelta(days=7))]
_Count = Annotated[int, Field(ge=1)]


class GpuThresholds(ConfigModel):
    nvml_deadline: Annotated[Duration, Field(le=MAX_NVML_DEADLINE)] = timedelta(seconds=15)
    """The timeout for reading all the GPUs. NVML starts slowly without persistence mode."""
    startup_grace: _Span = timedelta(minutes=10)
    """How long after boot a driver or fabric that is not up yet counts as unknown instead of failed."""
    driver_grace: _Span = timedelta(minutes=10)
    """How long the driver or the fabric may be unavailable later, as happens during an upgrade."""
    driver_version: Annotated[str, Field(pattern=r"^([0-9]+(\.[0-9]+)*)?$")] = ""
    """The expected driver version, or a prefix of it: `570` or `"570.86.15"`. Default: any."""
    too_hot_for: _Span = timedelta(minutes=9)
    """How long a GPU may stay at its slowdown temperature before it fails. The default spans three sweeps."""
    busy_percent: Annotated[int, Field(ge=1, le=100)] = 90
    """A GPU with no process counts as stuck at this utilization or above."""
    busy_for: _Span = timedelta(minutes=4)
    """How long that utilization must last, because a job that has just ended leaves a high reading behind."""
    idle_memory_mib: _Count = 1024
    """A GPU with more memory in use has a process, though the probe may not be allowed to see it."""
    power_limit_watts: _Count | None = None
    """The lowest power limit that is expected. Default: the card's own."""
    slowed_for: _Span = timedelta(minutes=6)
    """A GPU has failed when the time between readings that both showed a hardware slowdown adds up to this."""
    slowed_within: _Span = timedelta(minutes=10)
    """How far back slowdowns are added up."""
    require_ecc: bool = True
    """Whether a GPU that has ECC and has it switched off is degraded."""
    retired_pages: _Count = 60
    """A GPU fails when it has this many retired pages."""
    nvlinks: Annotated[int, Field(ge=0, le=64)] | None = None
    """The number of active NVLinks expected on each GPU. Set it to catch links that never came up. Default: the most
    seen in this boot."""
    nvlink_errors: _Count = 100
    """A GPU is degraded after this many new NVLink errors within `errors_within`."""
    pcie_width: Annotated[int, Field(ge=1, le=32)] | None = None
    """The number of PCIe lanes expected for each GPU. Default: the most that the card and its slot support."""
    pcie_replays: _Count = 100
    """A GPU is degraded after this many new PCIe replays within `errors_within`."""
    errors_within: _Span = timedelta(hours=1)
    """How long a rise in an error counter, or an Xid that no table lists, is still reported."""
    kernel_log: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)] = "/dev/kmsg"
    """The path of the kernel log. A change has no effect once the log has been opened."""
    driver_version_file: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)] = "/proc/driver/nvidia/version"
    """The file in which the kernel module reports its version."""
