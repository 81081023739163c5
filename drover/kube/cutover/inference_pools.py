"""Reads the Gateway API Inference Extension's InferencePools. Few clusters have them, so they are not watched."""

import asyncio
import math
import time

from drover.kube.cache import ClusterCache
from drover.kube.decode.services import decode_inference_pool
from drover.model.cluster.objects import Service

_VERSIONS = ("/apis/inference.networking.x-k8s.io/v1alpha2", "/apis/inference.networking.k8s.io/v1")


class InferencePoolReader:
    def __init__(self, cache: ClusterCache) -> None:
        self._cache = cache
        self._reading = asyncio.Lock()
        self._read_at = -math.inf

    async def refresh(self, unless_within: float = 0) -> None:
        """Bring the fleet's pools up to date. Drains that ask at the same time share one read."""
        asked_at = time.monotonic()
        async with self._reading:
            if self._read_at >= asked_at - unless_within:
                return
            began, table = time.monotonic(), self._cache.fleet.inference_pools
            found = await asyncio.gather(*map(self._read, _VERSIONS))
            for known in list(table):
                table.remove(known.key)
            for pools in found:
                for pool in pools:
                    table.put(pool)
            self._read_at = began

    async def _read(self, version: str) -> list[Service]:
        client = self._cache.client
        served = await client.find(version) or {}
        if not any(resource["name"] == "inferencepools" for resource in served.get("resources", ())):
            return []
        return [decode_inference_pool(item) for item in await client.items(f"{version}/inferencepools")]
