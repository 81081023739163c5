"""Reads one pod's running requests from the sources that it has: its node's agent, and its own metrics."""

import time
from collections.abc import Sequence
from contextlib import suppress

from drover.kube.agents import Agents
from drover.kube.client import Json
from drover.kube.decode.pods import declared_ports
from drover.kube.pod_address import host_of
from drover.kube.server_metrics import KNOWN_GAUGES, read_running_requests
from drover.model.agent_api import Connections, ConnectionsQuery
from drover.model.cluster import Node, Pod, Service
from drover.model.errors import DroverError
from drover.plan.cutover import reports_requests
from drover.plan.cutover_wait import Reading

_PROBES = ("readinessProbe", "livenessProbe")
_MOST_PORTS_ASKED = 3


class RequestGauge:
    def __init__(self, pod: Pod, item: Json, services: Sequence[Service], metrics_url: str) -> None:
        """`item` is the pod's whole object."""
        spec, status, wishes = item["spec"], item["status"], pod.wishes.cutover
        by_name = dict(declared_ports(spec))
        targets = (by_name.get(port) if isinstance(port, str) else port for one in services for port in one.ports)
        ports = list(dict.fromkeys(filter(None, targets)))

        # The agent counts TCP connections, which say nothing of a Service that also takes UDP.
        self._query: ConnectionsQuery | None = None
        running = [
            one["containerID"] for one in status.get("containerStatuses", ()) if "running" in one.get("state", {})
        ]
        if running and not any(service.has_udp for service in services):
            with suppress(ValueError):
                self._query = ConnectionsQuery(container=running[0].rpartition("/")[2], ports=ports)
        self._shares_host_network = bool(spec.get("hostNetwork"))
        containers = (*spec["containers"], *spec.get("initContainers", ()))
        probes = (container[name] for container in containers for name in _PROBES if name in container)
        self.probe_periods: list[float] = [probe.get("periodSeconds") or 10 for probe in probes]

        self._gauges = wishes.metrics or KNOWN_GAUGES
        self._urls: list[str] = []
        if reports_requests(pod, services):
            with suppress(ValueError):
                host = host_of(status.get("podIP", ""))
                asked = [wishes.port] if wishes.port else ports[:_MOST_PORTS_ASKED]
                self._urls = [metrics_url.format(address=host, port=port).rstrip("/") + wishes.path for port in asked]
        self._own_connections = 0

    async def read(self, agents: Agents, node: Node | None) -> Reading:
        """`node` is None where it has no agent. The agent is asked first, or it would count the metrics' connection."""
        at, seen = time.time(), await self._connections(agents, node)
        accepted = seen.accepted - self._own_connections if seen and not self._shares_host_network else None
        return Reading(
            at=at, connections=seen.open if seen else None, accepted=accepted, requests=await self._requests()
        )

    async def _connections(self, agents: Agents, node: Node | None) -> Connections | None:
        with suppress(DroverError):
            return await agents.connections(node, self._query) if node and self._query else None
        return None

    async def _requests(self) -> int | None:
        for url in self._urls:
            self._own_connections += 1
            if (running := await read_running_requests(url, self._gauges)) is not None:
                self._urls = [url]
                return running
        return None
