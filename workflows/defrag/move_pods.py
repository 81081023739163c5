"""Moves the pods that a defragmentation has chosen off one node. It is a drain that leaves the node schedulable."""

from datetime import datetime
from typing import Any

from temporalio import workflow

from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DEFRAG_NODE
from drover.model.defrag.requests import DefragNodeRequest
from drover.model.drain.payloads import DrainMode
from drover.model.drain.plan import Method, Plan
from drover.model.drain.results import DrainResult
from workflows.common.runbook import Runbook
from workflows.drain.drainer import NodeDrainer


@workflow.defn(name=DEFRAG_NODE)
class DefragNode(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> DrainResult:
        with self.report_failures():
            request = DefragNodeRequest.parse(*arguments)
            target = await self.find_node(request, "Move pods off")
            drainer = NodeDrainer(self, target, request, DrainMode.PLAIN, only=sorted(request.waves))
            return await self.preview_or_run(request, target, drainer.preview_result, lambda: _move(drainer, request))

    async def await_maintenance_window(self, opens: datetime) -> None:
        """Leave the wait to the defragmentation, which lifts its fences first."""
        raise DroverError(Code.SUPERSEDED, "The maintenance window closed before any pod was moved.")


async def _move(drainer: NodeDrainer, request: DefragNodeRequest) -> DrainResult:
    try:
        async with drainer.roll_back_on_failure():
            await drainer.admission.admit()
            await drainer.admission.queue_for_slot()
            _require_no_new_downtime(drainer.admission.plan, request)
            for move in drainer.admission.plan.moves:
                move.wave = request.waves.get(move.uid, 0)
            await drainer.move_pods()
            result = await drainer.finish()
    except DroverError as error:  # A round that fails names the pods that it has stopped.
        error.details.setdefault("stopped", [move.uid for move in drainer.build_result("").moved])
        raise
    return result.model_copy(update={"message": f"{request.node} stays in service: {drainer.summary}."})


def _require_no_new_downtime(plan: Plan, request: DefragNodeRequest) -> None:
    """A drain restarts a pod whose replacement cannot start beside it. It never changes its method after this."""
    for move in plan.moves:
        if move.will_stop and move.method is not Method.LABEL and move.uid not in request.may_restart:
            cause = f"{move.pod} can no longer move without downtime: {move.why or f'it would move by {move.method}'}."
            raise DroverError(Code.DEFRAG_BLOCKED, cause, "Pass --allow downtime to restart it.")
