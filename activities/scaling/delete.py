"""Plans a group's deletion, removes its emptied pools, and leaves it listed as deleted."""

import time
from datetime import datetime

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, account_and_pool_spec, limit_retries, now
from activities.groups.apply import is_created_by_drover
from activities.scaling.hibernation_jobs import list_suspended_jobs, release_suspended_jobs
from activities.scaling.lifecycle import (
    enter_phase,
    owns_phase,
    pools_with_account,
    read_groups,
    read_owned_groups,
    read_pools,
    require_phase_available,
)
from activities.scaling.scale_to_zero import plan_scale_to_zero, read_group_pools, remove_operation_holds
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.clouds.pools import Pool, PoolState
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import OperationContext
from drover.model.common.text import join_some, pluralise
from drover.model.groups.status import Deletion, Group, GroupStatus
from drover.model.scaling.lifecycle_payloads import DeleteInput, EndPhaseInput, RemovePoolsInput, TargetGroups
from drover.model.scaling.lifecycle_results import DeletePlan, Vacancy
from drover.plan.groups.lifecycle import why_not_delete, with_child_groups


class DeleteGroupActivities(Activities):
    @activity.defn(name="plan_deletion")
    async def plan_deletion(self, order: DeleteInput) -> DeletePlan:
        """Raises the refusals of the group as a whole. Those of its nodes are in the plan."""
        deps = self._deps
        with limit_retries():
            if not (groups := [each for each in await read_groups(deps, order.errand) if not each.deleted]):
                return DeletePlan(done=True)
            for group in groups:
                await require_phase_available(deps, group, order.errand.operation)
            ends_machines = not order.forget and all(group.kind is GroupKind.CUSTOMER for group in groups)
            found = await read_group_pools(deps, groups) if ends_machines else [(group, []) for group in groups]
            for group, pools in found:
                foreign = [] if order.delete_adopted_pool else await _foreign(deps, group, pools)
                if refusal := why_not_delete(group, forget=order.forget, foreign_pools=foreign):
                    raise refusal.to_error()
            if order.forget or not any(group.status.pool or group.status.menu for group in groups):
                warnings = [warning for group in groups for warning in _what_is_left(deps, group)]
                plan = DeletePlan(groups=[Vacancy(group=it.name) for it in groups], forgets=True, warnings=warnings)
            else:
                plan = DeletePlan(**dict((await plan_scale_to_zero(deps, order, found)).plan))
            if jobs := sorted({job for group in groups for job in await list_suspended_jobs(deps, group)}):
                plan.warnings.append(f"What its hibernation suspended stays so, for you to resume: {join_some(jobs)}.")
            return plan

    @activity.defn(name="begin_deletion")
    async def begin_deletion(self, order: DeleteInput) -> TargetGroups:
        """From here on nothing else resizes or changes the groups. Returns them, with any part that was just made."""
        deps, errand = self._deps, order.errand

        def mark(group: Group, status: GroupStatus) -> None:
            if order.forget and (refusal := why_not_delete(group, forget=True)):
                raise refusal.to_error()
            committed = bool(status.deletion and status.deletion.committed)
            status.deletion = Deletion(operation=errand.operation, since=now(), committed=committed)
            if status.hibernation:
                status.hibernation.operation, status.hibernation.waking = None, False
            status.add_entry(errand.history_entry("deleting", "deleting", errand.reason, now()))

        with limit_retries(after=deps.settings.give_up_after):
            marked = [await enter_phase(deps, it, errand.operation, mark) for it in await read_groups(deps, errand)]
            await deps.groups.refresh()
            groups = [
                await enter_phase(deps, it, errand.operation, mark) for it in with_child_groups(deps.fleet, marked)
            ]
        return errand.model_copy(update={"groups": [group.ref for group in groups]})

    @activity.defn(name="remove_pools")
    async def remove_pools(self, removal: RemovePoolsInput) -> list[str]:
        """Never one that has a machine: its cloud would end that with no drain. Returns their names."""
        deps, operation, removed = self._deps, removal.order.errand.operation, []

        def commit(_: Group, status: GroupStatus) -> None:
            if not (status.deletion and owns_phase(status, operation)):
                raise DroverError(Code.CANCELLED, "Someone took this operation's mark off the group, so it stopped.")
            status.deletion.committed = True

        with limit_retries(removal.deadline):
            groups = await read_groups(deps, removal.order.errand)
            if not any(group.status.deletion and group.status.deletion.committed for group in groups):
                await deps.halt.require_not_halted()
                for group in groups:
                    await _await_replacer(deps, group, removal.deadline)
                    pools = [] if removal.delete_adopted_pool else await read_pools(deps, group)
                    if refusal := why_not_delete(group, forget=False, foreign_pools=await _foreign(deps, group, pools)):
                        raise refusal.to_error()
            for group in groups:
                for account, name in pools_with_account(deps, group):
                    await _await_empty(account, name, removal)
                    await deps.groups.edit(group.ref, commit)
                    await _remove(account, name, removal.deadline)
                    removed += [name] * await account.has_pools()
        return removed

    @activity.defn(name="end_deletion")
    async def end_deletion(self, end: EndPhaseInput) -> str:
        """Says what became of a group whose delete failed."""
        deps = self._deps
        with limit_retries(after=deps.settings.give_up_after):
            await remove_operation_holds(deps, end.errand)
            groups = await read_owned_groups(deps, end.errand.operation)
            for group in sorted(groups, key=lambda group: not group.spec.part_of):
                await (_settle(deps, group, end.errand, end.failure) if end.failure else _bury(deps, group, end.errand))
            going_on = await read_owned_groups(deps, end.errand.operation)
        return "The cloud is still removing its pool, and a worker will see that through." if going_on else ""


async def reconcile_deletion(deps: Dependencies, group: Group) -> None:
    """After a delete that ended halfway; and when a deleted group has been listed for long enough."""
    deletion = group.status.deletion
    assert deletion
    if deletion.deleted_at:
        if now() >= deletion.deleted_at + deps.settings.list_deleted_for:
            await deps.groups.delete(group)
    elif await deps.liveness.is_closed(deletion.operation):
        mandate = OperationContext(operation=deletion.operation)
        await _settle(deps, await deps.groups.read(group.ref), mandate, f"{deletion.operation} ended halfway")


async def _settle(deps: Dependencies, group: Group, mandate: OperationContext, why: str) -> None:
    """The group stays, with the nodes that it still has, unless the cloud has taken the call to remove its pools."""
    if not (group.status.deletion and owns_phase(group.status, mandate.operation)):
        return
    if group.status.deletion.committed:
        names = pools_with_account(deps, group)
        left = [pool for account, name in names if (pool := await _what_remains(account, name))]
        if not left:
            for account, name in names:
                await _remove(account, name, now())
            await _bury(deps, group, mandate)
        if not left or any(pool.state is PoolState.DELETING for pool in left):
            return

    def keep(_: Group, status: GroupStatus) -> None:
        if owns_phase(status, mandate.operation):
            status.deletion = None
            status.add_entry(mandate.history_entry("delete-ended", "delete-ended", why, now()))

    await deps.groups.edit(group.ref, keep)


async def _bury(deps: Dependencies, group: Group, mandate: OperationContext) -> None:
    def bury(_: Group, status: GroupStatus) -> None:
        if status.deletion and owns_phase(status, mandate.operation):
            detail = "With its pool" * status.deletion.committed
            status.deletion.deleted_at = now()
            status.pool = status.menu = status.replacement = status.hibernation = status.sizing = status.intent = None
            status.other_pools = []
            status.add_entry(mandate.history_entry("deleted", "deleted", detail, now()))

    await release_suspended_jobs(deps, group, resume=False)
    await deps.node_budgets.remove(group.name)
    await deps.groups.edit(group.ref, bury)


async def _foreign(deps: Dependencies, group: Group, pools: list[Pool]) -> list[str]:
    """The adopted ones; and any of its name that someone else made while this group's creation of it failed."""
    hosted, found = (
        bool(pools) and await account_and_pool_spec(deps, group)[0].has_pools(),
        {pool.name: pool for pool in pools},
    )
    ours = (it for it in group.pools if it.name in found)
    return [it.name for it in ours if it.spec.adopt or (hosted and not is_created_by_drover(found[it.name], it))]


async def _await_replacer(deps: Dependencies, group: Group, deadline: datetime) -> None:
    """A change that has recorded its new pool may be creating it now. It stops at its next step."""
    if (replacer := group.status.rollout_operation) and len(await read_pools(deps, group)) < len(group.pools):
        while not await deps.liveness.is_closed(replacer):
            await _pause(
                account_and_pool_spec(deps, group)[0], deadline, f"{replacer} had not stopped by the deadline."
            )


async def _what_remains(account: CloudAccount, name: str) -> Pool | None:
    """A cloud without pools has one of every name."""
    pool = await account.find_pool(name)
    return pool if pool and (pool.live or await account.has_pools()) else None


async def _await_empty(account: CloudAccount, name: str, removal: RemovePoolsInput) -> None:
    while (pool := await account.find_pool(name)) and pool.live and pool.state is not PoolState.DELETING:
        ids = [machine.id for machine in pool.live]
        if set(ids) - set(removal.order.ending):
            cause = f"Pool {name} is not empty after all: it has {join_some(ids)}."
            raise DroverError(Code.DELETE_BLOCKED, cause, "It was not removed. Run this again to release that too.")
        await _pause(account, removal.deadline, f"The cloud had not ended {join_some(ids)} by the deadline.")


async def _remove(account: CloudAccount, name: str, deadline: datetime) -> None:
    if not await account.has_pools():
        return
    await account.write(lambda provider: provider.delete_pool(name))
    while pool := await account.find_pool(name):
        await _pause(account, deadline, f"The cloud had not removed pool {name} by the deadline: it is {pool.state}.")


async def _pause(account: CloudAccount, deadline: datetime, cause: str) -> None:
    if time.time() >= deadline.timestamp():
        raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Look at it in the cloud's console.")
    await account.wait_poll_interval()


def _what_is_left(deps: Dependencies, group: Group) -> list[str]:
    nodes = pluralise(sum(group.selects(node.labels) for node in deps.fleet.nodes), "node")
    left = [f"Pool {pool.name} stays, and its machines are still billed." for pool in group.pools]
    if group.kind is not GroupKind.CUSTOMER:
        left.append(f"Its {nodes} will no longer be {group.kind}, so Drover may drain and recall them.")
    return left
