"""Clients that drain a node as other tools do: how each closes the node, asks for an eviction, retries and gives up.

`kubectl drain` is not here, because the lab has the real one. None of these goes on to reboot or delete the node.
"""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

from drover.kube.client import ApiError, Json, KubeClient, ignore_status
from drover.lab.kube import objects
from drover.lab.kube.cluster import NODES
from drover.lab.owners.controller import is_owned_by, request_eviction, taints
from drover.lab.owners.karpenter.api import DISRUPTED_TAINT
from drover.lab.owners.karpenter.lifecycle import is_waited_for, next_to_evict

_POLL_SECONDS = 0.2


@dataclass
class DrainerResult:
    finished: bool = False
    seconds: float = 0
    refusals: list[ApiError] = field(default_factory=list)  # every answer that was not a success


def _is_workload(pod: Json) -> bool:
    return not is_owned_by(pod, "DaemonSet", "Node")


@dataclass(frozen=True, kw_only=True)
class Drainer:
    """A tool with its default settings. `dataclasses.replace` makes one that retries or gives up sooner."""

    name: str
    cordons: bool = False
    taint: Json | None = None
    delay: float = 0  # from closing the node until the first eviction
    first_retry: float  # The pause between attempts doubles from this to `longest_retry`.
    longest_retry: float
    gives_up_after: float | None = None  # Then it reopens the node.
    version: str = "policy/v1"
    by_uid: bool = False  # Otherwise a retry reaches whichever pod has the name by then.
    retries_any_error: bool = False  # Otherwise it retries only a 429, and gives up at any other refusal.
    removes: Callable[[Json], bool] = _is_workload
    # A tool that has this lists the node's pods again and again. The others list them once.
    next_group: Callable[[list[Json]], list[Json]] | None = None

    async def drain(self, kube: KubeClient, node: str) -> DrainerResult:
        """Close the node and empty it. It stays closed, unless the tool gives up."""
        result, began = DrainerResult(), time.monotonic()
        await self._set_closed(kube, node, True)
        await asyncio.sleep(self.delay)
        try:
            await self._empty(kube, node, result)
            result.finished = True
        except* (TimeoutError, ApiError):
            await self.reopen(kube, node)
        result.seconds = time.monotonic() - began
        return result

    async def evict(self, kube: KubeClient, pod: Json) -> DrainerResult:
        """Evict one pod from a node that stays open."""
        result, began = DrainerResult(), time.monotonic()
        with suppress(TimeoutError, ApiError):
            await self._evict(kube, pod, result)
            result.finished = True
        result.seconds = time.monotonic() - began
        return result

    async def reopen(self, kube: KubeClient, node: str) -> None:
        await self._set_closed(kube, node, False)

    async def _empty(self, kube: KubeClient, node: str, result: DrainerResult) -> None:
        asked: set[str] = set()
        async with asyncio.TaskGroup() as tasks:
            evictions = []
            while pods := await self._remaining(kube, node, None if self.next_group or not asked else asked):
                for pod in self.next_group(pods) if self.next_group else pods:
                    if objects.uid(pod) not in asked:
                        asked.add(objects.uid(pod))
                        evictions.append(tasks.create_task(self._evict(kube, pod, result)))
                await asyncio.sleep(_POLL_SECONDS)
            for eviction in evictions if self.next_group else ():  # The others wait for each retry's answer.
                eviction.cancel()

    async def _remaining(self, kube: KubeClient, node: str, among: set[str] | None) -> list[Json]:
        pods = await kube.items("/api/v1/pods", fieldSelector=f"spec.nodeName={node}")
        return [pod for pod in pods if self.removes(pod) and (among is None or objects.uid(pod) in among)]

    async def _evict(self, kube: KubeClient, pod: Json, result: DrainerResult) -> None:
        """Return once the pod is evicted or is said to be gone. The time to give up applies only to the refusals."""
        pause = self.first_retry
        async with asyncio.timeout(self.gives_up_after):
            while True:
                try:
                    return await request_eviction(kube, pod, by_uid=self.by_uid, version=self.version)
                except ApiError as refusal:
                    result.refusals.append(refusal)
                    if refusal.status == HTTPStatus.NOT_FOUND or (
                        self.by_uid and refusal.status == HTTPStatus.CONFLICT
                    ):
                        return None
                    if refusal.status != HTTPStatus.TOO_MANY_REQUESTS and not self.retries_any_error:
                        raise
                await asyncio.sleep(pause)
                pause = min(2 * pause, self.longest_retry)

    async def _set_closed(self, kube: KubeClient, name: str, closed: bool) -> None:
        while node := await kube.find(f"{NODES}/{name}"):
            spec: Json = {"unschedulable": closed or None} if self.cordons else {}
            if self.taint:
                others = [taint for taint in taints(node) if taint["key"] != self.taint["key"]]
                spec["taints"] = [*others, self.taint] if closed else others
            with ignore_status(HTTPStatus.NOT_FOUND, HTTPStatus.CONFLICT):
                metadata = {"resourceVersion": node["metadata"]["resourceVersion"]}
                await kube.patch(f"{NODES}/{name}", {"metadata": metadata, "spec": spec})
                return


KARPENTER = Drainer(
    name="Karpenter",
    taint=DISRUPTED_TAINT,
    first_retry=0.1,
    longest_retry=10,
    by_uid=True,
    retries_any_error=True,
    removes=lambda pod: is_waited_for(pod) and not objects.finished(pod),
    next_group=next_to_evict,
)
# Its later releases also cordon by default. The real taint's value is the time at which it was set.
CLUSTER_AUTOSCALER = Drainer(
    name="cluster-autoscaler",
    taint={"key": "ToBeDeletedByClusterAutoscaler", "value": "0", "effect": "NoSchedule"},
    delay=5,
    first_retry=10,
    longest_retry=10,
    gives_up_after=120,
    version="policy/v1beta1",
    retries_any_error=True,
)
# It uses kubectl's library with no pause between attempts, so only its client's five requests a second slow it.
KURED = Drainer(name="kured", cordons=True, first_retry=0.2, longest_retry=0.2)
# Use its `evict`. It asks once in each cycle, whose length is configured.
DESCHEDULER = Drainer(name="the descheduler", first_retry=300, longest_retry=300, retries_any_error=True)
