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
    """For reading all the GPUs. Without persistence mode NVML starts slowly."""
    startup_grace: _Span = timedelta(minutes=10)
    """After boot, while a driver or a fabric that is not up yet is unknown, not failed."""
    driver_grace: _Span = timedelta(minutes=10)
    """How long the driver or the fabric may be away later, as they are during an upgrade."""
    driver_version: Annotated[str, Field(pattern=r"^([0-9]+(\.[0-9]+)*)?$")] = ""
    """The version that is expected, or its first parts: `570` or `"570.86.15"`. Default: any."""
    too_hot_for: _Span = timedelta(minutes=9)
    """At the temperature where the GPU slows itself, until it has failed. The default spans three sweeps."""
    busy_percent: Annotated[int, Field(ge=1, le=100)] = 90
    """From this utilization, a GPU with no process is stuck."""
    busy_for: _Span = timedelta(minutes=4)
    """How long it must have been so. A job that has just ended leaves a high reading behind."""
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
    """With this many, a GPU has failed."""
    nvlinks: Annotated[int, Field(ge=0, le=64)] | None = None
    """Active links of each GPU. Set it to catch links that never came up. Default: the most that it has had in this
    boot."""
    nvlink_errors: _Count = 100
    """New errors within `errors_within` that make a GPU degraded."""
    pcie_width: Annotated[int, Field(ge=1, le=32)] | None = None
    """Lanes of each GPU. Default: the most that the card and its slot can do."""
    pcie_replays: _Count = 100
    """New replays within `errors_within` that make a GPU degraded."""
    errors_within: _Span = timedelta(hours=1)
    """How long a count that rose, or an Xid that no table lists, stays visible."""
    kernel_log: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)] = "/dev/kmsg"
    """Where the kernel's records are read. It counts when the log is first opened."""
    driver_version_file: Annotated[str, Field(pattern=r"^/[^\x00]*$", max_length=4096)] = "/proc/driver/nvidia/version"
    """Where the kernel module gives its version."""
