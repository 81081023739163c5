"""The rolling reboot. It reboots one of a group's nodes, then the rest in waves, and stops at the first failure."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow

from activities.groups.lookup import GroupActivities
from activities.rollout.reboot import RollingRebootActivities
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import as_note
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import REBOOT_GROUP, REBOOT_NODE
from drover.model.common.text import fingerprint, join_some, pluralise
from drover.model.groups.payloads import GroupHistoryInput
from drover.model.nodes.record import NodeRef
from drover.model.nodes.requests import RebootRequest
from drover.model.rollout import reboot as payloads
from drover.model.rollout.reboot import RebootGroupRequest, RebootGroupResult, RebootProgress
from workflows.common.calls import gather_failures, run_activity, run_child, run_shielded
from workflows.common.continue_as_new import history_is_long, parse_run_input
from workflows.common.runbook import Runbook

_MAX_STATUS_LINES = 20


@workflow.defn(name=REBOOT_GROUP)
class RebootGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> RebootGroupResult:
        with self.report_failures():
            self._request, self._earlier_progress = parse_run_input(RebootGroupRequest, RebootProgress, arguments)
            self._target = await self.find_group(self._request, f"Reboot group {self._request.group}")
            return await self.preview_or_run(self._request, self._target, self._preview, self._reboot)

    async def _reboot(self) -> RebootGroupResult:
        request, group = self._request, self._request.group
        progress = self._earlier_progress or await self._select_nodes()
        try:
            while nodes := await self._next_wave(progress):
                await self._reboot_wave(progress, nodes)
                if history_is_long():
                    approved = request.as_approved(self._target.by)
                    workflow.continue_as_new(args=[approved, progress], memo=workflow.memo())
        except DroverError as error:
            await self._record("reboot-stopped", f"{progress.summary} {error.code}: {error.cause}")
            error.cause += f" {progress.summary}"
            error.way_out += " To go on afterwards, run this again with --skip-recent." if progress.done else ""
            error.details |= {"rebooted": progress.rebooted}
            raise
        except asyncio.CancelledError:
            await self._record("reboot-stopped", f"{progress.summary} Cancelled")
            raise
        await self._record("rebooted", f"{progress.summary} {request.reason}".strip())
        message = f"Group {group} is rebooted. {progress.summary}"
        return RebootGroupResult(group=group, message=message, rebooted=progress.rebooted, warnings=progress.warnings)

    async def _preview(self) -> RebootGroupResult:
        progress, request = await self._select_nodes(), self._request
        plan, pod = progress.plan, f", run {join_some(request.run.images)} there" if request.run else ""
        message = (
            f"In group {request.group}, {pluralise(plan.count, 'node')} would be rebooted: one first, then up to "
            f"{plan.at_once} at a time. For each, Drover would drain it{pod}, reboot it and check it."
        )
        warnings = [*progress.warnings, *plan.blocked]
        return RebootGroupResult(group=request.group, message=message, dry_run=True, plan=plan, warnings=warnings)

    async def _select_nodes(self) -> RebootProgress:
        self.set_status("Planning")
        reboot = payloads.PlanRebootInput(target=self._target, request=self._request)
        return await run_activity(RollingRebootActivities.list_nodes_to_reboot, reboot, "Select the nodes to reboot")

    async def _next_wave(self, progress: RebootProgress) -> list[NodeRef]:
        allow, first = self._request.allow, not progress.done
        remaining = payloads.RebootWaveInput(target=self._target, waiting=progress.waiting, allow=allow, first=first)
        wave = await run_activity(RollingRebootActivities.choose_nodes_to_reboot, remaining, "Choose the next nodes")
        progress.warnings += wave.left_out
        return wave.nodes

    async def _reboot_wave(self, progress: RebootProgress, nodes: list[NodeRef]) -> None:
        """Reboot the nodes at once, so that a multi-node job restarts once. A failure does not stop the others."""
        names = [node.name for node in nodes]
        waiting_for = [f"the reboot of {name} ({self._child_id(name)})" for name in names[:_MAX_STATUS_LINES]]
        self.set_status(f"Rebooting nodes: {progress.done} of {progress.plan.count} done", waiting_for)
        if failures := await gather_failures(self._reboot_node(progress, node, names) for node in nodes):
            raise failures[0]

    async def _reboot_node(self, progress: RebootProgress, node: NodeRef, alongside: list[str]) -> None:
        request = self._request
        reboot = RebootRequest(
            node=node.name,
            uid=node.uid,
            alongside=alongside,
            run=request.run,
            reason=as_note(f"Rebooting group {request.group}", request.reason),
            by=as_note(self._target.by),
            **request.model_dump(include={"allow", "timeout", "urgent", "automatic", "surge"}),
        )
        progress.waiting.remove(fingerprint(node.uid))
        try:
            await run_child(REBOOT_NODE, reboot, self._child_id(node.name), f"Reboot {node.name}")
        except DroverError as error:
            if error.code is not Code.UNKNOWN_NODE:  # That would mean that the node has just been released.
                error.cause = f"The reboot of group {request.group} stopped at {node.name}. {error.cause}"
                raise
        else:
            progress.done, progress.rebooted = progress.done + 1, [*progress.rebooted, node.name][:MAX_LISTED_IN_RESULT]

    def _child_id(self, node: str) -> str:
        return f"reboot-{node}-{self._target.operation.key}"

    async def _record(self, action: str, detail: str) -> None:
        with suppress(DroverError):  # The group has been deleted.
            entry = GroupHistoryInput(target=self._target, action=action, detail=detail)
            await run_shielded(GroupActivities.record_and_unlock, entry, "Record it in the group's history")
