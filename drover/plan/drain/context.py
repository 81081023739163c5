"""A running drain at one moment: what its decisions go by, and the agenda that they fill."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from drover.model.cluster.objects import Pod
from drover.model.cluster.snapshot import Fleet
from drover.model.common.errors import Code
from drover.model.common.text import sentence, shorten
from drover.model.drain.plan import Blocker, Method, Move
from drover.model.jobs.job import Job
from drover.model.jobs.moves import OwnerState
from drover.model.nodes.record import Operation
from drover.model.settings.drain import MoveSettings
from drover.plan.cutover.reconcile import CutoverRules, Cutovers
from drover.plan.drain import blockers
from drover.plan.drain.actions import Agenda, Patience, Stop, TakeOutOfTraffic, Wait
from drover.plan.drain.checkpoints import Checkpoints, Limits
from drover.plan.drain.handover import placeholders_of
from drover.plan.drain.image_prepull import Pulls, Timing
from drover.plan.drain.replica_counts import Census
from drover.plan.jobs.restart import Clock
from drover.plan.scheduling.predicates import budgets_of
from drover.plan.scheduling.simulator import Room

_BUDGET_OPEN_PAUSE = 0.1
_REPORTING_SECONDS = 1  # a cutover ends this long before a cloud's deadline does, so that its result is written


@dataclass(frozen=True, kw_only=True)
class Drain:
    operation: Operation
    node: str
    moves: Sequence[Move]
    started: float
    own_pod: str = ""
    partial: bool = False  # the pods that it has no move for stay
    ends_at: float | None = None  # when the cloud takes the machine
    overrides_budgets: bool = False  # to stop a pod before then
    graceful: bool = True
    jobs: Sequence[Job] = ()
    alongside: Collection[str] = ()
    deadline: float = float("inf")
    patience: float = 120
    settings: MoveSettings = field(default_factory=MoveSettings)


@dataclass(frozen=True)
class Refusal:
    """The server's last answer to a step for one pod."""

    wait: Wait
    at: float
    pause: float


@dataclass
class Progress(Agenda):
    done: list[Move] = field(default_factory=list)
    newcomers: list[Pod] = field(default_factory=list)  # on the node, and not in the plan
    at_risk: list[Blocker] = field(default_factory=list)  # why a pod that is due has not stopped
    unplaced: list[Wait] = field(default_factory=list)  # replacements that could yet come to the emptied node


def unreliable_pods(fleet: Fleet, pods: Sequence[Pod], started: float) -> list[str]:
    """New pods on nodes that are being drained: they are about to go, so they replace nothing."""
    return [
        pod.uid
        for pod in pods
        if pod.created > started and not pod.detached and (node := fleet.nodes.get(pod.node)) and node.record.claim
    ]


class Situation:
    def __init__(
        self, fleet: Fleet, drain: Drain, refusals: Mapping[str, Refusal], now: float, owners: Mapping[str, OwnerState]
    ) -> None:
        """`refusals` are by a pod's UID or a pull's site, and `owners` by the key of a job's move."""
        self.owners = owners
        self.clock = Clock(now, drain.patience, drain.settings.keep_room.total_seconds())
        self.closed = {drain.node, *drain.alongside}
        self.fleet = fleet
        self.drain = drain
        self.now = now
        self.agenda = Progress()
        self.cutovers = Cutovers(fleet, self.agenda, drain.settings, now)
        self.placeholders = placeholders_of(fleet, drain.operation)
        self.room = Room(fleet, closed={drain.node})
        self._refusals = refusals

    @cached_property
    def job_room(self) -> Room:
        """A job restarts once, so not on a node that goes next."""
        return Room(self.fleet, closed=self.closed)

    @cached_property
    def pulls(self) -> Pulls:
        return self.pulls_for(self.drain.operation)

    def pulls_for(self, operation: Operation) -> Pulls:
        limit = self.drain.settings.pull_timeout.total_seconds()
        return Pulls(self.fleet, operation, self._refusals, Timing(self.now, limit, self.drain.deadline))

    def limits(self, pods: Sequence[Pod]) -> Limits:
        return Limits.on([node] if (node := self.fleet.nodes.get(self.drain.node)) else [], pods, self.drain.settings)

    def checkpoints(self, pods: Sequence[Pod]) -> Checkpoints:
        """None is asked of a pod that has lost its GPU."""
        stricken = {move.uid for move in self.drain.moves if move.stricken}
        asking = [pod for pod in pods if pod.wishes.checkpoint and self.drain.graceful and pod.uid not in stricken]
        return Checkpoints(asking, self.drain.operation, self.now, self.limits(pods))

    def stop_after(self, checkpoints: Checkpoints, stop: Stop | None) -> None:
        """Stop pods once they are cut over and have their checkpoints. With no `stop`, only ask for those."""
        if stop and stop.due:
            self.cutovers.keep_out(stop.pods)
        elif stop and not self.cut_over(stop, stop.commit.move.mark if stop.commit else self.drain.operation):
            return
        checkpoints.await_in(self.agenda)
        asked = {ask.pod.uid for action in self.agenda.actions if isinstance(action, Stop) for ask in action.asks}
        if checkpoints.asks and checkpoints.asks[0].pod.uid not in asked:
            asking = stop or Stop([ask.pod for ask in checkpoints.asks], due=True)
            self.agenda.actions.append(replace(asking, asks=checkpoints.asks))
        elif stop and not checkpoints.outstanding:
            self.agenda.actions.append(stop)
            self.agenda.notes += [] if stop.commit else checkpoints.notes

    def cut_over(self, stop: Stop, operation: Operation) -> bool:
        """Advance the cutover that comes before this stop, and return True once it is over or needless."""
        stopping = {pod.uid for pod in stop.pods}
        moves = [move for move in self.drain.moves if move.uid in stopping]
        if not self.drain.graceful or any(map(self._has_lost_its_gpu, stop.pods)):
            return True

        def begin(take_out: TakeOutOfTraffic) -> None:
            self.agenda.actions.append(replace(stop, take_out=take_out))

        limits = self.limits(stop.pods)
        rules = CutoverRules(
            operation=operation,
            due=limits.due - limits.to_checkpoint(stop.pods) - _REPORTING_SECONDS,
            awaits_endpoint=any(
                move.cutover and move.cutover.cuts_over and move.migrates and not move.roomless for move in moves
            ),
        )
        return self.cutovers.advance(stop.pods, rules, begin)

    def cut_over_before_deadline(self, pods: list[Pod], operation: Operation) -> None:
        """For pods that a cloud's deadline will stop where they are: take them out in time to finish their requests."""
        limits = self.limits(pods)
        lead = max((times.delay + times.wait for times in map(self.cutovers.limits_of, pods)), default=0)
        if self.now >= limits.due - limits.to_checkpoint(pods) - lead and not self.is_refused(pods[0]):
            self.cut_over(Stop(pods, due=True), operation)

    def _has_lost_its_gpu(self, pod: Pod) -> bool:
        node = self.fleet.nodes.get(pod.node)
        return bool(node and node.record.claim and pod.key in node.record.claim.stricken)

    def census(self, move: Move) -> Census:
        assert move.headcount
        unreliable = unreliable_pods(self.fleet, self.fleet.pods_of(move.headcount.workload_uid), self.drain.started)
        ours = {each.uid for each in self.drain.moves} if unreliable else set()
        pod = self.fleet.pods.get(move.uid)
        before = pod.detached.headcount if pod and pod.detached and self.has_detached(pod) else move.headcount
        return Census.take(self.fleet, before, self.now, set(unreliable) - ours)

    def has_detached(self, pod: Pod) -> bool:
        return bool(pod.outside_replica_set and pod.detached and pod.detached.operation.key == self.drain.operation.key)

    def surging_in(self, namespace: str) -> list[Move]:
        moves = (move for move in self.drain.moves if move.namespace == namespace and move.method is Method.LABEL)
        return [move for move in moves if (pod := self.fleet.pods.get(move.uid)) and pod.outside_replica_set]

    def refusal_of(self, pod: Pod) -> Blocker | None:
        refusal = self._refusals.get(pod.uid)
        return refusal.wait.trouble if refusal else None

    def is_refused(self, pod: Pod) -> bool:
        """Notes the server's last refusal, if there was one. False once it is time to ask again."""
        refusal = self._refusals.get(pod.uid)
        if refusal is None:
            return False
        code, pause = refusal.wait.trouble and refusal.wait.trouble.code, refusal.pause
        if code is Code.QUOTA_EXCEEDED and self.surging_in(pod.namespace):
            self.agenda.waits.append(Wait(f"{pod.key} waits for the pods before it to give their quota back"))
        else:
            self.agenda.waits.append(refusal.wait)
        if code is Code.BUDGET_REFUSED and all(budget.allowed for budget in budgets_of(self.fleet, pod)):
            pause = _BUDGET_OPEN_PAUSE
        return self.now < refusal.at + pause

    def wait_for_replacement(self, move: Move, census: Census) -> Wait:
        pod = self.fleet.pods.get(move.uid)
        if census.short_of_created > 0:
            replica_set = self.fleet.workloads.get(pod.detached.replica_set_uid) if pod and pod.detached else None
            if pod and replica_set and replica_set.create_failure:
                return Wait.on(blockers.create_refused(pod, replica_set.create_failure), Patience.NONE)
            return Wait(f"the replacement for {move.pod} is not created yet")
        starting = census.starting_replacements
        for new in starting:
            if why := new.failing if new.node else census.short_of_bound > 0 and new.unschedulable:
                code = Code.REPLACEMENT_FAILED if new.node else Code.NO_ROOM
                cause = shorten(f"{new.key}, the replacement for {move.pod}, cannot start: {sentence(why)}", 600)
                way_out = f"See `kubectl -n {new.namespace} get events`, mend the cause, and drain again."
                trouble = Blocker(code=code, pod=move.pod, cause=cause, way_out=way_out)
                words = f"the replacement for {move.pod} waits to be admitted" if new.gated else cause
                return Wait(words, trouble, Patience.LIMITED)
        nodes = sorted({new.node for new in starting if new.node})
        place = f"is starting on {' or '.join(nodes[:3])}" if nodes else "is not ready yet"
        return Wait(f"the replacement for {move.pod} {place}")
