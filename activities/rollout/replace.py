"""The steps of replacing a group's nodes by those of another pool."""

import asyncio
import time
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
from activities.scaling.resize_lock import clean_up_resize_lock
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.autoscaling.spec import Scaler
from drover.model.clouds.pools import PoolSpec
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.groups.payloads import ApplyPlanInput, GroupTarget
from drover.model.groups.results import Arrival
from drover.model.groups.status import Group, GroupRef, GroupStatus, PoolRecord, RolloutRecord
from drover.model.rollout.replace_payloads import (
    EndRolloutInput,
    PlanWaveInput,
    ReleaseFirstInput,
    ReplacementsInput,
    RolloutWave,
    SwitchPoolInput,
)
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.diff import candidate_pools, describe_changes, group_fingerprint, without_cloud_autoscaler
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.rollout.replace import WaveLimits, plan_wave

_TICK_SECONDS = 0.2


class RolloutActivities(Activities):
    @activity.defn(name="begin_replacement")
    async def begin_replacement(self, application: ApplyPlanInput) -> GroupRef:
        """A new pool is recorded before it is made, and the group buys in it only once it exists."""
        deps, target, plan = self._deps, application.target, application.plan
        seen = await deps.groups.read(target.group)
        if not _is_replacing(seen, target) and (refusal := await running_rollout_blocker(deps, seen)):
            raise refusal.to_error()

        def begin(group: Group, status: GroupStatus) -> None:
            assert plan.pool
            if _is_replacing(group, target):
                return
            require_phase_allows(group, GroupAction.CHANGE)
            had = plan.pool.name in [each.pool.name for each in candidate_pools(group)]
            as_planned = plan.basis == group_fingerprint(group) and plan.roll and had is not plan.roll.new_pool
            if not as_planned or group.status.rollout_operation != seen.status.rollout_operation:
                raise DroverError(Code.GROUP_BUSY, f"Group {group.name} has just been changed.", "Try again.")
            status.replacement = (status.replacement or RolloutRecord()).model_copy(
                update={"operation": target.operation}
            )
            status.replacement.deletable_pools = plan.roll.adopted_pools if plan.roll else []
            status.other_pools += [] if had else [_as_planned(application)]
            detail = "; ".join(filter(None, [describe_changes(plan.changes), target.reason]))
            status.add_entry(target.history_entry("replacing", "replacing", detail, now()))

        return (await deps.groups.edit(seen.ref, begin)).ref

    @activity.defn(name="prepare_pool")
    async def prepare_pool(self, switch: SwitchPoolInput) -> None:
        """It is made empty: its machines are bought as successors."""
        deps, target, pool = self._deps, switch.target, switch.plan.pool
        assert pool
        empty = without_cloud_autoscaler(
            pool.model_copy(update={"spec": pool.spec.model_copy(update={"min_nodes": 0})})
        )

        async def wanted() -> tuple[CloudAccount, PoolSpec]:
            return account_and_pool_spec(deps, await self._read(target))[0], empty

        await ensure_pool_ready(deps, wanted, str(uuid5(UUID(target.group.uid), target.operation.key)), switch.deadline)

    @activity.defn(name="switch_pool")
    async def switch_pool(self, switch: SwitchPoolInput) -> None:
        """Once no operation has a request open in the old pool, which it could then no longer withdraw."""
        deps, target, home = self._deps, switch.target, _as_planned(switch)
        with limit_retries(switch.deadline):
            group = await self._read(target)
            account = account_and_pool_spec(deps, group)[0]
            for pool in (each.pool for each in candidate_pools(group) if each.pool.spec.scaler is Scaler.CLOUD):
                if not pool.spec.adopt:
                    await update_cloud_pool(account, without_cloud_autoscaler(pool), switch.deadline)
            while not await self._switch(target, home):
                if time.time() >= switch.deadline.timestamp():
                    cause = f"Another operation was still changing the size of group {group.name} at the deadline."
                    raise DroverError(Code.GROUP_BUSY, cause, "`drover ops` shows what it is waiting for.")
                await clean_up_resize_lock(deps, await deps.groups.read(target.group))
                await asyncio.sleep(_TICK_SECONDS)

    @activity.defn(name="plan_next_wave")
    async def plan_next_wave(self, order: PlanWaveInput) -> RolloutWave:
        deps, target = self._deps, order.target
        with limit_retries(after=deps.settings.give_up_after):
            group = await self._read(target)
            await sync_labels_and_taints(deps, group)
            account, wanted = account_and_pool_spec(deps, group)
            pool, others = await asyncio.gather(account.require_pool(wanted.name), read_other_pools(deps, group))
            rules, terms = (
                budget_rules_for(deps, group.name),
                PlanInputs(node="", allow=order.allow, own_pod=deps.own_pod),
            )
            limits = WaveLimits(
                rules.slot_limit(len(deps.fleet.nodes_in_group(group.name))), terms, set(order.skip), order.buys
            )
            waves: list[RolloutWave] = []

            def pair(group: Group, status: GroupStatus) -> None:
                _require_replacing(group, target)
                wave, status.replacement = plan_wave(deps.fleet, group, pool, others, limits)
                if wave.buy_for or wave.awaited or wave.release:
                    require_phase_allows(group, GroupAction.RESIZE)
                waves.append(wave)

            await deps.groups.edit(group.ref, pair)
            wave, opens = waves[-1], rules.opens_at(moment := now())
            if opens > moment and not order.urgent and (wave.outgoing or wave.release):
                wave.window_opens = opens
            return wave

    @activity.defn(name="note_successors")
    async def note_successors(self, bought: ReplacementsInput) -> None:
        new = [each.id for each in bought.machines if each.id not in bought.awaited]
        ready = {each.id for each in bought.machines if each.state is Arrival.READY}

        def note(record: RolloutRecord) -> None:
            pairs = dict(zip(bought.buy_for, new, strict=False))
            record.successors |= pairs
            record.vacancies = [id for id in record.vacancies if id not in pairs]
            record.unproven = sorted({*record.unproven, *new} - ready)
            record.failed = sorted({*record.failed, *bought.failed} - ready)

        await self._edit(bought.target, note)
        for each in bought.machines:  # nobody would look at its result, and it would block the node's release
            if each.state is Arrival.CHECKING and (node := self._deps.fleet.nodes.get(each.node)):
                await self._deps.validation_pods.remove(node.uid)

    @activity.defn(name="note_vacancies")
    async def note_vacancies(self, vacancies: ReleaseFirstInput) -> None:
        """Before they are released, so that whatever happens the group knows how many it lacks."""
        await self._edit(vacancies.target, lambda record: setattr(record, "vacancies", vacancies.machines))

    @activity.defn(name="end_replacement")
    async def end_replacement(self, ending: EndRolloutInput) -> str:
        """Deletes the pools that are empty. Says what a replacement that stopped has left."""
        deps, target = self._deps, ending.target
        if ending.trouble:  # a cancel does not wait long: the periodic clean-up sees the rest through
            ending.deadline = min(ending.deadline, activity.info().scheduled_time + deps.settings.give_up_after)
        with limit_retries(ending.deadline):
            group = await deps.groups.read(target.group)
            if not _is_replacing(group, target):
                return ""
            if not group.status.deletion:
                group = await self._tidy(ending, group)
            left = _what_is_left(deps, group) if ending.trouble else ""

            def end(group: Group, status: GroupStatus) -> None:
                if status.replacement and _is_replacing(group, target):
                    status.end_rollout()
                    action = "replacement-stopped" if ending.trouble else "replaced"
                    status.add_entry(target.history_entry(action, action, ending.trouble, now()))

            await deps.groups.edit(group.ref, end)
            return left

    async def _tidy(self, ending: EndRolloutInput, group: Group) -> Group:
        deps, target = self._deps, ending.target
        account, wanted = account_and_pool_spec(deps, group)
        back = next((each for each in candidate_pools(group)[1:] if each.pool.name == ending.back_to), None)
        if ending.trouble and back and not (await account.require_pool(wanted.name)).size:
            await self._switch(target, back)
        await sync_labels_and_taints(deps, await deps.groups.read(target.group))
        group = await delete_empty_pools(deps, target.group, ending.deadline)
        account, wanted = account_and_pool_spec(deps, group)
        if not wanted.spec.adopt:
            if not (ending.trouble and group.status.other_pools):
                await restore_cloud_autoscaler(deps, group, ending.deadline)
            taints = (await account.require_pool(wanted.name)).taints
            group = await deps.groups.edit(
                group.ref, lambda _, status: setattr(status, "taints", taints or status.taints)
            )
        return group

    async def _switch(self, target: GroupTarget, home: PoolRecord) -> bool:
        """False while an operation has the turn at the size of the pool that the group would leave."""

        def switch(group: Group, status: GroupStatus) -> None:
            _require_replacing(group, target)
            left = candidate_pools(group)[0]
            if left.pool.name != home.pool.name:
                if status.sizing:
                    raise _TurnIsTaken
                status.other_pools = [left, *(each for each in status.other_pools if each.pool.name != home.pool.name)]
            status.applied, status.pool = home.applied, home.pool
            status.node_selector, status.taints = home.node_selector, home.taints

        try:
            await self._deps.groups.edit(target.group, switch, home.applied)
        except _TurnIsTaken:
            return False
        return True

    async def _read(self, target: GroupTarget) -> Group:
        return _require_replacing(await self._deps.groups.read(target.group), target)

    async def _edit(self, target: GroupTarget, change: Callable[[RolloutRecord], None]) -> None:
        def edit(group: Group, status: GroupStatus) -> None:
            if status.replacement and _is_replacing(group, target):
                change(status.replacement)

        await self._deps.groups.edit(target.group, edit)


class _TurnIsTaken(Exception):
    pass


def _as_planned(application: ApplyPlanInput) -> PoolRecord:
    plan = application.plan
    assert plan.pool
    return PoolRecord(pool=plan.pool, applied=application.spec, node_selector=plan.node_selector, taints=plan.taints)


def _is_replacing(group: Group, target: GroupTarget) -> bool:
    return bool((other := group.status.rollout_operation) and other.key == target.operation.key)


def _require_replacing(group: Group, target: GroupTarget) -> Group:
    require_phase_allows(group, GroupAction.CHANGE)
    if not _is_replacing(group, target):
        raise DroverError(Code.SUPERSEDED, f"This operation is no longer the one that changes group {group.name}.")
    return group


def _what_is_left(deps: Dependencies, group: Group) -> str:
    if not group.status.other_pools or group.status.deletion:
        return "" if group.status.deletion else f"Its only pool is {group.pools[0].name}."
    pools = [group.pool_for_labels(node.labels) for node in deps.fleet.nodes if group.selects(node.labels)]
    parts = [f"{pluralise(sum(it is pool for it in pools), 'node')} in {pool.name}" for pool in group.pools]
    return f"It has {join_some(parts)}."
