"""The workloads that kubectl and Drover each drain from a node, and what happened to them."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from drover.kube.client import Json, KubeClient
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import workloads
from drover.lab.measuring.outage import OutageMeter, measuring_outages
from drover.lab.waiting import until

POD_START = 3
SERVER, STORE, JOB, ON_FAILED_GPU = "llm", "index", "train", "batch"
SERVICES = (SERVER, STORE)


@dataclass(frozen=True)
class DemoResult:
    left_behind: list[str]  # the workloads that still have a pod on the node
    outages: dict[str, float]  # seconds, by Service
    job_node: str | None  # where the Job runs now
    job_failure: str | None


@dataclass(frozen=True)
class DemoWorkloads:
    """One copy of the demo's workloads, in a namespace of its own."""

    cluster: LabCluster
    node: str
    created: list[Json]
    meter: OutageMeter

    async def pods(self, app: str) -> list[Json]:
        pods = await self.cluster.pods()
        return [pod for pod in pods if objects.labels(pod)["app"] == app and not objects.finished(pod)]

    async def replacement_pod(self, app: str) -> Json | None:
        """Return the app's pod on another node, if it has one."""
        return next((pod for pod in await self.pods(app) if objects.node_of(pod) not in ("", self.node)), None)

    async def result(self) -> DemoResult:
        """Wait until the workloads have settled, so that an outage is counted to its end, and return the result."""
        await self.cluster.until_ready(*(item for item in self.created if item["kind"] != "Job"))
        await until(self._serving, "the Services to have ready endpoints")
        await until(self._job_settled, "the Job to run or fail")
        return DemoResult(
            left_behind=[objects.labels(pod)["app"] for pod in await self.cluster.pods_on(self.node)],
            outages={service: await self.meter.seconds(service) for service in SERVICES},
            job_node=await self._job_node(),
            job_failure=await self._job_failure(),
        )

    async def _serving(self) -> bool:
        await self.meter.mirror.catch_up()
        return not any(map(self.meter.is_down, SERVICES))

    async def _job_settled(self) -> bool:
        return bool(await self._job_failure() or await self._job_node())

    async def _job_node(self) -> str | None:
        running = (pod for pod in await self.pods(JOB) if objects.is_ready(pod) and not objects.terminating(pod))
        return next(map(objects.node_of, running), None)

    async def _job_failure(self) -> str | None:
        job = await self.cluster.kube.get(f"/apis/batch/v1/namespaces/{self.cluster.namespace}/jobs/{JOB}")
        return objects.condition(job, "Failed").get("reason")


@asynccontextmanager
async def deployed_workloads(kube: KubeClient, namespace: str, node: str, *, pdb: bool) -> AsyncIterator[DemoWorkloads]:
    """Deploy one copy of the workloads. The block starts when their pods are bound to the node, but not yet ready."""
    cluster = LabCluster(kube, namespace)
    await cluster.add_namespace(namespace)
    manifests = [
        workloads.deployment(SERVER, gpus=4),
        workloads.stateful_set(STORE, gpus=1),
        workloads.job(JOB, {"backoffLimit": 0}, gpus=2),
        workloads.deployment(ON_FAILED_GPU, gpus=1),
        *map(workloads.service, SERVICES),
        *([workloads.pdb(SERVER, minAvailable=1)] if pdb else []),
    ]
    async with measuring_outages(kube, namespace) as meter:
        yield DemoWorkloads(cluster, node, await cluster.apply(*manifests, on=node, ready=False), meter)
