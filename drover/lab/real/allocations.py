"""Tells the invariant checker which GPUs a real kubelet has given to each of its pods."""

import json
from collections import defaultdict
from contextlib import suppress

from drover.kube.client import ApiError, KubeClient
from drover.lab import lab_marks
from drover.lab.agents.gpu_readings import gpu_identity
from drover.lab.kube import objects
from drover.lab.real import layout
from drover.lab.real.access import RealNodes
from drover.lab.real.manager_protocol import real_folder

_CHECKPOINT = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"


async def note_given_gpus(kube: KubeClient, real: RealNodes, node: str) -> None:
    """Annotate the node's pods as a simulated kubelet does, from the checkpoint of the kubelet's device manager."""
    given = _read_checkpoint(real, node)
    for pod in await kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}"):
        if gpus := given.get(objects.uid(pod)):
            path = f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{objects.name(pod)}"
            annotations = {lab_marks.GIVEN_GPUS: ",".join(map(str, sorted(gpus)))}
            with suppress(ApiError):  # The pod has gone since it was listed.
                await kube.patch(path, {"metadata": {"uid": objects.uid(pod), "annotations": annotations}})


def _read_checkpoint(real: RealNodes, node: str) -> dict[str, set[int]]:
    """Return the numbers of each pod's GPUs, by the pod's UID."""
    checkpoint = real_folder(real.folder).node(node).on_disk(_CHECKPOINT)
    if not checkpoint.exists():  # The kubelet writes it when its first device plugin registers.
        return {}
    numbers = {gpu_identity(node, number).uuid: number for number in range(layout.GPUS)}
    given: defaultdict[str, set[int]] = defaultdict(set)
    for entry in json.loads(checkpoint.read_bytes())["Data"]["PodDeviceEntries"] or ():
        for devices in entry["DeviceIDs"].values():  # by NUMA node
            given[entry["PodUID"]].update(numbers[device] for device in devices if device in numbers)
    return given
