"""What a health check finds."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Annotated

from pydantic import BaseModel, Field

ReadingValue = str | int | float | bool | None


class State(StrEnum):
    """From the least cause for concern to the most."""

    SKIPPED = "skipped"  # it does not apply to this machine
    HEALTHY = "healthy"
    DEGRADED = "degraded"
    UNKNOWN = "unknown"  # it could not be read, which is never health and never a reason to repair
    FAILED = "failed"


class Remedy(StrEnum):
    """From the weakest."""

    NONE = "none"
    RESTART_APP = "restart-app"
    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"
    REPLACE = "replace"


class Dimension(StrEnum):
    GPU = "gpu"
    HARDWARE = "hardware"
    SYSTEM = "system"
    OTHERS = "others"


class XidClass(StrEnum):
    """From the mildest."""

    INFO = "info"
    APPLICATION = "application"
    RESET = "reset"
    REBOOT = "reboot"
    HARDWARE = "hardware"


class CheckResult(BaseModel):
    """A check gives one for each GPU where it is about GPUs, and else one for the machine."""

    check: Annotated[str, Field(max_length=60)]
    dimension: Dimension
    state: State
    summary: Annotated[str, Field(max_length=500)] = ""
    readings: Annotated[dict[str, ReadingValue], Field(max_length=64)] = {}
    gpu: Annotated[str, Field(max_length=100)] = ""  # its UUID, or its PCI address where that is all there is
    remedy: Remedy = Remedy.NONE
    fails_if_it_lasts: bool = False  # it is degraded only until then
    at: datetime

    @property
    def is_problem(self) -> bool:
        return self.state not in (State.HEALTHY, State.SKIPPED)


class HealthReport(BaseModel):
    node: str = ""
    boot_id: str = ""
    results: Annotated[list[CheckResult], Field(max_length=2000)] = []
    dimensions: dict[Dimension, State] = {}  # the worst state in each that was checked

    def summarised(self, *, faults_only: bool = False) -> "HealthReport":
        seen = {(each.dimension, each.state) for each in self.results}
        dimensions = {
            dimension: worst_state(state for of, state in seen if of is dimension) for dimension, _ in sorted(seen)
        }
        results = [each for each in self.results if each.is_problem] if faults_only else self.results
        return self.model_copy(update={"results": results, "dimensions": dimensions})


_ORDER = {state: rank for rank, state in enumerate(State)}


def remedy_rank(remedy: Remedy) -> int:
    return list(Remedy).index(remedy)


def worst_state(states: Iterable[State]) -> State:
    """Of nothing at all, nothing is known."""
    return max(states, key=_ORDER.__getitem__, default=State.UNKNOWN)
