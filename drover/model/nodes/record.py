"""What Drover stores on a Node: the facts that must outlive any workflow."""

from datetime import datetime
from enum import StrEnum
from functools import lru_cache
from hashlib import sha256
from typing import Literal

from pydantic import Field

from drover.model.alerts.state import AlertLog
from drover.model.assist.evictions import AskedPod
from drover.model.common.enums import Allow, Policy, Stage
from drover.model.common.record_base import StoredModel, StoredValue
from drover.model.common.temporal_names import ASSIST_DRAIN, DEFRAG_GROUP, RELEASE_NODE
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
    """One execution of a runbook, including the runs that continue it."""

    type: str
    workflow_id: str
    run_id: str  # of the first run
    temporal: str = ""  # the Temporal namespace's id; only that namespace can prove that the operation has closed

    @property
    def key(self) -> str:
        """A short id that fits in a label or a taint, which a workflow id that a person typed may not."""
        return _key_of(self.run_id)

    @classmethod
    def unstarted(cls, type: str, workflow_id: str, alert_key: str, temporal: str) -> "Operation":
        """Return the operation for a hold that the alert router takes before the workflow exists."""
        return cls(type=type, workflow_id=workflow_id, run_id=_UNSTARTED + alert_key, temporal=temporal)

    @classmethod
    def job_move(cls, record: str, run_id: str, temporal: str) -> "Operation":
        """Return the operation of a job's move. It has no workflow, and is open while ConfigMap `record` names it."""
        return cls(type=_JOB_MOVE, workflow_id=record, run_id=run_id, temporal=temporal)

    @property
    def is_job_move(self) -> bool:
        return self.type == _JOB_MOVE

    @property
    def is_defrag(self) -> bool:
        return self.type == DEFRAG_GROUP

    @property
    def is_unstarted(self) -> bool:
        return self.run_id.startswith(_UNSTARTED)

    def history_entry(self, key: str, action: str, detail: str, at: datetime, by: str = "") -> "Entry":
        run_id = "" if self.is_unstarted else self.run_id
        return Entry(key=key, at=at, action=action, detail=detail, by=by, workflow_id=self.workflow_id, run_id=run_id)

    def __str__(self) -> str:
        return f"{self.type} {self.workflow_id}"


class NodeRef(StoredValue, frozen=True):
    """Identifies a node by more than its name, which another machine may take over."""

    name: str
    uid: str
    provider_id: str = ""
    group: str = ""


class HoldKind(StrEnum):
    PAUSE = "pause"
    DRAIN = "drain"
    RECALL = "recall"
    CHECKS = "checks"  # the node is new, and has not passed its health checks yet
    REBOOT = "reboot"  # a reboot was sent, and has not been seen to succeed
    NOTICE = "notice"  # the cloud is about to take its machine


class Hold(StoredModel):
    """A reason for the node to be unschedulable."""

    kind: HoldKind
    operation: Operation
    since: datetime
    reason: str = ""
    by: str = ""
    provisional: bool = False  # the drain is still running; the hold is lifted unless the drain succeeds
    emptied: bool = False  # The node has been drained. The name is stored.
    deadline: datetime | None = None  # when the cloud takes the machine, for a notice


class Claim(StoredModel):
    """The one operation that may disrupt the node now."""

    operation: Operation
    since: datetime
    policy: Literal[Policy.GRACEFUL, Policy.EVICT]
    allow: list[Allow] = []
    out_of_service: bool = False  # the machine is confirmed to have no power, so its pods are being freed
    notice: bool = False  # the drain works to the deadline of a cloud's notice, and needs no slot
    stricken: list[str] = []  # The pods on failed GPUs. The name is stored.
    only: list[str] | None = None  # the UIDs of the pods that are being moved, if the others stay
    stopping: list[str] = []  # those of `only` that the drain is about to stop or has stopped
    outages: list[Outage] = []  # of the jobs that have been moved off the node, by whichever drain
    intent: "Intent | None" = None  # a copy of the Node's, so that a call is not sent again if that is removed

    @property
    def is_assist(self) -> bool:
        return self.operation.type == ASSIST_DRAIN

    @property
    def needs_slot(self) -> bool:
        return not (self.notice or self.is_assist)


class Assist(StoredModel):
    """The operation that moves the pods which another tool is evicting."""

    operation: Operation
    lease_until: int  # No eviction waits past this, in seconds since the epoch, unless a worker renews it.


class Recall(StoredModel):
    operation: Operation
    since: datetime
    stage_since: datetime
    reason: str = ""
    by: str = ""
    gpus: dict[str, int] = {}  # what the node must offer again before it returns, by resource name
    displaced: dict[str, int] = {}  # how many pods were stopped with no node to go to, by workload UID
    auto: bool = False  # Drover repairs the node automatically
    unattended: bool = False  # an alert opened the recall, and no person has taken it over
    faults: list[Fault] = []
    needs_person: str = ""  # why the automatic repair has stopped
    overdue: bool = False  # the notification that the recall is overdue has been sent

    @property
    def repairs_itself(self) -> bool:
        return self.auto and not self.needs_person


class Entry(StoredModel):
    """One line of a node's history."""

    key: str  # the same when an activity is retried, so that the entry is recorded once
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
    """A machine, and how to reach it. With neither an account, a pool nor a BMC, the node's agent reboots it."""

    account: str = ""
    pool: str = ""
    id: str
    provider_id: str = ""  # how the account finds a machine that is in none of its pools
    bmc_group: str = ""  # the group whose manifest says where the machine's BMC is


class Surge(StoredModel):
    """The node that was bought to take this node's pods."""

    node: NodeRef
    group: str
    at: datetime


class Intent(StoredModel):
    """A cloud call's record, on the Node or, for a purchase, the NodeGroup. See activities/common/at_most_once.py."""

    deed: CloudAction  # The kind of cloud call. The name is stored.
    operation: Operation
    token: str  # the idempotency token
    machine: MachineRef | None = None
    attempt: str = ""  # a random id; the worker that writes it sends the call
    sent_at: datetime | None = None  # None if the cloud is known not to have accepted the call
    accepted: bool = False
    expected_size: int = 0  # the pool's size once a purchase has taken effect
    boot_id: str = ""  # the node's boot id before a reboot
    was_alive: bool = False  # the kubelet was responding when the call was sent


class Breaker(StoredModel):
    since: datetime
    cause: str
    delivery: str  # the id of the alert delivery that opened the breaker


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
    breakers: dict[str, Breaker] = {}  # a copy, by group, in case the group's ConfigMap is deleted
    local_data: list[WrittenPath] = []
    assist: Assist | None = None
    evictions: list[AskedPod] = []

    @property
    def is_being_released(self) -> bool:
        return self.claim is not None and self.claim.operation.type == RELEASE_NODE

    @property
    def committed_release(self) -> Intent | None:
        return self.intent if self.intent and self.intent.deed is CloudAction.RELEASE and self.intent.sent_at else None

    @property
    def vetoes_autoscalers(self) -> bool:
        """Whether other autoscalers must leave the node alone. They would take a drained node to be unneeded."""
        is_kept = (
            self.protected
            or (self.claim and not self.claim.is_assist)
            or self.is_reserved_for_job
            or self.is_kept_by_defrag
        )
        return bool(is_kept) or any(hold.kind is not HoldKind.PAUSE for hold in self.holds)

    @property
    def is_reserved_for_job(self) -> bool:
        return any(fence.is_job_move for fence in self.fences)

    @property
    def is_kept_by_defrag(self) -> bool:
        return any(fence.is_defrag for fence in self.fences)

    def hold(self, kind: HoldKind) -> Hold | None:
        return next((hold for hold in self.holds if hold.kind is kind), None)

    @property
    def notice_deadline(self) -> datetime | None:
        hold = self.hold(HoldKind.NOTICE)
        return hold.deadline if hold else None

    def is_disrupted_by(self, operation: Operation) -> bool:
        """Go by the claim or else the intent, because someone may have removed the claim after the call was sent."""
        if self.claim:
            return self.claimed_by(operation)
        return self.intent is not None and self.intent.operation.key == operation.key

    @property
    def evictions_pass_at(self) -> float:
        """When the first of the evictions that wait for Drover will pass anyway."""
        return min((entry.until for entry in self.evictions if entry.is_moving), default=float("inf"))

    def is_assisted_by(self, operation: Operation) -> bool:
        return self.assist is not None and self.assist.operation.key == operation.key

    def claimed_by(self, operation: Operation) -> bool:
        return self.claim is not None and self.claim.operation.key == operation.key
