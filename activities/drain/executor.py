"""Carries out the actions that the planners in `drover.plan.drain` decide on."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Sequence

import structlog

from activities.common.dependencies import Dependencies
from activities.drain.evictions import RETRY_SECONDS, Evictor
from activities.jobs.executor import execute_job_action
from drover.kube.client import ApiError
from drover.kube.drain.replacement_checks import why_create_is_refused
from drover.model.cluster.objects import Node, Pod
from drover.model.common.errors import DroverError
from drover.model.common.text import shorten
from drover.model.drain.pod_marks import HandoverMark, PullMark
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.drain import actions, blockers
from drover.plan.drain.actions import Action, Wait, WaitLimit
from drover.plan.drain.context import ApiRefusal
from drover.plan.nodes.fences import fence_taint

FENCE_SETTLING_SECONDS = 0.2  # the scheduler learns of nodes and of pods through separate watches
log = structlog.get_logger()


class ActionExecutor:
    def __init__(self, deps: Dependencies, operation: Operation, started: float = float("inf")) -> None:
        self._deps = deps
        self._pods = deps.pods
        self._operation = operation
        self._fencing: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self.refusals: dict[str, ApiRefusal] = {}  # by pod UID, or by `PullTarget.key`
        self.warnings: list[str] = []
        self.evictor = Evictor(deps, operation, started, self.refusals)

    def was_just_refused(self, pod: Pod) -> bool:
        refusal = self.refusals.get(pod.uid)
        return refusal is not None and time.time() < refusal.at + refusal.pause

    async def execute(self, actions: Sequence[Action]) -> list[tuple[Action, DroverError]]:
        """Carry out the actions concurrently. Return those that failed permanently, and raise a transient error.

        A cancel waits for all of them, so that no write lands after an undo has read the cluster.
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
                log.info("pods returned to their ReplicaSet", pods=[pod.key for pod in returning])
            case actions.Unmark(pod, mark):
                await pods.unmark(pod, mark)
            case actions.CreatePlaceholder(pod, reservation, attempt):
                await pods.create_placeholder(pod, reservation, attempt)
                log.info("placeholder created", pod=pod.key, destination=reservation.node)
            case actions.PullImages():
                await self._pull(action)
            case actions.CallForCheckpoint(pod):
                self._deps.checkpoints.call_in_background(pod)
            case actions.TakeOutOfTraffic():
                await self.evictor.take_out_of_traffic(action)
            case actions.ObserveCutover(pod, limits):
                self._deps.cutovers.keep_observing(pod, limits)
            case actions.ReturnToTraffic(pod):
                await self._deps.cutovers.return_to_traffic(pod)
            case actions.DeleteOwnPod(placeholder):
                await pods.delete_placeholder(placeholder)
            case actions.Stop():
                await self.evictor.stop_or_prepare(action)
            case actions.ResumeJob(job):
                await pods.resume_job(job)
                log.info("job resumed", job=job.key)
            case actions.HandOver():
                await self._hand_over(action)
            case actions.AddTolerations(replacement, taints):
                await pods.add_tolerations(replacement, taints)
            case actions.SetFence(node, operation, up):
                await self._fence(node, up=up, operation=operation)
                await asyncio.sleep(FENCE_SETTLING_SECONDS if up else 0)
            case _:
                await execute_job_action(self._deps, action)

    async def _detach(self, action: actions.Detach) -> None:
        pod = action.pod
        if action.check_quota and (refusal := await why_create_is_refused(self._deps.cache.client, pod)):
            wait = Wait.for_blocker(blockers.create_refused(pod, refusal.message), WaitLimit.BRIEF)
            self.refusals[pod.uid] = ApiRefusal(wait, time.time(), RETRY_SECONDS)
            return
        await self._pods.detach(pod, action.mark, action.deployment)
        self.refusals.pop(pod.uid, None)
        log.info("replacement asked for", pod=pod.key)

    async def _pull(self, action: actions.PullImages) -> None:
        mark = PullMark(operation=action.operation, site=action.site)
        try:
            await self._pods.create_image_puller(action.pod, action.node, mark)
        except ApiError as error:
            if error.is_short_lived:
                raise
            note = shorten(f"{action.node} could not pull the images of {action.pod.key} ahead: {error.message}")
            self.refusals[action.site] = ApiRefusal(Wait(note), time.time(), 0)
            self.warnings.append(note)

    async def _hand_over(self, action: actions.HandOver) -> None:
        """Fence the node and delete the placeholder. The fence keeps all other pods off, so it goes up only now."""
        placeholder = action.placeholder
        try:
            if not await self._let_through_fence(action):
                return
        except DroverError as error:
            if error.transient:
                raise
            # The pod has stopped, so capacity that any pod may take is better than capacity that none can.
            log.warning("reserved capacity is freed without a fence", pod=action.replacement.key, cause=error.cause)
            await self._fence(placeholder.node, up=False)
        await self._pods.delete_placeholder(placeholder)
        log.info("reserved capacity handed over", pod=action.replacement.key, destination=placeholder.node)

    async def _let_through_fence(self, action: actions.HandOver) -> bool:
        if not (node := await self._fence(action.placeholder.node, up=True)):
            return False
        handover = HandoverMark(operation=self._operation, placeholder_uid=action.placeholder.uid, node=node.name)
        taints = [fence_taint(fence, node.name) for fence in node.record.fences]
        if not await self._pods.add_tolerations(action.replacement, taints, handover):
            return False
        await asyncio.sleep(FENCE_SETTLING_SECONDS if action.contested else 0)
        return True

    async def _fence(self, name: str, *, up: bool, operation: Operation | None = None) -> Node | None:
        owner = operation or self._operation

        def change(_: Node, record: NodeRecord) -> None:
            record.fences = [fence for fence in record.fences if fence.key != owner.key] + ([owner] if up else [])

        async with self._fencing[name]:
            node = self._deps.fleet.nodes.get(name)
            # The drain does not fail because a destination has gone.
            return await self._deps.nodes.edit_unless_gone(node.ref, change) if node else None
