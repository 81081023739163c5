"""Rolling maintenance: reboots one of a group's nodes, then the rest as the budget lets, and stops at a failure."""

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
from drover.model.rollout.reboot import (
    PlanRebootInput,
    RebootGroupRequest,
    RebootGroupResult,
    RebootProgress,
    RebootWaveInput,
)
from workflows.common.calls import raise_if_cancelled, run_activity, run_child, run_shielded
from workflows.common.continue_as_new import history_is_long, parse_run_input
from workflows.common.runbook import Runbook

_LINES = 20


@workflow.defn(name=REBOOT_GROUP)
class RebootGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> RebootGroupResult:
        with self.report_failures():
            request, self._carried = parse_run_input(RebootGroupRequest, RebootProgress, arguments)
            self._request = request
            self._target = await self.find_group(request, f"Reboot group {request.group}")
            return await self.preview_or_run(request, self._target, self._preview, self._reboot)

    async def _survey(self) -> RebootProgress:
        self.set_status("Planning")
        survey = PlanRebootInput(target=self._target, request=self._request)
        return await run_activity(
            RollingRebootActivities.list_nodes_to_reboot, survey, "List the nodes, and check the pod to run"
        )

    async def _preview(self) -> RebootGroupResult:
        roster, request = await self._survey(), self._request
        plan, pod = roster.plan, f", run {join_some(request.run.images)} there" if request.run else ""
        message = (
            f"In group {request.group}, {pluralise(plan.count, 'node')} would be rebooted: one first, then up to "
            f"{plan.at_once} at a time. For each, Drover would drain it{pod}, reboot it and check it."
        )
        return RebootGroupResult(
            group=request.group, message=message, dry_run=True, plan=plan, warnings=[*roster.warnings, *plan.blocked]
        )

    async def _reboot(self) -> RebootGroupResult:
        roster, request = self._carried or await self._survey(), self._request
        try:
            while nodes := await self._next_wave(roster):
                await self._reboot_all(roster, nodes)
                if history_is_long():
                    workflow.continue_as_new(args=[request.as_approved(self._target.by), roster], memo=workflow.memo())
        except DroverError as error:
            await self._note("reboot-stopped", f"{_tally(roster)} {error.code}: {error.cause}")
            error.cause = f"{error.cause} {_tally(roster)}"
            error.way_out += " To go on afterwards, run this again with --skip-recent." * bool(roster.done)
            error.details |= {"rebooted": roster.rebooted}
            raise
        except asyncio.CancelledError:
            await self._note("reboot-stopped", f"{_tally(roster)} Cancelled")
            raise
        await self._note("rebooted", f"{_tally(roster)} {request.reason}".strip())
        message = f"Group {request.group} is rebooted. {_tally(roster)}"
        return RebootGroupResult(
            group=request.group, message=message, rebooted=roster.rebooted, warnings=roster.warnings
        )

    async def _next_wave(self, roster: RebootProgress) -> list[NodeRef]:
        order = RebootWaveInput(
            target=self._target, waiting=roster.waiting, allow=self._request.allow, first=not roster.done
        )
        wave = await run_activity(RollingRebootActivities.choose_nodes_to_reboot, order, "Choose the next nodes")
        roster.warnings += wave.left_out
        return wave.nodes

    async def _reboot_all(self, roster: RebootProgress, nodes: list[NodeRef]) -> None:
        """All at once, so that a multi-node job among them restarts once. Those that have begun are seen through."""
        names = [node.name for node in nodes]
        doing = f"Rebooting nodes: {roster.done} of {roster.plan.count} done"
        self.set_status(doing, [f"the reboot of {name} ({self._child_id(name)})" for name in names[:_LINES]])
        ends = await asyncio.gather(*(self._reboot_one(roster, node, names) for node in nodes), return_exceptions=True)
        raise_if_cancelled()
        for failure in filter(None, ends):
            raise failure

    async def _reboot_one(self, roster: RebootProgress, node: NodeRef, alongside: list[str]) -> None:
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
        roster.waiting.remove(fingerprint(node.uid))
        try:
            await run_child(REBOOT_NODE, reboot, self._child_id(node.name), f"Reboot {node.name}")
        except DroverError as error:
            if error.code is not Code.UNKNOWN_NODE:  # it was released just before its turn
                error.cause = f"The reboot of group {request.group} stopped at {node.name}. {error.cause}"
                raise
        else:
            roster.done, roster.rebooted = roster.done + 1, [*roster.rebooted, node.name][:MAX_LISTED_IN_RESULT]

    def _child_id(self, node: str) -> str:
        return f"reboot-{node}-{self._target.operation.key}"

    async def _note(self, action: str, detail: str) -> None:
        with suppress(DroverError):  # the group has gone
            note = GroupHistoryInput(target=self._target, action=action, detail=detail)
            await run_shielded(GroupActivities.note_on_group, note, "Record it in the group's history")


def _tally(roster: RebootProgress) -> str:
    return f"{roster.done} of {pluralise(roster.plan.count, 'node')} done."
