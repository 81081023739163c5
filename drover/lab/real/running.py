"""Runs the manager of a lab's real nodes, and waits for those nodes."""

import asyncio
import json
import sys
from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager

from drover.kube.client import Json
from drover.lab.clouds.fake_clouds import FakeClouds
from drover.lab.folder import LabFolder
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES, LabCluster
from drover.lab.real import cgroups, layout
from drover.lab.real.access import RealNodes
from drover.lab.real.manager_protocol import EGRESS_SOCKET, READY_LINE, ManagerConfig
from drover.lab.waiting import until
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code, DroverError
from drover.servers.ports import LOOPBACK, responds_ok
from drover.servers.process import ChildProcess, log_tail, running_process

BOOT_SECONDS = 180
_UNREADY_TAINTS = {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}


def api_server_flags(folder: LabFolder) -> list[str]:
    """Return flags that make the API server reach nodes through the manager's proxy, as the host has no route."""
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
async def running_manager(config: ManagerConfig) -> AsyncIterator[tuple[RealNodes, ChildProcess]]:
    command = [sys.executable, "-P", "-m", "drover.lab.real.manager", config.model_dump_json()]
    lab_cgroups = list(config.cgroups.values())
    log = config.folder.logs / "real-nodes.log"
    try:
        async with running_process("The manager of the real nodes", command, log) as manager:
            await manager.wait_until_logged(READY_LINE)
            url = f"http://{LOOPBACK}:{config.gateway_port}"
            yield RealNodes(folder=config.folder, manager_pid=manager.pid, cgroups=lab_cgroups, url=url), manager
    finally:
        # This also waits for the machines' last processes, after which their disks can be deleted.
        await asyncio.to_thread(cgroups.remove, lab_cgroups)


async def add_real_group(cluster: LabCluster, clouds: FakeClouds, cloud: Cloud, size: int, *, agents: bool) -> None:
    assert clouds.registrar.real
    await clouds.add_group(cloud, size, layout.GROUP, maxNodes=layout.MOST_NODES)
    names = [f"{layout.GROUP}-{number}" for number in range(size)]
    await until_usable(cluster, clouds.registrar.real, names, agents=agents)


async def until_usable(cluster: LabCluster, real: RealNodes, names: Collection[str], *, agents: bool) -> None:
    """Wait until the nodes can run pods that request GPUs, and their agents respond."""
    logs = pending_log = real.folder.logs

    async def usable() -> bool:
        nonlocal pending_log
        nodes = {objects.name(node): node for node in await cluster.kube.items(NODES, labelSelector=layout.LABEL)}
        for name in names:
            if service := await _pending_service(real, name, nodes.get(name), agents=agents):
                pending_log = logs / name / f"{service}.log"
                return False
        pending_log = logs / "kube-proxy.log"
        return await real.reaches_services()

    try:
        await until(usable, "the real nodes to be ready", BOOT_SECONDS)
    except DroverError as error:
        cause = f"{error.cause} The last lines of {pending_log}:\n{log_tail(pending_log, 5)}\n"
        raise DroverError(Code.LAB_FAILED, cause, f"The other logs are in {logs}.") from error


async def _pending_service(real: RealNodes, name: str, node: Json | None, *, agents: bool) -> str | None:
    """Return the first of the node's services that is not working yet."""
    if not node or not objects.is_ready(node) or _UNREADY_TAINTS.intersection(objects.taint_keys(node)):
        return "kubelet"
    if objects.allocatable(node)[objects.GPU] != layout.GPUS * 1000:
        return "device-plugin"
    if agents and not await responds_ok(f"{real.url}/{name}/healthz"):
        return "agent"
    return None
