"""Carries out the actions of an agenda."""

import asyncio
import random
import time
from collections import defaultdict
from collections.abc import Sequence

import structlog

from activities.common.dependencies import Dependencies, now
from activities.jobs.executor import execute_job_action
from drover.kube.client import ApiError
from drover.kube.drain.replacement_checks import why_create_is_refused
from drover.kube.kinds import DEPLOYMENTS, JOBS, PDBS, REPLICA_SETS
from drover.kube.nodes import fence_taint
from drover.model.cluster.objects import Node, Pod, Workload
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.model.drain.plan import Blocker, HandoverMark, PullMark
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.cutover.endpoints import services_that_follow_readiness
from drover.plan.drain import actions, blockers
from drover.plan.drain.actions import Action, Wait, WaitLimit
from drover.plan.drain.context import ApiRefusal, new_pods_on_draining_nodes
from drover.plan.drain.replica_counts import ReplicaCount
from drover.plan.scheduling.predicates import pdbs_of

_RETRY_SECONDS = 1.0
_BUDGET_RETRY_SECONDS = 5.0  # sooner once the budget shows that it would allow it
_FENCE_SETTLING_SECONDS = 0.2  # the scheduler hears of nodes and of pods by separate watches
log = structlog.get_logger()


class ActionExecutor:
    def __init__(self, deps: Dependencies, operation: Operation, started: float = float("inf")) -> None:
        self._deps = deps
        self._pods = deps.pods
        self._operation = operation
        self._started = started
        self._fencing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.refusals: dict[str, ApiRefusal] = {}  # by a pod's UID, or a pull's site
        self.warnings: list[str] = []
        self.overrides_pdbs = False

    async def execute(self, actions: Sequence[Action]) -> list[tuple[Action, DroverError]]:
        """All at once. Returns those that were refused for good; raises an error that a retry may cure.

        A cancel waits for them, so that no write lands after an undo has looked.
        """
        batch = asyncio.gather(*map(self._carry_out, actions), return_exceptions=True)
        try:
            outcomes = await asyncio.shield(batch)
        except asyncio.CancelledError:
            await batch
            raise
        refused = []
        for action, outcome in zip(actions, outcomes, strict=True):
            if isinstance(outcome, DroverError) and not outcome.transient:
                refused.append((action, outcome))
            elif outcome:
                raise outcome
        return refused

    async def _carry_out(self, action: Action) -> None:
        pods = self._pods
        match action:
            case actions.Detach():
                await self._detach(action)
            case actions.Reattach(returning, surplus):
                await asyncio.gather(*(pods.mark_surplus(pod, self._operation) for pod in surplus))
                await asyncio.gather(*map(pods.reattach, returning))
                log.info("pods given back", pods=[pod.key for pod in returning])
            case actions.Unmark(pod, mark):
                await pods.unmark(pod, mark)
            case actions.CreatePlaceholder(pod, reservation, attempt):
                await pods.create_placeholder(pod, reservation, attempt)
                log.info("room asked for", pod=pod.key, destination=reservation.node)
            case actions.PullImages():
                await self._pull(action)
            case actions.CallForCheckpoint(pod):
                self._deps.checkpoints.call_in_background(pod)
            case actions.TakeOutOfTraffic():
                await self._take_out(action, overriding=False)
            case actions.ObserveCutover(pod, limits):
                self._deps.cutovers.keep_observing(pod, limits)
            case actions.ReturnToTraffic(pod):
                await self._deps.cutovers.return_to_traffic(pod)
            case actions.DeleteOwnPod(placeholder):
                await pods.delete_placeholder(placeholder)
            case actions.Stop():
                await self._stop(action)
            case actions.ResumeJob(job):
                await pods.resume_job(job)
                log.info("job resumed", job=job.key)
            case actions.HandOver():
                await self._hand_over(action)
            case actions.AddTolerations(successor, taints):
                await pods.add_tolerations(successor, taints)
            case actions.SetFence(node, operation, up):
                await self._fence(node, up=up, operation=operation)
                await asyncio.sleep(_FENCE_SETTLING_SECONDS if up else 0)
            case _:
                await execute_job_action(self._deps, action)

    async def _detach(self, action: actions.Detach) -> None:
        pod = action.pod
        if action.check_quota and (refusal := await why_create_is_refused(self._deps.cache.client, pod)):
            self._refuse(pod, blockers.create_refused(pod, refusal.message), WaitLimit.BRIEF)
            return
        await self._pods.detach(pod, action.mark, action.deployment)
        self.refusals.pop(pod.uid, None)
        log.info("replacement asked for", pod=pod.key)

    async def _pull(self, action: actions.PullImages) -> None:
        try:
            await self._pods.create_image_puller(
                action.pod, action.node, PullMark(operation=action.operation, site=action.site)
            )
        except ApiError as error:
            if error.is_short_lived:
                raise
            note = shorten(f"{action.node} could not pull the images of {action.pod.key} ahead: {error.message}")
            self.refusals[action.site] = ApiRefusal(Wait(note), time.time(), 0)
            self.warnings.append(note)

    async def _stop(self, action: actions.Stop) -> None:
        pod = action.pods[0]
        if not (action.due or await self._is_still_safe(action)):
            return
        try:
            unguarded = action.release_first or action.job or action.commit or action.only_prepares
            if unguarded and not (action.checkpoint_requests and action.due):
                await self._ask_budgets(action.pods)
            if action.release_first and not action.only_prepares:
                await asyncio.gather(*map(self._pods.delete_placeholder, action.placeholders))
            self.refusals.pop(pod.uid, None)
            if not await self._stop_otherwise(action, overriding=False):
                await self._deps.cutovers.make_evictable(pod)
                # A pod that turns Ready before the eviction lands takes requests, and must be cut over after all.
                may_join = not (action.due or pod.would_be_ready) and services_that_follow_readiness(
                    self._deps.fleet, pod
                )
                await self._pods.evict(pod, this_version=bool(may_join))
                log.info("pod evicted", pod=pod.key)
        except ApiError as error:
            await self._meet_refusal(action, error)

    async def _stop_otherwise(self, action: actions.Stop, *, overriding: bool) -> bool:
        """False if it is for the pod itself to be stopped."""
        if action.take_out:
            await self._take_out(action.take_out, overriding=overriding)
        elif action.checkpoint_requests:
            await asyncio.gather(
                *(self._deps.checkpoints.send_request(ask.pod, ask.request) for ask in action.checkpoint_requests)
            )
        elif commit := action.commit:
            move = commit.move.model_copy(update={"overrides_budgets": overriding})
            await self._deps.job_records.write(commit.seen, move)
        elif action.job:
            await self._suspend(action.job)
        return bool(action.only_prepares or action.commit or action.job)

    async def _take_out(self, action: actions.TakeOutOfTraffic, *, overriding: bool) -> None:
        if not await self._deps.cutovers.take_out_of_traffic(action, overriding=overriding):
            # Two drains that marked their pods at the same moment have both stepped back. One must try first.
            await asyncio.sleep(random.uniform(0, _RETRY_SECONDS / 2))

    def was_just_refused(self, pod: Pod) -> bool:
        refusal = self.refusals.get(pod.uid)
        return refusal is not None and time.time() < refusal.at + refusal.pause

    async def _is_still_safe(self, action: actions.Stop) -> bool:
        """The agenda went by the cache; a pod stops only on the server's word."""
        found = await asyncio.gather(*map(self._pods.reread, action.placeholders))
        if not all(placeholder and placeholder.live and placeholder.node for placeholder in found):
            return False
        if not (action.only_prepares or await self._deps.cutovers.confirm_may_stop(action.pods)):
            return False
        pod = action.pods[0]
        if not pod.detached or action.commit:
            return True
        known = self._deps.fleet.workloads.get(pod.detached.headcount.workload_uid)
        kind = REPLICA_SETS if pod.detached.owner_uid else DEPLOYMENTS
        deployment = await self._deps.cache.read(kind, known.namespace, known.name) if known else None
        if deployment is None:
            return kind is REPLICA_SETS  # its Rollout has retired it; a Deployment takes its pods with it
        fleet = self._deps.fleet
        served = {peer.uid: peer for peer in await self._pods.read_workload_pods(deployment, pod.hash_label)}
        peers = [served[peer.uid] for peer in fleet.pods_of(deployment.uid) if peer.uid in served]
        unreliable = set(new_pods_on_draining_nodes(fleet, peers, self._started))
        peers = [peer for peer in peers if peer.live and peer.uid not in unreliable]
        census = ReplicaCount(pod.detached.headcount, deployment, peers, time.time())
        return any(peer.uid == pod.uid and peer.outside_replica_set for peer in peers) and census.can_spare(pod)

    async def _ask_budgets(self, pods: Sequence[Pod]) -> None:
        """Before a step that no budget guards. Raises as a refused eviction does.

        A pod that is out of traffic was asked about before it left, and its budget has counted it out since.
        """
        fleet = self._deps.fleet
        await asyncio.gather(*(self._pods.evict(pod, dry_run=True) for pod in pods if not pod.out_of_traffic))
        covering = [(known, pod) for pod in pods for known in pdbs_of(fleet, pod)] if len(pods) > 1 else []
        for known in {known.key: known for known, _ in covering}.values():
            budget = await self._deps.cache.read(PDBS, known.namespace, known.name)
            if budget and budget.allowed < (needed := sum(pod.ready for each, pod in covering if each is known)):
                raise ApiError(
                    429, {"message": f"its disruption budget allows {budget.allowed} of {needed} pods to stop"}
                )

    async def _suspend(self, known: Workload) -> None:
        job = await self._deps.cache.read(JOBS, known.namespace, known.name)
        if job and job.uid == known.uid and job.job and not job.job.suspended:
            await self._pods.suspend_job(job, self._operation)
            log.info("job suspended", job=job.key)

    async def _meet_refusal(self, action: actions.Stop, error: ApiError) -> None:
        pod = action.pods[0]
        budgets = pdbs_of(self._deps.fleet, pod)
        overlap = error.status == 500 and "more than one PodDisruptionBudget" in error.message
        by_budget = error.status == 429 and (
            "disruption budget" in error.message or error.caused_by("DisruptionBudget")
        )
        if (overlap or by_budget) and (self.overrides_pdbs or action.overrides_pdb):
            await self._override_budget(action)
        elif overlap:
            self._refuse(pod, blockers.pdbs_overlap(pod, budgets), WaitLimit.NONE)
        elif by_budget:
            message = next((cause["message"] for cause in error.causes if "message" in cause), error.message)
            self._refuse(pod, blockers.pdb_refuses(pod, budgets, message), WaitLimit.UNTIL_DEADLINE)
        elif error.caused_by("NamespaceTerminating"):
            wait = Wait(f"{pod.key} is being removed with its namespace")
            self.refusals[pod.uid] = ApiRefusal(wait, time.time(), _BUDGET_RETRY_SECONDS)
        elif error.is_rbac_denial or error.status == 401:
            raise error
        else:
            self._refuse(pod, blockers.eviction_denied(pod, error.message), WaitLimit.UNTIL_DEADLINE)

    async def _override_budget(self, action: actions.Stop) -> None:
        pod = action.pods[0]
        if (node := self._deps.fleet.nodes.get(pod.node)) and node.record.claim and not action.only_prepares:
            what = action.commit.move.job.name if action.commit else action.job or pod.key
            detail = f"Stopped {what} in spite of its PodDisruptionBudget, as allowed"
            entry = self._operation.history_entry(f"override-{pod.uid}", "budget-override", detail, now())
            await self._deps.nodes.edit(node.ref, lambda _, record: record.add_entry(entry))
        if not await self._stop_otherwise(action, overriding=True):
            await self._pods.delete(pod)

    def _refuse(self, pod: Pod, trouble: Blocker, patience: WaitLimit) -> None:
        pause = _BUDGET_RETRY_SECONDS if trouble.code is Code.BUDGET_REFUSED else _RETRY_SECONDS
        self.refusals[pod.uid] = ApiRefusal(Wait.for_blocker(trouble, patience), time.time(), pause)

    async def _hand_over(self, action: actions.HandOver) -> None:
        """The fence goes up only now, and not when the room is reserved, as it keeps everything else off the node."""
        placeholder = action.placeholder
        try:
            if not await self._let_through_fence(action):
                return
        except DroverError as error:
            if error.transient:
                raise
            # The pod has stopped, so room that anyone may take is better than room that nobody can.
            log.warning("room is freed without a fence", pod=action.replacement.key, cause=error.cause)
            await self._fence(placeholder.node, up=False)
        await self._pods.delete_placeholder(placeholder)
        log.info("room handed over", pod=action.replacement.key, destination=placeholder.node)

    async def _let_through_fence(self, action: actions.HandOver) -> bool:
        if not (node := await self._fence(action.placeholder.node, up=True)):
            return False
        handover = HandoverMark(operation=self._operation, placeholder_uid=action.placeholder.uid, node=node.name)
        taints = [fence_taint(fence) for fence in node.record.fences]
        if not await self._pods.add_tolerations(action.replacement, taints, handover):
            return False
        await asyncio.sleep(_FENCE_SETTLING_SECONDS if action.contested else 0)
        return True

    async def _fence(self, name: str, *, up: bool, operation: Operation | None = None) -> Node | None:
        ours = operation or self._operation

        def change(_: Node, record: NodeRecord) -> None:
            record.fences = [fence for fence in record.fences if fence.key != ours.key] + [ours] * up

        async with self._fencing[name]:
            node = self._deps.fleet.nodes.get(name)
            # A destination that has gone is no failure of this drain.
            return await self._deps.nodes.edit_unless_gone(node.ref, change) if node else None
