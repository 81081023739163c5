"""A running drain at one moment: the state that its decisions read, and the actions and waits that they produce."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker, Method, Move
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobOwnerState
from drover.model.nodes.record import Operation
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover.reconcile import CutoverReconciler
from drover.plan.drain.actions import NextActions, Wait
from drover.plan.drain.checkpoints import CheckpointStatus, PreStopLimits
from drover.plan.drain.handover import active_placeholders
from drover.plan.drain.image_prepull import ImagePulls, PullTiming
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.jobs.restart import JobMoveTiming
from drover.plan.scheduling.predicates import pdbs_of
from drover.plan.scheduling.simulator import SchedulingSimulator

_PAUSE_ONCE_PDB_ALLOWS = 0.1


@dataclass(frozen=True, kw_only=True)
class RunningDrain:
    operation: Operation
    node: str
    moves: Sequence[Move]
    started: float
    own_pod: str = ""
    partial: bool = False  # pods that have no move stay on the node
    termination_time: float | None = None  # when the cloud takes the machine
    may_override_pdbs: bool = False  # it has `budget-override`, and so may stop a pod before `termination_time`
    graceful: bool = True
    jobs: Sequence[Job] = ()
    alongside: Collection[str] = ()
    queued: Collection[str] = ()  # nodes whose drains wait for a slot
    deadline: float = float("inf")
    give_up_after: float = 120
    settings: MoveSettings = field(default_factory=MoveSettings)


@dataclass(frozen=True)
class ApiRefusal:
    """The API server's last refusal of an action for one pod, and how long to pause before asking again."""

    wait: Wait
    at: float
    pause: float


Refusals = Mapping[str, ApiRefusal]  # by pod UID, or by `PullTarget.key`


@dataclass
class DrainProgress(NextActions):
    done: list[Move] = field(default_factory=list)
    unplanned_pods: list[Pod] = field(default_factory=list)  # on the node, and not in the plan
    at_risk: list[Blocker] = field(default_factory=list)  # why pods are still running as a cloud's deadline nears
    unplaced: list[Wait] = field(default_factory=list)  # for replacements that could still land on the drained node


def new_pods_on_draining_nodes(
    fleet: Fleet, pods: Sequence[Pod], started: float, queued: Collection[str] = ()
) -> list[str]:
    """Return the UIDs of new pods on nodes that are being drained. They are about to go, so they replace nothing.

    The drains of the nodes in `queued` move nothing until they get a slot, which may be the one that the caller holds.
    """
    new = (pod for pod in pods if pod.created > started and not pod.detached and pod.node not in queued)
    return [pod.uid for pod in new if (node := fleet.nodes.get(pod.node)) and node.record.claim]


class ReconcileContext:
    def __init__(
        self, fleet: Fleet, drain: RunningDrain, refusals: Refusals, now: float, owners: Mapping[str, JobOwnerState]
    ) -> None:
        """`owners` is keyed by the key of a job's move."""
        self.owner_states = owners
        self.timing = JobMoveTiming(now, drain.give_up_after, drain.settings.keep_room.total_seconds())
        self.draining_nodes = {drain.node, *drain.alongside}
        self.fleet = fleet
        self.drain = drain
        self.now = now
        self.progress = DrainProgress()
        self.cutovers = CutoverReconciler(fleet, self.progress, drain.settings, now)
        self.placeholders = active_placeholders(fleet, drain.operation)
        self.simulator = SchedulingSimulator(fleet, closed={drain.node})
        self._refusals = refusals

    @cached_property
    def job_simulator(self) -> SchedulingSimulator:
        """A job should restart only once, so its simulator also excludes the nodes that are drained next."""
        return SchedulingSimulator(self.fleet, closed=self.draining_nodes)

    @cached_property
    def pulls(self) -> ImagePulls:
        return self.pulls_for(self.drain.operation)

    def pulls_for(self, operation: Operation) -> ImagePulls:
        limit = self.drain.settings.pull_timeout.total_seconds()
        node = self.fleet.nodes.get(self.drain.node)
        deadline = min(self.drain.deadline, node.record.evictions_pass_at) if node else self.drain.deadline
        return ImagePulls(self.fleet, operation, self._refusals, PullTiming(self.now, limit, deadline))

    def pre_stop_limits(self, pods: Sequence[Pod]) -> PreStopLimits:
        node = self.fleet.nodes.get(self.drain.node)
        return PreStopLimits.for_nodes([node] if node else [], pods, self.drain.settings)

    def checkpoint_status(self, pods: Sequence[Pod]) -> CheckpointStatus:
        """Return the state of the pods' checkpoints. An eviction asks for none, and nor does a pod on a failed GPU."""
        on_failed_gpu = {move.uid for move in self.drain.moves if move.stricken}
        able = [pod for pod in pods if self.drain.graceful and pod.uid not in on_failed_gpu]
        return CheckpointStatus(able, self.drain.operation, self.now, self.pre_stop_limits(pods))

    def replica_count(self, move: Move) -> ReplicaCount:
        assert move.headcount
        peers = self.fleet.pods_of(move.headcount.workload_uid)
        unreliable = new_pods_on_draining_nodes(self.fleet, peers, self.drain.started, self.drain.queued)
        planned = {other.uid for other in self.drain.moves} if unreliable else set()
        pod = self.fleet.pods.get(move.uid)
        baseline = pod.detached.headcount if pod and pod.detached and self.has_detached(pod) else move.headcount
        return ReplicaCount.from_fleet(self.fleet, baseline, self.now, set(unreliable) - planned)

    def has_detached(self, pod: Pod) -> bool:
        return bool(pod.outside_replica_set and pod.detached and pod.detached.belongs_to(self.drain.operation))

    def detached_moves_in(self, namespace: str) -> list[Move]:
        moves = (move for move in self.drain.moves if move.namespace == namespace and move.method is Method.LABEL)
        return [move for move in moves if (pod := self.fleet.pods.get(move.uid)) and pod.outside_replica_set]

    def last_refusal(self, pod: Pod) -> Blocker | None:
        refusal = self._refusals.get(pod.uid)
        return refusal.wait.blocker if refusal else None

    def wait_if_refused(self, pod: Pod) -> bool:
        """Add a wait for the pod's last refusal, such as a PDB's 429. Return False once it is time to ask again."""
        refusal = self._refusals.get(pod.uid)
        if refusal is None:
            return False
        code, pause = refusal.wait.blocker and refusal.wait.blocker.code, refusal.pause
        if code is Code.QUOTA_EXCEEDED and self.detached_moves_in(pod.namespace):
            self.progress.wait(f"{pod.key} waits for the pods before it to free their quota")
        else:
            self.progress.waits.append(refusal.wait)
        if code is Code.BUDGET_REFUSED and all(pdb.allowed for pdb in pdbs_of(self.fleet, pod)):
            pause = _PAUSE_ONCE_PDB_ALLOWS
        return self.now < refusal.at + pause
