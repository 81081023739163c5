"""Asks the owner of a managed group's machines for capacity, and waits for the answer."""

import asyncio
from typing import Any

from temporalio import workflow

from activities.groups.lookup import GroupActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import REQUEST_CAPACITY
from drover.model.common.text import pluralise, printable
from drover.model.groups.payloads import GroupHistoryInput
from drover.model.groups.requests import CapacityRequest
from drover.model.groups.results import RequestResult
from workflows.common.calls import run_shielded
from workflows.common.runbook import Runbook


@workflow.defn(name=REQUEST_CAPACITY)
class RequestCapacity(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> RequestResult:
        with self.report_failures():
            request = CapacityRequest.parse(*arguments)
            target = await self.find_group(request, f"Request capacity for {request.group}")
            wanted = "capacity" if request.count is None else pluralise(request.count, "node")
            headline = f"{request.by or 'Someone'} asks for {wanted} in group {request.group}."
            if request.dry_run:
                return RequestResult(group=request.group, message=f"Would wait for approval: {headline}", dry_run=True)

            async def record(action: str, detail: str, by: str | None = None) -> None:
                entry = GroupHistoryInput(target=target, action=f"capacity-{action}", detail=printable(detail), by=by)
                await run_shielded(GroupActivities.record_and_unlock, entry, f"Record that it is {action}")

            await record("requested", f"{wanted}: {request.comment}")
            attached = [f"Attached: {file.name} ({len(file.data):,} bytes)" for file in request.attachments]
            lines = [headline, *attached, *filter(None, request.comment.splitlines())]
            try:
                decision = await self.await_approval(request, lines)
            except DroverError as denial:
                details = denial.details if denial.code is Code.DENIED else {"reason": denial.cause, "by": ""}
                await record("denied", details["reason"], details["by"])
                raise
            except asyncio.CancelledError:
                await record("withdrawn", "")
                raise
            await record("approved", decision.reason, decision.by)
            by, why = f" by {decision.by}" if decision.by else "", f": {decision.reason}" if decision.reason else ""
            message = f"The request for {wanted} is approved{by}{why}. The group's owner supplies the machines."
            self.set_status(message)
            return RequestResult(group=request.group, message=message, size=request.count, approved_by=decision.by)
