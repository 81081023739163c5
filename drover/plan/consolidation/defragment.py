"""Decides whether moving pods would save the purchase of a node, or place pods for which none can be bought."""

from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.common.text import join_some, pluralise
from drover.model.defrag.plan import DefragPlan
from drover.plan.autoscaling.scale_up import ScaleUpDecision, plan_provisioning
from drover.plan.autoscaling.scopes import AutoscalingScope
from drover.plan.consolidation.limits import ConsolidationStep, ScopeLimits
from drover.plan.consolidation.records import MAX_WAITING_PODS
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.plan import plan_defrag
from drover.plan.defrag.steering import Steering
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.views.fragmentation import stranded_gpus

# A larger plan would take longer than buying the nodes.
_MAX_MOVES = 20
_MAX_ROUNDS = 2


def choose_defragmentation(
    fleet: Fleet, scopes: Sequence[AutoscalingScope], limits: ScopeLimits, purchases: ScaleUpDecision
) -> ConsolidationStep | None:
    """Return a defragmentation that can start at once. A pod for which a node can be bought waits for only one."""
    scope, status, now = limits.scope, limits.status, limits.now
    if status.defrag_back_off and status.defrag_back_off.until > now:
        return None
    unbuyable = {pod.uid for _, pods in purchases.unschedulable for pod in pods}
    tried = {uid for other in scopes for uid in other.status.consolidation.waited} - unbuyable
    waiting = [pod for pod in purchases.without_room if pod.gpus and pod.uid not in tried][:MAX_WAITING_PODS]
    for group in scope.groups.values() if waiting else ():
        stranded = sum(stranded_gpus(fleet, node) or 0 for node in scope.nodes[group.name])
        if stranded < min(pod.gpus for pod in waiting) or limits.why_not_now(group):
            continue
        inputs = DefragInputs(
            groups=[group.name],
            pending=[pod.uid for pod in waiting],
            pinned=limits.recently_moved,
            max_moves=_MAX_MOVES,
            drain=PlanInputs(node="", now=now.timestamp()),
        )
        plan = plan_defrag(fleet, inputs)
        placed = [placement.uid for placement in plan.placements]
        last_resort = unbuyable.issuperset(placed)
        if not plan.moves or not (last_resort or _is_quick(fleet, plan, {group.name: limits.free_slots})):
            continue
        if _shortage(plan_provisioning(fleet, scopes, now.timestamp(), placed)) < _shortage(purchases):
            names = join_some([placement.pod for placement in plan.placements], 3)
            summary = f"Moving {pluralise(len(plan.moves), 'pod')} to make room for {names}"
            return ConsolidationStep(scope.owner, group, summary, for_pods=placed, last_resort=last_resort)
    return None


def _is_quick(fleet: Fleet, plan: DefragPlan, slots: Mapping[str, int]) -> bool:
    """Estimate the rounds of drains. Moves take turns if they share a slot, or could take each other's room."""
    for _ in range(_MAX_ROUNDS):
        moved = {move.uid for drain in Steering(fleet, plan, plan.target_nodes).choose(slots) for move in drain.moves}
        plan = plan.model_copy(update={"moves": [move for move in plan.moves if move.uid not in moved]})
    return not plan.moves


def _shortage(decision: ScaleUpDecision) -> tuple[int, int]:
    """Count the pods for which no node can be bought, and the nodes to buy."""
    nodes = sum(item.nodes for request in decision.requests for item in request.lots)
    return sum(len(pods) for _, pods in decision.unschedulable), nodes
