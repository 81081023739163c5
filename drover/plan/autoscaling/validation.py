"""Validates a manifest's autoscaling fields, and a GPU pool's manifest."""

from collections.abc import Iterator

from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import Menu
from drover.model.clouds.conventions import conventions_of
from drover.model.clouds.hardware import Catalog, GpuName
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.results import GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group
from drover.plan.groups.machine_types import unknown_model_blocker
from drover.plan.groups.validation import field_blocker

_NOT_IN_A_GPU_POOL = {
    "accelerator": "`gpuPool.accelerators` says which GPUs it may buy",
    "machineTypes": "it has no fixed machine type",
    "capacityType": "`gpuPool.capacityTypes` says which it may buy",
    "reservation": "a reservation is for one machine type",
    "minNodes": "a node exists only while pods need it",
    "adopt": "it makes its own pools",
    "nodeSelector": "it buys its own nodes",
    "partOf": "it cannot be part of another",
}


def autoscaling_blockers(spec: GroupSpec, plan: GroupPlan, parent: Group | None) -> Iterator[Blocker]:
    """Check a group that is not a GPU pool. `parent` is the group that its `partOf` names."""
    if spec.part_of and not (parent and parent.status.menu):
        yield field_blocker("partOf", f"there is no GPU pool named {spec.part_of}")
    if not spec.scaler:
        if spec.gpu_limit is not None and not spec.autoscaling:
            way_out = "Set `autoscaling: true`, or leave it out."
            yield field_blocker("gpuLimit", "it limits autoscaling, which is off", way_out)
        return
    if spec.part_of:
        yield field_blocker("autoscaling", f"GPU pool {spec.part_of} scales this group")
    if spec.kind is not GroupKind.CUSTOMER or spec.node_selector:
        what = "group by `nodeSelector`" if spec.node_selector else f"{spec.kind} group"
        yield field_blocker("autoscaling", f"Drover buys and releases nothing for a {what}")
    if spec.scaler is Scaler.CLOUD and plan.provider and not conventions_of(plan.provider).has_autoscaler:
        yield field_blocker("autoscaling.owner: cloud", "only GKE and AKS have an autoscaler of their own")
    if spec.scaler is Scaler.CLOUD and spec.autoscaling and spec.autoscaling.consolidate:
        yield field_blocker("autoscaling.consolidate", "it needs Drover's autoscaler, and `owner` is `cloud`")
    if spec.scaler is Scaler.CLOUD and spec.max_nodes == 0:
        yield field_blocker("autoscaling.owner: cloud", "`maxNodes` is 0")
    if plan.pool and plan.pool.machine_types and spec.gpu_limit is not None:
        least = max(spec.min_nodes, 1)
        if not (gpu := plan.pool.gpu):
            yield field_blocker("gpuLimit", "the group's nodes have no GPU")
        elif least * gpu.count > spec.gpu_limit:
            what = f"its `minNodes` of {least} have" if least > 1 else "one node has"
            cause = f"`gpuLimit` is {spec.gpu_limit}, and {what} {pluralise(least * gpu.count, 'GPU')}."
            yield Blocker(code=Code.OUT_OF_BOUNDS, cause=cause, way_out="Raise `gpuLimit`, or ask for fewer GPUs.")


def gpu_pool_blockers(name: str, spec: GroupSpec, known: Group | None) -> Iterator[Blocker]:
    """Make the checks that need no cloud. `known` is the group, if it has been applied before."""
    if known and bool(known.status.menu) != bool(spec.gpu_pool):
        cause = f"Group {name} is {'a' if known.status.menu else 'no'} GPU pool, and that cannot be changed."
        yield Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out="Apply this under a new name.")
        return
    for field, why in _NOT_IN_A_GPU_POOL.items():
        if field in spec.non_default_fields():
            yield field_blocker(field, f"in a GPU pool, {why}")
    if spec.kind is not GroupKind.CUSTOMER:
        yield field_blocker("gpuPool", f"Drover buys nothing for a {spec.kind} group")
    if spec.scaler is Scaler.CLOUD:
        yield field_blocker("autoscaling.owner: cloud", "only Drover can choose a GPU pool's machines")
    if spec.gpu_limit is None:
        yield Blocker(code=Code.FIELD_MISSING, cause="A GPU pool needs a `gpuLimit`.", way_out="Set the GPU maximum.")


def accelerator_blockers(spec: GroupSpec, menu: Menu, catalog: Catalog) -> Iterator[Blocker]:
    """Check that the GPU pool can provision every accelerator that it names."""
    assert spec.gpu_pool
    for name in spec.gpu_pool.accelerators:
        model = GpuName.parse(name)
        sold = [(machine, gpu) for machine in catalog.machine_types if (gpu := machine.gpu) and model.matches(gpu)]
        whole = [(machine, gpu) for machine, gpu in sold if gpu.share == 1]
        if any(machine.gpu and model.matches(machine.gpu) for machine in menu.machine_types):
            continue
        if not sold:
            yield unknown_model_blocker(name, catalog)
        elif not whole:
            cause = f"{name} is sold only in fractions."
            yield Blocker(code=Code.FRACTIONAL_GPU, cause=cause, way_out="Pin such a machine in an autoscaled group.")
        elif (least := min(gpu.count for _, gpu in whole)) > (spec.gpu_limit or 0):
            cause = f"`gpuLimit` is {spec.gpu_limit}, and the smallest machine has {least} x {name}."
            yield Blocker(code=Code.OUT_OF_BOUNDS, cause=cause, way_out="Raise it, or leave that accelerator out.")
        else:
            zones = sorted({zone for machine, _ in whole for zone in machine.zones})
            cause, way_out = f"{name} is not sold in {', '.join(menu.zones)}.", f"It is in {', '.join(zones)}."
            yield Blocker(code=Code.ACCELERATOR_UNAVAILABLE, cause=cause, way_out=way_out)
