"""The parts of a health check: a source that reads the machine, and a function that evaluates the reading."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Generic, TypeVar

from drover.model.health.results import Dimension, ReadingValue, Remedy, State
from drover.model.health.rules import CheckConfig, HealthThresholds

Value = TypeVar("Value")
Readings = dict[str, ReadingValue]


class NotApplicable(Exception):
    """The machine does not have this component, so its checks are skipped. The message names the component."""


class Unreadable(Exception):
    """A component that should exist cannot be read, so its checks are unknown. The message gives the cause."""


@dataclass
class Host:
    """The machine that the checks read. An agent keeps one instance for its whole life."""

    root: Path = Path("/")  # Where the host's file system is mounted, including /proc, /sys and /dev.
    limits: HealthThresholds = field(default_factory=HealthThresholds)  # Sources take paths and addresses from these.
    source_state: dict[str, Any] = field(default_factory=dict)  # What each source keeps between reads, by its name.

    def path(self, absolute: str) -> Path:
        return self.root / absolute.lstrip("/")

    def boot_id(self) -> str:
        try:
            return self.path("/proc/sys/kernel/random/boot_id").read_text(errors="replace").strip()
        except OSError:
            return ""


@dataclass(frozen=True, eq=False)
class CheckSource(Generic[Value]):
    """A reader that runs once for all the checks that use it. `read` may block, because it runs in a thread."""

    name: str
    read: Callable[[Host], Value]
    timeout_seconds: float = 5  # If a read takes longer, its checks are unknown.


@dataclass(frozen=True)
class CheckContext:
    config: CheckConfig
    uptime: float  # In seconds.
    history: dict[Any, Any]  # This check's own state between runs, such as counters. A reboot clears it.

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
    fails_if_it_lasts: bool = False  # The finding is degraded now, and becomes failed if the fault persists.


@dataclass(frozen=True)
class HealthCheck(Generic[Value]):
    name: str
    dimension: Dimension
    source: CheckSource[Value]
    # This returns one finding or several, and changes nothing except `context.history`.
    evaluate: Callable[[Value, CheckContext], CheckFinding | Iterable[CheckFinding]]
    nvidia_only: bool = False  # Skip the check on a machine that is known to have another vendor's GPUs, or none.
