"""Runs the manager of a lab's real nodes, and waits for those nodes."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from pathlib import Path

from drover.kube.client import Json
from drover.lab import objects
from drover.lab.clouds.sky import Sky
from drover.lab.cluster import NODES, Cluster
from drover.lab.folder import Folder
from drover.lab.real import cgroups, layout
from drover.lab.real.access import RealNodes
from drover.lab.real.orders import EGRESS_SOCKET, READY_LINE, Setup
from drover.lab.waiting import until
from drover.model.choices import Cloud
from drover.servers.ports import LOOPBACK, answers
from drover.servers.process import Child, running

BOOT_SECONDS = 180


def api_server_flags(folder: Folder) -> list[str]:
    """The host has no route to the nodes, so the API server reaches them through the manager's proxy."""
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": EGRESS_SOCKET}}}
    selector = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    path = folder.data / "egress-selector.json"
    path.write_text(json.dumps(selector))
    return [f"--egress-selector-config-file={path}", "--kubelet-preferred-address-types=InternalIP"]


@asynccontextmanager
async def running_manager(setup: Setup) -> AsyncIterator[tuple[RealNodes, Child]]:
    command = [sys.executable, "-P", "-m", "drover.lab.real.manager", setup.model_dump_json()]
    try:
        async with running("The manager of the real nodes", command, setup.folder.logs / "real-nodes.log") as manager:
            await manager.until_logged(READY_LINE)
            url = f"http://{LOOPBACK}:{setup.gateway_port}"
            yield RealNodes(folder=setup.folder, manager_pid=manager.pid, url=url), manager
    finally:
        await asyncio.to_thread(remove_cgroups, setup.folder.root)


def remove_cgroups(lab_folder: Path) -> None:
    """Returns once every process of that lab's machines has ended, so that their disks can be deleted."""
    cgroups.remove(cgroups.of_lab(lab_folder).values())


async def add_real_group(cluster: Cluster, sky: Sky, cloud: Cloud, size: int, *, agents: bool) -> None:
    assert sky.joining.real
    await sky.add_group(cloud, size, layout.GROUP, maxNodes=layout.MOST_NODES)
    await until_usable(cluster, sky.joining.real, [f"{layout.GROUP}-{number}" for number in range(size)], agents=agents)


async def until_usable(cluster: Cluster, real: RealNodes, names: Collection[str], *, agents: bool) -> None:
    """Returns when those nodes take pods that ask for GPUs, and their agents answer."""

    async def usable() -> bool:
        nodes = await cluster.kube.items(NODES, labelSelector=layout.LABEL)
        if not set(names) <= {objects.name(node) for node in nodes if _takes_gpu_pods(node)}:
            return False
        return not agents or all([await answers(f"{real.url}/{name}/healthz") for name in names])

    await until(usable, f"the real nodes to be ready (their logs are in {real.folder.logs})", BOOT_SECONDS)


def _takes_gpu_pods(node: Json) -> bool:
    tainted = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"} & set(objects.taint_keys(node))
    return objects.is_ready(node) and not tainted and objects.allocatable(node)[objects.GPU] == layout.GPUS * 1000
