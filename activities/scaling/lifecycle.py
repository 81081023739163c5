"""What a delete, a hibernation and a waking share: finding their groups, and being the only one at work on them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from temporalio import activity

from activities.common.context import Tools, pool_of
from activities.common.lookup import promptly
from activities.recovery.explain_refusals import require_group_is_ours
from drover.clouds.access import CloudAccount
from drover.kube.groups import Change
from drover.kube.snapshot import unknown_group
from drover.model.clouds.pools import Pool
from drover.model.common import temporal_names
from drover.model.common.errors import Code, DroverError
from drover.model.common.revisions import groups_revision
from drover.model.common.text import some
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.record import Operation
from drover.model.scaling.lifecycle_payloads import Errand, GroupsLookup
from drover.plan.budgets.slots import require_permitted
from drover.plan.groups.lifecycle import Wish, require_unfrozen, why_not_hibernate, why_not_wake, with_parts
from drover.plan.nodes.preconditions import other_autoscaler

Item = TypeVar("Item")
Answer = TypeVar("Answer")
AT_ONCE = 16


class GroupsFinding:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="find_groups")
    async def find_groups(self, lookup: GroupsLookup) -> Errand:
        """One group that is named and does not suit refuses them all."""
        tools = self._tools
        operation = tools.liveness.as_ours(lookup.operation)
        await promptly(tools, tools.groups.refresh)
        require_permitted(lookup.asks, tools.settings.forbid)
        known = {group.name: group for group in sorted(tools.fleet.groups, key=lambda group: group.name)}
        if unknown := [name for name in lookup.groups if name not in known]:
            raise unknown_group(unknown[0], list(known))
        errand, chosen = Errand(operation=operation, groups=[]), []
        names = lookup.groups or [name for name, group in known.items() if not group.deleted]
        for group in with_parts(tools.fleet, map(known.__getitem__, names)):
            if not (refusal := await self._why_not(group, operation, named=bool(lookup.groups))):
                chosen.append(group.ref)
            elif group.name in lookup.groups:
                raise refusal.error()
            elif refusal.code is not Code.NOT_HIBERNATED:
                errand.passed_over.append(f"Passed over: {refusal.cause}")
        if not chosen and operation.type == temporal_names.WAKE_GROUPS:
            raise DroverError(Code.NOT_HIBERNATED, "No group is hibernated.")
        if not chosen:
            raise DroverError(
                Code.NO_CLOUD, f"No group can hibernate. {some(errand.passed_over, separator=' ')}".strip()
            )
        return errand.model_copy(update={"groups": chosen, "revision": groups_revision(known[name] for name in names)})

    async def _why_not(self, group: Group, operation: Operation, *, named: bool) -> Blocker | None:
        if operation.type == temporal_names.DELETE_GROUP:
            return None
        if operation.type == temporal_names.WAKE_GROUPS:
            return why_not_wake(group)
        if (refusal := why_not_hibernate(group)) or named:  # the plan asks a named one's cloud
            return refusal
        try:
            pools = await read_pools(self._tools, group)
        except DroverError as error:
            return Blocker(code=error.code, cause=f"Group {group.name}: {error.cause}")
        owner = next(filter(None, (other_autoscaler(self._tools.fleet, pool) for pool in pools)), "")
        cause = f"The size of group {group.name} is owned by {owner}."
        return Blocker(code=Code.ANOTHER_AUTOSCALER, cause=cause) if owner else None


def pool_names(tools: Tools, group: Group) -> list[tuple[CloudAccount, str]]:
    if not group.status.pool:
        return []
    account, _ = pool_of(tools, group)
    return [(account, each.name) for each in group.pools]


async def read_pools(tools: Tools, group: Group) -> list[Pool]:
    """Those that the cloud still has."""
    found = [await account.find_pool(name) for account, name in pool_names(tools, group)]
    return [pool for pool in found if pool]


async def read_groups(tools: Tools, errand: Errand) -> list[Group]:
    return await for_each(errand.groups, tools.groups.read)


async def require_free(tools: Tools, group: Group, operation: Operation) -> None:
    """Of other deletes, hibernations and wakings. One that was terminated is taken over from."""
    await require_group_is_ours(tools, group)
    owner = group.status.phase_owner
    if owner and owner.key != operation.key and not await tools.liveness.is_closed(owner):
        require_unfrozen(group, Wish.RESIZE)


async def enter_phase(tools: Tools, seen: Group, operation: Operation, change: Change) -> Group:
    await require_free(tools, seen, operation)

    def enter(group: Group, status: GroupStatus) -> None:
        if (owner := status.phase_owner) and owner.key == operation.key:
            return
        if owner not in (None, seen.status.phase_owner) or group.deleted:
            require_unfrozen(group, Wish.RESIZE)
        change(group, status)
        status.last_target_at = None  # a `scale` that came while this waited is not the newer word

    return await tools.groups.edit(seen.ref, enter)


async def own_groups(tools: Tools, operation: Operation) -> list[Group]:
    """Those whose phase is that operation's to end."""
    await tools.groups.refresh()
    return [each for each in tools.fleet.groups if owns(each.status, operation) and not each.unreadable]


def owns(status: GroupStatus, operation: Operation) -> bool:
    return status.phase_owner is not None and status.phase_owner.key == operation.key


async def for_each(
    items: Iterable[Item], work: Callable[[Item], Awaitable[Answer]], at_once: int = AT_ONCE
) -> list[Answer]:
    """All have ended before any failure is raised, so that no write lands after an undo."""
    turn = asyncio.Semaphore(at_once)

    async def one(item: Item) -> Answer:
        async with turn:
            return await work(item)

    answers: list[Answer] = []
    for answer in await asyncio.gather(*map(one, items), return_exceptions=True):
        if isinstance(answer, BaseException):
            raise answer
        answers.append(answer)
    return answers
