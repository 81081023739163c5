"""The steps of replacing a group's nodes by those of another pool."""

import asyncio
import time
from collections.abc import Callable
from uuid import UUID, uuid5

from temporalio import activity

from activities.budgets.slots import rules_of
from activities.common.context import Tools, giving_up, now, pool_of
from activities.groups.apply import build_pool
from activities.groups.plan_update import why_busy
from activities.groups.pools import read_other_pools
from activities.groups.update_in_place import mark_nodes, tell_cloud
from activities.rollout.old_pools import delete_empty_pools, hand_back
from activities.scaling.resize_lock import clean_up_sizing
from drover.clouds.access import CloudAccount
from drover.model.autoscaling.spec import Scaler
from drover.model.clouds.pools import PoolSpec
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import count, some
from drover.model.groups.payloads import Application, GroupTarget
from drover.model.groups.results import Arrival
from drover.model.groups.status import Group, GroupRef, GroupStatus, OtherPool, Replacement
from drover.model.rollout.replace_payloads import Bought, Ending, Switch, Vacancies, Wave, WaveOrder
from drover.plan.drain.plan_inputs import Terms
from drover.plan.groups.diff import basis_of, homes, in_words, kept_by_drover
from drover.plan.groups.lifecycle import Wish, require_unfrozen
from drover.plan.rollout.replace import Limits, plan_wave

_TICK_SECONDS = 0.2


class Replacing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="begin_replacement")
    async def begin_replacement(self, application: Application) -> GroupRef:
        """A new pool is recorded before it is made, and the group buys in it only once it exists."""
        tools, target, plan = self._tools, application.target, application.plan
        seen = await tools.groups.read(target.group)
        if not _is_replacing(seen, target) and (refusal := await why_busy(tools, seen)):
            raise refusal.error()

        def begin(group: Group, status: GroupStatus) -> None:
            assert plan.pool
            if _is_replacing(group, target):
                return
            require_unfrozen(group, Wish.CHANGE)
            had = plan.pool.name in [each.pool.name for each in homes(group)]
            as_planned = plan.basis == basis_of(group) and plan.roll and had is not plan.roll.new_pool
            if not as_planned or group.status.replacer != seen.status.replacer:
                raise DroverError(Code.GROUP_BUSY, f"Group {group.name} has just been changed.", "Try again.")
            status.replacement = (status.replacement or Replacement()).model_copy(
                update={"operation": target.operation}
            )
            status.replacement.deletable_pools = plan.roll.adopted_pools if plan.roll else []
            status.other_pools += [] if had else [_as_planned(application)]
            detail = "; ".join(filter(None, [in_words(plan.changes), target.reason]))
            status.note(target.entry("replacing", "replacing", detail, now()))

        return (await tools.groups.edit(seen.ref, begin)).ref

    @activity.defn(name="prepare_pool")
    async def prepare_pool(self, switch: Switch) -> None:
        """It is made empty: its machines are bought as successors."""
        tools, target, pool = self._tools, switch.target, switch.plan.pool
        assert pool
        empty = kept_by_drover(pool.model_copy(update={"spec": pool.spec.model_copy(update={"min_nodes": 0})}))

        async def wanted() -> tuple[CloudAccount, PoolSpec]:
            return pool_of(tools, await self._read(target))[0], empty

        await build_pool(tools, wanted, str(uuid5(UUID(target.group.uid), target.operation.key)), switch.deadline)

    @activity.defn(name="switch_pool")
    async def switch_pool(self, switch: Switch) -> None:
        """Once no operation has a request open in the old pool, which it could then no longer withdraw."""
        tools, target, home = self._tools, switch.target, _as_planned(switch)
        with giving_up(switch.deadline):
            group = await self._read(target)
            account = pool_of(tools, group)[0]
            for pool in (each.pool for each in homes(group) if each.pool.spec.scaler is Scaler.CLOUD):
                if not pool.spec.adopt:
                    await tell_cloud(account, kept_by_drover(pool), switch.deadline)
            while not await self._switch(target, home):
                if time.time() >= switch.deadline.timestamp():
                    cause = f"Another operation was still changing the size of group {group.name} at the deadline."
                    raise DroverError(Code.GROUP_BUSY, cause, "`drover ops` shows what it is waiting for.")
                await clean_up_sizing(tools, await tools.groups.read(target.group))
                await asyncio.sleep(_TICK_SECONDS)

    @activity.defn(name="plan_next_wave")
    async def plan_next_wave(self, order: WaveOrder) -> Wave:
        tools, target = self._tools, order.target
        with giving_up(after=tools.settings.give_up_after):
            group = await self._read(target)
            await mark_nodes(tools, group)
            account, wanted = pool_of(tools, group)
            pool, others = await asyncio.gather(account.pool(wanted.name), read_other_pools(tools, group))
            rules, terms = rules_of(tools, group.name), Terms(node="", allow=order.allow, own_pod=tools.own_pod)
            limits = Limits(rules.slots(len(tools.fleet.members(group.name))), terms, set(order.skip), order.buys)
            waves: list[Wave] = []

            def pair(group: Group, status: GroupStatus) -> None:
                _require_replacing(group, target)
                wave, status.replacement = plan_wave(tools.fleet, group, pool, others, limits)
                if wave.buy_for or wave.awaited or wave.release:
                    require_unfrozen(group, Wish.RESIZE)
                waves.append(wave)

            await tools.groups.edit(group.ref, pair)
            wave, opens = waves[-1], rules.opens_at(moment := now())
            if opens > moment and not order.urgent and (wave.outgoing or wave.release):
                wave.window_opens = opens
            return wave

    @activity.defn(name="note_successors")
    async def note_successors(self, bought: Bought) -> None:
        new = [each.id for each in bought.machines if each.id not in bought.awaited]
        ready = {each.id for each in bought.machines if each.state is Arrival.READY}

        def note(record: Replacement) -> None:
            pairs = dict(zip(bought.buy_for, new, strict=False))
            record.successors |= pairs
            record.vacancies = [id for id in record.vacancies if id not in pairs]
            record.unproven = sorted({*record.unproven, *new} - ready)
            record.failed = sorted({*record.failed, *bought.failed} - ready)

        await self._edit(bought.target, note)
        for each in bought.machines:  # nobody would look at its result, and it would block the node's release
            if each.state is Arrival.CHECKING and (node := self._tools.fleet.nodes.get(each.node)):
                await self._tools.validation_pods.remove(node.uid)

    @activity.defn(name="note_vacancies")
    async def note_vacancies(self, vacancies: Vacancies) -> None:
        """Before they are released, so that whatever happens the group knows how many it lacks."""
        await self._edit(vacancies.target, lambda record: setattr(record, "vacancies", vacancies.machines))

    @activity.defn(name="end_replacement")
    async def end_replacement(self, ending: Ending) -> str:
        """Deletes the pools that are empty. Says what a replacement that stopped has left."""
        tools, target = self._tools, ending.target
        if ending.trouble:  # a cancel does not wait long: the periodic clean-up sees the rest through
            ending.deadline = min(ending.deadline, activity.info().scheduled_time + tools.settings.give_up_after)
        with giving_up(ending.deadline):
            group = await tools.groups.read(target.group)
            if not _is_replacing(group, target):
                return ""
            if not group.status.deletion:
                group = await self._tidy(ending, group)
            left = _what_is_left(tools, group) if ending.trouble else ""

            def end(group: Group, status: GroupStatus) -> None:
                if status.replacement and _is_replacing(group, target):
                    status.end_replacement()
                    action = "replacement-stopped" if ending.trouble else "replaced"
                    status.note(target.entry(action, action, ending.trouble, now()))

            await tools.groups.edit(group.ref, end)
            return left

    async def _tidy(self, ending: Ending, group: Group) -> Group:
        tools, target = self._tools, ending.target
        account, wanted = pool_of(tools, group)
        back = next((each for each in homes(group)[1:] if each.pool.name == ending.back_to), None)
        if ending.trouble and back and not (await account.pool(wanted.name)).size:
            await self._switch(target, back)
        await mark_nodes(tools, await tools.groups.read(target.group))
        group = await delete_empty_pools(tools, target.group, ending.deadline)
        account, wanted = pool_of(tools, group)
        if not wanted.spec.adopt:
            if not (ending.trouble and group.status.other_pools):
                await hand_back(tools, group, ending.deadline)
            taints = (await account.pool(wanted.name)).taints
            group = await tools.groups.edit(
                group.ref, lambda _, status: setattr(status, "taints", taints or status.taints)
            )
        return group

    async def _switch(self, target: GroupTarget, home: OtherPool) -> bool:
        """False while an operation has the turn at the size of the pool that the group would leave."""

        def switch(group: Group, status: GroupStatus) -> None:
            _require_replacing(group, target)
            left = homes(group)[0]
            if left.pool.name != home.pool.name:
                if status.sizing:
                    raise _TurnIsTaken
                status.other_pools = [left, *(each for each in status.other_pools if each.pool.name != home.pool.name)]
            status.applied, status.pool = home.applied, home.pool
            status.node_selector, status.taints = home.node_selector, home.taints

        try:
            await self._tools.groups.edit(target.group, switch, home.applied)
        except _TurnIsTaken:
            return False
        return True

    async def _read(self, target: GroupTarget) -> Group:
        return _require_replacing(await self._tools.groups.read(target.group), target)

    async def _edit(self, target: GroupTarget, change: Callable[[Replacement], None]) -> None:
        def edit(group: Group, status: GroupStatus) -> None:
            if status.replacement and _is_replacing(group, target):
                change(status.replacement)

        await self._tools.groups.edit(target.group, edit)


class _TurnIsTaken(Exception):
    pass


def _as_planned(application: Application) -> OtherPool:
    plan = application.plan
    assert plan.pool
    return OtherPool(pool=plan.pool, applied=application.spec, node_selector=plan.node_selector, taints=plan.taints)


def _is_replacing(group: Group, target: GroupTarget) -> bool:
    return bool((other := group.status.replacer) and other.key == target.operation.key)


def _require_replacing(group: Group, target: GroupTarget) -> Group:
    require_unfrozen(group, Wish.CHANGE)
    if not _is_replacing(group, target):
        raise DroverError(Code.SUPERSEDED, f"This operation is no longer the one that changes group {group.name}.")
    return group


def _what_is_left(tools: Tools, group: Group) -> str:
    if not group.status.other_pools or group.status.deletion:
        return "" if group.status.deletion else f"Its only pool is {group.pools[0].name}."
    pools = [group.pool_with(node.labels) for node in tools.fleet.nodes if group.selects(node.labels)]
    parts = [f"{count(sum(it is pool for it in pools), 'node')} in {pool.name}" for pool in group.pools]
    return f"It has {some(parts)}."
