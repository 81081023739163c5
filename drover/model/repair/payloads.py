"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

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
    auto: bool | None = None  # None: as the Node says


class RecallSnapshot(BaseModel):
    stage: Stage
    recall: Recall | None = None
    occupied_by: list[str] = []
    rules: AutomationRules | None = None  # while it repairs itself
    stricken: list[str] = []
    hindrance: str = ""  # what its repair waits for
    dead: bool = False  # it cannot be drained, and is to be rebooted as it is
    gist: str = ""  # changes when there is something new for its repair to do


class RecallWatchInput(NodeInput):
    """Watches a recalled node until there is something to do."""

    stage: Stage
    until: datetime
    occupied_by: list[str] | None = None  # also end when this changes
    order: DrainInput | None = None  # also end when its blockers are no longer `blockers`
    blockers: list[Blocker] = []
    gist: str | None = None  # also end when this changes
    rules: AutomationRules | None = None  # or these do
    quiet: bool = False  # a permission that gets it past its blockers is on its way


class StageChangeInput(NodeInput):
    key: str
    move: StageMove
    request: StageRequest
    gate: ReadinessResult | None = None  # for `production`


class RecallProgress(NodeInput):
    """What a recall takes into its next run. All else is read from the Node."""

    emptied: DrainResult | None = None
    returning: list[str] = []
    failed_drains: int = 0
    announced: bool = False  # people were told of it, and so hear how it ends
    evicted: list[str] = []  # stricken pods that a blocked drain has tried to evict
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
    faults: list[str] = []  # signatures of those that it treats
    successor: Surge | None = None


class DecisionInput(NodeInput):
    key: str
    rules: AutomationRules
    gate: ReadinessResult | None = None


class RemediationInput(NodeInput):
    key: str
    advice: RemediationDecision
    failure: Blocker | None = None
