"""The labels that Drover gives nodes, which are the same on every cloud."""

from drover.model.clouds.hardware import Gpu
from drover.model.common import marks
from drover.model.common.enums import Capacity
from drover.model.groups.spec import GroupSpec


def hardware_labels(capacity: Capacity, gpu: Gpu | None) -> dict[str, str]:
    """Label reserved capacity as on demand, because a pod cares only whether its node can vanish at short notice."""
    kind = Capacity.SPOT if capacity is Capacity.SPOT else Capacity.ON_DEMAND
    return {marks.CAPACITY_TYPE: kind.value} | ({marks.ACCELERATOR: gpu.model} if gpu and gpu.model else {})


def pool_labels(group: str, spec: GroupSpec, gpu: Gpu | None) -> dict[str, str]:
    """Return the labels of a pool that Drover creates: those in the manifest, and Drover's own."""
    gpu_pool = {marks.GPU_POOL: spec.part_of} if spec.part_of else {}
    return {**spec.labels, marks.GROUP: group, **hardware_labels(spec.capacity_type, gpu), **gpu_pool}
