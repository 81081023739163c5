"""A drain's plan, and the marks by which any worker can finish or undo a move that another began."""

from collections.abc import Iterable
from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import BaseModel

from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import TEMPLATE_HASH
from drover.model.common.record_base import StoredValue
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverPlan, CutoverResult
from drover.model.jobs.job import Job
from drover.model.nodes.record import Operation


class Method(StrEnum):
    LABEL = "label"
    PLACEHOLDER = "placeholder"
    JOB = "job"  # with all the other pods of its job
    EVICT = "evict"
    LEAVING = "leaving"  # already on its way out
    STAYS = "stays"
    BLOCKED = "blocked"


class Laggards(StoredValue, frozen=True):
    """A Deployment's pods that were behind when one of them was detached. One that catches up is no replacement."""

    uids: tuple[str, ...] = ()
    ahead: int = 0  # how many of its other pods were not behind


class Headcount(StoredValue, frozen=True):
    """The pods that can stand in for each other, and how many of them there were before the drain."""

    workload_uid: str
    kind: str
    identity: str = ""  # a StatefulSet pod's name or a Job pod's index: only its namesake replaces it
    available: int
    bound: int
    ailing_until: float = 0  # when the newest was created of those that were not Ready: they are no replacements
    unready: Laggards = Laggards()
    unbound: Laggards = Laggards()


class Move(BaseModel):
    pod: str  # namespace/name
    uid: str
    workload: str = ""
    gpus: int = 0
    method: Method
    why: str = ""
    destination: str | None = None
    suspend: bool = False  # stopped by suspending its Job
    last: bool = False  # stopped only after the other pods have moved
    outlives: bool = False  # the other pods may depend on it, so it stops only once they have left the node
    wave: int = 0  # a later wave takes room only after the earlier ones have theirs
    allowed: list[Allow] = []  # the permissions that this move uses
    headcount: Headcount | None = None
    spare: list[str] = []  # a few of the other nodes that have room for its successor
    was_ready: bool = False
    stricken: bool = False  # its own GPU has failed
    leaves_host_paths: bool = False  # it needs `local-data` only for those, so its successor can run elsewhere
    may_return: bool = False  # its replacement tolerates the drain's taints
    cutover: CutoverPlan | None = None  # for a pod that is behind a Service

    @property
    def may_stop_unplaced(self) -> bool:
        """Whether its job may stop with nowhere to go."""
        return self.stricken or Allow.NO_ROOM in self.allowed or self.waits_for_local_volume

    @property
    def waits_for_local_volume(self) -> bool:
        """Whether its successor stays Pending, because its volume is on the node that it leaves."""
        return Allow.LOCAL_DATA in self.allowed and not self.leaves_host_paths

    @property
    def namespace(self) -> str:
        return self.pod.partition("/")[0]

    @property
    def migrates(self) -> bool:
        return self.method in (Method.LABEL, Method.PLACEHOLDER, Method.JOB)


class Blocker(BaseModel):
    code: Code
    pod: str = ""
    workload: str = ""
    cause: str
    way_out: str = ""

    @classmethod
    def from_error(cls, error: DroverError) -> Self:
        return cls.model_validate(error.to_json())

    def to_error(self) -> DroverError:
        return DroverError(
            self.code, self.cause, self.way_out, self.model_dump(include={"pod", "workload"}, exclude_defaults=True)
        )


def blocked_error(code: Code, cause: str, blockers: Iterable[Blocker], way_out: str = "") -> DroverError:
    """A refusal that lists its reasons."""
    return DroverError(code, cause, way_out, {"blockers": [each.model_dump(mode="json") for each in blockers]})


def blockers_of(error: DroverError) -> list[Blocker]:
    return [Blocker.model_validate(each) for each in error.details.get("blockers", [])]


class CreateRefusal(BaseModel):
    """What admission said to a dry run of a workload's next pod."""

    message: str
    only_beside_the_old_pod: bool = False  # a quota that has room for it once the old pod is gone


class Caution(BaseModel):
    pod: str = ""
    message: str

    @property
    def description(self) -> str:
        return f"{self.pod} {self.message}".strip()


class Plan(BaseModel):
    node: str
    policy: Policy
    pods: list[Move] = []
    jobs: list[Job] = []  # that move as one
    blockers: list[Blocker] = []
    warnings: list[Caution] = []
    budgets: list[str] = []  # what each PodDisruptionBudget will do; one that will hold the drain up is a warning
    drains: bool = True  # not for a reboot by force, nor for a dead node
    buys_a_node: bool = False  # first, for room
    extra_seconds: float = 0  # that workloads ask for, to finish or to checkpoint; the timeout grows by them

    @property
    def moves(self) -> list[Move]:
        return [move for move in self.pods if move.method is not Method.STAYS]

    def to_error(self) -> DroverError:
        cause = f"{self.node} cannot be drained: {pluralise(len(self.blockers), 'blocker')}."
        return blocked_error(Code.DRAIN_BLOCKED, cause, self.blockers)


class OperationMark(StoredValue, frozen=True):
    operation: Operation


class DetachedMark(OperationMark, frozen=True):
    """On a pod that serves on outside its ReplicaSet."""

    template_hash: str
    label: str = TEMPLATE_HASH  # which had that value
    owner_uid: str = ""  # of its non-controlling owner, where that is not the headcount's Deployment
    replica_set_uid: str
    headcount: Headcount
    turn: int  # among its Deployment's detached pods, the lowest leaves first, whichever drain it belongs to


class ReservationMark(OperationMark, frozen=True):
    """On a placeholder."""

    pod: str
    uid: str
    node: str
    headcount: Headcount | None = None  # None for a rank of a job


class PullMark(OperationMark, frozen=True):
    """On a pod that makes its node pull images."""

    site: str


class CheckpointRequest(OperationMark, frozen=True):
    """On a pod, whose own program reads it."""

    id: str
    asked: datetime
    deadline: datetime
    answer: str = ""  # its last, over HTTP


class CutoverMark(OperationMark, frozen=True):
    """On a pod that is out of traffic, or is about to be. Times are in seconds since the epoch."""

    uid: str  # a copy of the pod has its annotations, but not its UID
    since: float
    renewed: float
    ready_since: float  # given back with its readiness, so that `minReadySeconds` does not start again
    ignores_budgets: bool = False
    unlisted_at: float | None = None  # when no EndpointSlice had it as ready any more
    made_ready_at: float = 0  # when its kubelet last made it Ready against Drover's will
    had_evidence: bool = False  # so that a new worker's first failed reading does not end a long wait
    result: CutoverResult | None = None  # once the wait is over


class HandoverMark(OperationMark, frozen=True):
    """On a successor, until it is bound."""

    placeholder_uid: str
    node: str


class SurplusMark(OperationMark, frozen=True):
    """On a replacement that is no longer needed."""

    deletion_cost: str | None  # its own, given back if it survives
