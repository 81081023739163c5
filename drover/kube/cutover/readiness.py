"""The writes that take a pod out of traffic and put it back, and the reads that show whether routing has followed.

Every write goes through `pods/status`, names the pod's version, and renews the lease in `cutover-policy.yaml`.
"""

from collections.abc import Callable
from datetime import UTC, datetime

from drover.kube.cache import ClusterCache
from drover.kube.client import Json, PatchType, ignore_status
from drover.kube.kinds import PODS
from drover.model.cluster.objects import Pod, Service
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON
from drover.model.drain.pod_marks import CutoverMark

_CONDITIONS = ("Ready", "ContainersReady")
_Change = tuple[CutoverMark | None, Json]  # the mark and the status to write


class PodReadiness:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._client = cache.client

    async def announce_cutover(self, pod: Pod, mark: CutoverMark) -> bool:
        """Announce a cutover on a pod that is still Ready. Return False if it is not, or another has announced one."""
        return await self._edit(pod, lambda new, _: (mark, {}) if new.ready and new.cutover == pod.cutover else None)

    async def set_unready(self, pod: Pod, mark: CutoverMark) -> None:
        def change(current: Pod, item: Json) -> _Change | None:
            is_announced = current.ready and current.cutover == mark
            return (mark, _status(item, ready=False, since=mark.renewed)) if is_announced else None

        await self._edit(pod, change)

    async def update_mark(self, pod: Pod, mark: CutoverMark) -> None:
        """Write a new mark, unless the pod's has changed since it was read or the pod is back in traffic."""
        await self._edit(pod, lambda new, _: (mark, {}) if new.cutover == pod.cutover and not new.ready else None)

    async def restore_readiness(self, pod: Pod, mark: CutoverMark) -> None:
        """Remove the mark, and make the pod Ready unless its kubelet has found it unready or its node has failed."""

        def change(current: Pod, item: Json) -> _Change | None:
            if not (current.cutover and current.cutover.belongs_to(mark.operation)):
                return None
            if not current.out_of_traffic:
                return None, {}
            if (node := self._cache.fleet.nodes.get(current.node)) and node.ready:
                return None, _status(item, ready=True, since=current.cutover.ready_since)
            # The node controller leaves an unready pod alone, and no kubelet would correct a wrong Ready.
            return None, {"conditions": [{"type": name, "reason": None, "message": None} for name in _CONDITIONS]}

        await self._edit(pod, change)

    async def read_pod(self, pod: Pod) -> Json | None:
        """Return the pod's whole object, or None if the pod with that UID is gone."""
        item = await self._client.find(PODS.path_of(pod))
        if item is None or item["metadata"]["uid"] != pod.uid:
            self._cache.forget(PODS, pod)
            return None
        return item

    async def is_ready_endpoint(self, pod: Pod, service: Service) -> bool:
        """Tell whether an EndpointSlice of the Service still has the pod as a ready endpoint."""
        path = f"/apis/discovery.k8s.io/v1/namespaces/{service.namespace}/endpointslices"
        slices = await self._client.items(path, labelSelector=f"kubernetes.io/service-name={service.name}")
        endpoints = (endpoint for item in slices for endpoint in item.get("endpoints") or ())
        ready = (endpoint for endpoint in endpoints if endpoint.get("conditions", {}).get("ready", True))
        return any(endpoint.get("targetRef", {}).get("uid") == pod.uid for endpoint in ready)

    async def _edit(self, pod: Pod, change: Callable[[Pod, Json], _Change | None]) -> bool:
        while item := await self.read_pod(pod):
            current = self._cache.update_from(PODS, item)
            if current.stop_by is not None or not (changed := change(current, item)):
                return False
            mark, status = changed
            annotations = {marks.OUT_OF_TRAFFIC: mark.model_dump_json(exclude_defaults=True) if mark else None}
            meta = {"uid": pod.uid, "resourceVersion": str(current.version), "annotations": annotations}
            patch, path = {"metadata": meta, "status": status}, f"{PODS.path_of(pod)}/status"
            with ignore_status(404, 409):
                self._cache.update_from(PODS, await self._client.patch(path, patch, PatchType.STRATEGIC))
                return True
        return False


def _status(item: Json, *, ready: bool, since: float) -> Json:
    """Set both the pod's readiness and its containers', because some routers go by the containers'."""
    condition = {
        "status": str(ready),
        "reason": None if ready else UNREADY_REASON,
        "message": None if ready else "Drover has taken this pod out of traffic, and stops it when its requests end.",
        "lastTransitionTime": f"{datetime.fromtimestamp(since, UTC):%FT%TZ}",
    }
    return {
        "conditions": [{"type": name, **condition} for name in _CONDITIONS],
        "containerStatuses": [{**status, "ready": ready} for status in item["status"].get("containerStatuses", ())],
    }
