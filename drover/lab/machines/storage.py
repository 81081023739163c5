"""Simulates a CSI driver's controller, which provisions, attaches and detaches zonal volumes."""

import time
from collections.abc import Callable

from drover.kube.client import Json, KubeClient
from drover.lab import lab_marks
from drover.lab.kube import objects
from drover.lab.kube.mirror import Mirror
from drover.lab.machines.queue import WorkQueue
from drover.lab.manifests import volumes

_VOLUMES = "/api/v1/persistentvolumes"
_ATTACHMENTS = "/apis/storage.k8s.io/v1/volumeattachments"
_FINALIZER = lab_marks.PREFIX + "attached"


class SimulatedCsiDriver:
    def __init__(self, kube: KubeClient, nodes: dict[str, Json], wake_node: Callable[[str], None]) -> None:
        self._kube = kube
        self._nodes = nodes
        self._wake_node = wake_node
        self._detaching_since: dict[str, float] = {}
        self._provisioning = WorkQueue(self._provision, workers=4)
        self._reclaiming = WorkQueue(self._reclaim, workers=2)
        self._attaching = WorkQueue(self._attach_or_detach, workers=8)
        self._claims = Mirror(kube, "/api/v1/persistentvolumeclaims", self._claim_changed)
        self._volumes = Mirror(kube, _VOLUMES, self._volume_changed)
        self._attachments = Mirror(kube, _ATTACHMENTS, self._attachment_changed)
        self.mirrors = (self._claims, self._volumes, self._attachments)
        self.queues = (self._provisioning, self._reclaiming, self._attaching)

    def volumes_ready(self, pod: Json) -> bool:
        """Return whether all of the pod's volumes exist, and this driver's are attached to the pod's node."""
        for claim_name in objects.claim_names(pod):
            claim = self._claims.items.get(f"{pod['metadata']['namespace']}/{claim_name}")
            volume = claim and self._volumes.items.get(claim["spec"].get("volumeName", ""))
            if not volume:
                return False
            if _is_ours(volume) and not any(
                attachment["spec"]["nodeName"] == objects.node_of(pod) and attachment["status"]["attached"]
                for attachment in self._attachments_of(volume)
            ):
                return False
        return True

    def _claim_changed(self, claim: Json, deleted: bool) -> None:
        self._provisioning.add(objects.full_name(claim))

    def _volume_changed(self, volume: Json, deleted: bool) -> None:
        self._reclaiming.add(objects.name(volume))
        for attachment in self._attachments_of(volume):
            self._attaching.add(objects.name(attachment))

    def _attachment_changed(self, attachment: Json, deleted: bool) -> None:
        if deleted:
            self._detaching_since.pop(objects.uid(attachment), None)
        self._attaching.add(objects.name(attachment))
        self._wake_node(attachment["spec"]["nodeName"])

    def _attachments_of(self, volume: Json) -> list[Json]:
        return [item for item in self._attachments.items.values() if _volume_name(item) == objects.name(volume)]

    async def _provision(self, key: str) -> None:
        claim = self._claims.items.get(key)
        if not claim or claim["spec"].get("volumeName") or objects.terminating(claim):
            return
        annotations = objects.annotations(claim)
        node = self._nodes.get(annotations.get("volume.kubernetes.io/selected-node", ""))
        ours = annotations.get("volume.kubernetes.io/storage-provisioner") == volumes.DRIVER
        if ours and node and f"pvc-{objects.uid(claim)}" not in self._volumes.items:
            await self._kube.create(_VOLUMES, volumes.provisioned_volume(claim, objects.labels(node)[objects.ZONE]))

    async def _reclaim(self, name: str) -> None:
        volume = self._volumes.items.get(name)
        if not volume or not _is_ours(volume) or objects.terminating(volume):
            return
        if volume["status"].get("phase") == "Released" and volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete":
            await self._kube.delete(f"{_VOLUMES}/{name}", uid=objects.uid(volume))

    async def _attach_or_detach(self, name: str) -> float | None:
        attachment = self._attachments.items.get(name)
        if not attachment or attachment["spec"]["attacher"] != volumes.DRIVER:
            return None
        path, uid = f"{_ATTACHMENTS}/{name}", objects.uid(attachment)
        if objects.terminating(attachment):
            since = self._detaching_since.setdefault(uid, time.monotonic())
            if volume := self._volumes.items.get(_volume_name(attachment)):
                if lab_marks.is_on(volume, lab_marks.HOLD_DETACH):
                    return None
                if (left := since + (lab_marks.number(volume, lab_marks.DETACH_SECONDS) or 0) - time.monotonic()) > 0:
                    return left
            await self._kube.patch(path, {"metadata": {"uid": uid, "finalizers": None}})
        elif not attachment["status"]["attached"]:
            await self._kube.patch(path, {"metadata": {"uid": uid, "finalizers": [_FINALIZER]}})
            await self._kube.patch(f"{path}/status", {"metadata": {"uid": uid}, "status": {"attached": True}})
        return None


def _is_ours(volume: Json) -> bool:
    return bool(volume["spec"].get("csi", {}).get("driver") == volumes.DRIVER)


def _volume_name(attachment: Json) -> str:
    return str(attachment["spec"]["source"].get("persistentVolumeName", ""))
