"""The activities of a defragmentation. The pods themselves are moved by drains, which the workflow starts."""

import asyncio
import time
from contextlib import aclosing
from datetime import datetime

from temporalio import activity

from activities.budgets.slots import budget_rules_for, slot_limit_for
from activities.common.dependencies import Activities, limit_preflight_retries, limit_retries, now
from activities.common.lookup import read_with_retries
from activities.defrag.marks import DefragMarks
from activities.defrag.planning import plan_live_defrag
from drover.kube.cache import node_topic
from drover.model.cluster.fleet import Fleet
from drover.model.common.errors import Code, DroverError
from drover.model.common.revisions import group_revision
from drover.model.common.text import join_some, shorten
from drover.model.defrag.payloads import (
    DefragInput,
    DefragProgress,
    DefragTarget,
    EndDefragInput,
    FindScopeInput,
    NextStep,
)
from drover.model.defrag.recent_moves import RecentMoves
from drover.model.defrag.results import DefragResult
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.model.nodes.record import Entry
from drover.plan.budgets.slots import require_not_forbidden
from drover.plan.defrag import recent_moves, report
from drover.plan.defrag.next_step import (
    Step,
    choose_step,
    count_unreported_moves,
    pods_with_room,
    waiting_pods,
    with_plan,
)
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows, with_child_groups
from drover.plan.groups.permissions import require_kind_allows


class DefragActivities(Activities):
    @activity.defn(name="find_defrag_scope")
    async def find_scope(self, lookup: FindScopeInput) -> DefragTarget:
        deps = self._deps
        target = DefragTarget(operation=deps.liveness.with_namespace_id(lookup.operation))
        require_not_forbidden(lookup.asks, deps.settings.forbid)
        await read_with_retries(deps, deps.groups.refresh, patient=lookup.patient)
        if lookup.group:
            group = await read_with_retries(
                deps, lambda: deps.groups.read_by_name(lookup.group), patient=lookup.patient
            )
            if group.status.deletion:
                require_phase_allows(group, GroupAction.CHANGE)
            require_kind_allows(group, lookup.operation.type)
            target.groups = sorted(member.name for member in with_child_groups(deps.fleet, [group]))
            target.revision = group_revision(group)
        await read_with_retries(deps, DefragMarks(deps, target).require_no_rival, patient=lookup.patient)
        return target

    @activity.defn(name="preview_defrag")
    async def preview(self, defrag: DefragInput) -> DefragResult:
        with limit_preflight_retries(self._deps, defrag.target):
            fleet, plan = await plan_live_defrag(self._deps, defrag)
        result = report.preview_result(defrag.request, plan)
        groups = {fleet.group_name(node) for move in plan.moves if (node := fleet.nodes.get(move.source))}
        if opens := self._closed_until(defrag, groups):
            when = f"{min(opens.values()):%a %Y-%m-%d %H:%M} UTC"
            result.warnings.append(f"Some moves would wait for the maintenance window that opens at {when}.")
        return result

    @activity.defn(name="prepare_defrag_step")
    async def prepare_step(self, defrag: DefragInput) -> NextStep:
        """Plan from the cluster as it is now, choose the next drains or releases, and fence the nodes for them."""
        deps, own = self._deps, DefragMarks(self._deps, defrag.target)
        with limit_retries(after=defrag.request.timeout):
            await self._catch_up(defrag)
            fleet, plan = await plan_live_defrag(deps, defrag)
            progress = with_plan(defrag.progress, plan)
            if not defrag.progress.goal:
                preview = report.preview_result(defrag.request, plan)
                if refusal := preview.refusal():
                    raise refusal
                progress.warnings = report.describe_unmet(plan)
            defrag = defrag.model_copy(update={"progress": progress})
            groups = {"", *(group.name for group in fleet.groups)}
            closed = self._closed_until(defrag, groups)
            slots = {name: slot_limit_for(deps, name) for name in groups - closed.keys()}
            step = await asyncio.to_thread(choose_step, fleet, defrag, slots, own.fenced)
            if step.closed_groups:
                return NextStep(progress=progress, window_opens=min(map(closed.__getitem__, step.closed_groups)))
            if step.drains or step.releases:
                await deps.halt.require_not_halted()
                await own.lock_groups()
                await own.mark_waiting(waiting_pods(deps.fleet, progress))
                await own.set_fences(step.fences)
                await own.let_replacements_in(step.passing)
                await self._record_before_moving(fleet, defrag, step)
                progress.fenced = sorted(step.fences)
            return NextStep(progress=progress, drains=step.drains, releases=step.releases)

    @activity.defn(name="hand_over_room")
    async def hand_over_room(self, defrag: DefragInput) -> DefragProgress:
        """Let in the Pending pods whose room is ready, and wait until the scheduler has bound them."""
        deps, progress = self._deps, defrag.progress
        with limit_retries(after=defrag.request.timeout):
            await self._catch_up(defrag)
            ready = pods_with_room(deps.fleet, progress)
            await DefragMarks(deps, defrag.target).let_in(ready)
            uids, give_up_at = {pod.uid for _, pod in ready}, time.time() + deps.settings.give_up_after.total_seconds()
            async with aclosing(deps.cache.changes(node_topic(placement.node) for placement, _ in ready)) as changes:
                async for _ in changes:
                    deps.cache.require_current()
                    unbound = [pod for _, pod in waiting_pods(deps.fleet, progress) if pod.uid in uids]
                    if not unbound or time.time() >= give_up_at:
                        break
        if unbound:
            names, why = join_some([pod.key for pod in unbound], 3), unbound[0].unschedulable or "it gave no reason"
            progress.setbacks.append(shorten(f"The scheduler did not put {names} in the room that was made: {why}"))
            progress.stuck_pods += [pod.uid for pod in unbound]
        progress.changed_nodes = sorted({placement.node for placement, _ in ready})
        return progress

    @activity.defn(name="end_defrag")
    async def end(self, end: EndDefragInput) -> DefragResult:
        """Observe the outcome while the fences still keep it, and then remove every mark."""
        deps, progress = self._deps, end.progress
        with limit_retries(after=deps.settings.give_up_after):
            await self._catch_up(end)
            result = report.observe(deps.fleet, end.request, progress)
            await DefragMarks(deps, end.target).remove_all()
            if progress.recent:
                action = "defragmented" if result.goal_met and not end.stopped_by else "defrag-stopped"
                entry = end.target.history_entry("ended", action, f"{result.message} {end.stopped_by}".strip(), now())
                record = recent_moves.ended(progress.recent, now())
                await self._record(progress.groups, record, None if end.pauses else entry)
            return result

    async def _catch_up(self, defrag: DefragInput) -> None:
        """Read what the last step changed, which this worker's cache may not show yet."""
        self._deps.cache.require_current()
        await asyncio.gather(*map(self._deps.cache.refresh_pods_on, defrag.progress.changed_nodes))
        await DefragMarks(self._deps, defrag.target).read_nodes(defrag.progress.fenced)
        count_unreported_moves(self._deps.fleet, defrag.progress)

    def _closed_until(self, defrag: DefragInput, groups: set[str]) -> dict[str, datetime]:
        """Return when the next maintenance window opens, for each of the groups that has none open now."""
        moment = now()
        opens = {name: budget_rules_for(self._deps, name).opens_at(moment) for name in groups}
        return {name: at for name, at in opens.items() if at > moment and not defrag.request.urgent}

    async def _record_before_moving(self, fleet: Fleet, defrag: DefragInput, step: Step) -> None:
        progress, key = defrag.progress, defrag.target.operation.key
        pods = [pod for drain in step.drains for move in drain.moves if (pod := fleet.pods.get(move.uid))]
        if not pods:
            return
        groups = {fleet.group_name(node) for pod in pods if (node := fleet.nodes.get(pod.node))} - {""}
        progress.recent = recent_moves.with_pods_about_to_move(fleet, progress.recent, key, pods, now())
        progress.groups = sorted({*progress.groups, *groups})
        progress.moves_begun += len(pods)
        await self._record(sorted(groups), progress.recent)

    async def _record(self, groups: list[str], record: RecentMoves, entry: Entry | None = None) -> None:
        def write(_: Group, status: GroupStatus) -> None:
            status.recent_moves = recent_moves.with_record(status.recent_moves, record, now())
            if entry:
                status.add_entry(entry)

        for name in groups:
            try:
                await self._deps.groups.edit(GroupRef(name=name), write)
            except DroverError as error:
                if error.code not in (Code.GROUP_GONE, Code.UNKNOWN_GROUP):
                    raise
