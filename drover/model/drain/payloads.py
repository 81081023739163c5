"""What workflows and activities pass each other. It is kept in histories, so a new field needs a default."""

from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from drover.model.common.enums import Allow, Policy
from drover.model.common.payloads import NodeInput
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Move, Plan
from drover.model.jobs.job import Job, Outage, OutageGauge
from drover.model.nodes.record import Operation, Surge


class DrainInput(NodeInput):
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
    def is_release(self) -> bool:
        return self.target.operation.type == RELEASE_NODE


class AdmissionResult(BaseModel):
    """One of these. With a plan that has no blocker and buys no node, the node is claimed and a slot is taken."""

    plan: Plan | None = None
    waiting_for: Operation | None = None  # that is using the node
    window_opens: datetime | None = None
    queued: list[str] = []  # the node is claimed, and this is what it waits for


class SurgeCheckInput(NodeInput):
    surge: Surge


class RecordSurgeInput(NodeInput):
    bought: str


class MoveRoundInput(NodeInput):
    """The pods move in rounds, and between two the workflow takes note of how far they are."""

    order: DrainInput
    moves: list[Move]
    jobs: list[Job] = []
    gauges: dict[str, OutageGauge] = {}
    started: datetime
    number: int = 0
    waiting_for: list[str] = []
    done: int = 0
    troubled_since: dict[str, float] = {}
    overtime_until: datetime | None = None
    cutovers: dict[str, CutoverResult] = {}  # by pod UID
    cutover_seconds: float = 0  # by which cutovers have put the deadline off
    cutover_seen_at: float = 0  # up to when that has been counted


class MoveRoundResult(BaseModel):
    waiting_for: list[str] = []
    done: int = 0
    troubled_since: dict[str, float] = {}
    overtime_until: datetime | None = None
    gauges: dict[str, OutageGauge] = {}
    cutovers: dict[str, CutoverResult] = {}
    cutover_seconds: float = 0
    cutover_seen_at: float = 0
    notes: list[str] = []  # warnings, from this round
    outages: list[Outage] = []  # with `moved`
    latecomers: Plan | None = None
    moved: list[Move] | None = None  # once the node is empty


class EndDrainInput(NodeInput):
    attempt: str
    detail: str
    timed_out: bool = False
    emptied: bool = True
