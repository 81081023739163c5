"""Changes a pool and its nodes in place. The group's status says what is due before any call is sent."""

import asyncio
import time
from datetime import datetime
from functools import partial

from temporalio import activity

from activities.common.context import Tools, giving_up, pool_of
from drover.clouds.access import CloudAccount
from drover.model.clouds.pools import Machine, PoolSpec, PoolState
from drover.model.cluster.objects import Node
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.groups.payloads import Building
from drover.model.groups.status import Group, GroupStatus
from drover.plan.groups.diff import kept_by_drover
from drover.plan.groups.labels_and_taints import marks_due
from drover.plan.groups.lifecycle import Wish, require_unfrozen

_NODES_AT_ONCE = 16
_TAGGED_A_CALL = 50
_MOST_CALLS = 12  # far more than any change needs


class Updating:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="update_in_place")
    async def update_in_place(self, building: Building) -> None:
        """The cloud first, as a hosted service puts its pool's labels and taints back on a node that lacks them."""
        tools = self._tools
        with giving_up(building.deadline):
            group = await tools.groups.read(building.target.group)
            require_unfrozen(group, Wish.CHANGE)
            account, wanted = pool_of(tools, group)
            if not wanted.outdated:
                return
            await tell_cloud(account, kept_by_drover(wanted) if group.status.replacer else wanted, building.deadline)
            if wanted.template_tags is not None:
                await tag_machines(account, wanted, (await account.pool(wanted.name)).live)
            await mark_nodes(tools, group, in_place=True)
            if not await account.has_pools():
                await self._await_launched(group, building.deadline)
                await mark_nodes(tools, group, in_place=True)

            def settle(_: Group, status: GroupStatus) -> None:
                if status.pool and status.pool == group.status.pool:
                    status.pool.outdated = None

            await tools.groups.edit(group.ref, settle)

    async def _await_launched(self, group: Group, deadline: datetime) -> None:
        """With no service to do it, a machine that was launched a moment ago joins with what it was told then."""
        tools = self._tools
        account, wanted = pool_of(tools, group)
        booting = {each.provider_id.lower() for each in (await account.pool(wanted.name)).live}
        while booting - tools.fleet.by_provider_id().keys() and time.time() < deadline.timestamp():
            status = (await tools.groups.read(group.ref)).status
            if not (status.sizing or status.autoscaler.purchases):
                return
            await account.until_next_poll()


async def tell_cloud(account: CloudAccount, wanted: PoolSpec, deadline: datetime) -> None:
    answers: list[bool] = []
    while len(answers) < _MOST_CALLS:
        pool = await account.pool(wanted.name)
        if pool.state is PoolState.READY:
            await account.send(lambda provider: answers.append(provider.update_pool(wanted, pool)))  # noqa: B023
            if answers[-1]:
                return
        elif time.time() >= deadline.timestamp() or pool.state in (PoolState.FAILED, PoolState.DELETING):
            raise DroverError(Code.CLOUD_REFUSED, f"Pool {pool.name} did not take the change: it is {pool.state}.")
        await account.until_next_poll()
    cause = f"The cloud accepts the change to pool {wanted.name}, and does not keep it."
    raise DroverError(Code.CLOUD_REFUSED, cause, "Its console says why; or something else changes the pool back.")


async def tag_machines(account: CloudAccount, wanted: PoolSpec, machines: list[Machine]) -> None:
    for start in range(0, len(machines), _TAGGED_A_CALL):
        some = machines[start : start + _TAGGED_A_CALL]
        await account.send(lambda provider: provider.tag_machines(wanted, some))  # noqa: B023


async def mark_nodes(tools: Tools, group: Group, *, in_place: bool = False) -> None:
    """But those that a stricter group has."""
    tools.cache.require_current()
    due, turn = partial(marks_due, group, in_place=in_place), asyncio.Semaphore(_NODES_AT_ONCE)
    own = (it for it in tools.fleet.nodes if group.selects(it.labels) and tools.fleet.kind_of(it) is GroupKind.CUSTOMER)

    async def mark(node: Node) -> None:
        async with turn:
            await tools.nodes.mark(node, due)

    await asyncio.gather(*map(mark, [node for node in own if due(node) != (node.labels, list(node.taints))]))
