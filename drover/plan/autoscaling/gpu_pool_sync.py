"""Keeps a GPU pool's machine types in line with the catalog, and its child groups in line with its manifest."""

from collections.abc import Iterator
from typing import NamedTuple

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


class ChildOperation(NamedTuple):
    runbook: str
    verb: str  # The verb and the key make up the operation's id.
    key: str
    request: OperationRequest


def refresh_machine_types(menu: Menu, spec: GroupSpec, catalog: Catalog) -> Menu:
    """Choose the machine types with whole GPUs of an allowed model, within `gpuLimit`, sold in one of the zones."""
    assert spec.gpu_pool
    models = [GpuName.parse(name) for name in spec.gpu_pool.accelerators]
    allowed = [
        machine.model_copy(update={"in_stock": None, "in_stock_in": []})
        for machine in catalog.machine_types
        if (gpu := machine.gpu) and gpu.share == 1 and gpu.count <= (spec.gpu_limit or 0)
        if any(model.matches(gpu) for model in models) and (not menu.zones or set(menu.zones) & set(machine.zones))
    ]
    machine_types = cheapest_first(allowed, spec.gpu_pool.capacity_types[0])
    return menu.model_copy(update={"machine_types": machine_types, "read_at": catalog.read_at})


def child_group_operations(scope: AutoscalingScope) -> Iterator[ChildOperation]:
    children = {child.name: child for child in child_groups_of(scope.owner)}
    for name, group in scope.groups.items():
        if why_autoscaling_paused(scope.owner, group) or group.status.sizing:
            continue
        if child := children.get(name):
            spec = group.spec.model_copy(update={field: getattr(child.spec, field) for field in IN_PLACE_FIELDS})
            if spec != group.spec:
                request = ApplyRequest(group=name, spec=spec, reason=f"GPU pool {scope.owner.name} has changed")
                revision = fingerprint(f"{group.version} {request.options_text}")
                yield ChildOperation(APPLY_GROUP, "apply", f"{name}-{revision}", request)
        elif not scope.size(name):
            deletion = DeleteRequest(group=name, reason=f"GPU pool {scope.owner.name} no longer buys such machines")
            yield ChildOperation(DELETE_GROUP, "delete", f"{name}-{group.uid[:8]}", deletion)
