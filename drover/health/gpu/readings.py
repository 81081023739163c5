"""NVML's readings. A value is None if the GPU or the driver does not report it.
The child process sends each reading by its class name, and its field names become the keys of a check's readings."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class NvmlFailure:
    code: int
    text: str


@dataclass(frozen=True)
class NvmlDriver:
    version: str | None
    gpus: int


@dataclass(frozen=True)
class GpuIdentity:
    uuid: str
    pci: str | None = None
    model: str | None = None
    persistent: bool | None = None
    mig_devices: str | None = None  # Their UUIDs, separated by spaces.


@dataclass(frozen=True)
class RecoveryAction:
    action: int | None = None


@dataclass(frozen=True)
class Temperature:
    celsius: int | None = None
    max_celsius: int | None = None
    slowdown_celsius: int | None = None
    memory_celsius: int | None = None
    memory_max_celsius: int | None = None
    margin: int | None = None  # The degrees left below the maximum.
    slowdown_margin: int | None = None  # The margin at which the GPU is throttled.


@dataclass(frozen=True)
class Utilization:
    percent: int | None = None
    memory_used_mib: int | None = None
    memory_total_mib: int | None = None
    processes: int | None = None


@dataclass(frozen=True)
class Power:
    watts: int | None = None
    limit_watts: int | None = None
    default_limit_watts: int | None = None


@dataclass(frozen=True)
class Clocks:
    reasons: int | None = None  # A bit mask of the causes of throttling.
    sm_mhz: int | None = None
    memory_mhz: int | None = None


@dataclass(frozen=True)
class Ecc:
    enabled: bool | None = None
    uncorrected: int | None = None  # Counted since the driver was loaded or the GPU was reset.
    sram_threshold_exceeded: bool | None = None


@dataclass(frozen=True)
class RowRemap:
    corrected: int | None = None
    uncorrected: int | None = None
    pending: bool | None = None
    failed: bool | None = None


@dataclass(frozen=True)
class RetiredPages:
    pages: int | None = None
    pending: bool | None = None


@dataclass(frozen=True)
class NvLink:
    links: int | None = None
    active: int | None = None
    errors: int | None = None
    mig: bool = False


@dataclass(frozen=True)
class Fabric:
    state: int | None = None
    status: int | None = None
    health: int | None = None


@dataclass(frozen=True)
class Pcie:
    width: int | None = None
    max_width: int | None = None
    generation: int | None = None
    replays: int | None = None


@dataclass(frozen=True)
class GpuReadings:
    index: int  # This shifts when a GPU is lost.
    parts: dict[type, object] = field(default_factory=dict)  # Each reading, or its NvmlFailure, by the reading's class.

    @property
    def identity(self) -> GpuIdentity | None:
        identity = self.parts.get(GpuIdentity)
        return identity if isinstance(identity, GpuIdentity) else None


@dataclass(frozen=True)
class NvmlSnapshot:
    driver: NvmlDriver | NvmlFailure | None = None
    gpus: tuple[GpuReadings, ...] = ()
    module_version: str | None = None
    incomplete_reason: str = ""  # Why some readings are missing.
    hung: bool = False
    passed_through: int = 0  # The number of GPUs that are bound to VFIO for virtual machines. NVML cannot see them.
    only_passed_through: bool = False
