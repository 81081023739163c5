"""The actions that a drain can take, and the waits that it reports.

They are worked out afresh from the cluster each time, so any worker can continue a drain that another began.
"""

from dataclasses import dataclass, field
from enum import Enum, auto

from drover.model.cluster.objects import Pod, Term, Workload
from drover.model.drain.plan import Blocker
from drover.model.drain.pod_marks import CheckpointRequest, CutoverMark, DetachedMark, ReservationMark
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
    """Returns pods to their ReplicaSet, after marking the replacements that it should delete."""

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
    attempt: int  # how many kubelets have rejected the pod's placeholder


@dataclass(frozen=True)
class DeleteOwnPod:
    placeholder: Pod  # or an image puller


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
    """Makes pods unready, if the API server confirms that their Services and PDBs can do without them."""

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
    """Writes a job's move, unless its record has changed since `seen`."""

    name: str
    seen: JobRecord | None
    move: JobMove


@dataclass(frozen=True)
class Stop:
    """Evicts one pod or suspends a Job, or else takes a step towards that stop, which is checked like the stop."""

    pods: list[Pod]
    job: Workload | None = None
    placeholders: list[Pod] = field(default_factory=list)
    release_first: bool = False  # delete the placeholders before the stop, and do not hand them over after it
    skips_checks: bool = False  # a deadline has come, or the pod is expendable, or its job has stopped
    overrides_pdb: bool = False
    completes_job_stop: bool = False  # the rest of the job has stopped, so a halt or cancel does not prevent this
    # The first of these that is set is carried out in place of the stop.
    take_out: TakeOutOfTraffic | None = None
    checkpoint_requests: list[RequestCheckpoint] = field(default_factory=list)
    commit: WriteJobMove | None = None

    @property
    def only_prepares(self) -> bool:
        return bool(self.checkpoint_requests or self.take_out)

    @property
    def is_eviction(self) -> bool:
        return not (self.only_prepares or self.commit or self.job)

    @property
    def needs_pdb_dry_run(self) -> bool:
        """Whether this does harm that no eviction guards. A checkpoint at a deadline is requested whatever PDBs say."""
        return (self.release_first or not self.is_eviction) and not (self.checkpoint_requests and self.skips_checks)


@dataclass(frozen=True)
class SetSuspended:
    """Suspends a job and marks it. If `mark` is None, resumes the job."""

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
    """Records the outage on the nodes that the job has left. Then removes the record, or replaces it with `then`."""

    record: JobRecord
    outage: Outage | None
    then: JobMove | None = None


@dataclass(frozen=True)
class ResumeJob:
    job: Workload


@dataclass(frozen=True)
class HandOver:
    """Fences the placeholder's node, lets the replacement tolerate the fence, and deletes the placeholder."""

    placeholder: Pod
    replacement: Pod
    contested: bool  # another Pending pod could take the capacity


@dataclass(frozen=True)
class AddTolerations:
    replacement: Pod
    taints: list[Term]


@dataclass(frozen=True)
class SetFence:
    node: str
    operation: Operation
    up: bool


_PodAction = Detach | Reattach | Unmark | CallForCheckpoint | Stop
_CapacityAction = CreatePlaceholder | DeleteOwnPod | PullImages | HandOver | AddTolerations | SetFence
_CutoverAction = TakeOutOfTraffic | ObserveCutover | ReturnToTraffic
_JobAction = ResumeJob | WriteJobMove | SetSuspended | BumpVersion | FinishJobMove
Action = _PodAction | _CapacityAction | _CutoverAction | _JobAction


def is_disruptive(action: Action) -> bool:
    """Tell whether the action starts or advances a disruption, which a halt or a cancel must prevent."""
    if isinstance(action, Stop):
        return not action.completes_job_stop
    return action.begins if isinstance(action, SetSuspended) else isinstance(action, Detach | CreatePlaceholder)


def action_key(action: Action) -> str:
    """Identify an action by its type and its first field, which stay the same from one reconcile to the next."""
    first = next(iter(vars(action).values()))
    item = first[0] if isinstance(first, list) else first
    return f"{type(action).__name__} {getattr(item, 'key', item)}"


class WaitLimit(Enum):
    """How long a blocker may last before the drain gives up."""

    NONE = auto()
    BRIEF = auto()  # a controller's lag
    LIMITED = auto()  # the `give_up_after` setting
    UNTIL_DEADLINE = auto()


@dataclass(frozen=True)
class Wait:
    message: str
    blocker: Blocker | None = None
    limit: WaitLimit = WaitLimit.UNTIL_DEADLINE
    stopping_until: float | None = None  # the end of the grace period of the pod that is stopping
    must_finish: bool = False  # an undo waits for this even past the deadline

    @classmethod
    def for_blocker(cls, blocker: Blocker, limit: WaitLimit) -> "Wait":
        return cls(blocker.cause, blocker, limit)


@dataclass
class NextActions:
    actions: list[Action] = field(default_factory=list)
    waits: list[Wait] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)  # for the drain's result
    left_for_later: list[str] = field(default_factory=list)  # what the periodic clean-up must finish

    @property
    def is_idle(self) -> bool:
        return not self.actions and not self.waits

    def wait(self, message: str, stopping_until: float | None = None) -> None:
        self.waits.append(Wait(message, stopping_until=stopping_until))

    def wait_on_blocker(self, blocker: Blocker, limit: WaitLimit) -> None:
        self.waits.append(Wait.for_blocker(blocker, limit))
