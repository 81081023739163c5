"""Looks a group up for a runbook, and keeps its history."""

from temporalio import activity

from activities.finding import look_up
from activities.lost_marks import require_group_is_ours
from activities.sizing import give_up_sizing
from activities.tools import Tools, now
from drover.model import runbooks
from drover.model.group_steps import GroupLookup, GroupNote, GroupTarget
from drover.model.groups import Group, GroupRef, GroupStatus
from drover.model.revisions import group_revision
from drover.plan.budget import require_permitted
from drover.plan.group_kinds import require_allowed
from drover.plan.group_phases import Wish, require_unfrozen

_NEED_THE_GROUP = (runbooks.APPLY_GROUP, runbooks.SCALE_GROUP)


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
        if operation.type == runbooks.APPLY_GROUP:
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
