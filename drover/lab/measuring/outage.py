"""Measures each Service's outage: the time for which it has no ready endpoint."""

import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from drover.kube.client import Json, KubeClient
from drover.lab.kube import objects
from drover.lab.kube.mirror import Mirror, mirroring

SERVICE_NAME = "kubernetes.io/service-name"


def ready_endpoints(slices: Iterable[Json]) -> int:
    endpoints = (endpoint for item in slices for endpoint in item.get("endpoints") or [])
    return sum(endpoint.get("conditions", {}).get("ready", True) for endpoint in endpoints)


class OutageMeter:
    """A Service is timed from its first ready endpoint, so its first start-up does not count as an outage."""

    def __init__(self, kube: KubeClient, namespace: str) -> None:
        self.mirror = Mirror(kube, f"/apis/discovery.k8s.io/v1/namespaces/{namespace}/endpointslices", self._changed)
        self._slices: defaultdict[str, dict[str, Json]] = defaultdict(dict)
        self._past: dict[str, float] = {}
        self._down_since: dict[str, float] = {}

    def is_down(self, service: str) -> bool:
        return service in self._down_since

    def seconds_by_service(self) -> dict[str, float]:
        """Return each Service's total outage, including one that is still going on."""
        now = time.monotonic()
        return {service: past + (now - self._down_since.get(service, now)) for service, past in self._past.items()}

    async def seconds(self, service: str) -> float:
        """Return the Service's up-to-date outage. Raise `KeyError`, rather than return 0, if it never served."""
        await self.mirror.catch_up()
        return self.seconds_by_service()[service]

    def _changed(self, item: Json, deleted: bool) -> None:
        service = objects.labels(item).get(SERVICE_NAME, "")
        slices = self._slices[service]
        slices[objects.uid(item)] = item
        if deleted:
            del slices[objects.uid(item)]
        now = time.monotonic()
        if ready_endpoints(slices.values()):
            self._past[service] = self._past.get(service, 0) + (now - self._down_since.pop(service, now))
        elif service in self._past:
            self._down_since.setdefault(service, now)


@asynccontextmanager
async def measuring_outages(kube: KubeClient, namespace: str) -> AsyncIterator[OutageMeter]:
    meter = OutageMeter(kube, namespace)
    async with mirroring(meter.mirror):
        yield meter
