"""Gives one named machine back to its cloud, once."""

import asyncio
import time
from uuid import uuid4

from temporalio import activity

from activities.budgets.slots import free_slot
from activities.common.at_most_once import is_settling, on_node, send_once, token_after
from activities.common.context import Tools, before_any_change, giving_up, now
from activities.drain.admit import make_plan
from activities.groups.pools import counted_with
from activities.nodes.machine_lookup import find_machine, read_machine
from activities.nodes.remove_node import remove_node
from drover.kube.kinds import NODES
from drover.model.autoscaling.payloads import AUTOSCALER
from drover.model.clouds.pools import CloudError, Machine, MachineState, Pool
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import count, some
from drover.model.drain.payloads import DrainOrder
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.payloads import MachineStep
from drover.model.nodes.record import Deed, Intent, MachineRef
from drover.plan.autoscaling.scopes import owner_of, why_kept_as_it_is
from drover.plan.groups.permissions import require_allowed
from drover.plan.nodes.data_loss import why_not_end
from drover.plan.nodes.preconditions import leaving, not_idle, require_may_go_on, require_own_size, why_kept

_BINDINGS_SETTLE_SECONDS = 2  # the scheduler may bind a pod that it placed just before the cordon


class Releasing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="check_release")
    async def check_release(self, order: DrainOrder) -> MachineRef:
        """Every refusal that needs no drain plan. Pins the machine."""
        tools = self._tools
        with before_any_change(tools, order.target):
            node = await tools.nodes.read(order.target.node)
            if refusal := why_kept(node, order) or why_not_end(tools.fleet, node, order.allow):
                raise refusal.error()
            group, pool, machine = await find_machine(tools, node)
            require_own_size(tools.fleet, pool)
            if _gives_back(order) or (whole := await counted_with(tools, group, pool, machine.id)) is None:
                return machine
            others = [each for each in leaving(tools.fleet, whole) if each.name != node.name]
            if len(whole.live) - len(others) <= group.floor and not (await make_plan(tools, order)).buys_a_node:
                raise _at_minimum(group)
            return machine

    @activity.defn(name="release_machine")
    async def release_machine(self, step: MachineStep) -> None:
        """Returns when the cloud no longer has the machine, and the cluster no longer has its Node."""
        tools, target = self._tools, step.order.target
        intent, node_seen_at, sent = None, time.time(), False
        with giving_up(step.order.deadline):
            while True:
                found = await tools.cache.read(NODES, "", target.node.name)
                node = found if found and found.is_machine(target.node) else None
                if node:  # a cloud's controller may remove it, and the intent with it, before its lists say why
                    intent, node_seen_at = node.record.intent, time.time()
                account, pool, machine = await read_machine(tools, step.machine)
                if pool is None or machine is None:
                    break
                pause = account.settings.poll.total_seconds()
                if time.time() >= step.order.deadline.timestamp():
                    cause = f"The cloud had not ended {machine.id} by the deadline: it is {machine.state}."
                    raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Look at it in the cloud's console.")
                if machine.state is not MachineState.TERMINATING and not is_settling(intent, account.settings):
                    patience = account.settings.reboot_settle if sent else account.settings.settle
                    if node:
                        pause = await self._send(step, node, pool, machine) or 0
                        node_seen_at, sent = time.time(), True  # the Node may go before its intent is read back
                    elif time.time() > node_seen_at + patience.total_seconds():
                        cause = (
                            f"{target.node.name} has left the cluster, and its machine {machine.id} is still billed."
                        )
                        raise DroverError(Code.NODE_GONE, cause, "Scaling its group down releases it.")
                await asyncio.sleep(pause)
            if node and not node.record.committed_release:
                raise DroverError(
                    Code.NODE_GONE, f"The machine that was behind {node.name} is gone, and not by this release."
                )
            await remove_node(tools, node, pool)
        await self._close(step)

    async def _send(self, step: MachineStep, node: Node, pool: Pool, machine: Machine) -> float | None:
        """Returns how long to wait, if the cloud says to."""
        tools, order, seen = self._tools, step.order, node.record.intent
        require_may_go_on(node, order)
        assert node.record.claim
        await asyncio.sleep(node.record.claim.since.timestamp() + _BINDINGS_SETTLE_SECONDS - time.time())
        await asyncio.gather(tools.cache.read_pods_on(node.name), tools.groups.refresh())
        tools.cache.require_current()  # its volumes are known only from the watch
        owner = tools.fleet.group_with_pool(node)
        whole = await counted_with(tools, owner, pool, machine.id) if owner else pool

        def check(now: Node) -> None:
            require_may_go_on(now, order)
            require_allowed(tools.fleet.group_of(now), temporal_names.RELEASE_NODE, now.name)
            if order.idle_only and (refusal := not_idle(tools.fleet, now) or _not_the_autoscalers(tools, now, order)):
                raise refusal.error()
            if not now.silent and (occupants := tools.fleet.keeps_occupied(now.name)):
                cause = f"{now.name} is not empty after all: {some(occupants)}."
                raise DroverError(Code.NODE_NOT_EMPTY, cause, "It was not released. Run this again to move that too.")
            if refusal := why_not_end(tools.fleet, now, order.allow):
                raise refusal.error()
            if whole is None or _gives_back(order):
                return
            sent = [
                each for each in leaving(tools.fleet, whole) if each.record.committed_release and each.uid != now.uid
            ]
            staying = len(whole.live) - len(sent) - 1
            for group in tools.fleet.groups_of(now):
                if group.status.pool and staying < group.floor:
                    raise _at_minimum(group)
            if order.down_to is not None and staying < order.down_to:
                raise DroverError(Code.GROUP_AT_MINIMUM, f"Its group is down to {order.down_to} without {now.name}.")

        account, token = tools.clouds.choose(step.machine.account), token_after(seen) or str(uuid4())
        intent = Intent(deed=Deed.RELEASE, operation=order.target.operation, token=token, machine=step.machine)
        try:
            await send_once(
                tools,
                on_node(tools, node.ref, check),
                seen,
                intent,
                lambda: account.send(lambda provider: provider.release(pool, machine, token)),
            )
        except CloudError as error:
            if not error.transient:
                raise
            return max(error.retry_after, account.settings.poll.total_seconds())
        return None

    async def _close(self, step: MachineStep) -> None:
        tools, target = self._tools, step.order.target
        await asyncio.gather(tools.ledger.cancel(target.operation), free_slot(tools, target.operation))
        detail = ": ".join(filter(None, [f"{target.node.name} ({step.machine.id})", target.reason]))

        def note(_: Group, status: GroupStatus) -> None:
            status.note(target.entry("released", "released", detail, now()))

        if (group := tools.fleet.groups.get(target.node.group)) and not group.unreadable:
            await tools.groups.edit(group.ref, note)  # the Node's own history has gone with it


def _gives_back(order: DrainOrder) -> bool:
    """A purchase that is undone: the minimum is no reason to pay for a machine that never served."""
    return order.idle_only and order.target.by == AUTOSCALER and not order.automatic


def _not_the_autoscalers(tools: Tools, node: Node, order: DrainOrder) -> Blocker | None:
    """Someone may have turned autoscaling off, or begun to change the group, since the node was chosen."""
    group = tools.fleet.group_of(node)
    if order.target.by != AUTOSCALER or not order.automatic or not group:
        return None
    owner = owner_of(tools.fleet, group)
    why = why_kept_as_it_is(owner, group) if owner else f"Group {group.name} is no longer autoscaled"
    return Blocker(code=Code.GROUP_BUSY, cause=f"{why}, so {node.name} stays.") if why else None


def _at_minimum(group: Group) -> DroverError:
    cause = f"Group {group.name} would fall below its `minNodes` of {count(group.spec.min_nodes, 'node')}."
    return DroverError(Code.GROUP_AT_MINIMUM, cause, "Scale it up first, or apply a lower `minNodes`.")
