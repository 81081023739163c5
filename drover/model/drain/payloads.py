"""The inputs and results of a drain's activities. They are stored in histories, so a new field needs a default."""

from datetime import datetime
from enum import StrEnum
from typing import Any, Literal, Self

from pydantic import BaseModel, model_validator

from drover.model.common import temporal_names
from drover.model.common.enums import Allow, Policy
from drover.model.common.payloads import NodeInput
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Move, Plan
from drover.model.jobs.job import Job, Outage, OutageGauge
from drover.model.nodes.record import Operation, Surge


class DrainMode(StrEnum):
    """The kind of drain that a workflow asks for."""

    PLAIN = "plain"
    NOTICE = "notice"  # works to a cloud's deadline, needs no slot, and takes over another operation's claim
    RECALL = "recall"  # takes no hold, because the recall has its own
    FAILED_GPUS = "failed-gpus"  # a blocked recall evicts only the pods on failed GPUs
    REBOOT = "reboot"
    RELEASE = "release"
    ASSIST = "assist"  # moves the pods that another tool is evicting, and needs no slot


_RUNBOOKS = {
    DrainMode.PLAIN: temporal_names.DRAIN_NODE,
    DrainMode.NOTICE: temporal_names.DRAIN_NODE,
    DrainMode.RECALL: temporal_names.RECALL_NODE,
    DrainMode.FAILED_GPUS: temporal_names.RECALL_NODE,
    DrainMode.REBOOT: temporal_names.REBOOT_NODE,
    DrainMode.RELEASE: temporal_names.RELEASE_NODE,
    DrainMode.ASSIST: temporal_names.ASSIST_DRAIN,
}


class EndDrainInput(NodeInput):
    attempt: str
    detail: str
    timed_out: bool = False
    emptied: bool = True  # False if some pods were meant to stay. The name is stored.
    undo_action: str = "drain-undone"  # what the node's history calls a rollback


class DrainInput(NodeInput):
    mode: DrainMode = DrainMode.PLAIN
    attempt: str  # a recall may drain more than once
    policy: Literal[Policy.GRACEFUL, Policy.EVICT]
    allow: list[Allow] = []
    alongside: list[str] = []
    returning: list[str] = []  # the UIDs of workloads whose pods came back to the node after an earlier eviction
    deadline: datetime
    surge: bool | None = None
    urgent: bool = False
    automatic: bool = False
    force: bool = False
    awaited_window: bool = False
    stricken: list[str] = []  # The pods on failed GPUs. The name is stored.
    only: list[str] | None = None  # the UIDs of the pods to move, if not all; such a drain taints but does not cordon
    # These are the options of a release (see ReleaseRequest).
    down_to: int | None = None
    idle_only: bool = False
    but_for: str = ""  # A job that failed to start, which `idle_only` ignores. The name is stored.
    # Release 0.1.0 has these flags in place of `mode`. They are still written, for its workers.
    takes_hold: bool = True
    notice: bool = False
    stricken_only: bool = False

    @model_validator(mode="after")
    def _reconcile_mode_and_flags(self) -> Self:
        """Derive the mode of an input from 0.1.0, or else the flags that a 0.1.0 worker reads."""
        if "mode" in self.model_fields_set:
            self.takes_hold = not self.is_recall and self.only is None
            self.notice, self.stricken_only = self.is_notice, self.is_partial
        elif self.notice or self.stricken_only:
            self.mode = DrainMode.NOTICE if self.notice else DrainMode.FAILED_GPUS
        else:
            caller = self.target.operation.type
            self.mode = next((mode for mode, runbook in _RUNBOOKS.items() if runbook == caller), DrainMode.PLAIN)
        return self

    @property
    def runbook(self) -> str:
        """The runbook that the kind of the node's group must allow."""
        return _RUNBOOKS[self.mode]

    @property
    def is_notice(self) -> bool:
        return self.mode is DrainMode.NOTICE

    @property
    def is_assist(self) -> bool:
        return self.mode is DrainMode.ASSIST

    @property
    def is_recall(self) -> bool:
        return self.mode in (DrainMode.RECALL, DrainMode.FAILED_GPUS)

    @property
    def is_release(self) -> bool:
        return self.mode is DrainMode.RELEASE

    @property
    def stops_machine(self) -> bool:
        return self.mode in (DrainMode.REBOOT, DrainMode.RELEASE)

    @property
    def is_partial(self) -> bool:
        """Whether some pods are meant to stay on the node."""
        return self.mode is DrainMode.FAILED_GPUS or self.only is not None

    def end_input(self, detail: str) -> EndDrainInput:
        return EndDrainInput(target=self.target, attempt=self.attempt, detail=detail, emptied=not self.is_partial)


class AdmissionResult(BaseModel):
    """Exactly one field is set. If the plan has no blockers and buys no node, the drain has the claim and a slot."""

    plan: Plan | None = None
    waiting_for: Operation | None = None  # the operation that is using the node
    window_opens: datetime | None = None
    queued: list[str] = []  # why the drain has no slot yet; the node is already claimed


class SurgeCheckInput(NodeInput):
    surge: Surge


class RecordSurgeInput(NodeInput):
    bought: str


class RoundProgress(BaseModel):
    """Pods move in rounds, each of which is one activity. The workflow carries these fields from round to round."""

    waiting_for: list[str] = []
    done: int = 0
    troubled_since: dict[str, float] = {}  # When each blocker was first seen. The name is stored.
    overtime_until: datetime | None = None  # the end of the extra time that `budget-override` gives
    gauges: dict[str, OutageGauge] = {}
    cutovers: dict[str, CutoverResult] = {}  # by pod UID
    stopped: list[str] = []  # in a drain of chosen pods, the UIDs of those that Drover itself has stopped
    cutover_seconds: float = 0  # how far cutovers have postponed the deadline
    cutover_seen_at: float = 0  # the time up to which `cutover_seconds` has been counted

    def progress_fields(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in RoundProgress.model_fields}


class MoveRoundInput(NodeInput, RoundProgress):
    order: DrainInput  # The drain's input. The name is stored.
    moves: list[Move]
    jobs: list[Job] = []
    started: datetime
    number: int = 0


class MoveRoundResult(RoundProgress):
    notes: list[str] = []  # this round's warnings
    outages: list[Outage] = []  # set together with `moved`
    latecomers: Plan | None = None  # The plan for pods that arrived after the drain was planned. The name is stored.
    moved: list[Move] | None = None  # set once the node is drained
