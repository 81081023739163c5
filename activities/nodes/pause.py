"""Pauses and resumes a node, and waits while all of Drover is halted."""

import asyncio
import shlex

from temporalio import activity

from activities.common.dependencies import Activities, now
from activities.drain.rollback import clear_stale_claim
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import HaltWaitInput
from drover.model.common.results import NodeResult
from drover.model.common.revisions import require_same_marks
from drover.model.nodes.payloads import NodeChangeInput
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.plan.nodes.cordon import describe_remaining_cordon, resumable_holds
from drover.plan.repair.stages import describe_stage_moves

_HALT_POLL_SECONDS = 0.5


def node_result(node: Node, message: str, *, dry_run: bool = False) -> NodeResult:
    record = node.record
    return NodeResult(
        node=node.name,
        message=message.strip(),
        dry_run=dry_run,
        stage=record.stage,
        cordoned=node.cordoned,
        holds=[hold.kind for hold in record.holds],
        protected=record.protected,
        surge=None if record.holds else record.surge,
    )


class PauseActivities(Activities):
    @activity.defn(name="pause")
    async def pause(self, change: NodeChangeInput) -> NodeResult:
        target = change.target

        def add_hold(_: Node, record: NodeRecord) -> None:
            earlier = record.hold(HoldKind.PAUSE)
            if earlier and target.reason in ("", earlier.reason):
                return
            since = earlier.since if earlier else now()
            operation, reason = target.operation, target.reason
            hold = Hold(kind=HoldKind.PAUSE, operation=operation, since=since, reason=reason, by=target.by)
            record.holds = [*(other for other in record.holds if other is not earlier), hold]
            record.add_entry(target.history_entry("paused", "paused", target.reason, now()))

        node, _ = await self._deps.nodes.edit_or_preview(target.node, add_hold, dry_run=change.dry_run)
        verb = "would be" if change.dry_run else "is"
        message = f"{node.name} {verb} paused: no new work lands on it, and running work stays."
        return node_result(node, message, dry_run=change.dry_run)

    @activity.defn(name="resume")
    async def resume(self, change: NodeChangeInput) -> NodeResult:
        target = change.target
        entry = target.history_entry("resumed", "resumed", target.reason, now())
        if not change.dry_run:
            await clear_stale_claim(self._deps, await self._deps.nodes.read(target.node))

        def lift_holds(node: Node, record: NodeRecord) -> None:
            if record.has_entry(entry.key):
                return
            if drain := next((hold.operation for hold in record.holds if hold.provisional), None):
                way_out = f"Wait for it, or `drover cancel {shlex.quote(drain.workflow_id)}`."
                raise DroverError(Code.NODE_BUSY, f"{node.name} is being drained by {drain}.", way_out)
            require_same_marks(node, target)
            if lifted := resumable_holds(record):
                record.holds = [hold for hold in record.holds if hold not in lifted]
                record.add_entry(entry)
            elif record.recall:
                cause = f"{node.name} is in stage {record.stage.display_name}, and `resume` does not end a recall."
                raise DroverError(Code.NODE_RECALLED, cause, describe_stage_moves(node.name, record.stage))

        node, record = await self._deps.nodes.edit_or_preview(target.node, lift_holds, dry_run=change.dry_run)
        if not record.has_entry(entry.key):
            message = f"{node.name} has no hold to lift."
        else:
            message = f"{node.name} {'would be' if change.dry_run else 'is'} resumed."
        return node_result(node, f"{message} {describe_remaining_cordon(node, record)}", dry_run=change.dry_run)

    @activity.defn(name="await_unhalt")
    async def await_unhalt(self, wait: HaltWaitInput) -> None:
        """Wait until the halt is lifted, or until another operation has taken the group's resize lock."""
        await asyncio.sleep(_HALT_POLL_SECONDS)  # the cached read may be from before the halt
        while await self._deps.halt.read_cached():
            group = self._deps.fleet.groups.get(wait.group)
            if group and group.status.sizing and not group.status.is_locked_by(wait.operation):
                return
            await asyncio.sleep(_HALT_POLL_SECONDS)
