"""Asks pods for checkpoints. The request and its confirmation are on the pod, so any worker can go on waiting."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import aclosing

import structlog

from drover.kube.cache import ClusterCache, namespace_topic
from drover.kube.drain.checkpoint_calls import call_for_checkpoint
from drover.kube.pods import PodOperations
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.common.errors import DroverError
from drover.model.drain.pod_marks import CheckpointRequest
from drover.model.nodes.record import Operation
from drover.plan.drain.actions import CallForCheckpoint, NextActions
from drover.plan.drain.checkpoints import CheckpointStatus, PreStopLimits

_ASK_AGAIN_SECONDS = 1.0
log = structlog.get_logger()


class CheckpointRequester:
    def __init__(self, cache: ClusterCache, pods: PodOperations) -> None:
        self._cache = cache
        self._pods = pods
        self._calls: dict[str, asyncio.Task[None]] = {}

    async def send_request(self, pod: Pod, request: CheckpointRequest) -> None:
        await self._pods.annotate(pod, marks.CHECKPOINT_REQUESTED, request.model_dump_json(exclude_defaults=True))
        log.info("checkpoint asked for", pod=pod.key)

    def call_in_background(self, pod: Pod) -> None:
        """Call the pod's checkpoint endpoint in the background, because one call may outlast many rounds."""
        if (request := pod.checkpoint_request) and request.id not in self._calls:
            self._calls[request.id] = asyncio.create_task(self._call(pod.uid, request))
            self._calls[request.id].add_done_callback(lambda _: self._calls.pop(request.id))

    async def request_and_wait(self, uids: Sequence[str], operation: Operation, limits: PreStopLimits) -> list[str]:
        """Request checkpoints outside a drain, and warn of pods that never confirmed. It is safe to repeat this."""
        fleet = self._cache.fleet
        topics = {namespace_topic(pod.namespace) for pod in map(fleet.pods.get, uids) if pod}
        async with aclosing(self._cache.changes(topics)) as changes:
            async for _ in changes:
                pods = [pod for pod in map(fleet.pods.get, uids) if pod]
                checkpoints, todo = CheckpointStatus(pods, operation, time.time(), limits), NextActions()
                if not checkpoints.is_pending:
                    break
                await asyncio.gather(*(self.send_request(ask.pod, ask.request) for ask in checkpoints.to_request))
                checkpoints.add_calls_and_waits(todo)
                for action in todo.actions:
                    assert isinstance(action, CallForCheckpoint)
                    self.call_in_background(action.pod)
        return checkpoints.warnings

    async def _call(self, uid: str, request: CheckpointRequest) -> None:
        try:
            while (left := request.deadline.timestamp() - time.time()) > 0:
                known = self._cache.fleet.pods.get(uid)
                pod = await self._pods.reread(known) if known else None  # a deleted pod's address may be reused
                current = pod.checkpoint_request if pod and pod.live else None
                if not (pod and current and current.id == request.id) or pod.checkpoint_confirmed == request.id:
                    return
                if not (answer := await call_for_checkpoint(pod, request, left)):
                    await self._write(pod, request, marks.CHECKPOINT_CONFIRMED, request.id)
                    return
                if answer != current.answer:
                    noted = request.model_copy(update={"answer": answer}).model_dump_json()
                    await self._write(pod, request, marks.CHECKPOINT_REQUESTED, noted)
                await asyncio.sleep(_ASK_AGAIN_SECONDS)
        except DroverError as error:
            log.warning("a checkpoint will be asked for again", cause=error.cause)
            await asyncio.sleep(_ASK_AGAIN_SECONDS)

    async def _write(self, called: Pod, request: CheckpointRequest, key: str, value: str) -> None:
        """Annotate the pod, unless an undo has withdrawn the request during the call."""
        while (pod := await self._pods.reread(called)) and (mark := pod.checkpoint_request) and mark.id == request.id:
            if await self._pods.annotate(pod, key, value, this_version=True):
                return
