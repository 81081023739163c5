"""The activities that look up a runbook's group and write to the group's history."""

from temporalio import activity

from activities.common.dependencies import Activities, now
from activities.common.lookup import read_with_retries
from activities.recovery.explain_refusals import require_own_group
from activities.scaling.resize_lock import release_resize_lock
from drover.model.common.revisions import group_revision
from drover.model.groups.payloads import FindGroupInput, GroupHistoryInput, GroupTarget
from drover.model.groups.requests import GroupLookup
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.plan.budgets.slots import require_not_forbidden
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.groups.permissions import require_kind_allows


class GroupActivities(Activities):
    @activity.defn(name="find_group")
    async def find_group(self, lookup: FindGroupInput) -> GroupTarget:
        deps = self._deps
        operation = deps.liveness.with_namespace_id(lookup.operation)
        require_not_forbidden(lookup.asks, deps.settings.forbid)
        if lookup.mode is not GroupLookup.EXISTING and (known := deps.fleet.groups.get(lookup.group)):
            await require_own_group(deps, known)
        if lookup.mode is GroupLookup.APPLY:
            known = await read_with_retries(deps, lambda: deps.groups.find(lookup.group), patient=lookup.patient)
            ref = known.ref if known and known.status.complete and not known.deleted else GroupRef(name=lookup.group)
            return GroupTarget(operation=operation, group=ref, revision=group_revision(known))
        group = await read_with_retries(deps, lambda: deps.groups.read_by_name(lookup.group), patient=lookup.patient)
        if group.status.deletion:
            require_phase_allows(group, GroupAction.CHANGE)
        require_kind_allows(group, operation.type)
        return GroupTarget(operation=operation, group=group.ref, revision=group_revision(group))

    @activity.defn(name="note_on_group")
    async def record_and_unlock(self, note: GroupHistoryInput) -> None:
        """Add an entry to the group's history, which outlives Temporal's, and release the operation's resize lock."""
        target = note.target

        def write(_: Group, status: GroupStatus) -> None:
            if note.left_open and status.sizing and status.is_locked_by(target.operation):
                status.sizing.abandoned = True
            else:
                release_resize_lock(status, target.operation)
            status.add_entry(target.history_entry(note.key or note.action, note.action, note.detail, now(), note.by))

        await self._deps.groups.edit(target.group, write)
