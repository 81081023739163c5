"""Carries out a cutover. All its progress is in the pod's mark, so any worker can continue it."""

import asyncio
import time
from collections.abc import Callable, Sequence

import structlog

from drover.kube.cache import ClusterCache
from drover.kube.cutover.readiness import PodReadiness
from drover.kube.cutover.request_gauge import RequestGauge
from drover.kube.health.agents import AgentClient
from drover.kube.kinds import PDBS
from drover.kube.pods import PodOperations
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pdb, Pod, Term
from drover.model.common.errors import DroverError
from drover.model.cutover.results import CUTOVER_LEASE_SECONDS, CutoverOutcome, CutoverResult
from drover.model.drain.pod_marks import CutoverMark
from drover.plan.cutover import endpoints
from drover.plan.cutover.reconcile import still_serves
from drover.plan.cutover.request_wait import CutoverLimits, RequestSample, evaluate_cutover, routing_updated_at
from drover.plan.drain.actions import TakeOutOfTraffic
from drover.plan.scheduling.predicates import pdbs_of
from drover.settings import Settings

_READ_EVERY = 0.5
_ENDPOINTS_EVERY = 0.05  # at first; the interval grows if the EndpointSlice controller is slow
_RENEW_EVERY = CUTOVER_LEASE_SECONDS / 4
_SAMPLES_KEPT = 100
_PDB_UPDATE_SECONDS = 3
log = structlog.get_logger()


class CutoverExecutor:
    def __init__(self, cache: ClusterCache, pods: PodOperations, agents: AgentClient, settings: Settings) -> None:
        self._cache = cache
        self._fleet = cache.fleet
        self._pods = pods
        self._agents = agents
        self._settings = settings
        self._readiness = PodReadiness(cache)
        self._requested: dict[str, tuple[CutoverLimits, float]] = {}  # by pod UID: the last limits, and their time
        self._observers: dict[str, asyncio.Task[None]] = {}

    async def take_out_of_traffic(self, action: TakeOutOfTraffic, *, overriding: bool) -> bool:
        """Take the pods out of traffic, or return False if the API server shows that they are needed.

        Each pod is marked before its siblings are read. Of two drains that race, at least one thus sees the other's
        mark, so together they cannot take all of a Service's pods or violate a PDB.
        """
        marks = [mark.model_copy(update={"ignores_budgets": True}) if overriding else mark for mark in action.marks]
        pairs = list(zip(action.pods, marks, strict=True))
        marked = await asyncio.gather(*(self._readiness.announce_cutover(pod, mark) for pod, mark in pairs))
        can_spare = all(marked) and await self._can_spare(
            action.pods, action.together, lambda peer: still_serves(peer, time.time()), marks[0]
        )
        write = self._readiness.set_unready if can_spare else self._readiness.restore_readiness
        await asyncio.gather(*(write(pod, mark) for pod, mark in pairs))
        if can_spare:
            log.info("pods taken out of traffic", pods=[pod.key for pod in action.pods])
        return can_spare

    async def return_to_traffic(self, pod: Pod) -> None:
        if pod.cutover:
            await self._readiness.restore_readiness(pod, pod.cutover)
            log.info("pod returned to traffic", pod=pod.key)

    async def confirm_may_stop(self, pods: Sequence[Pod]) -> bool:
        """Confirm with the API server that the pods that were cut over are still out of traffic and not needed."""
        out = [(pod, pod.cutover) for pod in pods if pod.cutover and not pod.ready]
        if not out:
            return True
        can_spare = self._can_spare([pod for pod, _ in out], pods, lambda peer: peer.ready, out[0][1])
        *current, is_spare = await asyncio.gather(*(self._pods.reread(pod) for pod, _ in out), can_spare)
        return bool(is_spare) and not any(isinstance(pod, Pod) and pod.ready for pod in current)

    async def make_evictable(self, pod: Pod) -> None:
        """Make the pod Ready again just before its eviction, if its PodDisruptionBudget would otherwise refuse."""
        if not (pod.out_of_traffic and (pdb := self._pdb_that_needs_readiness(pod))):
            return
        await self.return_to_traffic(pod)
        give_up_at = time.monotonic() + _PDB_UPDATE_SECONDS
        while (counted := await self._cache.read(PDBS, pdb.namespace, pdb.name)) and not counted.allowed:
            if time.monotonic() >= give_up_at:
                return
            await asyncio.sleep(_ENDPOINTS_EVERY)

    def keep_observing(self, pod: Pod, limits: CutoverLimits) -> None:
        """Observe the pod in a background task, which outlasts a round and ends when no drain asks for it any more."""
        self._requested[pod.uid] = limits, time.monotonic()
        if pod.uid not in self._observers:
            self._observers[pod.uid] = asyncio.create_task(self._observe(pod))

    async def _observe(self, pod: Pod) -> None:
        try:
            await self._follow_requests(pod)
        except DroverError as error:
            log.warning("a cutover will be observed again", pod=pod.key, cause=error.cause)
            await asyncio.sleep(_READ_EVERY)
        except Exception:
            log.exception("a cutover could not be observed", pod=pod.key)
            await asyncio.sleep(_READ_EVERY)
        finally:
            del self._observers[pod.uid], self._requested[pod.uid]

    async def _follow_requests(self, first: Pod) -> None:
        if not (first.cutover and (item := await self._readiness.read_pod(first))):
            return
        services, node = endpoints.services_that_follow_readiness(self._fleet, first), self._fleet.nodes.get(first.node)
        gauge = RequestGauge(first, item, services, self._settings.moves.metrics_url)
        agent_node = node if node and self._settings.has_agent(self._fleet.group_name(node)) else None
        samples: list[RequestSample] = []
        while pod := self._still_out(first.uid, first.cutover.since):
            assert pod.cutover
            mark, (limits, _) = pod.cutover, self._requested[pod.uid]
            if mark.unlisted_at is None and not await self._is_listed(pod):
                mark = mark.model_copy(update={"unlisted_at": time.time()})
            if mark.result is None:
                samples = [*samples[-_SAMPLES_KEPT:], await gauge.read(self._agents, agent_node)]
                if samples[-1].running is not None:
                    mark = mark.model_copy(update={"had_evidence": True})
                if result := evaluate_cutover(pod.key, mark, samples, limits, gauge.probe_periods):
                    mark = mark.model_copy(update={"result": self._qualify_result(pod, result)})
                    log.info("cutover ended", pod=pod.key, outcome=result.outcome, running=result.running)
            if mark != pod.cutover or time.time() >= mark.renewed + _RENEW_EVERY:
                await self._readiness.update_mark(pod, mark.model_copy(update={"renewed": time.time()}))
            await asyncio.sleep(_pause(mark, limits, time.time()))

    def _still_out(self, uid: str, since: float) -> Pod | None:
        pod = self._fleet.pods.get(uid)
        is_wanted = time.monotonic() < self._requested[uid][1] + _RENEW_EVERY
        is_out = pod and pod.live and not pod.ready and pod.cutover and pod.cutover.since == since
        return pod if is_wanted and is_out else None

    async def _is_listed(self, pod: Pod) -> bool:
        """Tell whether an EndpointSlice lists the pod. An InferencePool has none: its endpoint picker watches pods."""
        following = endpoints.services_that_follow_readiness(self._fleet, pod)
        services = [service for service in following if service.kind == "Service"]
        try:
            return any(await asyncio.gather(*(self._readiness.is_ready_endpoint(pod, service) for service in services)))
        except DroverError as error:
            log.warning("the EndpointSlices of a cutover cannot be read", pod=pod.key, cause=error.cause)
            return True

    async def _can_spare(
        self, pods: Sequence[Pod], together: Sequence[Pod], serves: Callable[[Pod], bool], mark: CutoverMark
    ) -> bool:
        """Tell whether the pods' Services and PDBs can do without them, going by the API server and not the cache."""
        following = (endpoints.services_that_follow_readiness(self._fleet, pod) for pod in pods)
        services = {service.uid: service for found in following for service in found}
        pdbs = {pdb.uid: pdb for pod in together for pdb in pdbs_of(self._fleet, pod)}
        selectors: list[Term] = [{"matchLabels": service.selector} for service in services.values()]
        selectors += [pdb.selector or {} for pdb in pdbs.values()]
        served = Fleet([*await self._pods.read_matching(pods[0].namespace, selectors), *pdbs.values()])
        for service in services.values():
            (served.services if service.kind == "Service" else served.inference_pools).put(service)
        stopping = {pod.uid for pod in together}

        def remains(peer: Pod) -> bool:
            return peer.uid not in stopping and serves(peer)

        breaks_pdb = not mark.ignores_budgets and endpoints.violated_pdb(served, together, remains)
        return not (breaks_pdb or endpoints.service_losing_all_pods(served, pods, remains))

    def _pdb_that_needs_readiness(self, pod: Pod) -> Pdb | None:
        """Return a PDB that demands no healthy pod and has none. Kubernetes evicts no unready pod under such a PDB."""
        found = (pdb for pdb in pdbs_of(self._fleet, pod) if not (pdb.desired_healthy or pdb.allowed))
        return next((pdb for pdb in found if not pdb.evicts_unready), None)

    def _qualify_result(self, pod: Pod, result: CutoverResult) -> CutoverResult:
        """Downgrade a `finished` result if new requests can reach the pod before it stops."""
        if result.outcome is not CutoverOutcome.FINISHED:
            return result
        if pdb := self._pdb_that_needs_readiness(pod):
            caveat = f"PodDisruptionBudget {pdb.name} needed it Ready again for the eviction"
        elif service := endpoints.service_that_ignores_readiness(self._fleet, pod):
            caveat = f"{service} went on sending to it"
        else:
            return result
        note = f"its requests finished, but {caveat}"
        return CutoverResult(pod=pod.key, outcome=CutoverOutcome.NOT_OBSERVED, seconds=result.seconds, note=note)


def _pause(mark: CutoverMark, limits: CutoverLimits, now: float) -> float:
    """Return the time until the next sample, which is shorter if the routing delay or the deadline is about to end."""
    if mark.unlisted_at is None:
        return min(max(_ENDPOINTS_EVERY, (now - mark.since) / 2), _READ_EVERY)
    moments = (routing_updated_at(mark, limits), limits.due)
    return min([_READ_EVERY, *(moment - now for moment in moments if moment > now)])
