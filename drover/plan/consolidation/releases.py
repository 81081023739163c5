"""Chooses the underused nodes to empty and release, and says why each of the others stays."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from drover.model.autoscaling.status import UnderusedNode
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.durations import format_duration
from drover.model.common.requests import MAX_NODES
from drover.model.common.text import join_some, pluralise, shorten
from drover.model.defrag.plan import Goal
from drover.model.groups.status import Group
from drover.plan.autoscaling.scopes import is_in_service, is_taken_out_of_service
from drover.plan.consolidation import underused
from drover.plan.consolidation.limits import ConsolidationStep, ScopeLimits
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.mobility import Mobility
from drover.plan.defrag.plan import plan_defrag
from drover.plan.drain.plan_inputs import PlanInputs

MAX_UNDERUSED = 200  # The status lists no more nodes than this, and only a listed node is released.
_MAX_AT_ONCE = 5  # A longer operation would act on a decision that is out of date.
_MAX_REASON = 200


@dataclass
class _Candidate:
    node: Node
    group: Group
    pods: list[Pod]
    share: float
    state: UnderusedNode

    def keep(self, why: str) -> None:
        self.state.why = shorten(why, _MAX_REASON)


class ReleaseChooser:
    def __init__(self, fleet: Fleet, limits: ScopeLimits) -> None:
        self._fleet, self._limits, self._scope = fleet, limits, limits.scope
        idle = [node.name for node in fleet.nodes if node.record.idle_since][:MAX_NODES]  # These are released anyway.
        drain = PlanInputs(node="", now=limits.now.timestamp())
        self._inputs = DefragInputs(goal=Goal.EMPTY, pinned=limits.recently_moved, closed=idle, drain=drain)
        found = sorted(self._find_underused(), key=lambda one: (bool(one.state.why), one.share, one.node.name))
        self._candidates = found[:MAX_UNDERUSED]

    @property
    def underused(self) -> dict[str, UnderusedNode]:
        return {candidate.node.name: candidate.state for candidate in self._candidates}

    def choose(self) -> ConsolidationStep | None:
        """Return the release to start now, if there is one, and give each other node its reason."""
        due, step = list(self._due()), None
        for has_failed in (False, True):
            for group in self._scope.groups.values():
                candidates = [one for one in due if one.group is group and one.state.failed is has_failed]
                if candidates and not step:
                    step = self._plan_release(group, candidates)
        for candidate in due if step else ():
            if step and candidate.node.name not in step.nodes:
                candidate.keep("Other nodes go first.")
        return step

    def _find_underused(self) -> Iterator[_Candidate]:
        fleet, limits = self._fleet, self._limits
        mobility = Mobility(fleet, self._inputs, in_service=())  # That matters only for jobs, which never move here.
        stored, leaving = limits.status.underused, limits.status.running.nodes if limits.status.running else []
        for group in self._scope.groups.values():
            for node in self._scope.nodes[group.name]:
                pods = underused.workload_pods(fleet, node)
                share = underused.share_in_use(node, pods)
                serves = is_in_service(group, node) and not is_taken_out_of_service(node)
                if node.name in leaving or (pods and serves and share <= underused.UNDERUSED_SHARE):
                    known = stored.get(node.name)
                    if not known or known.since.timestamp() < node.created:  # A new machine can reuse a name.
                        known = UnderusedNode(since=limits.now)
                    candidate = _Candidate(node, group, pods, share, known.model_copy())
                    why = underused.why_node_is_kept(fleet, node, pods, limits.recently_moved)
                    candidate.keep(why or _why_pods_stay(mobility, candidate))
                    yield candidate

    def _due(self) -> Iterator[_Candidate]:
        """Yield the nodes that may go now if their pods fit elsewhere, and give the others their reason."""
        fleet, now, delay = self._fleet, self._limits.now, self._scope.timing.idle_after
        if not (free := [candidate for candidate in self._candidates if not candidate.state.why]):
            return
        shapes, waits = underused.waiting_shapes(fleet, self._scope.owner, now.timestamp()), self._why_scope_waits()
        by_group = {name: self._why_group_waits(group) or waits for name, group in self._scope.groups.items()}
        surge_nodes = {node.record.surge.node.name for node in fleet.nodes if node.record.surge}
        for candidate in free:
            why = "Surge nodes stay." if candidate.node.name in surge_nodes else by_group[candidate.group.name]
            why = why or underused.why_node_is_wanted(fleet, candidate.node, shapes)
            if not why and now < candidate.state.since + delay:
                why = f"The `idleAfter` of {format_duration(delay)} has not passed yet."
            candidate.keep(why)
            if not why:
                yield candidate

    def _why_scope_waits(self) -> str:
        limits, status, delay = self._limits, self._scope.status, self._scope.timing.idle_after
        if (back_off := limits.status.release_back_off) and back_off.until > limits.now:
            return "The last release failed, so the next one waits."
        if status.purchases or (status.arrived_at and limits.now < status.arrived_at + delay):
            return f"The group has scaled up in the last {format_duration(delay)}."
        return ""

    def _why_group_waits(self, group: Group) -> str:
        if self._above_minimum(group) <= 0:
            return f"The group would fall below its `minNodes` of {group.spec.min_nodes}."
        return self._limits.why_not_now(group)

    def _above_minimum(self, group: Group) -> int:
        """Idle nodes do not count, because releasing those moves no pod."""
        records = (node.record for node in self._scope.nodes[group.name])
        return sum(not (record.is_being_released or record.idle_since) for record in records) - group.spec.min_nodes

    def _plan_release(self, group: Group, candidates: list[_Candidate]) -> ConsolidationStep | None:
        at_most = min(_MAX_AT_ONCE, self._limits.free_slots, self._above_minimum(group))
        names = [candidate.node.name for candidate in candidates]
        plan = plan_defrag(self._fleet, replace(self._inputs, groups=[group.name], candidates=names, at_most=at_most))
        if not (nodes := plan.freed_nodes):
            for candidate in candidates:
                candidate.keep("The pods do not all fit on the other nodes that are in use.")
            return None
        summary = f"Moving {pluralise(len(plan.moves), 'pod')} to release {join_some(nodes)}"
        return ConsolidationStep(self._scope.owner, group, summary, nodes=nodes, closed=list(self._inputs.closed))


def _why_pods_stay(mobility: Mobility, candidate: _Candidate) -> str:
    verdicts = mobility.judge(candidate.node.name)
    blockers = (verdicts[pod.uid].blocker for pod in candidate.pods)
    return next((blocker.cause for blocker in blockers if blocker), "")
