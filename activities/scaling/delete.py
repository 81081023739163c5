"""Plans a group's deletion, removes its emptied pools, and leaves it listed as deleted."""

import time
from datetime import datetime

from temporalio import activity

from activities.common.context import Tools, giving_up, now, pool_of
from activities.groups.apply import is_ours
from activities.scaling.hibernation_jobs import let_jobs_go, resting_jobs
from activities.scaling.lifecycle import (
    enter_phase,
    own_groups,
    owns,
    pool_names,
    read_groups,
    read_pools,
    require_free,
)
from activities.scaling.scale_to_zero import lift_holds, survey, with_pools
from drover.clouds.access import CloudAccount
from drover.model.clouds.pools import Pool, PoolState
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import Mandate
from drover.model.common.text import count, some
from drover.model.groups.status import Deletion, Group, GroupStatus
from drover.model.scaling.lifecycle_payloads import DeleteOrder, Errand, PhaseEnd, Removal
from drover.model.scaling.lifecycle_results import DeletePlan, Vacancy
from drover.plan.groups.lifecycle import why_not_delete, with_parts


class Deleting:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="plan_deletion")
    async def plan_deletion(self, order: DeleteOrder) -> DeletePlan:
        """Raises the refusals of the group as a whole. Those of its nodes are in the plan."""
        tools = self._tools
        with giving_up():
            if not (groups := [each for each in await read_groups(tools, order.errand) if not each.deleted]):
                return DeletePlan(done=True)
            for group in groups:
                await require_free(tools, group, order.errand.operation)
            ends_machines = not order.forget and all(group.kind is GroupKind.CUSTOMER for group in groups)
            found = await with_pools(tools, groups) if ends_machines else [(group, []) for group in groups]
            for group, pools in found:
                foreign = [] if order.delete_adopted_pool else await _foreign(tools, group, pools)
                if refusal := why_not_delete(group, forget=order.forget, foreign_pools=foreign):
                    raise refusal.error()
            if order.forget or not any(group.status.pool or group.status.menu for group in groups):
                warnings = [warning for group in groups for warning in _what_is_left(tools, group)]
                plan = DeletePlan(groups=[Vacancy(group=it.name) for it in groups], forgets=True, warnings=warnings)
            else:
                plan = DeletePlan(**dict((await survey(tools, order, found)).plan))
            if jobs := sorted({job for group in groups for job in await resting_jobs(tools, group)}):
                plan.warnings.append(f"What its hibernation suspended stays so, for you to resume: {some(jobs)}.")
            return plan

    @activity.defn(name="begin_deletion")
    async def begin_deletion(self, order: DeleteOrder) -> Errand:
        """From here on nothing else resizes or changes the groups. Returns them, with any part that was just made."""
        tools, errand = self._tools, order.errand

        def mark(group: Group, status: GroupStatus) -> None:
            if order.forget and (refusal := why_not_delete(group, forget=True)):
                raise refusal.error()
            committed = bool(status.deletion and status.deletion.committed)
            status.deletion = Deletion(operation=errand.operation, since=now(), committed=committed)
            if status.hibernation:
                status.hibernation.operation, status.hibernation.waking = None, False
            status.note(errand.entry("deleting", "deleting", errand.reason, now()))

        with giving_up(after=tools.settings.give_up_after):
            marked = [await enter_phase(tools, it, errand.operation, mark) for it in await read_groups(tools, errand)]
            await tools.groups.refresh()
            groups = [await enter_phase(tools, it, errand.operation, mark) for it in with_parts(tools.fleet, marked)]
        return errand.model_copy(update={"groups": [group.ref for group in groups]})

    @activity.defn(name="remove_pools")
    async def remove_pools(self, removal: Removal) -> list[str]:
        """Never one that has a machine: its cloud would end that with no drain. Returns their names."""
        tools, operation, removed = self._tools, removal.order.errand.operation, []

        def commit(_: Group, status: GroupStatus) -> None:
            if not (status.deletion and owns(status, operation)):
                raise DroverError(Code.CANCELLED, "Someone took this operation's mark off the group, so it stopped.")
            status.deletion.committed = True

        with giving_up(removal.deadline):
            groups = await read_groups(tools, removal.order.errand)
            if not any(group.status.deletion and group.status.deletion.committed for group in groups):
                await tools.halt.require_running()
                for group in groups:
                    await _await_replacer(tools, group, removal.deadline)
                    pools = [] if removal.delete_adopted_pool else await read_pools(tools, group)
                    if refusal := why_not_delete(
                        group, forget=False, foreign_pools=await _foreign(tools, group, pools)
                    ):
                        raise refusal.error()
            for group in groups:
                for account, name in pool_names(tools, group):
                    await _await_empty(account, name, removal)
                    await tools.groups.edit(group.ref, commit)
                    await _remove(account, name, removal.deadline)
                    removed += [name] * await account.has_pools()
        return removed

    @activity.defn(name="end_deletion")
    async def end_deletion(self, end: PhaseEnd) -> str:
        """Says what became of a group whose delete failed."""
        tools = self._tools
        with giving_up(after=tools.settings.give_up_after):
            await lift_holds(tools, end.errand)
            groups = await own_groups(tools, end.errand.operation)
            for group in sorted(groups, key=lambda group: not group.spec.part_of):
                await (
                    _settle(tools, group, end.errand, end.failure) if end.failure else _bury(tools, group, end.errand)
                )
            going_on = await own_groups(tools, end.errand.operation)
        return "The cloud is still removing its pool, and a worker will see that through." if going_on else ""


async def tend_deletion(tools: Tools, group: Group) -> None:
    """After a delete that ended halfway; and when a deleted group has been listed for long enough."""
    deletion = group.status.deletion
    assert deletion
    if deletion.deleted_at:
        if now() >= deletion.deleted_at + tools.settings.list_deleted_for:
            await tools.groups.delete(group)
    elif await tools.liveness.is_closed(deletion.operation):
        mandate = Mandate(operation=deletion.operation)
        await _settle(tools, await tools.groups.read(group.ref), mandate, f"{deletion.operation} ended halfway")


async def _settle(tools: Tools, group: Group, mandate: Mandate, why: str) -> None:
    """The group stays, with the nodes that it still has, unless the cloud has taken the call to remove its pools."""
    if not (group.status.deletion and owns(group.status, mandate.operation)):
        return
    if group.status.deletion.committed:
        names = pool_names(tools, group)
        left = [pool for account, name in names if (pool := await _what_remains(account, name))]
        if not left:
            for account, name in names:
                await _remove(account, name, now())
            await _bury(tools, group, mandate)
        if not left or any(pool.state is PoolState.DELETING for pool in left):
            return

    def keep(_: Group, status: GroupStatus) -> None:
        if owns(status, mandate.operation):
            status.deletion = None
            status.note(mandate.entry("delete-ended", "delete-ended", why, now()))

    await tools.groups.edit(group.ref, keep)


async def _bury(tools: Tools, group: Group, mandate: Mandate) -> None:
    def bury(_: Group, status: GroupStatus) -> None:
        if status.deletion and owns(status, mandate.operation):
            detail = "With its pool" * status.deletion.committed
            status.deletion.deleted_at = now()
            status.pool = status.menu = status.replacement = status.hibernation = status.sizing = status.intent = None
            status.other_pools = []
            status.note(mandate.entry("deleted", "deleted", detail, now()))

    await let_jobs_go(tools, group, resume=False)
    await tools.budgets.remove(group.name)
    await tools.groups.edit(group.ref, bury)


async def _foreign(tools: Tools, group: Group, pools: list[Pool]) -> list[str]:
    """The adopted ones; and any of its name that someone else made while this group's creation of it failed."""
    hosted, found = bool(pools) and await pool_of(tools, group)[0].has_pools(), {pool.name: pool for pool in pools}
    ours = (it for it in group.pools if it.name in found)
    return [it.name for it in ours if it.spec.adopt or (hosted and not is_ours(found[it.name], it))]


async def _await_replacer(tools: Tools, group: Group, deadline: datetime) -> None:
    """A change that has recorded its new pool may be creating it now. It stops at its next step."""
    if (replacer := group.status.replacer) and len(await read_pools(tools, group)) < len(group.pools):
        while not await tools.liveness.is_closed(replacer):
            await _pause(pool_of(tools, group)[0], deadline, f"{replacer} had not stopped by the deadline.")


async def _what_remains(account: CloudAccount, name: str) -> Pool | None:
    """A cloud without pools has one of every name."""
    pool = await account.find_pool(name)
    return pool if pool and (pool.live or await account.has_pools()) else None


async def _await_empty(account: CloudAccount, name: str, removal: Removal) -> None:
    while (pool := await account.find_pool(name)) and pool.live and pool.state is not PoolState.DELETING:
        ids = [machine.id for machine in pool.live]
        if set(ids) - set(removal.order.ending):
            cause = f"Pool {name} is not empty after all: it has {some(ids)}."
            raise DroverError(Code.DELETE_BLOCKED, cause, "It was not removed. Run this again to release that too.")
        await _pause(account, removal.deadline, f"The cloud had not ended {some(ids)} by the deadline.")


async def _remove(account: CloudAccount, name: str, deadline: datetime) -> None:
    if not await account.has_pools():
        return
    await account.send(lambda provider: provider.delete_pool(name))
    while pool := await account.find_pool(name):
        await _pause(account, deadline, f"The cloud had not removed pool {name} by the deadline: it is {pool.state}.")


async def _pause(account: CloudAccount, deadline: datetime, cause: str) -> None:
    if time.time() >= deadline.timestamp():
        raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Look at it in the cloud's console.")
    await account.until_next_poll()


def _what_is_left(tools: Tools, group: Group) -> list[str]:
    nodes = count(sum(group.selects(node.labels) for node in tools.fleet.nodes), "node")
    left = [f"Pool {pool.name} stays, and its machines are still billed." for pool in group.pools]
    if group.kind is not GroupKind.CUSTOMER:
        left.append(f"Its {nodes} will no longer be {group.kind}, so Drover may drain and recall them.")
    return left
