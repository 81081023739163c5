"""The labels that Drover gives nodes, which are the same on every cloud."""

from drover.model.clouds.hardware import Gpu
from drover.model.common import marks
from drover.model.common.enums import Capacity
from drover.model.groups.spec import GroupSpec


def hardware_labels(capacity: Capacity, gpu: Gpu | None) -> dict[str, str]:
    """To a pod, reserved capacity is on demand: nobody takes it away at short notice."""
    kind = Capacity.SPOT if capacity is Capacity.SPOT else Capacity.ON_DEMAND
    return {marks.CAPACITY_TYPE: kind.value} | ({marks.ACCELERATOR: gpu.model} if gpu and gpu.model else {})


def pool_labels(group: str, spec: GroupSpec, gpu: Gpu | None) -> dict[str, str]:
    """Of a pool that Drover creates: the manifest's, and its own."""
    whole = {marks.GPU_POOL: spec.part_of} if spec.part_of else {}
    return {**spec.labels, marks.GROUP: group, **hardware_labels(spec.capacity_type, gpu), **whole}
