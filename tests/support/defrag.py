"""Builds fragmented fleets in the lab, and runs defragmentations on them."""

from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.operations import OperationHandle, evictions


async def scatter(fleet, layout):
    """Run a one-pod Deployment for each size, as in `{"gpu-0": [1, 2]}`. A negative size is a pod that cannot move."""
    created = []
    for node, sizes in layout.items():
        servers = [workloads.deployment(f"{node}-app{n}", gpus=size) for n, size in enumerate(sizes) if size > 0]
        fixed = [workloads.pod(f"{node}-fixed", gpus=-size, pod_spec={"nodeName": node}) for size in sizes if size < 0]
        created += await fleet.apply(*fixed, ready=False)
        created += await fleet.apply(*servers, on=node, ready=False) if servers else []
    await fleet.until_ready(*created)


async def add_pending(fleet, *manifests, pods=None):
    """Create the workloads, and wait until the scheduler has found no node for their pods."""
    await fleet.apply(*manifests, ready=False)
    names = {manifest["metadata"]["name"] for manifest in manifests}

    def refused(found):
        own = [pod for pod in found if pod.name in names or pod.labels.get("app") in names]
        return sum(pod.condition("PodScheduled") == "False" for pod in own) == (pods or len(names))

    await fleet.until_pods(None, refused)


async def start_defrag(fleet, **fields):
    return OperationHandle(fleet, await fleet.start("DefragGroup", fields))


async def defrag(fleet, **fields):
    return await (await start_defrag(fleet, **fields)).result()


def evicted_apps(fleet):
    return sorted(write.name.rsplit("-", 2)[0] for write in evictions(fleet))


def fenced_nodes(fleet):
    """Return the nodes that have ever been fenced."""
    return {write.name for write in fleet.writes("nodes") if marks.FENCE_PREFIX in str(write.body)}


async def assert_nothing_left(fleet):
    assert await fleet.checker.leftovers() == []
    assert [
        node.name for node in await fleet.nodes() if node.cordoned or node.holds or node["spec"].get("taints")
    ] == []
