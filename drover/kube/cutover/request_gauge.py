"""Reads one pod's running requests from the sources that it has: its node's agent, and its own metrics."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from drover.kube.client import Json
from drover.kube.cutover.server_metrics import KNOWN_GAUGES, read_running_requests
from drover.kube.decode.pods import declared_ports
from drover.kube.drain.pod_address import pod_url_host
from drover.kube.health.agents import AgentClient
from drover.model.cluster.objects import Node, Pod, Service
from drover.model.common.errors import DroverError
from drover.model.health.agent_api import Connections, ConnectionsQuery
from drover.plan.cutover.plan import has_countable_connections, has_request_metrics
from drover.plan.cutover.request_wait import RequestSample

_PROBES = ("readinessProbe", "livenessProbe")
_MAX_PORTS_TRIED = 3


class RequestGauge:
    def __init__(self, pod: Pod, item: Json, services: Sequence[Service], metrics_url: str) -> None:
        """`item` is the pod's whole object."""
        self._own_gauges = pod.preferences.cutover.metrics
        self._query = _connections_query(item, services)
        self._choices = _metrics_pages(pod, item, services, metrics_url) if has_request_metrics(pod, services) else []
        self._shares_host_network = bool(item["spec"].get("hostNetwork"))
        self._own_connections = 0
        containers = (*item["spec"]["containers"], *item["spec"].get("initContainers", ()))
        probes = (container[name] for container in containers for name in _PROBES if name in container)
        self.probe_periods: list[float] = [probe.get("periodSeconds") or 10 for probe in probes]

    async def read(self, agents: AgentClient, node: Node | None) -> RequestSample:
        """Take a sample. `node` is None if it has no agent, which is asked first so as not to count the scrape."""
        at, seen = time.time(), await self._connections(agents, node)
        accepted = seen.accepted - self._own_connections if seen and not self._shares_host_network else None
        # With no connection open no request runs, though SGLang's gauge may say so only 30 s later.
        is_settled = seen and not seen.open and not self._own_gauges
        requests = None if is_settled else await self._requests()
        return RequestSample(at=at, connections=seen.open if seen else None, accepted=accepted, requests=requests)

    async def _connections(self, agents: AgentClient, node: Node | None) -> Connections | None:
        with suppress(DroverError):
            return await agents.connections(node, self._query) if node and self._query else None
        return None

    async def _requests(self) -> int | None:
        for urls in self._choices:
            self._own_connections += len(urls)
            gauges = self._own_gauges or KNOWN_GAUGES
            counts = await asyncio.gather(*(read_running_requests(url, gauges) for url in urls))
            if None not in counts:
                self._choices = [urls]
                return sum(filter(None, counts))
        return None


def _connections_query(item: Json, services: Sequence[Service]) -> ConnectionsQuery | None:
    statuses = item["status"].get("containerStatuses", ())
    running = [status["containerID"] for status in statuses if "running" in status.get("state", {})]
    if running and has_countable_connections(services):
        with suppress(ValueError):
            ports = _port_numbers(item, (port for service in services for port in service.ports))
            return ConnectionsQuery(container=running[0].rpartition("/")[2], ports=ports)
    return None


def _metrics_pages(pod: Pod, item: Json, services: Sequence[Service], metrics_url: str) -> list[list[str]]:
    """Return the choices to try in order. Each is a list of pages, whose counts add up to the pod's."""
    try:
        host = pod_url_host(item["status"].get("podIP", ""))
    except ValueError:
        return []
    preferences = pod.preferences.cutover
    pool_ports = (port for service in services if service.kind == "InferencePool" for port in service.ports)
    if preferences.port:
        choices = [[preferences.port]]
    elif pooled := _port_numbers(item, pool_ports):
        choices = [pooled]  # each port of an InferencePool is a server of its own
    else:
        ports = _port_numbers(item, (port for service in services for port in (*service.metrics_ports, *service.ports)))
        choices = [[port] for port in ports[:_MAX_PORTS_TRIED]]
    base_urls = ([metrics_url.format(address=host, port=port).rstrip("/") for port in ports] for ports in choices)
    return [[url + preferences.path for url in urls] for urls in base_urls]


def _port_numbers(item: Json, ports: Iterable[int | str]) -> list[int]:
    by_name = dict(declared_ports(item["spec"]))
    return list(dict.fromkeys(filter(None, (by_name.get(port) if isinstance(port, str) else port for port in ports))))
