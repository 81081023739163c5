"""Finds the idle nodes of autoscaled groups, and decides which of them may be released now."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.marks import SCALE_DOWN_VETOES
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.plan.autoscaling import scopes
from drover.plan.autoscaling.pending_pods import owner_or_pod_uid
from drover.plan.autoscaling.scopes import AutoscalingScope, is_in_service
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes import local_data
from drover.plan.nodes.preconditions import keeps_node_busy
from drover.plan.scaling.scale_down import why_not_scale_down
from drover.plan.scheduling.predicates import pod_selects_node, untolerated_taints

_MAX_SCHEDULING_TIME = timedelta(minutes=2)  # The longest that the scheduler takes to bind a pod to a node that fits.


@dataclass(frozen=True)
class IdleRelease:
    node: Node
    group: Group
    idle_for: timedelta
    attempt: int  # This is the same in every worker.


@dataclass
class IdlePlan:
    newly_idle: list[Node] = field(default_factory=list)
    no_longer_idle: list[Node] = field(default_factory=list)
    releases: list[IdleRelease] = field(default_factory=list)
    kept_for_local_data: list[tuple[IdleRelease, Blocker]] = field(default_factory=list)
    futile: dict[str, set[str]] = field(default_factory=dict)  # Additions to `AutoscalerStatus.futile`, by scope.


@dataclass(frozen=True)
class IdlePlanInputs:
    now: datetime
    budget: BudgetRules  # The default node budget, from the settings.
    counted_on: Mapping[str, list[Pod]] = field(default_factory=dict)  # The pending pods that fit each node.
    starting: Collection[str] = ()  # The UIDs of the nodes whose release has only just been started.
    tried: Collection[tuple[str, int]] = ()  # Each release that was started, as a node's UID and an attempt.


def plan_idle_nodes(fleet: Fleet, all_scopes: Sequence[AutoscalingScope], inputs: IdlePlanInputs) -> IdlePlan:
    plan, watched = IdlePlan(), set()
    surge_nodes = {node.record.surge.node.name for node in fleet.nodes if node.record.surge}
    moving = [pod for node in fleet.nodes if node.record.claim for pod in fleet.pods_to_drain(node.name)]
    for scope in filter(lambda scope: scope.scaled_by_drover, all_scopes):
        due = []
        for group in scope.groups.values():
            for node in scope.nodes[group.name]:
                watched.add(node.name)
                if node.record.claim or node.record.is_kept_by_defrag or node.unreadable:
                    continue
                if node.name in surge_nodes or not _is_idle(fleet, scope, group, node, inputs.now):
                    plan.no_longer_idle += [node] if node.record.idle_since else []
                elif not node.record.idle_since:
                    plan.newly_idle += [node] if fleet.group_name(node) == group.name else []
                elif (idle_for := _idle_for(fleet, node, inputs.now)) >= scope.timing.idle_after:
                    due.append(IdleRelease(node, group, idle_for, _attempt(idle_for - scope.timing.idle_after)))
        wanted = [idle for idle in due if idle.node.name in inputs.counted_on]
        if futile := {owner_or_pod_uid(pod) for idle in wanted for pod in _pods_never_bound(scope, idle, inputs)}:
            plan.futile[scope.owner.name] = futile
        spare = [idle for idle in due if idle.node.name not in inputs.counted_on]
        if sum(map(len, scope.nodes.values())) > scope.owner.spec.min_nodes:
            blockers = ((idle, local_data.node_data_blocker(fleet, idle.node, ())) for idle in spare)
            plan.kept_for_local_data += [(idle, blocker) for idle, blocker in blockers if blocker]
        plan.releases += _allowed_releases(fleet, scope, spare, moving, inputs)
    plan.no_longer_idle += [node for node in fleet.nodes if node.record.idle_since and node.name not in watched]
    return plan


def _is_idle(fleet: Fleet, scope: AutoscalingScope, group: Group, node: Node, now: datetime) -> bool:
    """Return whether the node is unused. A node that someone has paused, drained or marked to be kept is not idle."""
    if any(keeps_node_busy(fleet, pod) for pod in fleet.pods.where(node=node.name)):
        return False
    if node.record.protected or node.record.is_reserved_for_job or scopes.is_taken_out_of_service(node):
        return False
    if scale_down_veto(node):
        return False
    if scopes.why_autoscaling_paused(scope.owner, group):  # Otherwise a group would lose its nodes as soon as it woke.
        return False
    return node.name not in scope.provisioning_nodes and not scope.is_starting(group, node, now.timestamp())


def scale_down_veto(node: Node) -> str:
    """Return the annotation with which someone else keeps autoscalers from removing the node, if there is one."""
    return next((key for key in SCALE_DOWN_VETOES if key in node.keep_marks and key not in node.our_keep_marks), "")


def _idle_for(fleet: Fleet, node: Node, now: datetime) -> timedelta:
    """Return how long the node has been idle. A pod that ran and finished between two checks restarts the time."""
    assert node.record.idle_since
    finished = [pod.created for pod in fleet.pods.where(node=node.name) if pod.finished]
    return timedelta(seconds=now.timestamp() - max([node.record.idle_since.timestamp(), *finished]))


def _attempt(overdue: timedelta) -> int:
    """Number the attempts so that a failed release is retried after 1, 2, 4... minutes, and then about hourly."""
    hours, minutes = divmod(overdue // timedelta(minutes=1), 64)
    return 6 + hours if hours else minutes.bit_length()


def _pods_never_bound(scope: AutoscalingScope, idle: IdleRelease, inputs: IdlePlanInputs) -> list[Pod]:
    """Return the pending pods that seem to fit the node, although the scheduler has had ample time to bind them."""
    timeout, status = max(scope.timing.idle_after, _MAX_SCHEDULING_TIME), scope.status
    if idle.idle_for < timeout or status.purchases or (status.arrived_at and inputs.now < status.arrived_at + timeout):
        return []
    return [pod for pod in inputs.counted_on[idle.node.name] if pod.created <= (inputs.now - timeout).timestamp()]


def _allowed_releases(
    fleet: Fleet, scope: AutoscalingScope, due: list[IdleRelease], moving: list[Pod], inputs: IdlePlanInputs
) -> Iterator[IdleRelease]:
    """Yield no more releases than the node budget has slots for, because a queued release keeps its node cordoned."""
    budget = scope.owner.spec.budget.with_defaults(inputs.budget)
    if not due or budget.opens_at(inputs.now) > inputs.now:
        return
    nodes = [node for members in scope.nodes.values() for node in members]
    busy = {node.name for node in nodes if node.record.claim or node.uid in inputs.starting}
    leaving = {node.name for node in nodes if node.record.is_being_released or node.uid in inputs.starting}
    # Between two of its drains, a consolidation has no claim. It would fail if a release took its place in the budget.
    reserved = int(bool(scope.status.consolidation.running) and not busy)
    unplaced = {name: list(moving) for name in scope.groups}
    for idle in sorted(due, key=lambda idle: (is_in_service(idle.group, idle.node), -idle.idle_for, idle.node.name)):
        node, group = idle.node, idle.group
        if len(busy) + reserved >= budget.slot_limit(len(nodes)):
            return
        if node.name in busy or (node.uid, idle.attempt) in inputs.tried or scope.is_locked_by_other(group):
            continue
        pods = (pod for pod in unplaced[group.name] if pod_selects_node(pod, node))
        tolerant = (pod for pod in pods if not untolerated_taints(pod, node.taints))
        if is_in_service(group, node) and (pod := next(tolerant, None)):
            unplaced[group.name].remove(pod)  # A drain may be relying on this node, so keep one for each of its pods.
            continue
        members = scope.nodes[group.name]
        names = {member.name for member in members}
        if scopes.why_scale_down_paused(scope.owner, group) or len(names - leaving) <= group.spec.min_nodes:
            continue
        others_out = (out_of_service_nodes(members) | (names & busy)) - {node.name}
        if len(others_out) + reserved >= budget.out_of_service_limit(len(members)):
            continue
        if not (why_not_scale_down(fleet, node, PlanInputs(node=node.name)) or fleet.volumes_to_detach(node.name)):
            busy.add(node.name)
            leaving.add(node.name)
            yield idle
