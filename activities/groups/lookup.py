"""Looks a group up for a runbook, and keeps its history."""

from temporalio import activity

from activities.common.context import Tools, now
from activities.common.lookup import look_up
from activities.recovery.explain_refusals import require_group_is_ours
from activities.scaling.resize_lock import give_up_sizing
from drover.model.common import temporal_names
from drover.model.common.revisions import group_revision
from drover.model.groups.payloads import GroupLookup, GroupNote, GroupTarget
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.plan.budgets.slots import require_permitted
from drover.plan.groups.lifecycle import Wish, require_unfrozen
from drover.plan.groups.permissions import require_allowed

_NEED_THE_GROUP = (temporal_names.APPLY_GROUP, temporal_names.SCALE_GROUP)


class GroupKeeping:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="find_group")
    async def find_group(self, lookup: GroupLookup) -> GroupTarget:
        tools = self._tools
        operation = tools.liveness.as_ours(lookup.operation)
        require_permitted(lookup.asks, tools.settings.forbid)
        if (known := tools.fleet.groups.get(lookup.group)) and operation.type in _NEED_THE_GROUP:
            await require_group_is_ours(tools, known)
        if operation.type == temporal_names.APPLY_GROUP:
            known = await look_up(tools, lambda: tools.groups.find(lookup.group), patient=lookup.patient)
            ref = known.ref if known and known.status.complete and not known.deleted else GroupRef(name=lookup.group)
            return GroupTarget(operation=operation, group=ref, revision=group_revision(known))
        group = await look_up(tools, lambda: tools.groups.named(lookup.group), patient=lookup.patient)
        if group.status.deletion:
            require_unfrozen(group, Wish.CHANGE)
        require_allowed(group, operation.type)
        return GroupTarget(operation=operation, group=group.ref, revision=group_revision(group))

    @activity.defn(name="note_on_group")
    async def note_on_group(self, note: GroupNote) -> None:
        """Its history outlives Temporal's. This also ends the operation's turn at the group's size."""
        target = note.target

        def write(_: Group, status: GroupStatus) -> None:
            if note.left_open and status.sizing and status.has_turn(target.operation):
                status.sizing.abandoned = True
            else:
                give_up_sizing(status, target.operation)
            status.note(target.entry(note.key or note.action, note.action, note.detail, now(), note.by))

        await self._tools.groups.edit(target.group, write)
