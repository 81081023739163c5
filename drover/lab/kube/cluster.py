"""Creates nodes, namespaces and workloads in a lab's cluster as its administrator, and waits for them."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from drover.kube.client import Json, KubeClient
from drover.lab.gpu_setups import gpu_setup_of
from drover.lab.kube import objects
from drover.lab.measuring.outage import SERVICE_NAME, ready_endpoints
from drover.lab.waiting import WAIT_SECONDS, until
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import CORDON_TAINT

FIELD_MANAGER = "lab"
NODES = "/api/v1/nodes"
RESOURCE_API = "/apis/resource.k8s.io/v1"
_NOT_READY_TAINT = "node.kubernetes.io/not-ready"
_NODES_LISTED_A_SECOND = 400
_POD_KINDS = ("Pod", "Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job")


async def server_side_apply(kube: KubeClient, path: str, manifest: Json) -> Json:
    return await kube.request("PATCH", path, manifest, {"force": "true"}, "application/apply-patch+yaml")


class LabCluster:
    """A client for one namespace: manifests that name no namespace go into `namespace`."""

    def __init__(self, kube: KubeClient, namespace: str = "default") -> None:
        self.kube = kube
        self.namespace = namespace
        self._resources: dict[tuple[str, str], Json] = {}

    async def add_nodes(self, *nodes: Json) -> None:
        """Create the nodes, and wait until pods can be scheduled on them."""
        await asyncio.gather(*(self.kube.create(NODES, node) for node in nodes))
        await self.until_admitted({objects.name(node) for node in nodes})
        await self.until_published({objects.name(node) for node in nodes if not gpu_setup_of(node).resource})

    async def until_published(self, names: set[str]) -> None:
        """Wait until the DRA driver of each named node has published its ResourceSlice."""

        async def published() -> bool:
            slices = await self.kube.items(f"{RESOURCE_API}/resourceslices")
            return names <= {resource_slice["spec"].get("nodeName") for resource_slice in slices}

        if names:
            await until(published, "the new nodes' ResourceSlices")

    async def until_admitted(self, new: set[str]) -> None:
        async def admitted() -> bool:
            await asyncio.sleep(len(new) / _NODES_LISTED_A_SECOND)  # Faster polling would starve the controller.
            listed = [node for node in await self.kube.items(NODES) if objects.name(node) in new]
            waiting = (node for node in listed if objects.is_ready(node))
            return len(listed) == len(new) and not any(_NOT_READY_TAINT in objects.taint_keys(node) for node in waiting)

        await until(admitted, "the node controller to accept the new nodes", WAIT_SECONDS + len(new) / 10)

    async def add_namespace(self, name: str, labels: dict[str, str] | None = None) -> None:
        """Create the namespace, and wait until pods can be created in it."""
        await self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels or {}}})
        account = f"/api/v1/namespaces/{name}/serviceaccounts/default"
        await until(lambda: self.kube.find(account), f"the service account of namespace {name}")

    async def create(self, *manifests: Json) -> list[Json]:
        """Create or update the objects in order, without waiting for their controllers."""
        return [await server_side_apply(self.kube, await self.path(manifest), manifest) for manifest in manifests]

    async def apply(self, *manifests: Json, on: str | None = None, ready: bool = True) -> list[Json]:
        """Create the objects and, if `ready`, wait for them. With `on`, their first pods are scheduled on that node."""
        if on is None:
            created = await self.create(*manifests)
        else:
            async with self.only_schedulable(on):
                created = await self.create(*manifests)
                for item in created:
                    await until(partial(self._is_placed, item), f"the pods of {_title(item)} to be bound to {on}")
        if ready:
            await self.until_ready(*created)
        return created

    async def until_ready(self, *manifests: Json) -> None:
        """Wait until the workloads' pods are ready, and then until PDBs and Services have counted those pods."""
        for item in sorted(manifests, key=lambda item: item["kind"] not in _POD_KINDS):
            await until(partial(self._is_ready, item), f"{_title(item)} to be ready")

    async def pods(self, **params: str) -> list[Json]:
        """Return the pods in this namespace, including terminating ones."""
        return await self.kube.items(f"/api/v1/namespaces/{self.namespace}/pods", **params)

    async def pods_on(self, node: str) -> list[Json]:
        return await self.pods(fieldSelector=f"spec.nodeName={node}")

    async def clear(self, *created: Json) -> None:
        """Delete the objects that `create` or `apply` returned, and wait until the namespace has no pods."""
        for item in created:
            await self.kube.delete(await self.path(item), uid=objects.uid(item))

        async def empty() -> bool:
            return not await self.pods()

        await until(empty, f"the pods of namespace {self.namespace} to be deleted")

    @asynccontextmanager
    async def only_schedulable(self, node: str) -> AsyncIterator[None]:
        """Cordon the other nodes during the block, to place pods without tying their template to a node."""
        nodes = await self.kube.items(NODES)
        others = {objects.name(other) for other in nodes if not other["spec"].get("unschedulable")} - {node}
        await self.set_cordons(others, True)
        try:
            yield
        finally:
            await self.set_cordons(others, False)

    async def path(self, manifest: Json) -> str:
        api_version, kind = manifest["apiVersion"], manifest["kind"]
        root = "/api/v1" if api_version == "v1" else f"/apis/{api_version}"
        if (api_version, kind) not in self._resources:
            served = (await self.kube.get(root))["resources"]
            self._resources |= {(api_version, found["kind"]): found for found in served if "/" not in found["name"]}
        if not (resource := self._resources.get((api_version, kind))):
            raise DroverError(Code.LAB_FAILED, f"The lab's cluster serves no {kind} in {api_version}.")
        scope = f"/namespaces/{self._namespace_of(manifest)}" if resource["namespaced"] else ""
        return f"{root}{scope}/{resource['name']}/{objects.name(manifest)}"

    async def set_cordons(self, names: set[str], cordoned: bool) -> None:
        patch = {"spec": {"unschedulable": cordoned or None}}
        await asyncio.gather(*(self.kube.patch(f"{NODES}/{name}", patch) for name in names))

        async def tainted_to_match() -> bool:
            nodes = [node for node in await self.kube.items(NODES) if objects.name(node) in names]
            return all((CORDON_TAINT in objects.taint_keys(node)) == cordoned for node in nodes)

        await until(tainted_to_match, "the node controller to follow the cordons")

    async def _is_placed(self, item: Json) -> bool:
        if item["kind"] not in _POD_KINDS or item["kind"] == "DaemonSet":
            return True
        if item["kind"] == "Pod":
            return bool(objects.node_of(await self.kube.get(await self.path(item))))
        pods = await self._selected_pods(item, item["spec"]["selector"])
        return sum(bool(objects.node_of(pod)) for pod in pods) >= _desired_pods(item)

    async def _is_ready(self, manifest: Json) -> bool:
        item = await self.kube.get(await self.path(manifest))
        status = item.get("status", {})
        current = status.get("observedGeneration") == item["metadata"].get("generation")
        match item["kind"]:
            case "Pod":
                return objects.is_ready(item) or objects.finished(item)
            case "Deployment" | "ReplicaSet" | "StatefulSet":
                available, total = status.get("availableReplicas", 0), status.get("replicas", 0)
                return bool(current and available == total == _desired_pods(item))
            case "DaemonSet":
                return bool(current and status["numberReady"] == status["desiredNumberScheduled"])
            case "Job":
                return bool(status.get("ready", 0) + status.get("succeeded", 0) >= _desired_pods(item))
            case "PodDisruptionBudget":
                counted = status["currentHealthy"] == await self._count_ready(item, item["spec"].get("selector"))
                sync_failed = objects.condition(item, "DisruptionAllowed").get("reason") == "SyncFailed"
                return bool(counted and current) or sync_failed
            case "Service" if selector := item["spec"].get("selector"):
                return await self._count_endpoints(item) >= await self._count_ready(item, {"matchLabels": selector})
            case "ResourceQuota":
                return "used" in status
        return True

    async def _selected_pods(self, neighbour: Json, selector: Json | None) -> list[Json]:
        pods = await self.kube.items(f"/api/v1/namespaces/{self._namespace_of(neighbour)}/pods")
        return [pod for pod in pods if objects.selects(selector, pod) and not objects.terminating(pod)]

    async def _count_ready(self, neighbour: Json, selector: Json | None) -> int:
        return sum(map(objects.is_ready, await self._selected_pods(neighbour, selector)))

    async def _count_endpoints(self, service: Json) -> int:
        path = f"/apis/discovery.k8s.io/v1/namespaces/{self._namespace_of(service)}/endpointslices"
        slices = await self.kube.items(path, labelSelector=f"{SERVICE_NAME}={objects.name(service)}")
        return ready_endpoints(slices)

    def _namespace_of(self, manifest: Json) -> str:
        return str(manifest["metadata"].get("namespace") or self.namespace)


def _desired_pods(workload: Json) -> int:
    spec = workload["spec"]
    if workload["kind"] != "Job":
        return int(spec["replicas"])
    return 0 if spec.get("suspend") else int(min(spec["parallelism"], spec.get("completions", spec["parallelism"])))


def _title(item: Json) -> str:
    return f"{item['kind']} {objects.name(item)}"
