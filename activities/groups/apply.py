"""Plans a manifest, records its group, and creates its pool."""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from uuid import UUID, uuid5

from temporalio import activity

from activities.common.dependencies import (
    Activities,
    Dependencies,
    account_and_pool_spec,
    limit_preflight_retries,
    limit_retries,
    now,
)
from activities.groups.plan_update import running_rollout_blocker
from activities.recovery.restore_group import plan_manifest
from activities.scaling.resize_lock import release_resize_lock, require_resize_lock, withdraw_open_requests
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.clouds.pools import CloudError, CloudErrorKind, Pool, PoolSpec, PoolState
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence, pluralise
from drover.model.groups.payloads import ApplyPlanInput, GroupHistoryInput, GroupInput, PlanGroupInput, PoolChangeInput
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.status import Group, GroupRef, GroupStatus, ResizeLock
from drover.plan.groups.diff import describe_changes, group_fingerprint
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.groups.validation import check_changes

_NOTED = {ApplyAction.ADOPT: "adopted", ApplyAction.SELECT: "selected", ApplyAction.UPDATE: "updated"}


class ApplyActivities(Activities):
    @activity.defn(name="plan_group")
    async def plan_group(self, proposal: PlanGroupInput) -> GroupPlan:
        with limit_preflight_retries(self._deps, proposal.target):
            ref = proposal.target.group
            _require_same_group(await self._deps.groups.find(ref.name), ref)
            return await plan_manifest(self._deps, proposal)

    @activity.defn(name="record_group")
    async def record_group(self, application: ApplyPlanInput) -> GroupRef:
        """The object comes before the pool, so that whatever happens there is no pool that nothing records."""
        deps, target, plan = self._deps, application.target, application.plan
        detail = "; ".join(filter(None, [describe_changes(plan.changes), target.reason]))
        entry = target.history_entry(
            "applied", _NOTED.get(plan.action, "created" if plan.menu else "creating"), detail, now()
        )
        known = await deps.groups.find(plan.group)
        _require_same_group(known, target.group)
        if known and known.deleted:  # the new group is another object, with a UID and a history of its own
            await deps.groups.delete(known)
            known = None
        if known and (refusal := await running_rollout_blocker(deps, known)):
            raise refusal.to_error()
        earlier = known.status.sizing if known else None
        stale = earlier if earlier and await deps.liveness.is_closed(earlier.operation) else None

        def record(group: Group | None, status: GroupStatus) -> None:
            if status.has_entry(entry.key):
                return
            if group:
                require_phase_allows(group, GroupAction.CHANGE)
            raced = (
                group
                and status.applied
                and (plan.basis != group_fingerprint(group) or check_changes(group, application.spec)[1])
            )
            first = plan.action in (ApplyAction.CREATE, ApplyAction.ADOPT, ApplyAction.SELECT)
            if raced or (first and status.applied) or (plan.creates_pool and status.sizing not in (None, stale)):
                other = status.sizing.operation if status.sizing else "another `apply`"
                raise DroverError(Code.GROUP_BUSY, f"Group {plan.group} is being changed by {other}.", "Try again.")
            status.applied, status.provider, status.pool = application.spec, plan.provider, plan.pool
            status.node_selector, status.taints, status.price_note = plan.node_selector, plan.taints, plan.price_note
            status.complete, status.menu = not plan.creates_pool, plan.menu
            if plan.creates_pool:
                status.sizing = ResizeLock(operation=target.operation, target=plan.nodes)
            status.add_entry(entry)

        if application.spec.part_of:  # or a GPU pool's delete could miss this part
            require_phase_allows(await deps.groups.read_by_name(application.spec.part_of), GroupAction.CHANGE)
        if known is None:
            record(None, status := GroupStatus())
            if created := await deps.groups.create(plan.group, application.spec, status):
                return created.ref
        return (await deps.groups.edit(GroupRef(name=plan.group), record, application.spec)).ref

    @activity.defn(name="create_pool")
    async def create_pool(self, building: PoolChangeInput) -> None:
        """Returns once the pool is ready for use. A cloud makes one pool of a name, so a repeat is safe."""
        deps, target = self._deps, building.target

        async def wanted() -> tuple[CloudAccount, PoolSpec]:
            return account_and_pool_spec(
                deps, require_resize_lock(await deps.groups.read(target.group), target.operation)
            )

        await ensure_pool_ready(deps, wanted, str(uuid5(UUID(target.group.uid), "create")), building.deadline)

    @activity.defn(name="complete_group")
    async def complete_group(self, step: GroupInput) -> None:
        deps, target = self._deps, step.target
        account, wanted = account_and_pool_spec(deps, await deps.groups.read(target.group))
        pool = await account.require_pool(wanted.name)

        def complete(_: Group, status: GroupStatus) -> None:
            status.complete = True
            status.taints += [each for each in pool.taints if each not in status.taints]
            release_resize_lock(status, target.operation)
            status.add_entry(
                target.history_entry("created", "created", f"With {pluralise(len(pool.live), 'machine')}", now())
            )

        await deps.groups.edit(target.group, complete)

    @activity.defn(name="undo_group")
    async def undo_group(self, note: GroupHistoryInput) -> str:
        """A pool that has no machine is deleted, with its group. Machines are hard to buy, and stay. Says which."""
        deps, target = self._deps, note.target
        group = await deps.groups.find(target.group.name)
        if group is None or group.uid != target.group.uid:
            return "Nothing is left of the group."
        if not group.status.is_locked_by(target.operation):
            return ""
        account, wanted = account_and_pool_spec(deps, group)
        with limit_retries(after=deps.settings.give_up_after):
            pool = await withdraw_open_requests(deps, group, target.operation)
            hosted = await account.has_pools()
            theirs = pool is not None and hosted and not is_created_by_drover(pool, wanted)
            if pool and pool.live and not theirs:
                if pool.state is PoolState.READY:
                    await account.write(lambda provider: provider.finish_pool(wanted, pool))
                await deps.groups.edit(target.group, lambda _, status: _leave(status, note))
                return "The group stays, with the machines that it has: `drover apply` again finishes it."
            if not theirs:
                await account.write(lambda provider: provider.delete_pool(wanted.name))
                while hosted and await account.find_pool(wanted.name):
                    await account.wait_poll_interval()
        await deps.groups.delete(group)
        return "Nothing is left of the group."


async def ensure_pool_ready(
    deps: Dependencies,
    read_wanted: Callable[[], Awaitable[tuple[CloudAccount, PoolSpec]]],
    token: str,
    deadline: datetime,
) -> None:
    """`read_wanted` raises if the operation may no longer go on."""
    with limit_retries(deadline):
        while True:
            account, wanted = await read_wanted()
            pool = await account.find_pool(wanted.name)
            if pool is None:
                await deps.halt.require_not_halted()
                await account.write(lambda provider: provider.create_pool(wanted, token))  # noqa: B023
            elif await account.has_pools() and not is_created_by_drover(pool, wanted):
                cause = f"Someone else has just made a pool named {wanted.name}, which was left untouched."
                raise DroverError(Code.POOL_EXISTS, cause, "Choose another name.")
            elif pool.state is PoolState.READY:
                await account.write(lambda provider: provider.finish_pool(wanted, pool))  # noqa: B023
                return
            elif pool.state in (PoolState.FAILED, PoolState.DELETING):
                raise _failure(pool)
            if time.time() >= deadline.timestamp():
                raise _failure(pool) if pool else DroverError(Code.CLOUD_UNAVAILABLE, "The pool never appeared.")
            await account.wait_poll_interval()


def _require_same_group(group: Group | None, ref: GroupRef) -> None:
    """A change that was asked of one group neither brings it back nor goes to another that has taken its name."""
    if ref.uid and (group is None or group.deleted or group.uid != ref.uid):
        cause = f"Group {ref.name} has been deleted since this change to it was asked for."
        raise DroverError(Code.GROUP_DELETED, cause, "Nothing was changed. Ask again if it is still wanted.")


def _leave(status: GroupStatus, note: GroupHistoryInput) -> None:
    release_resize_lock(status, note.target.operation)
    status.add_entry(note.target.history_entry(note.action, note.action, note.detail, now()))


def is_created_by_drover(pool: Pool, wanted: PoolSpec) -> bool:
    return pool.labels.get(marks.GROUP) == wanted.group


def _failure(pool: Pool) -> DroverError:
    if failure := next((each for each in reversed(pool.failures) if each.outcome is not CloudErrorKind.RETRY), None):
        return CloudError(failure.outcome, f"The cloud could not create pool {pool.name}: {as_sentence(failure.cause)}")
    return DroverError(Code.CLOUD_REFUSED, f"Pool {pool.name} did not become ready: it is {pool.state}.")
