"""The inputs and results of the health runbooks and their activities."""

from datetime import datetime, timedelta
from typing import Annotated, ClassVar

from pydantic import BaseModel, BeforeValidator, Field

from drover.model.common.config_base import ONE_OR_MORE
from drover.model.common.errors import ExitCode
from drover.model.common.payloads import NodeInput
from drover.model.common.requests import NodeRequest, NotAnOption, OperationRequest, strip_and_lower
from drover.model.common.results import NodeResult, Result
from drover.model.common.text import fingerprint
from drover.model.health.results import CheckResult, State
from drover.model.repair.state import Fault


class CheckRequest(NodeRequest):
    only: Annotated[list[Annotated[str, BeforeValidator(strip_and_lower)]], Field(max_length=60), ONE_OR_MORE] = []
    automatic: NotAnOption[bool] = False  # No person asked for the check.

    @property
    def is_unattended(self) -> bool:
        return self.automatic and not self.dry_run

    @property
    def key(self) -> str:
        return f"{self.node}-{fingerprint(','.join(self.only))}" if self.only else self.node


class SweepRequest(OperationRequest):
    default_field: ClassVar[str] = "group"
    example: ClassVar[str] = '{} or {"group": "h100"}'

    group: Annotated[str, Field(max_length=63), BeforeValidator(strip_and_lower)] = ""  # Empty means every group.

    @property
    def subject(self) -> str:
        return self.group or "fleet"


class HealthCheckInput(NodeInput):
    only: list[str] = []
    dry_run: bool = False


class NodeHealth(NodeResult):
    state: State
    results: list[CheckResult] = []

    @property
    def exit_code(self) -> ExitCode:
        return ExitCode.FAILED if self.state in (State.FAILED, State.UNKNOWN) else ExitCode.DONE


class SweepShardInput(BaseModel):
    group: str = ""
    index: int = 0
    of: int = 1  # The number of shards.
    dry_run: bool = False


class SweepResult(Result):
    nodes: dict[State, int] = {}
    changed: int = 0  # The number of nodes whose conditions were updated.
    troubles: list[str] = []  # Describes up to 50 unhealthy nodes, the worst first. The name is stored.


class ReadinessGateInput(NodeInput):
    attempt: str
    until: datetime | None = None
    failed_within: timedelta | None = None  # A failed check is retried only for this long after the boot.
    checks_only: bool = False  # Skip the validation pod.
    number: int = 0  # How many times the activity has already returned to report progress.
    waiting_for: list[str] = []


class ReadinessResult(BaseModel):
    """The node has passed if `findings` and `waiting_for` are both empty."""

    boot_id: str
    by_agent: bool
    findings: list[str] = []
    faults: list[Fault] = []  # The checks that failed.
    warnings: list[str] = []
    waiting_for: list[str] = []
    validated: bool = False  # A validation pod was started.
    final: bool = False  # The validation pod failed, so polling again cannot change the result.
    untested: bool = False  # The validation pod failed before it had tested anything.
