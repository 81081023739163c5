"""Gives one named machine back to its cloud, once."""

import asyncio
import time
from uuid import uuid4

from temporalio import activity

from activities.budgets.slots import free_slot
from activities.common.at_most_once import is_intent_settling, node_intent_swap, reusable_token, send_once
from activities.common.dependencies import Activities, Dependencies, limit_preflight_retries, limit_retries, now
from activities.drain.admit import plan_live_drain
from activities.groups.pools import pool_for_minimum_check
from activities.nodes.machine_lookup import find_machine, read_machine
from activities.nodes.remove_node import remove_node
from drover.kube.kinds import NODES
from drover.model.autoscaling.payloads import AUTOSCALER_ACTOR
from drover.model.clouds.pools import CloudError, Machine, MachineState, Pool
from drover.model.cluster.objects import Node
from drover.model.common import temporal_names
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group, GroupStatus
from drover.model.nodes.payloads import MachineInput
from drover.model.nodes.record import CloudAction, Intent, MachineRef
from drover.plan.autoscaling.scopes import autoscaling_owner, why_scale_down_paused
from drover.plan.groups.permissions import require_kind_allows
from drover.plan.nodes.preconditions import (
    nodes_being_released,
    not_idle_blocker,
    release_recheck_blocker,
    require_may_continue,
    require_no_other_autoscaler,
)
from drover.plan.nodes.release_blockers import release_blocker

_BINDINGS_SETTLE_SECONDS = 2  # the scheduler may bind a pod that it placed just before the cordon


class ReleaseActivities(Activities):
    @activity.defn(name="check_release")
    async def check_release(self, order: DrainInput) -> MachineRef:
        """Every refusal that needs no drain plan. Pins the machine."""
        deps = self._deps
        with limit_preflight_retries(deps, order.target):
            node = await deps.nodes.read(order.target.node)
            if refusal := release_recheck_blocker(node, order) or release_blocker(deps.fleet, node, order.allow):
                raise refusal.to_error()
            group, pool, machine = await find_machine(deps, node)
            require_no_other_autoscaler(deps.fleet, pool)
            if _gives_back(order) or (whole := await pool_for_minimum_check(deps, group, pool, machine.id)) is None:
                return machine
            others = [each for each in nodes_being_released(deps.fleet, whole) if each.name != node.name]
            if (
                len(whole.live) - len(others) <= group.effective_min_nodes
                and not (await plan_live_drain(deps, order)).buys_a_node
            ):
                raise _at_minimum(group)
            return machine

    @activity.defn(name="release_machine")
    async def release_machine(self, step: MachineInput) -> None:
        """Returns when the cloud no longer has the machine, and the cluster no longer has its Node."""
        deps, target = self._deps, step.order.target
        intent, node_seen_at, sent = None, time.time(), False
        with limit_retries(step.order.deadline):
            while True:
                found = await deps.cache.read(NODES, "", target.node.name)
                node = found if found and found.matches_ref(target.node) else None
                if node:  # a cloud's controller may remove it, and the intent with it, before its lists say why
                    intent, node_seen_at = node.record.intent, time.time()
                account, pool, machine = await read_machine(deps, step.machine)
                if pool is None or machine is None:
                    break
                pause = account.settings.poll.total_seconds()
                if time.time() >= step.order.deadline.timestamp():
                    cause = f"The cloud had not ended {machine.id} by the deadline: it is {machine.state}."
                    raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Look at it in the cloud's console.")
                if machine.state is not MachineState.TERMINATING and not is_intent_settling(intent, account.settings):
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
            await remove_node(deps, node, pool)
        await self._close(step)

    async def _send(self, step: MachineInput, node: Node, pool: Pool, machine: Machine) -> float | None:
        """Returns how long to wait, if the cloud says to."""
        deps, order, seen = self._deps, step.order, node.record.intent
        require_may_continue(node, order)
        assert node.record.claim
        await asyncio.sleep(node.record.claim.since.timestamp() + _BINDINGS_SETTLE_SECONDS - time.time())
        await asyncio.gather(deps.cache.refresh_pods_on(node.name), deps.groups.refresh())
        deps.cache.require_current()  # its volumes are known only from the watch
        owner = deps.fleet.group_with_pool(node)
        whole = await pool_for_minimum_check(deps, owner, pool, machine.id) if owner else pool

        def check(now: Node) -> None:
            require_may_continue(now, order)
            require_kind_allows(deps.fleet.group_of(now), temporal_names.RELEASE_NODE, now.name)
            if order.idle_only and (
                refusal := not_idle_blocker(deps.fleet, now) or _not_the_autoscalers(deps, now, order)
            ):
                raise refusal.to_error()
            if not now.silent and (occupants := deps.fleet.describe_undrained(now.name)):
                cause = f"{now.name} is not empty after all: {join_some(occupants)}."
                raise DroverError(Code.NODE_NOT_EMPTY, cause, "It was not released. Run this again to move that too.")
            if refusal := release_blocker(deps.fleet, now, order.allow):
                raise refusal.to_error()
            if whole is None or _gives_back(order):
                return
            sent = [
                each
                for each in nodes_being_released(deps.fleet, whole)
                if each.record.committed_release and each.uid != now.uid
            ]
            staying = len(whole.live) - len(sent) - 1
            for group in deps.fleet.groups_of(now):
                if group.status.pool and staying < group.effective_min_nodes:
                    raise _at_minimum(group)
            if order.down_to is not None and staying < order.down_to:
                raise DroverError(Code.GROUP_AT_MINIMUM, f"Its group is down to {order.down_to} without {now.name}.")

        account, token = deps.clouds.choose_account(step.machine.account), reusable_token(seen) or str(uuid4())
        intent = Intent(deed=CloudAction.RELEASE, operation=order.target.operation, token=token, machine=step.machine)
        try:
            await send_once(
                deps,
                node_intent_swap(deps, node.ref, check),
                seen,
                intent,
                lambda: account.write(lambda provider: provider.release(pool, machine, token)),
            )
        except CloudError as error:
            if not error.transient:
                raise
            return max(error.retry_after, account.settings.poll.total_seconds())
        return None

    async def _close(self, step: MachineInput) -> None:
        deps, target = self._deps, step.order.target
        await asyncio.gather(deps.ledger.cancel(target.operation), free_slot(deps, target.operation))
        detail = ": ".join(filter(None, [f"{target.node.name} ({step.machine.id})", target.reason]))

        def note(_: Group, status: GroupStatus) -> None:
            status.add_entry(target.history_entry("released", "released", detail, now()))

        if (group := deps.fleet.groups.get(target.node.group)) and not group.unreadable:
            await deps.groups.edit(group.ref, note)  # the Node's own history has gone with it


def _gives_back(order: DrainInput) -> bool:
    """A purchase that is undone: the minimum is no reason to pay for a machine that never served."""
    return order.idle_only and order.target.by == AUTOSCALER_ACTOR and not order.automatic


def _not_the_autoscalers(deps: Dependencies, node: Node, order: DrainInput) -> Blocker | None:
    """Someone may have turned autoscaling off, or begun to change the group, since the node was chosen."""
    group = deps.fleet.group_of(node)
    if order.target.by != AUTOSCALER_ACTOR or not order.automatic or not group:
        return None
    owner = autoscaling_owner(deps.fleet, group)
    why = why_scale_down_paused(owner, group) if owner else f"Group {group.name} is no longer autoscaled"
    return Blocker(code=Code.GROUP_BUSY, cause=f"{why}, so {node.name} stays.") if why else None


def _at_minimum(group: Group) -> DroverError:
    cause = f"Group {group.name} would fall below its `minNodes` of {pluralise(group.spec.min_nodes, 'node')}."
    return DroverError(Code.GROUP_AT_MINIMUM, cause, "Scale it up first, or apply a lower `minNodes`.")
