"""The activities that replace a group's nodes with those of another pool."""

import asyncio
from collections.abc import Callable
from uuid import UUID, uuid5

from temporalio import activity

from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Activities, Dependencies, account_and_pool_spec, limit_retries, now
from activities.groups.apply import ensure_pool_ready
from activities.groups.plan_update import running_rollout_blocker
from activities.groups.pools import read_other_pools
from activities.groups.update_in_place import sync_labels_and_taints, update_cloud_pool
from activities.rollout.old_pools import delete_empty_pools, restore_cloud_autoscaler
from activities.scaling.resize_lock import clean_up_resize_lock, wait_to_retry_lock
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.autoscaling.spec import Scaler
from drover.model.clouds.pools import PoolSpec
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.groups.payloads import ApplyPlanInput, GroupTarget
from drover.model.groups.results import Arrival
from drover.model.groups.status import Group, GroupRef, GroupStatus, PoolRecord, RolloutRecord
from drover.model.rollout import replace_payloads as payloads
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.diff import candidate_pools, describe_changes, group_fingerprint, without_cloud_autoscaler
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.rollout.replace import WaveLimits, plan_wave


class RolloutActivities(Activities):
    @activity.defn(name="begin_replacement")
    async def begin_replacement(self, change: ApplyPlanInput) -> GroupRef:
        """Record the rollout, and its new pool before that is created. The group still buys in its old pool."""
        deps, target, plan = self._deps, change.target, change.plan
        seen = await deps.groups.read(target.group)
        if not _owns_rollout(seen, target) and (refusal := await running_rollout_blocker(deps, seen)):
            raise refusal.to_error()

        def begin(group: Group, status: GroupStatus) -> None:
            assert plan.pool
            if _owns_rollout(group, target):
                return
            require_phase_allows(group, GroupAction.CHANGE)
            is_new = plan.pool.name not in [record.pool.name for record in candidate_pools(group)]
            as_planned = plan.basis == group_fingerprint(group) and plan.roll and is_new == plan.roll.new_pool
            if not as_planned or group.status.rollout_operation != seen.status.rollout_operation:
                raise DroverError(Code.GROUP_BUSY, f"Group {group.name} has just been changed.", "Try again.")
            status.replacement = status.replacement or RolloutRecord()
            status.replacement.operation = target.operation
            status.replacement.deletable_pools = plan.roll.adopted_pools if plan.roll else []
            status.other_pools += [_planned_pool(change)] if is_new else []
            detail = "; ".join(filter(None, [describe_changes(plan.changes), target.reason]))
            status.add_entry(target.history_entry("replacing", "replacing", detail, now()))

        return (await deps.groups.edit(seen.ref, begin)).ref

    @activity.defn(name="prepare_pool")
    async def prepare_pool(self, change: payloads.SwitchPoolInput) -> None:
        """Create the new pool empty, because its machines are bought wave by wave."""
        deps, target, pool = self._deps, change.target, _planned_pool(change).pool
        empty = pool.model_copy(update={"spec": pool.spec.model_copy(update={"min_nodes": 0})})

        async def read_spec() -> tuple[CloudAccount, PoolSpec]:
            return account_and_pool_spec(deps, await self._read_group(target))[0], without_cloud_autoscaler(empty)

        token = str(uuid5(UUID(target.group.uid), target.operation.key))
        await ensure_pool_ready(deps, read_spec, token, change.deadline)

    @activity.defn(name="switch_pool")
    async def switch_pool(self, change: payloads.SwitchPoolInput) -> None:
        """Switch to the new pool once the resize lock is free, as its holder could no longer withdraw its requests."""
        deps, target = self._deps, change.target
        with limit_retries(change.deadline):
            group = await self._read_group(target)
            account = account_and_pool_spec(deps, group)[0]
            for pool in (record.pool for record in candidate_pools(group)):
                if pool.spec.scaler is Scaler.CLOUD and not pool.spec.adopt:
                    await update_cloud_pool(account, without_cloud_autoscaler(pool), change.deadline)
            while not await self._try_to_switch(target, _planned_pool(change)):
                await wait_to_retry_lock(group, change.deadline)
                await clean_up_resize_lock(deps, await deps.groups.read(target.group))

    @activity.defn(name="plan_next_wave")
    async def begin_next_wave(self, request: payloads.PlanWaveInput) -> payloads.RolloutWave:
        """Bring the nodes' labels and taints up to date, plan the next wave, and record its pairs of machines."""
        deps, target, wave = self._deps, request.target, payloads.RolloutWave(left=0)
        with limit_retries(after=deps.settings.give_up_after):
            group = await self._read_group(target)
            await sync_labels_and_taints(deps, group)
            account, spec = account_and_pool_spec(deps, group)
            pool, others = await asyncio.gather(account.require_pool(spec.name), read_other_pools(deps, group))
            rules = budget_rules_for(deps, group.name)
            at_once = rules.slot_limit(len(deps.fleet.nodes_in_group(group.name)))
            inputs = PlanInputs(node="", allow=request.allow, own_pod=deps.own_pod)
            limits = WaveLimits(at_once, inputs, set(request.skip), request.buys)

            def plan_and_record(group: Group, status: GroupStatus) -> None:
                nonlocal wave
                _require_owns_rollout(group, target)
                wave, status.replacement = plan_wave(deps.fleet, group, pool, others, limits)
                if wave.buy_for or wave.awaited or wave.release:
                    require_phase_allows(group, GroupAction.RESIZE)

            await deps.groups.edit(group.ref, plan_and_record)
            opens = rules.opens_at(moment := now())
            if opens > moment and not request.urgent and (wave.outgoing or wave.release):
                wave.window_opens = opens
            return wave

    @activity.defn(name="note_successors")
    async def record_replacements(self, bought: payloads.ReplacementsInput) -> None:
        """Record which new machine replaces which old one, and which new machines have not passed their checks."""
        new = [machine.id for machine in bought.machines if machine.id not in bought.awaited]
        ready = {machine.id for machine in bought.machines if machine.state is Arrival.READY}

        def add_pairs(record: RolloutRecord) -> None:
            pairs = dict(zip(bought.buy_for, new, strict=False))
            record.successors |= pairs
            record.vacancies = [id for id in record.vacancies if id not in pairs]
            record.unproven = sorted({*record.unproven, *new} - ready)
            record.failed = sorted({*record.failed, *bought.failed} - ready)

        await self._edit_record(bought.target, add_pairs)
        for machine in bought.machines:  # Nobody would read a running validation pod, and it would block a release.
            if machine.state is Arrival.CHECKING and (node := self._deps.fleet.nodes.get(machine.node)):
                await self._deps.validation_pods.remove(node.uid)

    @activity.defn(name="note_vacancies")
    async def record_unreplaced(self, first: payloads.ReleaseFirstInput) -> None:
        """Record machines before they are released unreplaced, so that the group always knows how many it lacks."""
        await self._edit_record(first.target, lambda record: setattr(record, "vacancies", first.machines))

    @activity.defn(name="end_replacement")
    async def end_replacement(self, end: payloads.EndRolloutInput) -> str:
        """Delete the empty pools and end the rollout. If it stopped early, describe the pools that remain."""
        deps, target = self._deps, end.target
        if end.trouble:  # A cancel must not wait long, and the periodic clean-up will finish the job.
            end.deadline = min(end.deadline, activity.info().scheduled_time + deps.settings.give_up_after)

        def mark_ended(group: Group, status: GroupStatus) -> None:
            if status.replacement and _owns_rollout(group, target):
                status.end_rollout()
                action = "replacement-stopped" if end.trouble else "replaced"
                status.add_entry(target.history_entry(action, action, end.trouble, now()))

        with limit_retries(end.deadline):
            group = await deps.groups.read(target.group)
            if not _owns_rollout(group, target):
                return ""
            if not group.status.deletion:
                group = await self._clean_up_pools(end, group)
            await deps.groups.edit(group.ref, mark_ended)
            return _describe_pools(deps, group) if end.trouble and not group.status.deletion else ""

    async def _clean_up_pools(self, end: payloads.EndRolloutInput, group: Group) -> Group:
        deps, ref = self._deps, end.target.group
        account, spec = account_and_pool_spec(deps, group)
        previous = next((record for record in candidate_pools(group)[1:] if record.pool.name == end.back_to), None)
        if end.trouble and previous and not (await account.require_pool(spec.name)).size:
            await self._try_to_switch(end.target, previous)
        await sync_labels_and_taints(deps, await deps.groups.read(ref))
        group = await delete_empty_pools(deps, ref, end.deadline)
        account, spec = account_and_pool_spec(deps, group)
        if spec.spec.adopt:
            return group
        if not (end.trouble and group.status.other_pools):
            await restore_cloud_autoscaler(deps, group, end.deadline)
        taints = (await account.require_pool(spec.name)).taints
        return await deps.groups.edit(group.ref, lambda _, status: setattr(status, "taints", taints or status.taints))

    async def _try_to_switch(self, target: GroupTarget, new: PoolRecord) -> bool:
        """Make `new` the group's current pool. Return False, changing nothing, if someone holds the resize lock."""

        def switch(group: Group, status: GroupStatus) -> None:
            _require_owns_rollout(group, target)
            current = candidate_pools(group)[0]
            if current.pool.name != new.pool.name:
                if status.sizing:
                    raise _ResizeLockHeld
                status.other_pools = [current, *(old for old in status.other_pools if old.pool.name != new.pool.name)]
            status.applied, status.pool = new.applied, new.pool
            status.node_selector, status.taints = new.node_selector, new.taints

        try:
            await self._deps.groups.edit(target.group, switch, new.applied)
        except _ResizeLockHeld:
            return False
        return True

    async def _read_group(self, target: GroupTarget) -> Group:
        return _require_owns_rollout(await self._deps.groups.read(target.group), target)

    async def _edit_record(self, target: GroupTarget, change: Callable[[RolloutRecord], None]) -> None:
        def edit(group: Group, status: GroupStatus) -> None:
            if status.replacement and _owns_rollout(group, target):
                change(status.replacement)

        await self._deps.groups.edit(target.group, edit)


class _ResizeLockHeld(Exception):
    """Aborts an edit, which would otherwise still write the group's new spec."""


def _planned_pool(change: ApplyPlanInput) -> PoolRecord:
    plan = change.plan
    assert plan.pool
    return PoolRecord(pool=plan.pool, applied=change.spec, node_selector=plan.node_selector, taints=plan.taints)


def _owns_rollout(group: Group, target: GroupTarget) -> bool:
    return bool((owner := group.status.rollout_operation) and owner.key == target.operation.key)


def _require_owns_rollout(group: Group, target: GroupTarget) -> Group:
    require_phase_allows(group, GroupAction.CHANGE)
    if not _owns_rollout(group, target):
        raise DroverError(Code.SUPERSEDED, f"This operation is no longer the one that changes group {group.name}.")
    return group


def _describe_pools(deps: Dependencies, group: Group) -> str:
    if not group.status.other_pools:
        return f"Its only pool is {group.pools[0].name}."
    by_node = [group.pool_for_labels(node.labels) for node in deps.fleet.nodes if group.selects(node.labels)]
    counts = [f"{pluralise(sum(found is pool for found in by_node), 'node')} in {pool.name}" for pool in group.pools]
    return f"It has {join_some(counts)}."
