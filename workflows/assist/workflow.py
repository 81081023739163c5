"""Moves the pods that another tool is evicting from one node. docs/guides/assisted-drains.md describes it."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any

from temporalio import workflow

from activities.assist.record import AssistActivities
from activities.drain.move_pods import MovePodsActivities
from drover.model.assist.payloads import AssistRequest, RecordEvictionsInput
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import NodeInput, NodeTarget, OperationContext
from drover.model.common.temporal_names import ASSIST_DRAIN, DRAIN_NODE, EVICTIONS_SIGNAL
from drover.model.drain.payloads import DrainMode, EndDrainInput
from drover.model.drain.requests import DrainRequest
from drover.model.drain.results import DrainResult
from drover.plan.drain.summary import summarise_drain
from workflows.common.calls import cancel_and_wait, raise_if_cancelled, run_abandonable, run_shielded
from workflows.common.runbook import Answer, Runbook
from workflows.drain.drainer import NodeDrainer

# A move goes on past the limit. A PDB may still hold the pod, and otherwise its replacement has a head start.
_PAST_THE_LIMIT = timedelta(minutes=20)


@workflow.defn(name=ASSIST_DRAIN)
class AssistDrain(Runbook):
    def __init__(self) -> None:
        super().__init__()
        self._requests: list[AssistRequest] = []  # those that are not yet recorded on the Node
        self._has_pods = False  # the Node may list pods that no drain has taken on yet
        self._has_begun = False  # after that, a request that cannot be recorded no longer fails the workflow
        self._error: DroverError | None = None

    @workflow.signal(name=EVICTIONS_SIGNAL)
    def evictions(self, *arguments: Any) -> None:
        try:
            self._requests.append(_parse_request(*arguments))
        except DroverError as error:
            self.report_refusal(error)

    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            request = _parse_request(*arguments)
            target = await self.find_node(request, "Assist the drain of")
            if request not in self._requests:  # a server sends its request both as the input and as a signal
                self._requests.insert(0, request)
            return self.conclude(request, target, await self._assist(request, target))

    async def run_when_not_halted(self, target: OperationContext, act: Callable[[], Awaitable[Answer]]) -> Answer:
        """Do not wait for the end of a halt, because the evictions do not."""
        return await act()

    async def _assist(self, request: AssistRequest, target: NodeTarget) -> DrainResult:
        result = DrainResult(node=request.node, message=f"Drover had no pod to move off {request.node}.")
        renew = run_abandonable(AssistActivities.renew_assist, NodeInput(target=target), "Show that Drover is at work")
        tasks = [asyncio.create_task(self._keep_recording(target)), asyncio.create_task(renew)]
        try:
            while self._requests or self._has_pods:  # Nothing is awaited after this check, so no signal is lost.
                await workflow.wait_condition(lambda: self._has_pods or not self._requests)
                if self._has_pods:
                    result = await self._move_or_undo(self._drainer(request, target), result)
        except asyncio.CancelledError:
            await cancel_and_wait(*tasks)
            if self._has_pods:
                end = EndDrainInput(target=target, attempt="last", detail="Cancelled")
                await run_shielded(MovePodsActivities.undo_drain, end, "Let the evictions pass")
            raise
        if self._error:
            raise self._error
        return result

    async def _keep_recording(self, target: NodeTarget) -> None:
        while True:
            await workflow.wait_condition(lambda: bool(self._requests))
            record_input = RecordEvictionsInput(target=target, request=(request := self._requests[0]))
            try:
                if request.node != target.node.name:
                    raise DroverError(Code.BAD_INPUT, f"The signal must name {target.node.name}.")
                if await run_shielded(AssistActivities.record_evictions, record_input, "Record the evictions"):
                    self._has_pods = True
            except DroverError as error:
                self.report_refusal(error)
                self._error = self._error if self._has_begun else error
            del self._requests[0]
            raise_if_cancelled()

    async def _move_or_undo(self, drainer: NodeDrainer, so_far: DrainResult) -> DrainResult:
        """Move the recorded pods. A failure ends the workflow only if no later drain has asked for any meanwhile."""
        self._has_begun, self._has_pods = True, False
        try:
            async with drainer.drained_node():
                result = drainer.build_result("")
                has_news = result.moved or result.warnings  # An undo may already have let the recorded pods pass.
                end = drainer.input.end_input("; ".join([drainer.summary, *result.warnings]) if has_news else "")
                self._has_pods = False  # The activity answers for everything that is recorded by now.
                left = await run_shielded(AssistActivities.finish_assist, end, f"Leave {so_far.node} to the other tool")
                self._has_pods |= left.has_more_pods
                result = drainer.build_result("", left.node)
        except DroverError as error:
            self._error = error
            self._has_pods = self._has_pods and error.code is not Code.NODE_GONE
            return so_far
        if not has_news:
            return so_far
        self._error = None
        for name in ("moved", "outages", "cutovers", "warnings"):
            setattr(result, name, [*getattr(so_far, name), *getattr(result, name)])
        result.message = f"Assisted the drain of {result.node}: {summarise_drain(result.moved, result.cutovers)}."
        return result

    def _drainer(self, request: AssistRequest, target: NodeTarget) -> NodeDrainer:
        # The other tool has already decided on the disruption, so it waits for no maintenance window.
        timeout = request.limit + _PAST_THE_LIMIT
        drain = DrainRequest.model_construct(node=request.node, timeout=timeout, urgent=True, surge=False)
        return NodeDrainer(self, target, drain, DrainMode.ASSIST, only=[])


def _parse_request(*arguments: Any) -> AssistRequest:
    """Refuse a person's request. Only a disruption that another tool has decided on may skip the node budget."""
    request = AssistRequest.parse(*arguments)
    if not request.asks or request.dry_run or request.require_approval:
        cause = f"Only `drover serve` starts {ASSIST_DRAIN}, when another tool evicts a pod."
        way_out = f"Run `drover drain {request.node}`, or start {DRAIN_NODE}, which also has a dry run and approval."
        raise DroverError(Code.BAD_INPUT, cause, way_out)
    return request
