"""The machine behind a node."""

import asyncio
from contextlib import suppress

from activities.common.dependencies import Dependencies, account_and_pool_spec
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.clouds.pools import Machine, MachineState, Pool
from drover.model.cluster.objects import Node
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence
from drover.model.groups.status import Group
from drover.model.nodes.record import MachineRef
from drover.plan.nodes.preconditions import other_autoscaler

_HAZARDS_SECONDS = 15


async def find_machine(deps: Dependencies, node: Node) -> tuple[Group, Pool, MachineRef]:
    if (group := deps.fleet.group_with_pool(node)) is None:
        way_out = "`drover apply` a group that adopts its pool."
        raise DroverError(
            Code.NO_MACHINE, f"{node.name} is in no group with a pool, so its machine is unknown.", way_out
        )
    group = await deps.groups.read(group.ref)
    account, pool = await _pool_behind(deps, group, node)
    machine = pool.find_machine(node.provider_id)
    if machine is None or machine.state is MachineState.TERMINATING:
        cause = f"Pool {pool.name} has no machine behind {node.name} ({node.provider_id or 'it has no provider id'})."
        raise DroverError(Code.NO_MACHINE, cause, f"If the machine is gone, `kubectl delete node {node.name}`.")
    return group, pool, MachineRef(account=account.name, pool=pool.name, id=machine.id)


async def read_machine(deps: Dependencies, ref: MachineRef) -> tuple[CloudAccount, Pool | None, Machine | None]:
    """That very machine, and not one that has its name now."""
    account = deps.clouds.choose_account(ref.account)
    pool = await account.find_pool(ref.pool)
    return account, pool, next((each for each in pool.machines if each.id == ref.id), None) if pool else None


async def cloud_hazard_warnings(deps: Dependencies, node: Node) -> list[str]:
    """What the cloud could still do to the node. Only a warning, so a cloud that does not answer fails nothing."""
    if (group := deps.fleet.group_with_pool(node)) is None:
        return []
    with suppress(DroverError, TimeoutError):
        async with asyncio.timeout(_HAZARDS_SECONDS):
            account, pool = await _pool_behind(deps, group, node)
            traits = await account.traits()
            found = [f"{as_sentence(each.cause)} {each.way_out}" for each in pool.hazards] + [traits.unavoidable_hazard]
            found += [
                f"Its pool's size is owned by {owner}." for owner in [other_autoscaler(deps.fleet, pool)] if owner
            ]
            found += ["It is a Spot machine."] * (pool.capacity is Capacity.SPOT)
            found += ["Its Capacity Block will end."] * (pool.capacity is Capacity.CAPACITY_BLOCK)
            return [f"The cloud could still take {node.name}. {each}" for each in found if each]
    return [f"The cloud could not be asked whether it might take {node.name}: see `drover doctor`."]


async def _pool_behind(deps: Dependencies, group: Group, node: Node) -> tuple[CloudAccount, Pool]:
    account, wanted = account_and_pool_spec(deps, group)
    return account, await account.require_pool((group.pool_for_labels(node.labels) or wanted).name)
