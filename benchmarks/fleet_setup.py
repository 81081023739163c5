"""Sets up a large, busy fleet with several groups and five pods on each node."""

import asyncio
import random
from collections.abc import Sequence

from drover.kube.client import Json
from drover.lab.access import Lab
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import workloads
from drover.lab.waiting import until
from drover.model.common.enums import Cloud

PODS_PER_NODE = 5
_SHARES = {"train": (Cloud.AWS, 0.5), "serve": (Cloud.GCP, 0.3), "research": (Cloud.AZURE, 0.2)}
_NAMESPACES = ("pretraining", "inference", "evaluation", "vision")
_NODES_PER_JOB = 8
_CONCURRENCY = 16
_SETTLE_SECONDS = 600


async def populate_fleet(lab: Lab, cluster: LabCluster, nodes: int) -> list[str]:
    """Add the groups, nodes and pods to an empty lab, and return the nodes' names once every pod is running."""
    assert lab.clouds
    for group, (cloud, share) in _SHARES.items():
        await lab.clouds.add_group(cloud, round(nodes * share), group)
    names = [f"{group}-{number}" for group, (_, share) in _SHARES.items() for number in range(round(nodes * share))]
    await start_workloads(cluster, names)
    return names


async def start_workloads(cluster: LabCluster, names: Sequence[str]) -> None:
    """Create the pods, and return once every pod is running.

    The pods are bound from the start, and their Jobs are assigned to a controller that does not exist, because
    Kubernetes' own Job controller would take many minutes to create so many.
    """
    for namespace in _NAMESPACES:
        await cluster.add_namespace(namespace)
    rng, semaphore = random.Random(1), asyncio.Semaphore(_CONCURRENCY)

    async def create(path: str, item: Json) -> Json:
        async with semaphore:
            return await cluster.kube.create(path, item)

    async def run_job(number: int, hosts: Sequence[str], namespace: str, gpus: list[int]) -> None:
        manifest = workloads.job(f"run-{number}", {"managedBy": "example.com/nobody"})
        job = await create(f"/apis/batch/v1/namespaces/{namespace}/jobs", manifest)
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": objects.name(job), "uid": objects.uid(job)}
        for host in hosts:
            for index, wanted in enumerate(gpus):
                pod = workloads.pod(f"run-{number}-{host}-{index}", gpus=wanted, pod_spec={"nodeName": host})
                pod["metadata"]["ownerReferences"] = [owner | {"controller": True}]
                await create(f"/api/v1/namespaces/{namespace}/pods", pod)

    loads = [[2, 2, 2, 2, 0]] * 5 + [[2, 2, 1, 1, 0], [1, 1, 1, 1, 0], [1, 1, 0, 0, 0], [0] * PODS_PER_NODE]
    await asyncio.gather(
        *(
            run_job(number, names[first : first + _NODES_PER_JOB], rng.choice(_NAMESPACES), rng.choice(loads))
            for number, first in enumerate(range(0, len(names), _NODES_PER_JOB))
        )
    )

    async def all_run() -> bool:
        await asyncio.sleep(1 + len(names) / 1000)  # Each poll scans every pod.
        return not (await cluster.kube.get("/api/v1/pods", fieldSelector="status.phase!=Running", limit="1"))["items"]

    await until(all_run, "every pod to run", _SETTLE_SECONDS)
