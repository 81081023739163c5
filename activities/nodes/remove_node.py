"""Removes the Node of a machine that was released, whether its own operation sees to that or has ended."""

from activities.common.at_most_once import is_intent_settling
from activities.common.dependencies import Dependencies
from activities.nodes.machine_lookup import read_machine
from drover.kube.kinds import NODES
from drover.model.clouds.pools import MachineState, Pool
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError


async def remove_node(deps: Dependencies, node: Node | None, pool: Pool | None) -> None:
    """`pool` shows that its machine is gone."""
    if node and pool and pool.find_machine(node.provider_id):
        raise DroverError(Code.NODE_GONE, f"{node.name} is now another machine, which was left untouched.")
    if node:
        await deps.cache.client.delete(NODES.path_of(node), uid=node.uid)
        deps.cache.forget(NODES, node)


async def finish_committed_release(deps: Dependencies, node: Node) -> None:
    """Sends nothing. Returns when the Node is removed, or the cloud has shown that it never took the call."""
    intent = node.record.committed_release
    if not (intent and intent.machine):
        return
    account, pool, machine = await read_machine(deps, intent.machine)
    while (
        machine
        and machine.state is not MachineState.TERMINATING
        and not intent.accepted
        and is_intent_settling(intent, account.settings)
    ):
        await account.wait_poll_interval()
        account, pool, machine = await read_machine(deps, intent.machine)
    if machine and (machine.state is MachineState.TERMINATING or is_intent_settling(intent, account.settings)):
        cause = f"The cloud is still ending {machine.id}, so {node.name} stays claimed."
        raise DroverError(Code.MACHINE_TIMED_OUT, cause)
    if machine is None and not (pool and pool.find_machine(node.provider_id)):
        await remove_node(deps, node, pool)
