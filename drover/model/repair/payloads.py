"""The inputs and results of a recall's activities. Histories store them, so a new field needs a default."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

from drover.model.alerts.rules import AutomationRules
from drover.model.common.enums import Stage, StageMove
from drover.model.common.payloads import NodeInput
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Blocker
from drover.model.drain.results import DrainResult
from drover.model.health.payloads import ReadinessResult
from drover.model.health.results import Remedy
from drover.model.nodes.record import Recall, Surge
from drover.model.repair.requests import StageRequest


class OpenRecallInput(NodeInput):
    adopt_only: bool = False
    auto: bool | None = None  # None keeps the value in the Node's record.


class RecallSnapshot(BaseModel):
    stage: Stage  # Production also stands for a recall that someone else has ended.
    recall: Recall | None = None
    occupied_by: list[str] = []
    rules: AutomationRules | None = None  # Set only while Drover repairs the node automatically.
    stricken: list[str] = []  # The pods on failed GPUs. The name is stored.
    hindrance: str = ""  # What the automatic repair is waiting for. The name is stored.
    dead: bool = False  # The node cannot be drained, so it is rebooted with its pods in place.
    gist: str = ""  # A token that changes when the automatic repair has new work. The name is stored.

    @property
    def auto_repair(self) -> bool:
        return self.rules is not None


class RecallWatchInput(NodeInput):
    """A watch ends at `until`, when the node's stage or hold changes, or when an optional field becomes outdated."""

    stage: Stage
    until: datetime
    occupied_by: list[str] | None = None
    order: DrainInput | None = None  # A blocked drain, planned again to see if `blockers` remain. The name is stored.
    blockers: list[Blocker] = []
    gist: str | None = None  # The snapshot's change token. The name is stored.
    rules: AutomationRules | None = None
    quiet: bool = False  # Notify nobody of the blockers, for example because a permission will soon override them.


class StageChangeInput(NodeInput):
    key: str
    move: StageMove
    request: StageRequest
    gate: ReadinessResult | None = None  # Set for the move to production.


class RecallProgress(NodeInput):
    """What a recall carries through a continue-as-new. Everything else is read from the Node."""

    emptied: DrainResult | None = None  # The result of the last completed drain. The name is stored.
    returning: list[str] = []  # The UIDs of workloads whose pods could come back to the node after an eviction.
    failed_drains: int = 0
    announced: bool = False  # People were notified of the recall, so they are also notified of its end.
    evicted: list[str] = []  # The pods on failed GPUs that a blocked drain has already tried to evict.
    refused_requests: int = 0
    last_refusal: Blocker | None = None


class NextAction(StrEnum):
    REMEDIATE = "treat"
    CHECK = "check"
    RETURN = "return"
    WAIT = "wait"
    NEEDS_PERSON = "person"


class RemediationDecision(BaseModel):
    next: NextAction
    why: str = ""
    remedy: Remedy = Remedy.NONE
    gpus: list[str] = []
    faults: list[str] = []  # The signatures of the faults that the remediation is for.
    successor: Surge | None = None  # The replacement node. The name is stored.


class DecisionInput(NodeInput):
    key: str
    rules: AutomationRules
    gate: ReadinessResult | None = None


class RemediationInput(NodeInput):
    key: str
    advice: RemediationDecision  # The remediation that was chosen. The name is stored.
    failure: Blocker | None = None
