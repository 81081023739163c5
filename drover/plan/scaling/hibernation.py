"""The sizes that hibernated groups wake to, and the warnings to give before their machines are released."""

from collections.abc import Iterator, Mapping, Sequence

from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.clouds.pools import Pool
from drover.model.cluster.fleet import Fleet
from drover.model.common.text import join_some
from drover.model.groups.status import Group
from drover.model.scaling.lifecycle_results import Fate, VacatingPlan
from drover.plan.autoscaling.scopes import AutoscalingScope, autoscaling_scopes
from drover.plan.nodes.preconditions import nodes_being_released
from drover.plan.rollout.replacement_pairs import live_pairs


def size_to_restore(fleet: Fleet, group: Group, pools: Sequence[Pool]) -> int:
    """Return the group's size, counting requested machines but not those that are being released or replaced."""
    doubled = len(live_pairs(group, {machine.id for pool in pools for machine in pool.live}))
    return max(sum(pool.size - len(nodes_being_released(fleet, pool)) for pool in pools) - doubled, 0)


def waking_sizes(fleet: Fleet, groups: Sequence[Group]) -> dict[str, int]:
    """Return each group's size to wake to. Its bounds, or its GPU pool's, may have changed while it was hibernated."""
    sizes = {group.name: _within_own_bounds(group) for group in groups}
    for scope in autoscaling_scopes(fleet, AutoscalingTimes()):
        if scope.owner.status.menu:
            sizes |= _within_shared_bounds(scope, {name: sizes[name] for name in scope.groups if name in sizes})
    return sizes


def _within_own_bounds(group: Group) -> int:
    remembered, pool = group.status.hibernation.size if group.status.hibernation else 0, group.status.pool
    size = group.spec.cap_by_gpu_limit(max(remembered, group.spec.min_nodes), pool.gpus_per_node if pool else 0)
    return size if group.max_nodes is None else min(size, group.max_nodes)


def _within_shared_bounds(scope: AutoscalingScope, wanted: Mapping[str, int]) -> dict[str, int]:
    """Fit child groups within their GPU pool's bounds. Each keeps its nodes, and the largest machines go first."""
    bounds, gpus, sizes = scope.owner.spec, scope.gpus_per_node, {name: scope.size(name) for name in scope.groups}
    used = sum(scope.total_gpus(name, gpus[name]) for name in scope.groups)
    for name in sorted(wanted, key=lambda name: (-gpus[name], name)):
        more = wanted[name] - sizes[name]
        if bounds.gpu_limit is not None and gpus[name]:
            more = min(more, (bounds.gpu_limit - used) // gpus[name])
        if bounds.max_nodes is not None:
            more = min(more, bounds.max_nodes - sum(sizes.values()))
        if more > 0:
            sizes[name] += more
            used += more * gpus[name]
    return {name: min(sizes[name], wanted[name]) for name in wanted}


def hibernation_warnings(fleet: Fleet, groups: Sequence[Group], plan: VacatingPlan) -> Iterator[str]:
    releasing = {group_plan.group for group_plan in plan.groups if group_plan.going}
    pools = {group.name: group.status.pool for group in groups if group.name in releasing and group.status.pool}
    reserved = [name for name, pool in pools.items() if pool.spec.capacity_type.is_reserved]
    if scarce := [name for name, pool in pools.items() if pool.gpu and name not in reserved]:
        yield f"The GPUs that are released may not be in stock on waking: {join_some(scarce)}."
    if reserved:
        yield f"A reservation is billed whether or not it is used, and others may take its GPUs: {join_some(reserved)}."
    awake = (group for group in fleet.groups if not (group.deleted or group.status.hibernation))
    autoscaled = sorted({group.name for group in awake if group.spec.scaler} - {group.name for group in groups})
    if autoscaled and any(interruption.fate is Fate.STOPS for interruption in plan.interrupted):
        yield f"Autoscaled groups that stay awake may buy nodes for the pods that wait: {join_some(autoscaled)}."
