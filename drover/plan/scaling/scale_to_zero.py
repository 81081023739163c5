"""Plans the scaling of groups to zero: which machines go, which stay and why, and what happens to their pods."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from drover.model.clouds.pools import Machine, Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker, Method, Move
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.model.scaling.lifecycle_payloads import ScaleToZeroInput, Transition
from drover.model.scaling.lifecycle_results import Fate, Interruption, Vacancy, VacatingPlan
from drover.model.scaling.results import Victim
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import ranks_of
from drover.plan.nodes import local_data
from drover.plan.nodes.release_blockers import hard_release_blocker, protection_blocker, release_blocker
from drover.plan.scaling.critical_pods import find_critical_pods
from drover.plan.scaling.hibernation_jobs import JobSuspension, plan_suspensions, suspension_warnings
from drover.plan.scaling.scale_down import unjoined_candidates
from drover.plan.scheduling.simulator import SchedulingSimulator
from drover.plan.views.costs import node_price

_BATCH_PER_GROUP, _BATCH_IN_TOTAL = 100, 400
_REASONS_PER_GROUP, _REASONS_IN_TOTAL = 50, 300
_MAX_INTERRUPTIONS = 100


@dataclass
class _Member:
    group: Group
    group_plan: Vacancy
    machine: Machine
    node: Node


class ScaleToZeroPlanner:
    """`evaluate` fills in `plan` and `nodes_to_release`. `inputs` serve every drain, and `namespace` is Drover's."""

    def __init__(self, fleet: Fleet, request: ScaleToZeroInput, inputs: PlanInputs, namespace: str) -> None:
        self._fleet, self._request, self._inputs, self._namespace = fleet, request, inputs, namespace
        self._hibernating = request.transition is Transition.HIBERNATE
        self.plan = VacatingPlan()
        self.nodes_to_release: dict[str, Group] = {}
        self._listed_machines = self._listed_reasons = 0
        self._interrupted: dict[tuple[str, Fate], Interruption] = {}

    def evaluate(self, groups: Sequence[tuple[Group, Sequence[Pool]]]) -> Iterator[None]:
        """Make the plan. Yield after each node, which may have taken a whole drain plan."""
        fleet, members = self._fleet, []
        for member in (member for group, pools in groups for member in self._add_group(group, pools)):
            if self._hibernating and (reason := hard_release_blocker(fleet, member.node)):
                self._add_reasons(member.group_plan.spared, [reason])
            elif refusal := release_blocker(fleet, member.node, self._inputs.allow):
                self._block(member.group_plan, [refusal])
            else:
                members.append(member)
            yield
        self._closed = {member.node.name for member in members}  # the nodes that cannot take another node's pods
        self._critical = find_critical_pods(fleet, self._inputs.own_pod, self._namespace, self._closed)
        if self._hibernating:
            members = self._spare_critical_nodes(members)
            self._closed = {member.node.name for member in members}
        else:  # No node of a deleted group stays, so none can take pods.
            self._closed |= {node.name for node in fleet.nodes for group, _ in groups if group.selects(node.labels)}
        suspensions = plan_suspensions(fleet, self._closed, self._inputs) if self._hibernating else []
        self._suspension_by_pod = {pod.uid: suspension for suspension in suspensions for pod in suspension.pods}
        self._gone, self._ahead = set(self._suspension_by_pod), self._inputs.ahead
        self._simulator = SchedulingSimulator(fleet, {*self._closed, *self._ahead})
        members.sort(key=lambda member: (len(fleet.pods_to_drain(member.node.name)), member.node.name))
        for member in members:
            self._plan_release(member)
            yield
        self._add_suspensions(suspensions)
        ranked = sorted(self._interrupted.values(), key=lambda entry: (-entry.gpus, entry.workload, entry.fate))
        self.plan.interrupted = ranked[:_MAX_INTERRUPTIONS]
        if more := len(ranked[_MAX_INTERRUPTIONS:]):
            self.plan.warnings.append(f"It also interrupts {pluralise(more, 'workload')} not listed here.")

    def _add_group(self, group: Group, pools: Sequence[Pool]) -> list[_Member]:
        """Add the group and its machines without a Node to the plan, and return the machines that have a Node."""
        fleet, nodes = self._fleet, self._fleet.nodes_by_provider_id()
        group_plan = Vacancy(group=group.name, has_pool=bool(group.pools), pools=[pool.name for pool in pools])
        self.plan.groups.append(group_plan)
        if not group.pools:
            return []
        machines = [machine for pool in pools for machine in pool.machines]
        ending, failed = set(self._request.ending), set(self._request.failed)
        live = [machine for pool in pools for machine in pool.live if machine.id not in ending]
        untried = [(machine, nodes.get(machine.provider_id.lower())) for machine in live if machine.id not in failed]
        group_plan.size, group_plan.blocked = len(live), len(live) - len(untried)
        group_plan.unfilled = sum(pool.size - len(pool.live) for pool in pools)
        unjoined = {machine.id for machine, node in untried if not node}
        candidates, refusals = unjoined_candidates(fleet, group, machines, unjoined, self._inputs)
        for candidate in candidates:
            self._add_release(group_plan, candidate, node_price(group, None))
        known = {machine.provider_id.lower() for machine in machines}
        orphans = [node for node in fleet.nodes if group.selects(node.labels) and node.provider_id.lower() not in known]
        if not self._hibernating:
            refusals += filter(None, map(protection_blocker, orphans))
        for refusal in refusals:
            if self._hibernating and refusal.code is Code.RELEASE_PROTECTED:
                self._add_reasons(group_plan.spared, [refusal])
            else:
                self._block(group_plan, [refusal])
        if names := join_some(sorted(node.name for node in orphans)):
            self.plan.warnings.append(f"No machine of group {group.name} is behind {names}, so that Node is left.")
        return [_Member(group, group_plan, machine, node) for machine, node in untried if node]

    def _spare_critical_nodes(self, members: list[_Member]) -> list[_Member]:
        """Keep the nodes whose pods a wake depends on, and return the other members."""
        others = []
        for member in members:
            if critical := self._critical_pods_on(member.node):
                pod, role = next(iter(critical.items()))
                cause, way_out = f"{member.node.name} has {pod}, which {role}.", "Run that on a group that stays awake."
                reason = Blocker(code=Code.WORKER_STRANDED, pod=pod, cause=cause, way_out=way_out)
                self._add_reasons(member.group_plan.spared, [reason])
            else:
                others.append(member)
        return others

    def _critical_pods_on(self, node: Node) -> dict[str, str]:
        pods = self._fleet.pods_to_drain(node.name)
        return {pod.key: self._critical[pod.uid] for pod in pods if pod.uid in self._critical}

    def _plan_release(self, member: _Member) -> None:
        node, pods = member.node, self._fleet.pods_to_drain(member.node.name)
        planned_earlier = is_held_by(node, self._request.errand.operation)
        if pods and not planned_earlier and (blockers := self._simulate_drain(node)):
            named = [blocker.model_copy(update={"cause": f"{node.name}: {blocker.cause}"}) for blocker in blockers]
            self._block(member.group_plan, named)
            return
        why = f"it has {pluralise(len(pods), 'pod')}" if pods else "it is empty"
        why = "it is under repair" if node.record.recall else why
        why += "; its local data is lost" if local_data.node_data_blocker(self._fleet, node, ()) else ""
        candidate = Victim(machine=member.machine.id, node=node.ref, zone=member.machine.zone, why=why)
        self._add_release(member.group_plan, candidate, node_price(member.group, node))
        self.nodes_to_release[node.name] = member.group

    def _simulate_drain(self, node: Node) -> list[Blocker]:
        """Return the drain's blockers or, if it has none, record what it interrupts."""
        fleet = self._fleet
        inputs = replace(self._inputs, node=node.name, alongside=self._closed, gone=self._gone, brief=True)
        # All these drains share one simulator, in which the first also places the pods of drains that are running.
        plan, self._ahead = plan_drain(fleet, replace(inputs, ahead=self._ahead), self._simulator), ()
        blockers = [] if node.silent else [*self._stranded(node, inputs), *plan.blockers]  # A dead node is not drained.
        suspensions = (self._suspension_by_pod.get(pod.uid) for pod in fleet.pods_to_drain(node.name))
        for suspension in {suspension.job.name: suspension for suspension in suspensions if suspension}.values():
            blockers += suspension.blockers
        if blockers:
            return blockers
        ranks = {job.name: ranks_of(fleet, job) for job in plan.jobs}
        for move in plan.moves:
            if move.method is Method.JOB:  # A job is counted once, with its ranks on other nodes.
                for pod in ranks.pop(move.workload, ()):
                    self._add_interruption(move.workload, _fate(move), pod.gpus)
                    self._gone.add(pod.uid)
            elif move.method is not Method.LEAVING:
                self._add_interruption(move.workload or f"Pod {move.pod}", _fate(move), move.gpus)
        return []

    def _stranded(self, node: Node, inputs: PlanInputs) -> Iterator[Blocker]:
        """Yield a blocker for each critical pod with nowhere to go, which no permission or policy overrides."""
        critical = self._critical_pods_on(node)
        if critical and (inputs.allow or inputs.policy is not Policy.GRACEFUL):
            careful = replace(inputs, policy=Policy.GRACEFUL, allow=[Allow.DO_NOT_DISRUPT, Allow.BUDGET_OVERRIDE])
            for blocker in plan_drain(self._fleet, careful).blockers:
                if blocker.pod in critical and blocker.code is not Code.WORKER_STRANDED:  # The drain reports that one.
                    cause = f"{blocker.pod} {critical[blocker.pod]}, and cannot be moved. {blocker.cause}"
                    yield Blocker(code=Code.WORKER_STRANDED, pod=blocker.pod, cause=cause, way_out="Move it first.")

    def _add_suspensions(self, suspensions: list[JobSuspension]) -> None:
        """Add each job that loses any of its nodes to the plan, because a job is suspended as a whole."""
        affected = (job for job in suspensions if any(pod.node in self.nodes_to_release for pod in job.pods))
        suspended = [suspension for suspension in affected if not suspension.blockers]
        for suspension in suspended:
            for pod in suspension.pods:
                self._add_interruption(suspension.job.name, Fate.SUSPENDED, pod.gpus)
        self.plan.suspends = len(suspended)
        self.plan.warnings += suspension_warnings(suspended, self._inputs)

    def _add_interruption(self, workload: str, fate: Fate, gpus: int) -> None:
        entry = self._interrupted.setdefault((workload, fate), Interruption(workload=workload, fate=fate))
        entry.pods += 1
        entry.gpus += gpus

    def _add_release(self, group_plan: Vacancy, candidate: Victim, price: float | None) -> None:
        group_plan.going += 1
        saving = group_plan.hourly_saving
        group_plan.hourly_saving = None if saving is None or price is None else round(saving + price, 6)
        if len(group_plan.release) < _BATCH_PER_GROUP and self._listed_machines < _BATCH_IN_TOTAL:
            group_plan.release.append(candidate)
            self._listed_machines += 1

    def _block(self, group_plan: Vacancy, blockers: list[Blocker]) -> None:
        group_plan.blocked += 1
        self._add_reasons(group_plan.blockers, blockers)

    def _add_reasons(self, listed: list[Blocker], reasons: list[Blocker]) -> None:
        for reason in reasons:
            if not listed or (len(listed) < _REASONS_PER_GROUP and self._listed_reasons < _REASONS_IN_TOTAL):
                listed.append(reason)
                self._listed_reasons += 1


def is_held_by(node: Node, operation: Operation) -> bool:
    return any(hold.operation.key == operation.key for hold in node.record.holds)


def _fate(move: Move) -> Fate:
    if move.method is Method.JOB and not (move.may_stop_unplaced or Allow.BARE_PODS in move.allowed):
        return Fate.RESTARTS
    if move.method in (Method.LABEL, Method.PLACEHOLDER):
        return Fate.MOVES
    return Fate.STOPS if move.workload and Allow.BARE_PODS not in move.allowed else Fate.ENDS
