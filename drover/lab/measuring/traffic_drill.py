"""Drains real nodes while model servers on them take requests. The benchmark, the demo and the tests share this."""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Literal
from uuid import uuid4

from drover.kube.client import Json, KubeClient
from drover.lab.access import Lab
from drover.lab.invariants.cluster_state import is_out_of_traffic
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.manifests import workloads
from drover.lab.measuring.traffic import RequestCounts, sending_traffic
from drover.lab.real import model_server
from drover.lab.waiting import until

_START_SECONDS = 3
_MARGIN_SECONDS = 3  # how long traffic runs before and after the drain


@dataclass(frozen=True, kw_only=True)
class DrillServer:
    """A Deployment of one replica, or a StatefulSet of two, behind a Service. One of its pods is on `node`."""

    node: str
    kind: Literal["Deployment", "StatefulSet"] = "Deployment"
    on_sigterm: Literal["exit", "finish"] = "exit"
    has_budget: bool = True  # whether it has a PDB with `minAvailable: 1`
    keep_alive: bool = False  # whether its clients reuse their connections
    annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return f"llm-{self.node}"


@dataclass
class TrafficDrill:
    cluster: LabCluster
    counts: list[RequestCounts]  # for each server, once the drill has ended
    seconds: float = 0  # how long the block took

    async def pods(self) -> list[Json]:
        return await self.cluster.pods()

    async def until_out_of_traffic(self, wanted: int) -> None:
        async def enough() -> bool:
            return sum(map(is_out_of_traffic, await self.pods())) >= wanted

        await until(enough, "the pods to be taken out of traffic")


@asynccontextmanager
async def under_traffic(
    lab: Lab,
    kube: KubeClient,
    servers: Sequence[DrillServer],
    spare: str,
    *,
    stream_seconds: float,
    namespace: str = "",
) -> AsyncIterator[TrafficDrill]:
    """Run the block while every server takes requests. Afterwards, wait for the servers to recover, and remove them.

    A StatefulSet's second pod runs on the node `spare`. Without a `namespace`, the servers get a new one.
    """
    cluster = LabCluster(kube, namespace or f"traffic-{uuid4().hex[:8]}")
    if not namespace:
        await cluster.add_namespace(cluster.namespace)
    created = [item for server in servers for item in await _deploy(cluster, server, spare)]
    await cluster.until_ready(*created)
    addresses = {objects.name(item): item["spec"]["clusterIP"] for item in created if item["kind"] == "Service"}
    async with AsyncExitStack() as stack:
        clients = [await stack.enter_async_context(AsyncExitStack()) for _ in servers]
        drill, prefix = TrafficDrill(cluster, []), lab.require_real().command([])
        for server, client in zip(servers, clients, strict=True):
            url = f"http://{addresses[server.name]}:{model_server.PORT}"
            sending = sending_traffic(prefix, url, stream_seconds=stream_seconds, keep_alive=server.keep_alive)
            drill.counts.append(await client.enter_async_context(sending))
        await asyncio.sleep(_MARGIN_SECONDS)
        began = time.monotonic()
        yield drill
        drill.seconds = time.monotonic() - began
        await cluster.until_ready(*created)
        await asyncio.sleep(_MARGIN_SECONDS)
        await asyncio.gather(*(client.aclose() for client in clients))  # together, as each waits for its last stream
    await cluster.clear(*created)


async def _deploy(cluster: LabCluster, server: DrillServer, spare: str) -> list[Json]:
    make = model_server.deployment if server.kind == "Deployment" else model_server.stateful_set
    options = model_server.ServerOptions(
        start_seconds=_START_SECONDS, on_sigterm=server.on_sigterm, annotations=server.annotations
    )
    created = await cluster.apply(make(server.name, 1, **options), on=server.node, ready=False)
    if server.kind == "StatefulSet":
        created = await cluster.apply(make(server.name, 2, **options), on=spare, ready=False)
    pdbs = [workloads.pdb(server.name, minAvailable=1)] if server.has_budget else []
    return [*created, *await cluster.create(workloads.service(server.name), *pdbs)]
