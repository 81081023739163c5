"""What a check is made of: a source, which reads the machine, and one small function that judges the reading."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from drover.model.health.results import Dimension, ReadingValue, Remedy, State
from drover.model.health.rules import CheckConfig, HealthThresholds

Value = TypeVar("Value")
Readings = dict[str, ReadingValue]


class NotApplicable(Exception):
    """There is no such thing on this machine, so its checks are skipped. The message says what."""


class Unreadable(Exception):
    """It should be there and cannot be read, so its checks are unknown. The message says why."""


@dataclass
class Host:
    """The machine that is read. One lasts as long as its agent."""

    root: Path = Path("/")  # where its file system is mounted, /proc, /sys and /dev included
    limits: HealthThresholds = field(default_factory=HealthThresholds)  # for the paths and addresses in them
    source_state: dict[str, Any] = field(default_factory=dict)  # what a source keeps between reads, under its own name

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def boot_id(self) -> str:
        try:
            return self.path("/proc/sys/kernel/random/boot_id").read_text(errors="replace").strip()
        except OSError:
            return ""


@dataclass(frozen=True, eq=False)
class CheckSource(Generic[Value]):
    """`read` blocks, and runs in a thread. It is read once for all the checks that use it, and judges nothing."""

    name: str
    read: Callable[[Host], Value]
    timeout_seconds: float = 5  # after which its checks are unknown


@dataclass(frozen=True)
class CheckContext:
    config: CheckConfig
    uptime: float  # seconds since the machine booted
    history: dict[Any, Any]  # this check's own, for counts that rise and faults that last; gone after a reboot

    @property
    def limits(self) -> HealthThresholds:
        return self.config.limits


@dataclass(frozen=True, slots=True)
class CheckFinding:
    state: State
    summary: str = ""
    readings: Readings = field(default_factory=dict)
    remedy: Remedy = Remedy.NONE
    gpu: str = ""
    fails_if_it_lasts: bool = False  # it is degraded only until then


@dataclass(frozen=True)
class HealthCheck(Generic[Value]):
    name: str
    dimension: Dimension
    source: CheckSource[Value]
    # This yields at least one finding, and changes nothing except `context.history`.
    evaluate: Callable[[Value, CheckContext], Iterable[CheckFinding]]
    nvidia_only: bool = False  # skipped on a machine that is known to have another vendor's GPUs, or none
