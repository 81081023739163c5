"""What the stand-ins have in common: one loop that looks at everything again after each change, and its writes."""

import time
from abc import ABC, abstractmethod
from collections.abc import Iterable
from contextlib import suppress
from typing import ClassVar

from drover.kube.client import ApiError, Json, KubeClient
from drover.lab.clouds.emulator import CloudEmulator
from drover.lab.clouds.models import FakeMachine, MachinePhase
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.kube.mirror import Mirror
from drover.lab.machines.queue import WorkQueue

_RESYNC_SECONDS = 0.5


class ClusterView:
    """The watched Nodes and pods, and the writes that keep a copy of an object up to date."""

    def __init__(self, kube: KubeClient) -> None:
        self.kube = kube
        self.nodes = Mirror(kube, NODES)
        self.pods = Mirror(kube, "/api/v1/pods")

    def node_with(self, provider_id: str | None) -> Json | None:
        found = (node for node in self.nodes.items.values() if node["spec"].get("providerID") == provider_id)
        return next(found, None) if provider_id else None

    def pods_on(self, node: Json | None) -> list[Json]:
        """Return the node's pods that have not finished."""
        pods = (pod for pod in self.pods.items.values() if not objects.finished(pod))
        return [pod for pod in pods if node and objects.node_of(pod) == objects.name(node)]

    async def patch(self, item: Json, *, metadata: Json | None = None, spec: Json | None = None) -> None:
        """Merge what differs into the object. It fails with a conflict if the copy is stale."""
        changes = {"metadata": metadata or {}, "spec": spec or {}}
        if not _holds(item, changes):
            await self._send(item, "", changes)

    async def set_status(self, item: Json, **fields: object) -> None:
        if not _holds(item.get("status", {}), fields):
            await self._send(item, "/status", {"metadata": {}, "status": fields})

    async def set_condition(self, item: Json, kind: str, status: bool | None, reason: str = "") -> None:
        """Set a condition. A status of None is Unknown."""
        old = objects.condition(item, kind)
        new = {"type": kind, "status": "Unknown" if status is None else str(status), "reason": reason or kind}
        since = old["lastTransitionTime"] if old.get("status") == new["status"] else objects.timestamp(time.time())
        new |= {"message": "", "lastTransitionTime": since}
        if new != old:
            await self.set_status(item, conditions=[*_conditions_except(item, kind), new])

    async def clear_condition(self, item: Json, kind: str) -> None:
        if objects.condition(item, kind):
            await self.set_status(item, conditions=_conditions_except(item, kind))

    async def remove_finalizer(self, item: Json, finalizer: str) -> None:
        if finalizer in finalizers(item):
            await self.patch(item, metadata={"finalizers": [kept for kept in finalizers(item) if kept != finalizer]})

    async def delete(self, item: Json) -> None:
        if not objects.terminating(item):
            await self.kube.delete(path_of(item), uid=objects.uid(item))
            item["metadata"]["deletionTimestamp"] = objects.timestamp(time.time())

    async def evict(self, pod: Json) -> None:
        """Ask once. A refusal, such as a PDB's, is left for the next pass."""
        with suppress(ApiError):
            await request_eviction(self.kube, pod)

    async def _send(self, item: Json, subresource: str, patch: Json) -> None:
        patch["metadata"] = patch["metadata"] | {"resourceVersion": item["metadata"]["resourceVersion"]}
        item.update(await self.kube.patch(path_of(item) + subresource, patch))


class StandIn(ABC):
    """A controller. Each pass reads its own kinds from the API server, so it always sees its earlier writes."""

    api_version: ClassVar[str]
    resources: ClassVar[tuple[str, ...]]

    def __init__(self, view: ClusterView, cloud: CloudEmulator) -> None:
        self.view = view
        self.cloud = cloud
        self.is_down = False  # A test sets this to see what happens while the controller does nothing.
        self.queue = WorkQueue(self._run_pass, workers=1)
        self.mirrors = [Mirror(view.kube, self.path(name), lambda *_: self.queue.add("")) for name in self.resources]

    @classmethod
    def path(cls, resource: str, namespace: str = "") -> str:
        return f"/apis/{cls.api_version}{f'/namespaces/{namespace}' if namespace else ''}/{resource}"

    async def read(self, resource: str) -> list[Json]:
        return await self.view.kube.items(self.path(resource))

    def instance(self, provider_id: str | None) -> FakeMachine | None:
        """Return the instance until it has finished terminating."""
        found = (machine for machine in self.cloud.model.machines if machine.provider_id == provider_id)
        return next(found, None) if provider_id else None

    def terminate(self, instance: FakeMachine | None) -> bool:
        """Terminate the instance, and return whether it is gone."""
        if instance:
            self.cloud.model.release(instance, by_owner=True)
        return instance is None or instance.phase is MachinePhase.GONE

    @abstractmethod
    async def reconcile(self) -> None: ...

    async def _run_pass(self, _: str) -> float | None:
        if not any(mirror.items for mirror in self.mirrors):
            return None
        if not self.is_down:
            await self.reconcile()
        return _RESYNC_SECONDS


async def request_eviction(kube: KubeClient, pod: Json, *, by_uid: bool = True, version: str = "policy/v1") -> None:
    eviction = {"apiVersion": version, "kind": "Eviction", "metadata": {"name": objects.name(pod)}}
    eviction["deleteOptions"] = {"preconditions": {"uid": objects.uid(pod)}} if by_uid else {}
    await kube.create(f"{pod_path(pod)}/eviction", eviction)


def path_of(item: Json) -> str:
    """Return the path of a Node or a custom resource. The items of a list of Nodes have no kind."""
    if item.get("kind", "Node") == "Node":
        return f"{NODES}/{objects.name(item)}"
    scope = f"/namespaces/{namespace}" if (namespace := item["metadata"].get("namespace")) else ""
    return f"/apis/{item['apiVersion']}{scope}/{item['kind'].lower()}s/{objects.name(item)}"


def pod_path(pod: Json) -> str:
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{objects.name(pod)}"


def reference_to(owner: Json) -> Json:
    kind = {"apiVersion": owner["apiVersion"], "kind": owner["kind"]}
    return kind | {"name": objects.name(owner), "uid": objects.uid(owner), "blockOwnerDeletion": True}


def finalizers(item: Json) -> list[str]:
    return item["metadata"].get("finalizers") or []


def taints(item: Json) -> list[Json]:
    return item["spec"].get("taints") or []


def is_true(item: Json, condition: str) -> bool:
    return objects.condition(item, condition).get("status") == "True"


def is_owned_by(pod: Json, *kinds: str) -> bool:
    return any(owner["kind"] in kinds for owner in objects.owners(pod))


def not_deleted(items: Iterable[Json]) -> list[Json]:
    return [item for item in items if not objects.terminating(item)]


def seconds_since(timestamp: str) -> float:
    return time.time() - objects.epoch(timestamp)


def age(item: Json) -> float:
    return seconds_since(item["metadata"]["creationTimestamp"])


def share_of(amount: int | str, total: int, *, round_up: bool) -> int:
    """Return a number, or a percentage of the total."""
    if not str(amount).endswith("%"):
        return int(amount)
    return (int(str(amount)[:-1]) * total + (99 if round_up else 0)) // 100


def _conditions_except(item: Json, kind: str) -> list[Json]:
    return [other for other in item.get("status", {}).get("conditions") or () if other["type"] != kind]


def _holds(stored: object, patch: object) -> bool:
    """Return whether a merge patch would change nothing."""
    if isinstance(patch, dict):
        fields = stored if isinstance(stored, dict) else {}
        return all(_holds(fields.get(key), value) for key, value in patch.items())
    return stored == patch or (stored is None and patch == [])
