"""Keeps a GPU pool's menu in line with the catalog, and its parts in line with its manifest."""

from collections.abc import Iterator

from drover.model.autoscaling.status import Menu
from drover.model.clouds.hardware import Catalog, GpuName
from drover.model.common.requests import OperationRequest
from drover.model.common.temporal_names import APPLY_GROUP, DELETE_GROUP
from drover.model.common.text import fingerprint
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.spec import GroupSpec
from drover.model.scaling.lifecycle_requests import DeleteRequest
from drover.plan.autoscaling.gpu_pools import IN_PLACE_FIELDS, child_groups_of
from drover.plan.autoscaling.scopes import AutoscalingScope, why_autoscaling_paused
from drover.plan.groups.machine_types import cheapest_first


def refresh_machine_types(menu: Menu, spec: GroupSpec, catalog: Catalog) -> Menu:
    """The machines with whole GPUs of an allowed model, within its `gpuLimit`, that one of its zones sells."""
    assert spec.gpu_pool
    models = [GpuName.parse(each) for each in spec.gpu_pool.accelerators]
    allowed = [
        each.model_copy(update={"in_stock": None, "in_stock_in": []})
        for each in catalog.machine_types
        if each.gpu and each.gpu.share == 1 and each.gpu.count <= (spec.gpu_limit or 0)
        if any(model.matches(each.gpu) for model in models) and (not menu.zones or set(menu.zones) & set(each.zones))
    ]
    machine_types = cheapest_first(allowed, spec.gpu_pool.capacity_types[0])
    return menu.model_copy(update={"machine_types": machine_types, "read_at": catalog.read_at})


def child_group_operations(estate: AutoscalingScope) -> Iterator[tuple[str, str, str, OperationRequest]]:
    """Each operation that is due: its runbook, the verb and the key of its id, and its request."""
    parts = {part.name: part for part in child_groups_of(estate.owner)}
    for name, group in estate.groups.items():
        if why_autoscaling_paused(estate.owner, group) or group.status.sizing:
            continue
        if not (part := parts.get(name)):
            if not estate.size(name):
                reason = f"GPU pool {estate.owner.name} no longer buys such machines"
                yield DELETE_GROUP, "delete", f"{name}-{group.uid[:8]}", DeleteRequest(group=name, reason=reason)
            continue
        wanted = {field: getattr(part.spec, field) for field in IN_PLACE_FIELDS}
        if (spec := group.spec.model_copy(update=wanted)) != group.spec:
            request = ApplyRequest(group=name, spec=spec, reason=f"GPU pool {estate.owner.name} has changed")
            yield APPLY_GROUP, "apply", f"{name}-{fingerprint(f'{group.version} {request.options_text}')}", request
