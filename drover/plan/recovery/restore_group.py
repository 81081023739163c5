"""What a group keeps for the case that its NodeGroup is deleted, and what is known of its pools if it kept nothing."""

from collections.abc import Iterable

from drover.model.autoscaling.status import AutoscalerStatus
from drover.model.clouds.pools import Pool, PoolSpec
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import GroupStatus


def status_to_copy(status: GroupStatus) -> GroupStatus | None:
    """The status as it would be if every operation on the group had just ended. None for a group with no pool."""
    if not (status.applied and (status.pool or status.menu)):
        return None
    passing = dict.fromkeys(("sizing", "last_target_at", "intent", "deletion"))
    kept = status.model_copy(update={**passing, "history": [], "surplus": [], "autoscaler": AutoscalerStatus()})
    if status.hibernation:
        kept.hibernation = status.hibernation.model_copy(update={"operation": None, "waking": False, "settled": True})
    if status.replacement:
        kept.replacement = status.replacement.model_copy()
        kept.end_rollout()
    return kept


def pools_by_label(nodes: Iterable[Node]) -> dict[str, set[str]]:
    """By group, the names of the pools that Drover made for these nodes."""
    pools: dict[str, set[str]] = {}
    for node in nodes:
        if (group := node.labels.get(marks.GROUP)) and marks.CAPACITY_TYPE in node.labels:
            pools.setdefault(group, set()).add(node.labels.get(marks.CLOUD_POOL, group))
    return pools


def spec_matching_pool(spec: GroupSpec, wanted: PoolSpec, pool: Pool) -> GroupSpec:
    """The manifest, with the pool's own machines where they are not the ones that it asks for."""
    asked = {machine_type.name.lower() for machine_type in wanted.machine_types}
    has = {name.lower() for name in pool.machine_types}
    if has <= asked and (pool.capacity is spec.capacity_type or spec.capacity_type.is_reserved):
        return spec
    actual = {"accelerator": None, "machine_types": pool.machine_types, "capacity_type": pool.capacity}
    return spec.model_copy(update=actual)
