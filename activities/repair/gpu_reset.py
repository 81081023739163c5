"""Resets a node's GPUs. The DaemonSets that hold them are paused meanwhile, as the driver refuses while any does."""

import asyncio
import time
from collections.abc import Callable
from contextlib import aclosing, suppress
from datetime import timedelta

from temporalio import activity

from activities.common.dependencies import Dependencies, now
from drover.kube.cache import node_topic
from drover.kube.client import ApiError
from drover.kube.kinds import NODES
from drover.kube.repair.reset_pauses import ResetPauses
from drover.model.cluster.objects import Node, Pod
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import RESET_PAUSE
from drover.model.health.agent_api import RESET_SECONDS
from drover.model.repair.gpu_reset import ResetPause
from drover.model.repair.payloads import RemediationInput
from drover.plan.repair import gpu_reset
from drover.plan.repair.stages import node_readiness_problems

_STOP_SECONDS = 180
_RETURN_SECONDS = 300
_POLL_SECONDS = 0.5


class GpuReset:
    def __init__(self, deps: Dependencies, remediation: RemediationInput, node: Node, gpus: list[str]) -> None:
        self._deps = deps
        self._node = node
        self._gpus = gpus
        self._pauses = ResetPauses(deps.cache, deps.pods, deps.settings)
        self._pause = ResetPause(
            operation=remediation.target.operation,
            treatment=remediation.key,
            attempt=activity.info().attempt,
            until=now() + timedelta(seconds=2 * _STOP_SECONDS + len(gpus) * RESET_SECONDS),
        )
        self._paused_anything = False
        self._awaited: set[str] = set()  # The UIDs of the DaemonSets whose pods must be Ready again afterwards.

    async def run(self) -> None:
        deps, node = self._deps, self._node
        if not (await deps.agents.info(node)).can_reset:
            raise DroverError(Code.AGENT_FAILED, f"The agent of {node.name} has no `agent.reset_command`.")
        try:
            await self._require_may_continue()
            await self._pause_clients()
            for gpu in self._gpus:
                await self._require_may_continue()
                await self._reset(gpu)
        finally:
            await asyncio.shield(self._pauses.resume(node.name, self._is_ours))
        if self._paused_anything:
            # A device plugin that is still starting offers no GPU, which the gate would take for a fault.
            await self._wait_for(self._is_restored, time.monotonic() + _RETURN_SECONDS)

    async def _pause_clients(self) -> None:
        """Stop the pods that hold the GPUs. If one has not stopped in time, the driver will refuse the reset."""
        deps, deadline = self._deps, time.monotonic() + _STOP_SECONDS
        await self._pauses.pause_operands(self._node.ref, self._pause)
        node = await deps.nodes.read(self._node.ref)
        self._paused_anything = bool(node.reset_pause)
        for pod in gpu_reset.pods_paused_by_label(deps.fleet, node):
            self._expect_replacement_of(pod)
        for pod in deps.fleet.pods.where(node=node.name):
            if pod.reset_pause and RESET_PAUSE in pod.labels:  # An earlier attempt created this blocker pod.
                await self._pauses.take_over(pod, self._pause)
                self._paused_anything = True
                self._awaited.add(pod.labels[RESET_PAUSE])
        await self._wait_for(lambda: not gpu_reset.pods_paused_by_label(deps.fleet, node), deadline)
        evicted: dict[str, set[str]] = {}  # The UIDs of the evicted pods, by their DaemonSet's UID.
        while time.monotonic() < deadline:
            holders = gpu_reset.pausable_clients(deps.fleet, node, await deps.agents.gpu_clients(node))
            due = [(pod.owner.uid, pod) for pod in holders if pod.owner and pod.owner.uid not in evicted]
            for owner, pod in due:
                await self._require_may_continue()
                await self._pause_pod(pod)
                evicted.setdefault(owner, set()).add(pod.uid)
            # A replacement that reached the node despite the blocker is not evicted, because the next one would too.
            if not any(pod.uid in uids for pod in holders for uids in evicted.values()):
                return
            await asyncio.sleep(_POLL_SECONDS)

    async def _pause_pod(self, pod: Pod) -> None:
        self._expect_replacement_of(pod)
        try:
            await self._pauses.block_replacement(pod, self._pause)
            if pod.live:
                await self._deps.pods.evict(pod)
        except ApiError as error:
            if error.is_short_lived and not error.caused_by("DisruptionBudget"):
                raise
            cause = f"Pod {pod.key} holds the GPU, and cannot be paused: {error.message}"
            raise DroverError(Code.AGENT_FAILED, cause) from None

    def _expect_replacement_of(self, pod: Pod) -> None:
        self._paused_anything = True
        if pod.owner and (pod.ready or not pod.live):
            self._awaited.add(pod.owner.uid)

    async def _reset(self, gpu: str) -> None:
        """Reset one GPU. The token makes the agent ignore a retry."""
        deps = self._deps
        try:
            await deps.agents.reset_gpu(self._node, gpu, f"{self._pause.treatment}-{gpu}"[:100])
        except DroverError as error:
            if holders := gpu_reset.describe_gpu_clients(deps.fleet, await deps.agents.gpu_clients(self._node)):
                raise DroverError(error.code, f"A GPU is held by {holders}. {error.cause}", error.way_out) from None
            raise

    def _is_ours(self, pause: ResetPause) -> bool:
        return pause.treatment == self._pause.treatment and pause.attempt <= self._pause.attempt

    def _is_restored(self) -> bool:
        fleet = self._deps.fleet
        ready = {pod.owner.uid for pod in fleet.pods.where(node=self._node.name) if pod.owner and pod.ready}
        node = fleet.nodes.get(self._node.name)
        return node is None or (self._awaited <= ready and not node_readiness_problems(node))

    async def _wait_for(self, condition: Callable[[], bool], deadline: float) -> None:
        with suppress(TimeoutError):
            async with (
                asyncio.timeout(deadline - time.monotonic()),
                aclosing(self._deps.cache.changes([node_topic(self._node.name)])) as changes,
            ):
                async for _ in changes:
                    if condition():
                        return

    async def _require_may_continue(self) -> None:
        await self._deps.halt.require_not_halted()
        await self._deps.liveness.require_activity_current("It was cancelled before the GPU was reset.")


def nodes_with_reset_pauses(deps: Dependencies) -> set[str]:
    nodes = {node.name for node in deps.fleet.nodes if node.reset_pause or gpu_reset.labels_to_restore(node)}
    return nodes | {pod.node for pod in deps.fleet.pods if pod.reset_pause and pod.node}


async def end_stale_reset_pauses(deps: Dependencies, name: str) -> None:
    """Resume what a reset left paused because it was terminated, or was cancelled while its worker was dead."""
    pods = deps.fleet.pods.where(node=name)
    node = await deps.cache.read(NODES, "", name)
    pauses = {item.reset_pause for item in (*pods, node) if item and item.reset_pause}
    over = {pause for pause in pauses if not gpu_reset.is_reset_in_progress(pause, node, now())}
    over |= {pause for pause in pauses - over if await deps.liveness.is_closed(pause.operation)}
    if over or not pauses:
        await ResetPauses(deps.cache, deps.pods, deps.settings).resume(name, over.__contains__)
