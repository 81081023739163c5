"""Plans a manifest, records its group, and creates its pool."""

import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from uuid import UUID, uuid5

from temporalio import activity

from activities.common.context import Tools, before_any_change, giving_up, now, pool_of
from activities.groups.plan_update import why_busy
from activities.recovery.restore_group import plan_manifest
from activities.scaling.resize_lock import give_up_sizing, require_sizing, wind_down
from drover.clouds.access import CloudAccount
from drover.model.clouds.pools import CloudError, Outcome, Pool, PoolSpec, PoolState
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import count, sentence
from drover.model.groups.payloads import Application, Building, GroupNote, GroupStep, Proposal
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.status import Group, GroupRef, GroupStatus, Sizing
from drover.plan.groups.diff import basis_of, in_words
from drover.plan.groups.lifecycle import Wish, require_unfrozen
from drover.plan.groups.validation import judge_changes

_NOTED = {ApplyAction.ADOPT: "adopted", ApplyAction.SELECT: "selected", ApplyAction.UPDATE: "updated"}


class Applying:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="plan_group")
    async def plan_group(self, proposal: Proposal) -> GroupPlan:
        with before_any_change(self._tools, proposal.target):
            ref = proposal.target.group
            _require_same_group(await self._tools.groups.find(ref.name), ref)
            return await plan_manifest(self._tools, proposal)

    @activity.defn(name="record_group")
    async def record_group(self, application: Application) -> GroupRef:
        """The object comes before the pool, so that whatever happens there is no pool that nothing records."""
        tools, target, plan = self._tools, application.target, application.plan
        detail = "; ".join(filter(None, [in_words(plan.changes), target.reason]))
        entry = target.entry("applied", _NOTED.get(plan.action, "created" if plan.menu else "creating"), detail, now())
        known = await tools.groups.find(plan.group)
        _require_same_group(known, target.group)
        if known and known.deleted:  # the new group is another object, with a UID and a history of its own
            await tools.groups.delete(known)
            known = None
        if known and (refusal := await why_busy(tools, known)):
            raise refusal.error()
        earlier = known.status.sizing if known else None
        stale = earlier if earlier and await tools.liveness.is_closed(earlier.operation) else None

        def record(group: Group | None, status: GroupStatus) -> None:
            if status.has_entry(entry.key):
                return
            if group:
                require_unfrozen(group, Wish.CHANGE)
            raced = (
                group
                and status.applied
                and (plan.basis != basis_of(group) or judge_changes(group, application.spec)[1])
            )
            first = plan.action in (ApplyAction.CREATE, ApplyAction.ADOPT, ApplyAction.SELECT)
            if raced or (first and status.applied) or (plan.builds and status.sizing not in (None, stale)):
                other = status.sizing.operation if status.sizing else "another `apply`"
                raise DroverError(Code.GROUP_BUSY, f"Group {plan.group} is being changed by {other}.", "Try again.")
            status.applied, status.provider, status.pool = application.spec, plan.provider, plan.pool
            status.node_selector, status.taints, status.price_note = plan.node_selector, plan.taints, plan.price_note
            status.complete, status.menu = not plan.builds, plan.menu
            if plan.builds:
                status.sizing = Sizing(operation=target.operation, target=plan.nodes)
            status.note(entry)

        if application.spec.part_of:  # or a GPU pool's delete could miss this part
            require_unfrozen(await tools.groups.named(application.spec.part_of), Wish.CHANGE)
        if known is None:
            record(None, status := GroupStatus())
            if created := await tools.groups.create(plan.group, application.spec, status):
                return created.ref
        return (await tools.groups.edit(GroupRef(name=plan.group), record, application.spec)).ref

    @activity.defn(name="create_pool")
    async def create_pool(self, building: Building) -> None:
        """Returns once the pool is ready for use. A cloud makes one pool of a name, so a repeat is safe."""
        tools, target = self._tools, building.target

        async def wanted() -> tuple[CloudAccount, PoolSpec]:
            return pool_of(tools, require_sizing(await tools.groups.read(target.group), target.operation))

        await build_pool(tools, wanted, str(uuid5(UUID(target.group.uid), "create")), building.deadline)

    @activity.defn(name="complete_group")
    async def complete_group(self, step: GroupStep) -> None:
        tools, target = self._tools, step.target
        account, wanted = pool_of(tools, await tools.groups.read(target.group))
        pool = await account.pool(wanted.name)

        def complete(_: Group, status: GroupStatus) -> None:
            status.complete = True
            status.taints += [each for each in pool.taints if each not in status.taints]
            give_up_sizing(status, target.operation)
            status.note(target.entry("created", "created", f"With {count(len(pool.live), 'machine')}", now()))

        await tools.groups.edit(target.group, complete)

    @activity.defn(name="undo_group")
    async def undo_group(self, note: GroupNote) -> str:
        """A pool that has no machine is deleted, with its group. Machines are hard to buy, and stay. Says which."""
        tools, target = self._tools, note.target
        group = await tools.groups.find(target.group.name)
        if group is None or group.uid != target.group.uid:
            return "Nothing is left of the group."
        if not group.status.has_turn(target.operation):
            return ""
        account, wanted = pool_of(tools, group)
        with giving_up(after=tools.settings.give_up_after):
            pool = await wind_down(tools, group, target.operation)
            hosted = await account.has_pools()
            theirs = pool is not None and hosted and not is_ours(pool, wanted)
            if pool and pool.live and not theirs:
                if pool.state is PoolState.READY:
                    await account.send(lambda provider: provider.finish_pool(wanted, pool))
                await tools.groups.edit(target.group, lambda _, status: _leave(status, note))
                return "The group stays, with the machines that it has: `drover apply` again finishes it."
            if not theirs:
                await account.send(lambda provider: provider.delete_pool(wanted.name))
                while hosted and await account.find_pool(wanted.name):
                    await account.until_next_poll()
        await tools.groups.delete(group)
        return "Nothing is left of the group."


async def build_pool(
    tools: Tools, read_wanted: Callable[[], Awaitable[tuple[CloudAccount, PoolSpec]]], token: str, deadline: datetime
) -> None:
    """`read_wanted` raises if the operation may no longer go on."""
    with giving_up(deadline):
        while True:
            account, wanted = await read_wanted()
            pool = await account.find_pool(wanted.name)
            if pool is None:
                await tools.halt.require_running()
                await account.send(lambda provider: provider.create_pool(wanted, token))  # noqa: B023
            elif await account.has_pools() and not is_ours(pool, wanted):
                cause = f"Someone else has just made a pool named {wanted.name}, which was left untouched."
                raise DroverError(Code.POOL_EXISTS, cause, "Choose another name.")
            elif pool.state is PoolState.READY:
                await account.send(lambda provider: provider.finish_pool(wanted, pool))  # noqa: B023
                return
            elif pool.state in (PoolState.FAILED, PoolState.DELETING):
                raise _failure(pool)
            if time.time() >= deadline.timestamp():
                raise _failure(pool) if pool else DroverError(Code.CLOUD_UNAVAILABLE, "The pool never appeared.")
            await account.until_next_poll()


def _require_same_group(group: Group | None, ref: GroupRef) -> None:
    """A change that was asked of one group neither brings it back nor goes to another that has taken its name."""
    if ref.uid and (group is None or group.deleted or group.uid != ref.uid):
        cause = f"Group {ref.name} has been deleted since this change to it was asked for."
        raise DroverError(Code.GROUP_DELETED, cause, "Nothing was changed. Ask again if it is still wanted.")


def _leave(status: GroupStatus, note: GroupNote) -> None:
    give_up_sizing(status, note.target.operation)
    status.note(note.target.entry(note.action, note.action, note.detail, now()))


def is_ours(pool: Pool, wanted: PoolSpec) -> bool:
    return pool.labels.get(marks.GROUP) == wanted.group


def _failure(pool: Pool) -> DroverError:
    if failure := next((each for each in reversed(pool.failures) if each.outcome is not Outcome.RETRY), None):
        return CloudError(failure.outcome, f"The cloud could not create pool {pool.name}: {sentence(failure.cause)}")
    return DroverError(Code.CLOUD_REFUSED, f"Pool {pool.name} did not become ready: it is {pool.state}.")
