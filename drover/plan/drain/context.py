"""A running drain at one moment: what its decisions go by, and the agenda that they fill."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.errors import Code
from drover.model.common.text import as_sentence, shorten
from drover.model.drain.plan import Blocker, Method, Move
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobOwnerState
from drover.model.nodes.record import Operation
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover.reconcile import CutoverOptions, CutoverReconciler
from drover.plan.drain import blockers
from drover.plan.drain.actions import NextActions, Stop, TakeOutOfTraffic, Wait, WaitLimit
from drover.plan.drain.checkpoints import CheckpointStatus, PreStopLimits
from drover.plan.drain.handover import active_placeholders
from drover.plan.drain.image_prepull import ImagePulls, PullTiming
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.jobs.restart import JobMoveTiming
from drover.plan.scheduling.predicates import pdbs_of
from drover.plan.scheduling.simulator import SchedulingSimulator

_BUDGET_OPEN_PAUSE = 0.1
_REPORTING_SECONDS = 1  # a cutover ends this long before a cloud's deadline does, so that its result is written


@dataclass(frozen=True, kw_only=True)
class RunningDrain:
    operation: Operation
    node: str
    moves: Sequence[Move]
    started: float
    own_pod: str = ""
    partial: bool = False  # the pods that it has no move for stay
    termination_time: float | None = None  # when the cloud takes the machine
    overrides_pdbs: bool = False  # to stop a pod before then
    graceful: bool = True
    jobs: Sequence[Job] = ()
    alongside: Collection[str] = ()
    deadline: float = float("inf")
    give_up_after: float = 120
    settings: MoveSettings = field(default_factory=MoveSettings)


@dataclass(frozen=True)
class ApiRefusal:
    """The server's last answer to a step for one pod."""

    wait: Wait
    at: float
    pause: float


@dataclass
class DrainProgress(NextActions):
    done: list[Move] = field(default_factory=list)
    unplanned_pods: list[Pod] = field(default_factory=list)  # on the node, and not in the plan
    at_risk: list[Blocker] = field(default_factory=list)  # why a pod that is due has not stopped
    unplaced: list[Wait] = field(default_factory=list)  # replacements that could yet come to the emptied node


def new_pods_on_draining_nodes(fleet: Fleet, pods: Sequence[Pod], started: float) -> list[str]:
    """New pods on nodes that are being drained: they are about to go, so they replace nothing."""
    return [
        pod.uid
        for pod in pods
        if pod.created > started and not pod.detached and (node := fleet.nodes.get(pod.node)) and node.record.claim
    ]


class ReconcileContext:
    def __init__(
        self,
        fleet: Fleet,
        drain: RunningDrain,
        refusals: Mapping[str, ApiRefusal],
        now: float,
        owners: Mapping[str, JobOwnerState],
    ) -> None:
        """`refusals` are by a pod's UID or a pull's site, and `owners` by the key of a job's move."""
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
        """A job restarts once, so not on a node that goes next."""
        return SchedulingSimulator(self.fleet, closed=self.draining_nodes)

    @cached_property
    def pulls(self) -> ImagePulls:
        return self.pulls_for(self.drain.operation)

    def pulls_for(self, operation: Operation) -> ImagePulls:
        limit = self.drain.settings.pull_timeout.total_seconds()
        return ImagePulls(self.fleet, operation, self._refusals, PullTiming(self.now, limit, self.drain.deadline))

    def pre_stop_limits(self, pods: Sequence[Pod]) -> PreStopLimits:
        return PreStopLimits.for_nodes(
            [node] if (node := self.fleet.nodes.get(self.drain.node)) else [], pods, self.drain.settings
        )

    def checkpoint_status(self, pods: Sequence[Pod]) -> CheckpointStatus:
        """None is asked of a pod that has lost its GPU."""
        stricken = {move.uid for move in self.drain.moves if move.stricken}
        asking = [
            pod
            for pod in pods
            if pod.preferences.checkpoint_seconds and self.drain.graceful and pod.uid not in stricken
        ]
        return CheckpointStatus(asking, self.drain.operation, self.now, self.pre_stop_limits(pods))

    def stop_when_prepared(self, checkpoints: CheckpointStatus, stop: Stop | None) -> None:
        """Stop pods once they are cut over and have their checkpoints. With no `stop`, only ask for those."""
        if stop and stop.due:
            self.cutovers.keep_out_of_traffic(stop.pods)
        elif stop and not self.advance_cutover(stop, stop.commit.move.mark if stop.commit else self.drain.operation):
            return
        checkpoints.add_calls_and_waits(self.progress)
        asked = {
            ask.pod.uid
            for action in self.progress.actions
            if isinstance(action, Stop)
            for ask in action.checkpoint_requests
        }
        if checkpoints.to_request and checkpoints.to_request[0].pod.uid not in asked:
            asking = stop or Stop([ask.pod for ask in checkpoints.to_request], due=True)
            self.progress.actions.append(replace(asking, checkpoint_requests=checkpoints.to_request))
        elif stop and not checkpoints.is_pending:
            self.progress.actions.append(stop)
            self.progress.warnings += [] if stop.commit else checkpoints.warnings

    def advance_cutover(self, stop: Stop, operation: Operation) -> bool:
        """Advance the cutover that comes before this stop, and return True once it is over or needless."""
        stopping = {pod.uid for pod in stop.pods}
        moves = [move for move in self.drain.moves if move.uid in stopping]
        if not self.drain.graceful or any(map(self._has_lost_its_gpu, stop.pods)):
            return True

        def begin(take_out: TakeOutOfTraffic) -> None:
            self.progress.actions.append(replace(stop, take_out=take_out))

        limits = self.pre_stop_limits(stop.pods)
        options = CutoverOptions(
            operation=operation,
            due=limits.due - limits.checkpoint_seconds(stop.pods) - _REPORTING_SECONDS,
            awaits_endpoint=any(
                move.cutover and move.cutover.cuts_over and move.migrates and not move.may_stop_unplaced
                for move in moves
            ),
        )
        return self.cutovers.advance(stop.pods, options, begin)

    def cut_over_before_deadline(self, pods: list[Pod], operation: Operation) -> None:
        """For pods that a cloud's deadline will stop where they are: take them out in time to finish their requests."""
        limits = self.pre_stop_limits(pods)
        lead = max((times.delay + times.wait for times in map(self.cutovers.limits_of, pods)), default=0)
        if self.now >= limits.due - limits.checkpoint_seconds(pods) - lead and not self.wait_if_refused(pods[0]):
            self.advance_cutover(Stop(pods, due=True), operation)

    def _has_lost_its_gpu(self, pod: Pod) -> bool:
        node = self.fleet.nodes.get(pod.node)
        return bool(node and node.record.claim and pod.key in node.record.claim.stricken)

    def replica_count(self, move: Move) -> ReplicaCount:
        assert move.headcount
        unreliable = new_pods_on_draining_nodes(
            self.fleet, self.fleet.pods_of(move.headcount.workload_uid), self.drain.started
        )
        ours = {each.uid for each in self.drain.moves} if unreliable else set()
        pod = self.fleet.pods.get(move.uid)
        before = pod.detached.headcount if pod and pod.detached and self.has_detached(pod) else move.headcount
        return ReplicaCount.from_fleet(self.fleet, before, self.now, set(unreliable) - ours)

    def has_detached(self, pod: Pod) -> bool:
        return bool(pod.outside_replica_set and pod.detached and pod.detached.operation.key == self.drain.operation.key)

    def detached_moves_in(self, namespace: str) -> list[Move]:
        moves = (move for move in self.drain.moves if move.namespace == namespace and move.method is Method.LABEL)
        return [move for move in moves if (pod := self.fleet.pods.get(move.uid)) and pod.outside_replica_set]

    def last_refusal(self, pod: Pod) -> Blocker | None:
        refusal = self._refusals.get(pod.uid)
        return refusal.wait.blocker if refusal else None

    def wait_if_refused(self, pod: Pod) -> bool:
        """Notes the server's last refusal, if there was one. False once it is time to ask again."""
        refusal = self._refusals.get(pod.uid)
        if refusal is None:
            return False
        code, pause = refusal.wait.blocker and refusal.wait.blocker.code, refusal.pause
        if code is Code.QUOTA_EXCEEDED and self.detached_moves_in(pod.namespace):
            self.progress.waits.append(Wait(f"{pod.key} waits for the pods before it to give their quota back"))
        else:
            self.progress.waits.append(refusal.wait)
        if code is Code.BUDGET_REFUSED and all(pdb.allowed for pdb in pdbs_of(self.fleet, pod)):
            pause = _BUDGET_OPEN_PAUSE
        return self.now < refusal.at + pause

    def wait_for_replacement(self, move: Move, count: ReplicaCount) -> Wait:
        pod = self.fleet.pods.get(move.uid)
        if count.short_of_created > 0:
            replica_set = self.fleet.workloads.get(pod.detached.replica_set_uid) if pod and pod.detached else None
            if pod and replica_set and replica_set.create_failure:
                return Wait.for_blocker(blockers.create_refused(pod, replica_set.create_failure), WaitLimit.NONE)
            return Wait(f"the replacement for {move.pod} is not created yet")
        starting = count.starting_replacements
        for new in starting:
            if why := new.failing if new.node else count.short_of_bound > 0 and new.unschedulable:
                code = Code.REPLACEMENT_FAILED if new.node else Code.NO_ROOM
                cause = shorten(f"{new.key}, the replacement for {move.pod}, cannot start: {as_sentence(why)}", 600)
                way_out = f"See `kubectl -n {new.namespace} get events`, mend the cause, and drain again."
                blocker = Blocker(code=code, pod=move.pod, cause=cause, way_out=way_out)
                message = f"the replacement for {move.pod} waits to be admitted" if new.gated else cause
                return Wait(message, blocker, WaitLimit.LIMITED)
        nodes = sorted({new.node for new in starting if new.node})
        place = f"is starting on {' or '.join(nodes[:3])}" if nodes else "is not ready yet"
        return Wait(f"the replacement for {move.pod} {place}")
