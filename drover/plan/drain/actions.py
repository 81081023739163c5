"""What to do now, and what is being waited for.

An agenda is worked out afresh from the cluster each time, so whichever worker looks next carries on.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from drover.model.cluster.objects import Pod, Term, Workload
from drover.model.drain.plan import Blocker, CheckpointRequest, CutoverMark, DetachedMark, ReservationMark
from drover.model.jobs.job import Outage, Switch
from drover.model.jobs.moves import JobMove, JobRecord
from drover.model.nodes.record import Operation
from drover.plan.cutover.request_wait import CutoverLimits


@dataclass(frozen=True)
class Detach:
    """Takes the pod out of its ReplicaSet, which starts a replacement."""

    pod: Pod
    mark: DetachedMark
    deployment: Workload
    check_quota: bool


@dataclass(frozen=True)
class Reattach:
    """Gives pods back to their ReplicaSet, having told it which replacements to delete."""

    pods: list[Pod]
    surplus: list[Pod]


@dataclass(frozen=True)
class Unmark:
    pod: Pod
    mark: str


@dataclass(frozen=True)
class CreatePlaceholder:
    pod: Pod
    mark: ReservationMark
    attempt: int  # how many kubelets have turned its placeholder down


@dataclass(frozen=True)
class DeleteOwnPod:
    placeholder: Pod  # or a puller


@dataclass(frozen=True)
class PullImages:
    pod: Pod
    node: str
    site: str
    operation: Operation


@dataclass(frozen=True)
class RequestCheckpoint:
    pod: Pod
    request: CheckpointRequest


@dataclass(frozen=True)
class CallForCheckpoint:
    pod: Pod


@dataclass(frozen=True)
class TakeOutOfTraffic:
    """Makes pods unready, if the API server confirms that their Services and budgets can do without them."""

    pods: list[Pod]
    marks: list[CutoverMark]  # one for each pod
    together: list[Pod]  # all the pods that will stop with them


@dataclass(frozen=True)
class ObserveCutover:
    """Keeps a pod out of traffic, and follows its requests until its mark has a result."""

    pod: Pod
    limits: CutoverLimits


@dataclass(frozen=True)
class ReturnToTraffic:
    pod: Pod


@dataclass(frozen=True)
class WriteJobMove:
    """Writes a job's move, unless another has since `seen`."""

    name: str
    seen: JobRecord | None
    move: JobMove


@dataclass(frozen=True)
class Stop:
    """Evicts one pod, or suspends a Job to stop all of its own; or takes a step that must come just before that."""

    pods: list[Pod]
    job: Workload | None = None
    placeholders: list[Pod] = field(default_factory=list)
    release_first: bool = False
    due: bool = False  # by the cloud's deadline, so it needs no room
    overrides_pdb: bool = False  # a PodDisruptionBudget
    completes_job_stop: bool = False  # the rest of its job has stopped, so nothing calls it off
    checkpoint_requests: list[RequestCheckpoint] = field(default_factory=list)  # for checkpoints, in place of the stop
    commit: WriteJobMove | None = None  # a job's move, in place of the stop
    take_out: TakeOutOfTraffic | None = None  # in place of all those

    @property
    def only_prepares(self) -> bool:
        return bool(self.checkpoint_requests or self.take_out)


@dataclass(frozen=True)
class SetSuspended:
    """Stops a job, with that mark; or, with none, resumes it."""

    suspend_field: Switch
    version: int
    mark: Operation | None
    begins: bool = False  # nothing of the job has stopped yet


@dataclass(frozen=True)
class BumpVersion:
    suspend_field: Switch
    version: int


@dataclass(frozen=True)
class FinishJobMove:
    """Tells the nodes that a job has left what that cost; then removes the record, or leaves it as `then`."""

    record: JobRecord
    outage: Outage | None
    then: JobMove | None = None


@dataclass(frozen=True)
class ResumeJob:
    job: Workload


@dataclass(frozen=True)
class HandOver:
    """Fences the placeholder's node, lets the successor through, and frees the room."""

    placeholder: Pod
    replacement: Pod
    contested: bool


@dataclass(frozen=True)
class AddTolerations:
    replacement: Pod
    taints: list[Term]


@dataclass(frozen=True)
class SetFence:
    node: str
    operation: Operation
    up: bool


PodAction = (
    Detach
    | Reattach
    | Unmark
    | CreatePlaceholder
    | DeleteOwnPod
    | PullImages
    | CallForCheckpoint
    | Stop
    | HandOver
    | AddTolerations
)
Action = (
    PodAction
    | TakeOutOfTraffic
    | ObserveCutover
    | ReturnToTraffic
    | ResumeJob
    | SetFence
    | WriteJobMove
    | SetSuspended
    | BumpVersion
    | FinishJobMove
)


def action_key(action: Action) -> str:
    """What the action is about, in words. It stays the same from one agenda to the next."""
    first = next(iter(vars(action).values()))
    item = first[0] if isinstance(first, list) else first
    return f"{type(action).__name__} {getattr(item, 'key', item)}"


class WaitLimit(Enum):
    """How long a trouble may last before the drain gives up."""

    NONE = auto()
    BRIEF = auto()  # a controller's lag
    LIMITED = auto()  # the `give_up_after` setting
    UNTIL_DEADLINE = auto()


@dataclass(frozen=True)
class Wait:
    message: str
    blocker: Blocker | None = None
    limit: WaitLimit = WaitLimit.UNTIL_DEADLINE
    stopping_until: float | None = None  # the end of the grace period that it waits out
    must_finish: bool = False  # an undo waits for it even past the deadline

    @classmethod
    def for_blocker(cls, blocker: Blocker, limit: WaitLimit) -> "Wait":
        return cls(blocker.cause, blocker, limit)


@dataclass
class NextActions:
    actions: list[Action] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # warnings for the result
    left_for_later: list[str] = field(default_factory=list)  # for the periodic clean-up

    @property
    def is_idle(self) -> bool:
        return not self.actions and not self.waits
