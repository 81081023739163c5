"""Takes groups to zero, on paper: which machines go, which stay and why, and what becomes of their work."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace

from drover.model.clouds.pools import Machine, Pool, PoolState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker, Method, Move
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.model.scaling.lifecycle_results import Fate, Interruption, Vacancy, VacatingPlan
from drover.model.scaling.results import Victim
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import ranks_of
from drover.plan.nodes import local_data
from drover.plan.nodes.release_blockers import hard_release_blocker, protection_blocker, release_blocker
from drover.plan.scaling.critical_pods import find_critical_pods
from drover.plan.scaling.hibernation_jobs import plan_suspensions, suspension_warnings
from drover.plan.scaling.scale_down import scale_down_candidates
from drover.plan.scheduling.simulator import SchedulingSimulator
from drover.plan.views.costs import node_price

_BATCH, _BATCH_OF_ALL = 100, 400
_REASONS, _REASONS_OF_ALL = 50, 300
_INTERRUPTIONS = 100


@dataclass(frozen=True, kw_only=True)
class ScaleToZeroOptions:
    operation: Operation
    drain: PlanInputs  # of every node's
    namespace: str  # Drover's
    failed: Collection[str] = ()
    ending: Collection[str] = ()

    @property
    def hibernating(self) -> bool:
        return self.operation.type == HIBERNATE_GROUPS


@dataclass
class _Member:
    group: Group
    vacancy: Vacancy
    machine: Machine
    node: Node


@dataclass
class ScaleToZeroPlanner:
    """`judge` fills in the rest."""

    fleet: Fleet
    options: ScaleToZeroOptions
    plan: VacatingPlan = field(default_factory=VacatingPlan)
    nodes_to_release: dict[str, Group] = field(default_factory=dict)  # by node

    def evaluate(self, groups: Sequence[tuple[Group, Sequence[Pool]]]) -> Iterator[None]:
        """Yields after each node, which may have taken a whole drain plan."""
        self._listed, self._reasons = 0, 0
        self._interrupted: dict[tuple[str, Fate], Interruption] = {}
        members = []
        for member in (member for group, pools in groups for member in list(self._members(group, pools))):
            members += [member] * self._may_go(member)
            yield
        self._closed = {member.node.name for member in members}
        self._essential = find_critical_pods(
            self.fleet, self.options.drain.own_pod, self.options.namespace, self._closed
        )
        if self.options.hibernating:
            members = [member for member in members if not self._is_needed(member)]
            self._closed = {member.node.name for member in members}
        else:  # no node of a deleted group stays, to take another's pods
            self._closed |= {node.name for node in self.fleet.nodes if any(it.selects(node.labels) for it, _ in groups)}
        self._rests = plan_suspensions(self.fleet, self._closed, self.options.drain) if self.options.hibernating else []
        self._rest_of = {pod.uid: rest for rest in self._rests for pod in rest.pods}
        self._gone = set(self._rest_of)
        self._ahead = self.options.drain.ahead
        self._room = SchedulingSimulator(self.fleet, {*self._closed, *self._ahead})
        for member in sorted(members, key=lambda each: (len(self.fleet.pods_to_drain(each.node.name)), each.node.name)):
            self._empty(member)
            yield
        self._note_suspensions()
        ranked = sorted(self._interrupted.values(), key=lambda each: (-each.gpus, each.workload, each.fate))
        self.plan.interrupted = ranked[:_INTERRUPTIONS]
        if more := len(ranked[_INTERRUPTIONS:]):
            self.plan.warnings.append(f"It also interrupts {pluralise(more, 'workload')} not listed here.")

    def _members(self, group: Group, pools: Sequence[Pool]) -> Iterator[_Member]:
        """The machines that have a Node. The others are judged on the way."""
        fleet, rules, nodes = self.fleet, self.options, self.fleet.nodes_by_provider_id()
        vacancy = Vacancy(group=group.name, has_pool=bool(group.pools), pools=[pool.name for pool in pools])
        self.plan.groups.append(vacancy)
        if not group.pools:
            return
        machines = [machine for pool in pools for machine in pool.machines]
        whole = Pool(name=group.name, state=PoolState.READY, size=sum(pool.size for pool in pools), machines=machines)
        live = [machine for machine in whole.live if machine.id not in rules.ending]
        untried = [(each, nodes.get(each.provider_id.lower())) for each in live if each.id not in rules.failed]
        vacancy.size, vacancy.unfilled = len(live), whole.size - len(whole.live)
        vacancy.blocked = len(live) - len(untried)
        yield from (_Member(group, vacancy, machine, node) for machine, node in untried if node)
        strays = {machine.id for machine, node in untried if not node}
        for found in (
            scale_down_candidates(fleet, group, whole, rules.drain, {it.id for it in machines} - strays)
            if strays
            else ()
        ):
            if isinstance(found, Victim):
                self._release(vacancy, found, node_price(group, None))
            elif rules.hibernating and found.code is Code.RELEASE_PROTECTED:
                self._spare(vacancy, found)
            else:
                self._block(vacancy, [found])
        known = {machine.provider_id.lower() for machine in machines}
        strangers = [it for it in fleet.nodes if group.selects(it.labels) and it.provider_id.lower() not in known]
        for refusal in filter(None, map(protection_blocker, () if rules.hibernating else strangers)):
            self._block(vacancy, [refusal])
        if names := join_some(sorted(node.name for node in strangers)):
            self.plan.warnings.append(
                f"No machine of group {group.name} is behind {names}, so Drover leaves that Node."
            )

    def _may_go(self, member: _Member) -> bool:
        fleet, node = self.fleet, member.node
        if self.options.hibernating and (meant := hard_release_blocker(fleet, node)):
            self._spare(member.vacancy, meant)
        elif refusal := release_blocker(fleet, node, self.options.drain.allow):
            self._block(member.vacancy, [refusal])
        else:
            return True
        return False

    def _is_needed(self, member: _Member) -> bool:
        name = member.node.name
        pod = next((pod for pod in self.fleet.pods_to_drain(name) if pod.uid in self._essential), None)
        if pod:
            cause = f"{name} has {pod.key}, which {self._essential[pod.uid]}."
            way_out = "Run that on a group that stays awake."
            self._spare(member.vacancy, Blocker(code=Code.WORKER_STRANDED, pod=pod.key, cause=cause, way_out=way_out))
        return pod is not None

    def _empty(self, member: _Member) -> None:
        node, work = member.node, self.fleet.pods_to_drain(member.node.name)
        judged = is_held_by(node, self.options.operation)  # in an earlier round
        if work and not judged and (found := self._drain(node)):
            self._block(member.vacancy, [it.model_copy(update={"cause": f"{node.name}: {it.cause}"}) for it in found])
            return
        why = f"it has {pluralise(len(work), 'pod')}" if work else "it is empty"
        why = "it is under repair" if node.record.recall else why
        why += "; its local data is lost" if local_data.node_data_blocker(self.fleet, node, ()) else ""
        victim = Victim(machine=member.machine.id, node=node.ref, zone=member.machine.zone, why=why)
        self._release(member.vacancy, victim, node_price(member.group, node))
        self.nodes_to_release[node.name] = member.group

    def _drain(self, node: Node) -> list[Blocker]:
        """All take from one room, in which the first has also placed the pods of the drains that are running."""
        fleet = self.fleet
        terms = replace(self.options.drain, node=node.name, alongside=self._closed, gone=self._gone, brief=True)
        plan, self._ahead = plan_drain(fleet, replace(terms, ahead=self._ahead), self._room), ()
        found = [] if node.silent else [*self._stranded(node, terms), *plan.blockers]  # a dead one is not drained
        rests = {rest.job.name: rest for pod in fleet.pods_to_drain(node.name) if (rest := self._rest_of.get(pod.uid))}
        if found := found + [why for rest in rests.values() for why in rest.blockers]:
            return found
        ranks = {job.name: ranks_of(fleet, job) for job in plan.jobs}
        for move in plan.moves:
            if move.method is Method.JOB:  # with its ranks on other nodes, once
                for pod in ranks.pop(move.workload, ()):
                    self._interrupt(move.workload, _fate(move), pod.gpus)
                    self._gone.add(pod.uid)
            elif move.method is not Method.LEAVING:
                self._interrupt(move.workload or f"Pod {move.pod}", _fate(move), move.gpus)
        return []

    def _stranded(self, node: Node, terms: PlanInputs) -> Iterator[Blocker]:
        """No permission and no policy stops what Drover needs with nowhere to go."""
        needed = {
            pod.key: self._essential[pod.uid]
            for pod in self.fleet.pods_to_drain(node.name)
            if pod.uid in self._essential
        }
        if needed and (terms.allow or terms.policy is not Policy.GRACEFUL):
            careful = replace(terms, policy=Policy.GRACEFUL, allow=[Allow.DO_NOT_DISRUPT, Allow.BUDGET_OVERRIDE])
            for each in plan_drain(self.fleet, careful).blockers:
                if each.pod in needed and each.code is not Code.WORKER_STRANDED:  # which the drain itself says
                    cause = f"{each.pod} {needed[each.pod]}, and cannot be moved. {each.cause}"
                    yield Blocker(code=Code.WORKER_STRANDED, pod=each.pod, cause=cause, way_out="Move it first.")

    def _note_suspensions(self) -> None:
        """A job is suspended as a whole if any of its nodes goes."""
        rests = [
            it for it in self._rests if not it.blockers and any(pod.node in self.nodes_to_release for pod in it.pods)
        ]
        for rest in rests:
            for pod in rest.pods:
                self._interrupt(rest.job.name, Fate.SUSPENDED, pod.gpus)
        self.plan.suspends = len(rests)
        self.plan.warnings += suspension_warnings(rests, self.options.drain)

    def _interrupt(self, workload: str, fate: Fate, gpus: int) -> None:
        found = self._interrupted.setdefault((workload, fate), Interruption(workload=workload, fate=fate))
        found.pods += 1
        found.gpus += gpus

    def _release(self, vacancy: Vacancy, victim: Victim, price: float | None) -> None:
        vacancy.going += 1
        saving = vacancy.hourly_saving
        vacancy.hourly_saving = None if saving is None or price is None else round(saving + price, 6)
        if len(vacancy.release) < _BATCH and self._listed < _BATCH_OF_ALL:
            vacancy.release.append(victim)
            self._listed += 1

    def _spare(self, vacancy: Vacancy, why: Blocker) -> None:
        self._give_reasons(vacancy.spared, [why])

    def _block(self, vacancy: Vacancy, why: list[Blocker]) -> None:
        vacancy.blocked += 1
        self._give_reasons(vacancy.blockers, why)

    def _give_reasons(self, given: list[Blocker], more: list[Blocker]) -> None:
        for each in more:
            if not given or (len(given) < _REASONS and self._reasons < _REASONS_OF_ALL):
                given.append(each)
                self._reasons += 1


def is_held_by(node: Node, operation: Operation) -> bool:
    return any(hold.operation.key == operation.key for hold in node.record.holds)


def _fate(move: Move) -> Fate:
    if move.method is Method.JOB and not (move.may_stop_unplaced or Allow.BARE_PODS in move.allowed):
        return Fate.RESTARTS
    if move.method in (Method.LABEL, Method.PLACEHOLDER):
        return Fate.MOVES
    return Fate.STOPS if move.workload and Allow.BARE_PODS not in move.allowed else Fate.ENDS
