"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

from datetime import datetime, timedelta
from typing import Literal

from pydantic import BaseModel

from drover.model.alerts.rules import AutomationRules
from drover.model.common.enums import Allow, Policy, Stage, StageMove
from drover.model.common.requests import StageRequest
from drover.model.common.results import DrainResult
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Blocker, Move, Plan
from drover.model.jobs.job import Gauge, Job, Outage
from drover.model.nodes.record import Entry, MachineRef, NodeRef, Operation, Recall, Surge
from drover.model.repair.state import Fault


class Lookup(BaseModel):
    name: str
    operation: Operation
    asks: list[str] = []  # the permissions that the request uses
    automatic: bool = False
    patient: bool = False  # with a cluster that is out of reach


class Mandate(BaseModel):
    """Which operation acts, and on whose word."""

    operation: Operation
    reason: str = ""
    by: str = ""
    patient: bool = False  # as its lookup was
    revision: str = ""  # of its node or groups, when they were looked up

    def entry(self, key: str, action: str, detail: str, at: datetime, by: str | None = None) -> Entry:
        return self.operation.entry(f"{self.operation.key}-{key}", action, detail, at, self.by if by is None else by)


class Target(Mandate):
    node: NodeRef


class Step(BaseModel):
    target: Target


class HoldChange(Step):
    dry_run: bool = False


class DrainOrder(Step):
    attempt: str  # a recall may drain more than once
    policy: Literal[Policy.GRACEFUL, Policy.EVICT]
    allow: list[Allow] = []
    alongside: list[str] = []
    returning: list[str] = []
    takes_hold: bool = True  # a recall has its own
    deadline: datetime
    surge: bool | None = None
    urgent: bool = False
    automatic: bool = False
    force: bool = False
    down_to: int | None = None
    idle_only: bool = False
    but_for: str = ""
    awaited_window: bool = False
    notice: bool = False
    stricken: list[str] = []  # the pods whose own GPU has failed
    stricken_only: bool = False  # the others stay, as something blocks them

    @property
    def releases(self) -> bool:
        return self.target.operation.type == RELEASE_NODE


class Admission(BaseModel):
    """One of these. With a plan that has no blocker and buys no node, the node is claimed and a slot is taken."""

    plan: Plan | None = None
    waiting_for: Operation | None = None  # that is using the node
    window_opens: datetime | None = None
    queued: list[str] = []  # the node is claimed, and this is what it waits for


class MachineStep(BaseModel):
    order: DrainOrder
    machine: MachineRef


class Boot(MachineStep):
    gpus: dict[str, int] = {}  # by resource name, what the node must offer again
    gated: bool = False  # it must also pass its checks
    number: int = 0
    waiting_for: list[str] = []


class SurgeCheck(Step):
    surge: Surge


class HaltWait(BaseModel):
    operation: Operation
    group: str = ""  # whose size it is changing


class SurgeNote(Step):
    bought: str


class Round(Step):
    """The pods move in rounds, and between two the workflow takes note of how far they are."""

    order: DrainOrder
    moves: list[Move]
    jobs: list[Job] = []
    gauges: dict[str, Gauge] = {}
    started: datetime
    number: int = 0
    waiting_for: list[str] = []
    done: int = 0
    troubled_since: dict[str, float] = {}
    overtime_until: datetime | None = None
    cutovers: dict[str, CutoverResult] = {}  # by pod UID
    cutover_seconds: float = 0  # by which cutovers have put the deadline off
    cutover_seen_at: float = 0  # up to when that has been counted


class RoundReport(BaseModel):
    waiting_for: list[str] = []
    done: int = 0
    troubled_since: dict[str, float] = {}
    overtime_until: datetime | None = None
    gauges: dict[str, Gauge] = {}
    cutovers: dict[str, CutoverResult] = {}
    cutover_seconds: float = 0
    cutover_seen_at: float = 0
    notes: list[str] = []  # warnings, from this round
    outages: list[Outage] = []  # with `moved`
    latecomers: Plan | None = None
    moved: list[Move] | None = None  # once the node is empty


class DrainEnd(Step):
    attempt: str
    detail: str
    timed_out: bool = False
    emptied: bool = True


class OpenRecall(Step):
    adopt_only: bool = False
    auto: bool | None = None  # None: as the Node says


class RecallState(BaseModel):
    stage: Stage
    recall: Recall | None = None
    occupied_by: list[str] = []
    rules: AutomationRules | None = None  # while it repairs itself
    stricken: list[str] = []
    hindrance: str = ""  # what its repair waits for
    dead: bool = False  # it cannot be drained, and is to be rebooted as it is
    gist: str = ""  # changes when there is something new for its repair to do


class Vigil(Step):
    """Watches a recalled node until there is something to do."""

    stage: Stage
    until: datetime
    occupied_by: list[str] | None = None  # also end when this changes
    order: DrainOrder | None = None  # also end when its blockers are no longer `blockers`
    blockers: list[Blocker] = []
    gist: str | None = None  # also end when this changes
    rules: AutomationRules | None = None  # or these do
    quiet: bool = False  # a permission that gets it past its blockers is on its way


class Gating(Step):
    attempt: str
    until: datetime | None = None
    failed_within: timedelta | None = None  # a check that has failed is run again only this long after the boot
    checks_only: bool = False
    number: int = 0
    waiting_for: list[str] = []


class GateVerdict(BaseModel):
    """With no finding and nothing to wait for, the node has passed."""

    boot_id: str
    by_agent: bool
    findings: list[str] = []
    faults: list[Fault] = []  # the checks that failed
    warnings: list[str] = []
    waiting_for: list[str] = []
    validated: bool = False  # a validation pod was started
    final: bool = False  # no later look would pass it
    untested: bool = False  # its validation pod failed before it had tested anything


class StageChange(Step):
    key: str
    move: StageMove
    request: StageRequest
    gate: GateVerdict | None = None  # for `production`


class Carried(Step):
    """What a recall takes into its next run. All else is read from the Node."""

    emptied: DrainResult | None = None
    returning: list[str] = []
    failed_drains: int = 0
    announced: bool = False  # people were told of it, and so hear how it ends
    evicted: list[str] = []  # stricken pods that a blocked drain has tried to evict
    refused_requests: int = 0
    last_refusal: Blocker | None = None
