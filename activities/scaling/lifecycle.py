"""What a delete, a hibernation and a waking share: finding their groups, and being the only one at work on them."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from typing import TypeVar

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, account_and_pool_spec
from activities.common.lookup import read_or_fail_fast
from activities.recovery.explain_refusals import require_own_group
from drover.clouds.cloud_accounts import CloudAccount
from drover.kube.groups import GroupStatusEdit
from drover.kube.snapshot import unknown_group_error
from drover.model.clouds.pools import Pool
from drover.model.common import temporal_names
from drover.model.common.errors import Code, DroverError
from drover.model.common.revisions import groups_revision
from drover.model.common.text import join_some
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.record import Operation
from drover.model.scaling.lifecycle_payloads import FindGroupsInput, TargetGroups
from drover.plan.budgets.slots import require_not_forbidden
from drover.plan.groups.lifecycle import (
    GroupAction,
    require_phase_allows,
    why_not_hibernate,
    why_not_wake,
    with_child_groups,
)
from drover.plan.nodes.preconditions import other_autoscaler

Item = TypeVar("Item")
Answer = TypeVar("Answer")
MAX_CONCURRENCY = 16


class GroupLifecycleActivities(Activities):
    @activity.defn(name="find_groups")
    async def find_groups(self, lookup: FindGroupsInput) -> TargetGroups:
        """One group that is named and does not suit refuses them all."""
        deps = self._deps
        operation = deps.liveness.with_namespace_id(lookup.operation)
        await read_or_fail_fast(deps, deps.groups.refresh)
        require_not_forbidden(lookup.asks, deps.settings.forbid)
        known = {group.name: group for group in sorted(deps.fleet.groups, key=lambda group: group.name)}
        if unknown := [name for name in lookup.groups if name not in known]:
            raise unknown_group_error(unknown[0], list(known))
        errand, chosen = TargetGroups(operation=operation, groups=[]), []
        names = lookup.groups or [name for name, group in known.items() if not group.deleted]
        for group in with_child_groups(deps.fleet, map(known.__getitem__, names)):
            if not (refusal := await self._why_not(group, operation, named=bool(lookup.groups))):
                chosen.append(group.ref)
            elif group.name in lookup.groups:
                raise refusal.to_error()
            elif refusal.code is not Code.NOT_HIBERNATED:
                errand.passed_over.append(f"Passed over: {refusal.cause}")
        if not chosen and operation.type == temporal_names.WAKE_GROUPS:
            raise DroverError(Code.NOT_HIBERNATED, "No group is hibernated.")
        if not chosen:
            raise DroverError(
                Code.NO_CLOUD, f"No group can hibernate. {join_some(errand.passed_over, separator=' ')}".strip()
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
            pools = await read_pools(self._deps, group)
        except DroverError as error:
            return Blocker(code=error.code, cause=f"Group {group.name}: {error.cause}")
        owner = next(filter(None, (other_autoscaler(self._deps.fleet, pool) for pool in pools)), "")
        cause = f"The size of group {group.name} is owned by {owner}."
        return Blocker(code=Code.ANOTHER_AUTOSCALER, cause=cause) if owner else None


def pools_with_account(deps: Dependencies, group: Group) -> list[tuple[CloudAccount, str]]:
    if not group.status.pool:
        return []
    account, _ = account_and_pool_spec(deps, group)
    return [(account, each.name) for each in group.pools]


async def read_pools(deps: Dependencies, group: Group) -> list[Pool]:
    """Those that the cloud still has."""
    found = [await account.find_pool(name) for account, name in pools_with_account(deps, group)]
    return [pool for pool in found if pool]


async def read_groups(deps: Dependencies, errand: TargetGroups) -> list[Group]:
    return await map_concurrently(errand.groups, deps.groups.read)


async def require_phase_available(deps: Dependencies, group: Group, operation: Operation) -> None:
    """Of other deletes, hibernations and wakings. One that was terminated is taken over from."""
    await require_own_group(deps, group)
    owner = group.status.phase_owner
    if owner and owner.key != operation.key and not await deps.liveness.is_closed(owner):
        require_phase_allows(group, GroupAction.RESIZE)


async def enter_phase(deps: Dependencies, seen: Group, operation: Operation, change: GroupStatusEdit) -> Group:
    await require_phase_available(deps, seen, operation)

    def enter(group: Group, status: GroupStatus) -> None:
        if (owner := status.phase_owner) and owner.key == operation.key:
            return
        if owner not in (None, seen.status.phase_owner) or group.deleted:
            require_phase_allows(group, GroupAction.RESIZE)
        change(group, status)
        status.last_target_at = None  # a `scale` that came while this waited is not the newer word

    return await deps.groups.edit(seen.ref, enter)


async def read_owned_groups(deps: Dependencies, operation: Operation) -> list[Group]:
    """Those whose phase is that operation's to end."""
    await deps.groups.refresh()
    return [each for each in deps.fleet.groups if owns_phase(each.status, operation) and not each.unreadable]


def owns_phase(status: GroupStatus, operation: Operation) -> bool:
    return status.phase_owner is not None and status.phase_owner.key == operation.key


async def map_concurrently(
    items: Iterable[Item], work: Callable[[Item], Awaitable[Answer]], at_once: int = MAX_CONCURRENCY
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
