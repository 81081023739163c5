"""What Drover keeps on a Node: the facts that outlive any workflow."""

from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256
from typing import Literal

from pydantic import Field

from drover.model.alerts.state import AlertLog
from drover.model.common.enums import Allow, Policy, Stage
from drover.model.common.record_base import StoredModel, StoredValue
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.jobs.job import Outage
from drover.model.nodes.local_data import WrittenPath
from drover.model.repair.state import Fault, RepairAttempt

HISTORY_LENGTH = 20
HISTORY_DETAIL_LENGTH = 400
_UNSTARTED = "alert-"
_JOB_MOVE = "JobMove"


@lru_cache(maxsize=4096)
def _key_of(run_id: str) -> str:
    return sha256(run_id.encode()).hexdigest()[:12]


class Operation(StoredValue, frozen=True):
    """One execution of a runbook, through all its continuations."""

    type: str
    workflow_id: str
    run_id: str  # the first run's
    temporal: str = ""  # the namespace's id: only that namespace can prove the operation closed

    @property
    def key(self) -> str:
        """Fits a label or a taint, which a workflow id that a person typed may not."""
        return _key_of(self.run_id)

    @classmethod
    def unstarted(cls, type: str, workflow_id: str, alert_key: str, temporal: str) -> "Operation":
        """For a hold that the router takes before the workflow exists."""
        return cls(type=type, workflow_id=workflow_id, run_id=_UNSTARTED + alert_key, temporal=temporal)

    @classmethod
    def job_move(cls, record: str, run_id: str, temporal: str) -> "Operation":
        """No workflow: it is open for as long as the ConfigMap `record` names it."""
        return cls(type=_JOB_MOVE, workflow_id=record, run_id=run_id, temporal=temporal)

    @property
    def is_job_move(self) -> bool:
        return self.type == _JOB_MOVE

    @property
    def is_unstarted(self) -> bool:
        return self.run_id.startswith(_UNSTARTED)

    def history_entry(self, key: str, action: str, detail: str, at: datetime, by: str = "") -> "Entry":
        run_id = "" if self.is_unstarted else self.run_id
        return Entry(key=key, at=at, action=action, detail=detail, by=by, workflow_id=self.workflow_id, run_id=run_id)

    def __str__(self) -> str:
        return f"{self.type} {self.workflow_id}"


class NodeRef(StoredValue, frozen=True):
    """A machine, not a name: another machine may take the name over."""

    name: str
    uid: str
    provider_id: str = ""
    group: str = ""


class HoldKind(StrEnum):
    PAUSE = "pause"
    DRAIN = "drain"
    RECALL = "recall"
    CHECKS = "checks"  # a node that was just bought, until it passes them
    REBOOT = "reboot"  # one that was sent, and not seen to succeed
    NOTICE = "notice"  # the cloud is about to take its machine


class Hold(StoredModel):
    """A reason for the node to be unschedulable."""

    kind: HoldKind
    operation: Operation
    since: datetime
    reason: str = ""
    by: str = ""
    provisional: bool = False  # a drain's, until it succeeds: lifted if the operation ends any other way
    emptied: bool = False
    deadline: datetime | None = None  # of a notice


class Claim(StoredModel):
    """The one operation that may disrupt the node now."""

    operation: Operation
    since: datetime
    policy: Literal[Policy.GRACEFUL, Policy.EVICT]
    allow: list[Allow] = []
    out_of_service: bool = False  # the cloud confirms that the machine has no power, so its pods are being freed
    notice: bool = False  # it works to the deadline of the node's notice, and needs no slot
    stricken: list[str] = []  # the pods whose own GPU has failed
    outages: list[Outage] = []  # of the jobs that have been moved off the node, by whichever drain
    intent: "Intent | None" = None  # a copy of the Node's, so that a call is not sent again if that is removed


class Recall(StoredModel):
    operation: Operation
    since: datetime
    stage_since: datetime
    reason: str = ""
    by: str = ""
    gpus: dict[str, int] = {}  # by resource name, what the node must offer again to return
    displaced: dict[str, int] = {}  # by workload UID, how many pods were stopped with nowhere to go
    auto: bool = False  # Drover repairs it
    unattended: bool = False  # an alert opened it, and no person has taken it over
    faults: list[Fault] = []
    needs_person: str = ""  # why the automatic repair has stopped
    overdue: bool = False  # and people have been told

    @property
    def repairs_itself(self) -> bool:
        return self.auto and not self.needs_person


class Entry(StoredModel):
    """One line of a node's history."""

    key: str  # the same for a repeated step, so that it is recorded once
    at: datetime
    action: str
    detail: str = ""
    by: str = ""
    workflow_id: str = ""
    run_id: str = ""


class CloudAction(StrEnum):
    BUY = "buy"
    POWER_OFF = "power-off"
    REBOOT = "reboot"
    RELEASE = "release"


class MachineRef(StoredValue, frozen=True):
    account: str = ""  # none: it has no cloud, and its agent reboots it
    pool: str = ""
    id: str


class Surge(StoredModel):
    """The node that was bought to take this one's work."""

    node: NodeRef
    group: str
    at: datetime


class Intent(StoredModel):
    """A cloud call that must be carried out once. Whoever writes its `attempt`, by compare-and-set, sends it."""

    deed: CloudAction
    operation: Operation
    token: str
    machine: MachineRef | None = None
    attempt: str = ""
    sent_at: datetime | None = None  # None: it is known not to have been taken
    accepted: bool = False
    expected_size: int = 0  # of the pool, once a purchase shows
    boot_id: str = ""  # before a reboot
    was_alive: bool = False


class Breaker(StoredModel):
    since: datetime
    cause: str
    delivery: str  # of the alert that opened it


class RecordWithHistory(StoredModel):
    history: list[Entry] = []

    def has_entry(self, key: str) -> bool:
        return any(entry.key == key for entry in self.history)

    def add_entry(self, entry: Entry) -> None:
        if not self.has_entry(entry.key):
            entry.detail = entry.detail[:HISTORY_DETAIL_LENGTH]
            self.history = [*self.history, entry][-HISTORY_LENGTH:]


class NodeRecord(RecordWithHistory):
    stage: Stage = Stage.PRODUCTION
    holds: list[Hold] = []
    claim: Claim | None = None
    recall: Recall | None = None
    fences: list[Operation] = []
    protected: bool = False
    intent: Intent | None = None
    surge: Surge | None = None
    idle_since: datetime | None = None  # in an autoscaled group
    alerts: AlertLog = Field(default_factory=AlertLog)
    repairs: list[RepairAttempt] = []
    breakers: dict[str, Breaker] = {}  # by group: a copy, in case its ConfigMap is deleted
    local_data: list[WrittenPath] = []

    @property
    def is_being_released(self) -> bool:
        return self.claim is not None and self.claim.operation.type == RELEASE_NODE

    @property
    def committed_release(self) -> Intent | None:
        return self.intent if self.intent and self.intent.deed is CloudAction.RELEASE and self.intent.sent_at else None

    @property
    def vetoes_autoscalers(self) -> bool:
        """Whether other autoscalers must leave the node alone. To them, one that we emptied looks unneeded."""
        kept = self.protected or self.claim or self.is_reserved_for_job
        return bool(kept) or any(hold.kind is not HoldKind.PAUSE for hold in self.holds)

    @property
    def is_reserved_for_job(self) -> bool:
        return any(fence.is_job_move for fence in self.fences)

    def hold(self, kind: HoldKind) -> Hold | None:
        return next((hold for hold in self.holds if hold.kind is kind), None)

    @property
    def notice_deadline(self) -> datetime | None:
        hold = self.hold(HoldKind.NOTICE)
        return hold.deadline if hold else None

    def is_disrupted_by(self, operation: Operation) -> bool:
        """Its intent counts too, as someone may have removed its claim after the call was sent."""
        if self.claim:
            return self.claimed_by(operation)
        return self.intent is not None and self.intent.operation.key == operation.key

    def claimed_by(self, operation: Operation) -> bool:
        return self.claim is not None and self.claim.operation.key == operation.key
