"""A kubelet's reports on its own node: the lease, the Ready condition and the GPUs that it offers."""

import random
import time
from datetime import UTC, datetime

from drover.kube.client import Json, KubeClient, PatchType
from drover.lab import lab_marks
from drover.lab.agents.faults import faults_of, gpus_left
from drover.lab.gpu_setups import card_count, gpu_setup_of
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, RESOURCE_API, server_side_apply
from drover.lab.machines import devices
from drover.lab.machines.queue import WorkQueue
from drover.lab.manifests import nodes

_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"


class NodeHeartbeats:
    def __init__(self, kube: KubeClient, machines: dict[str, Json], lease_seconds: float) -> None:
        self.queue = WorkQueue(self._sync_node, workers=8)
        self._kube = kube
        self._nodes = machines
        self._lease_seconds = lease_seconds
        self._due: dict[str, float] = {}
        self._published: dict[str, list[int]] = {}  # by a Node's UID, the cards in its ResourceSlice

    async def _sync_node(self, name: str) -> float | None:
        node = self._nodes.get(name)
        if node is None or lab_marks.is_on(node, lab_marks.POWERED_OFF):
            self._due.pop(name, None)
            return None
        if status := _status_changes(node):
            patch = {"metadata": {"uid": objects.uid(node)}, "status": status}
            await self._kube.patch(f"{NODES}/{name}/status", patch, PatchType.STRATEGIC)
        await self._publish_devices(node)
        # The first renewal comes at a random time, which spreads a large fleet's renewals over the period.
        if self._due.setdefault(name, time.monotonic() + random.random() * self._lease_seconds) <= time.monotonic():
            await server_side_apply(self._kube, f"{_LEASES}/{name}", self._lease(node))
            self._due[name] = time.monotonic() + self._lease_seconds
        return self._due[name] - time.monotonic()

    async def _publish_devices(self, node: Json) -> None:
        """Do what NVIDIA's DRA driver does on a node that has it."""
        cards = devices.published_cards(node)
        if cards == self._published.get(objects.uid(node), []):
            return
        for device_class in devices.device_classes():
            path = f"{RESOURCE_API}/deviceclasses/{objects.name(device_class)}"
            await server_side_apply(self._kube, path, device_class)
        manifest = devices.resource_slice(node, cards)
        await server_side_apply(self._kube, f"{RESOURCE_API}/resourceslices/{objects.name(manifest)}", manifest)
        self._published[objects.uid(node)] = cards

    def _lease(self, node: Json) -> Json:
        name = objects.name(node)
        owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": objects.uid(node)}
        return {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            "metadata": {"name": name, "ownerReferences": [owner]},
            "spec": {
                "holderIdentity": name,
                "leaseDurationSeconds": round(4 * self._lease_seconds),
                "renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ"),
            },
        }


def _status_changes(node: Json) -> Json:
    changes: Json = {}
    ready = not lab_marks.is_on(node, lab_marks.NOT_READY)
    if objects.condition(node, "Ready").get("status") != str(ready):
        changes["conditions"] = nodes.conditions(ready=ready)
    gpu_limit = lab_marks.number(node, lab_marks.ALLOCATABLE_GPUS)
    setup = gpu_setup_of(node)
    gpus = node["status"].get("capacity", {}).get(setup.resource) if gpu_limit is None else str(int(gpu_limit))
    if gpus and gpu_limit is None and (faults := faults_of(node)):
        gpus = str(gpus_left(faults, card_count(node)) * setup.per_card)
    if setup.resource and objects.thousandths(gpus or "0") != objects.allocatable(node)[setup.resource]:
        changes["allocatable"] = {setup.resource: gpus}
    return changes
