"""Which nodes of an autoscaled group are idle, and which of those may be released now."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.common.marks import SCALE_DOWN_VETOES
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.model.nodes.record import HoldKind
from drover.plan.autoscaling.pending_pods import owner_or_pod_uid
from drover.plan.autoscaling.scopes import (
    AutoscalingScope,
    is_in_service,
    why_autoscaling_paused,
    why_scale_down_paused,
)
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes import local_data
from drover.plan.nodes.preconditions import keeps_node_busy
from drover.plan.scaling.scale_down import why_not_scale_down
from drover.plan.scheduling.predicates import pod_selects_node, untolerated_taints

_SCHEDULER_NEEDS = timedelta(minutes=2)  # at most, to bind a pod to a node that fits it


@dataclass(frozen=True)
class IdleRelease:
    node: Node
    group: Group
    idle_for: timedelta
    attempt: int  # the same in every worker


@dataclass
class IdlePlan:
    newly_idle: list[Node] = field(default_factory=list)
    no_longer_idle: list[Node] = field(default_factory=list)
    releases: list[IdleRelease] = field(default_factory=list)
    kept_for_local_data: list[tuple[IdleRelease, Blocker]] = field(default_factory=list)  # due but for their local data
    futile: dict[str, set[str]] = field(default_factory=dict)  # by estate, as in `AutoscalerStatus.futile`


@dataclass(frozen=True)
class IdlePlanInputs:
    now: datetime
    budget: BudgetRules  # the settings'
    counted_on: Mapping[str, list[Pod]] = field(default_factory=dict)
    starting: Collection[str] = ()  # nodes, by UID, whose release was started a moment ago
    tried: Collection[tuple[str, int]] = ()  # UIDs and attempts


def plan_idle_nodes(fleet: Fleet, estates: Sequence[AutoscalingScope], terms: IdlePlanInputs) -> IdlePlan:
    plan, watched = IdlePlan(), set()
    lent = {node.record.surge.node.name for node in fleet.nodes if node.record.surge}
    moving = [pod for node in fleet.nodes if node.record.claim for pod in fleet.pods_to_drain(node.name)]
    for estate in filter(lambda each: each.scaled_by_drover, estates):
        due = []
        for group in estate.groups.values():
            for node in estate.nodes[group.name]:
                watched.add(node.name)
                if node.record.claim or node.unreadable:
                    continue
                if node.name in lent or not _is_idle(fleet, estate, group, node, terms.now):
                    plan.no_longer_idle += [node] if node.record.idle_since else []
                elif not node.record.idle_since:
                    plan.newly_idle += [node] if fleet.group_name(node) == group.name else []
                elif (idle_for := _idle_for(fleet, node, terms.now)) >= estate.timing.idle_after:
                    due.append(IdleRelease(node, group, idle_for, _attempt(idle_for - estate.timing.idle_after)))
        wanted = [each for each in due if each.node.name in terms.counted_on]
        if futile := {owner_or_pod_uid(pod) for each in wanted for pod in _kept_off(estate, each, terms)}:
            plan.futile[estate.owner.name] = futile
        spare = [each for each in due if each.node.name not in terms.counted_on]
        if sum(map(len, estate.nodes.values())) > estate.owner.spec.min_nodes:
            plan.kept_for_local_data += [
                (idle, why) for idle in spare if (why := local_data.node_data_blocker(fleet, idle.node, ()))
            ]
        plan.releases += _within_bounds(fleet, estate, spare, moving, terms)
    plan.no_longer_idle += [node for node in fleet.nodes if node.record.idle_since and node.name not in watched]
    return plan


def _is_idle(fleet: Fleet, estate: AutoscalingScope, group: Group, node: Node, now: datetime) -> bool:
    """One that someone has paused, drained or marked to be kept is not the autoscaler's to take."""
    record, held = node.record, [hold.kind for hold in node.record.holds]
    if any(keeps_node_busy(fleet, pod) for pod in fleet.pods.where(node=node.name)):
        return False
    if record.protected or record.is_reserved_for_job:
        return False
    kept_by_another = any(key in node.keep_marks and key not in node.our_keep_marks for key in SCALE_DOWN_VETOES)
    if (held != [HoldKind.CHECKS] if held else node.cordoned) or kept_by_another:
        return False
    if why_autoscaling_paused(estate.owner, group):  # or a group that has just woken would lose its nodes at once
        return False
    return node.name not in estate.provisioning_nodes and not estate.is_starting(group, node, now.timestamp())


def _idle_for(fleet: Fleet, node: Node, now: datetime) -> timedelta:
    """A pod that has come and finished unseen counts too."""
    assert node.record.idle_since
    finished = [pod.created for pod in fleet.pods.where(node=node.name) if pod.finished]
    return timedelta(seconds=now.timestamp() - max([node.record.idle_since.timestamp(), *finished]))


def _attempt(overdue: timedelta) -> int:
    """A release that fails is tried again after 1, 2, 4... minutes, and then every hour or so."""
    hours, minutes = divmod(overdue // timedelta(minutes=1), 64)
    return 6 + hours if hours else minutes.bit_length()


def _kept_off(estate: AutoscalingScope, due: IdleRelease, terms: IdlePlanInputs) -> list[Pod]:
    """The pods that seem to fit the node, and that the scheduler has had ample time to put there."""
    patience, status = max(estate.timing.idle_after, _SCHEDULER_NEEDS), estate.status
    if due.idle_for < patience or status.purchases or (status.arrived_at and terms.now < status.arrived_at + patience):
        return []
    return [pod for pod in terms.counted_on[due.node.name] if pod.created <= (terms.now - patience).timestamp()]


def _within_bounds(
    fleet: Fleet, estate: AutoscalingScope, due: list[IdleRelease], moving: list[Pod], terms: IdlePlanInputs
) -> Iterator[IdleRelease]:
    """No more than the budget has slots for: a release that queued would keep its node cordoned meanwhile."""
    rules = estate.owner.spec.budget.with_defaults(terms.budget)
    if not due or rules.opens_at(terms.now) > terms.now:
        return
    nodes = [node for each in estate.nodes.values() for node in each]
    busy = {node.name for node in nodes if node.record.claim or node.uid in terms.starting}
    going = {node.name for node in nodes if node.record.is_being_released or node.uid in terms.starting}
    homeless = {name: list(moving) for name in estate.groups}
    for each in sorted(due, key=lambda it: (is_in_service(it.group, it.node), -it.idle_for, it.node.name)):
        node, group = each.node, each.group
        if len(busy) >= rules.slot_limit(len(nodes)):
            return
        members = estate.nodes[group.name]
        if node.name in busy or (node.uid, each.attempt) in terms.tried or estate.is_locked_by_other(group):
            continue
        if is_in_service(group, node) and (pod := next((it for it in homeless[group.name] if _takes(node, it)), None)):
            homeless[group.name].remove(pod)  # a drain may be counting on room here: one node for each of its pods
            continue
        if (
            why_scale_down_paused(estate.owner, group)
            or sum(it.name not in going for it in members) <= group.spec.min_nodes
        ):
            continue
        out = (out_of_service_nodes(members) | {it.name for it in members if it.name in busy}) - {node.name}
        if len(out) >= rules.out_of_service_limit(len(members)) or why_not_scale_down(
            fleet, node, PlanInputs(node=node.name)
        ):
            continue
        if not fleet.volumes_to_detach(node.name):
            busy.add(node.name)
            going.add(node.name)
            yield each


def _takes(node: Node, pod: Pod) -> bool:
    return pod_selects_node(pod, node) and not untolerated_taints(pod, node.taints)
