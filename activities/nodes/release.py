"""Terminates one machine and deletes its Node. The numbered comments are the steps in docs/runbooks/release.md."""

import asyncio
import time
from functools import partial
from uuid import uuid4

from temporalio import activity

from activities.budgets.slots import free_slot
from activities.common.at_most_once import (
    is_intent_settling,
    late_failure,
    node_intent_swap,
    record_and_send_for_node,
    reusable_token,
)
from activities.common.dependencies import Activities, Dependencies, limit_preflight_retries, limit_retries, now
from activities.drain.admit import plan_live_drain
from activities.groups.pools import pool_for_minimum_check
from activities.nodes.machine_lookup import find_machine, read_pool_machine
from activities.nodes.remove_node import remove_node, skip_backends_drain
from drover.kube.kinds import NODES
from drover.model.clouds.pools import Machine, MachineState, Pool
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import join_some, pluralise
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Blocker
from drover.model.groups.abilities import Ability
from drover.model.groups.status import Group
from drover.model.nodes.payloads import MachineInput, ReleaseMode
from drover.model.nodes.record import CloudAction, Intent, MachineRef
from drover.plan.autoscaling.scopes import autoscaling_owner, why_scale_down_paused
from drover.plan.consolidation.underused import why_release_is_off
from drover.plan.groups.abilities import ability_blocker, require_ability
from drover.plan.groups.permissions import require_kind_allows
from drover.plan.nodes import preconditions
from drover.plan.nodes.release_blockers import release_blocker

_BINDINGS_SETTLE_SECONDS = 2  # the scheduler may bind a pod that it placed just before the cordon


class ReleaseActivities(Activities):
    @activity.defn(name="check_release")
    async def check_release(self, drain: DrainInput) -> MachineRef:
        """Find the node's machine, and raise any refusal that can be known before the drain."""
        deps, fleet = self._deps, self._deps.fleet
        with limit_preflight_retries(deps, drain.target):
            node = await deps.nodes.read(drain.target.node)
            refusal = preconditions.release_recheck_blocker(node, drain) or release_blocker(fleet, node, drain.allow)
            if refusal:
                raise refusal.to_error()
            group, pool, machine = await find_machine(deps, node)
            require_ability(group, Ability.RELEASE)
            if not pool.replaces_released:
                preconditions.require_no_other_autoscaler(fleet, pool)
            keeps_minimum = ReleaseMode.of(drain) is not ReleaseMode.UNDO_PURCHASE
            if keeps_minimum and (counted := await pool_for_minimum_check(deps, group, pool, machine.id)):
                leaving = sum(other.name != node.name for other in preconditions.nodes_being_released(fleet, counted))
                at_minimum = len(counted.live) - leaving <= group.effective_min_nodes
                if at_minimum and not (await plan_live_drain(deps, drain)).buys_a_node:
                    raise _at_minimum(group, pool)
            return machine

    @activity.defn(name="release_machine")
    async def release_machine(self, release: MachineInput) -> None:
        """Commit to the release, terminate the machine, wait until the cloud no longer has it, and delete the Node."""
        deps, target = self._deps, release.order.target
        intent, node_seen_at, sent = None, time.time(), False
        with limit_retries(release.order.deadline):
            while True:
                found = await deps.cache.read(NODES, "", target.node.name)
                node = found if found and found.matches_ref(target.node) else None
                if node:  # a cloud controller may delete the Node, and so the intent, while the machine is still listed
                    intent, node_seen_at = node.record.intent, time.time()
                backend, pool, machine = await read_pool_machine(deps, release.machine)
                if pool is None or machine is None:
                    break
                if node and machine.state is not MachineState.TERMINATING:
                    await _require_no_late_failure(deps, node, pool)
                if intent and intent.deed is CloudAction.RELEASE:
                    await skip_backends_drain(backend, pool, machine)
                pause = backend.timing.poll.total_seconds()
                if time.time() >= release.order.deadline.timestamp():
                    cause = f"The cloud had not terminated {machine.id} by the deadline: it is {machine.state}."
                    raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Check the machine in the cloud's console.")
                if machine.state is not MachineState.TERMINATING and not is_intent_settling(intent, backend.timing):
                    timeout = backend.timing.reboot_settle if sent else backend.timing.settle
                    if node:  # 3. Commit, and 4. Terminate. The condition above keeps a retry from sending it again.
                        retry_after = await self._commit_and_terminate(release, node, pool, machine)
                        pause = 0 if retry_after is None else max(pause, retry_after)
                        node_seen_at, sent = time.time(), True  # the Node may go before its intent is read back
                    elif time.time() > node_seen_at + timeout.total_seconds():
                        cause = f"{target.node.name} has left the cluster, but machine {machine.id} is still billed."
                        raise DroverError(Code.NODE_GONE, cause, "Scale its group down to release the machine.")
                await asyncio.sleep(pause)
            if node and not node.record.committed_release:
                cause = f"The machine that was behind {node.name} is gone, but this release did not terminate it."
                raise DroverError(Code.NODE_GONE, cause)
            await remove_node(deps, node, pool)  # 5. Delete
            await deps.pools.finish_releases(release.machine.pool)
        await self._free_slot_and_record(release)

    async def _commit_and_terminate(
        self, release: MachineInput, node: Node, pool: Pool, machine: Machine
    ) -> float | None:
        """Commit by writing the intent on the Node, and call the cloud. After a transient failure, return the delay."""
        deps, drain = self._deps, release.order
        preconditions.require_may_continue(node, drain)
        assert node.record.claim
        await asyncio.sleep(node.record.claim.since.timestamp() + _BINDINGS_SETTLE_SECONDS - time.time())
        await asyncio.gather(deps.cache.refresh_pods_on(node.name), deps.groups.refresh())
        deps.cache.require_current()  # the node's volumes are known only from the watch
        group = deps.fleet.group_with_pool(node)
        counted = await pool_for_minimum_check(deps, group, pool, machine.id) if group else pool

        def check(current: Node) -> None:
            _require_releasable(deps.fleet, current, drain)
            if counted and ReleaseMode.of(drain) is not ReleaseMode.UNDO_PURCHASE:
                _require_enough_nodes_stay(deps.fleet, current, counted, drain.down_to)

        backend = deps.pools.of(release.machine.pool, release.machine.account)
        operation, token = drain.target.operation, reusable_token(node.record.intent) or str(uuid4())
        intent = Intent(deed=CloudAction.RELEASE, operation=operation, token=token, machine=release.machine)
        send = partial(backend.release, pool, machine, token)
        return await record_and_send_for_node(deps, node, intent, check, send)

    async def _free_slot_and_record(self, release: MachineInput) -> None:
        deps, target = self._deps, release.order.target
        await asyncio.gather(deps.ledger.cancel(target.operation), free_slot(deps, target.operation))
        detail = ": ".join(filter(None, [f"{target.node.name} ({release.machine.id})", target.reason]))
        entry = target.history_entry("released", "released", detail, now())
        if (group := deps.fleet.groups.get(target.node.group)) and not group.unreadable:
            await deps.groups.edit(group.ref, lambda _, status: status.add_entry(entry))  # the Node's history is gone


async def _require_no_late_failure(deps: Dependencies, node: Node, pool: Pool) -> None:
    """Treat a termination that failed after the cloud accepted it as one that was refused, so that it rolls back."""
    if (intent := node.record.committed_release) and (failure := late_failure(intent, pool.last_failure)):
        refused = intent.model_copy(update={"sent_at": None, "accepted": False})
        await node_intent_swap(deps, node.ref, lambda _: None)(intent, refused)
        raise failure.as_error(f"terminate {node.name}")


def _require_releasable(fleet: Fleet, node: Node, drain: DrainInput) -> None:
    preconditions.require_may_continue(node, drain)
    group = fleet.group_of(node)
    require_kind_allows(group, drain.runbook, node.name)
    if drain.idle_only and (refusal := preconditions.not_idle_blocker(fleet, node)):
        raise refusal.to_error()
    if group and ReleaseMode.of(drain) is ReleaseMode.AUTOSCALE_DOWN:
        owner = autoscaling_owner(fleet, group)
        if why := why_scale_down_paused(owner, group) if owner else f"Group {group.name} is no longer autoscaled":
            raise Blocker(code=Code.GROUP_BUSY, cause=f"{why}, so {node.name} stays.").to_error()
        # Consolidation fences the node that it has emptied, so a pending pod cannot claim it by being scheduled there.
        if owner and node.record.fences and (why := why_release_is_off(fleet, owner, node, time.time())):
            raise Blocker(code=Code.GROUP_BUSY, cause=f"{why} So {node.name} stays.").to_error()
    if not node.silent and (undrained := fleet.describe_undrained(node.name)):
        cause = f"{node.name} is no longer drained: {join_some(undrained)}."
        raise DroverError(Code.NODE_NOT_EMPTY, cause, "It was not released. Run this again to drain it first.")
    if refusal := release_blocker(fleet, node, drain.allow):
        raise refusal.to_error()


def _require_enough_nodes_stay(fleet: Fleet, node: Node, pool: Pool, down_to: int | None) -> None:
    others = [other for other in preconditions.nodes_being_released(fleet, pool) if other.uid != node.uid]
    staying = len(pool.live) - 1 - sum(bool(other.record.committed_release) for other in others)
    for group in fleet.groups_of(node):
        if group.status.pool and staying < group.effective_min_nodes:
            raise _at_minimum(group, pool)
    if down_to is not None and staying < down_to:
        raise DroverError(Code.GROUP_AT_MINIMUM, f"The group is already down to {down_to}, so {node.name} stays.")


def _at_minimum(group: Group, pool: Pool) -> DroverError:
    cause = f"Group {group.name} would fall below its `minNodes` of {pluralise(group.spec.min_nodes, 'node')}."
    first = "Apply" if pool.autoscaler or ability_blocker(group, Ability.RESIZE) else "Scale it up first, or apply"
    return DroverError(Code.GROUP_AT_MINIMUM, cause, f"{first} a lower `minNodes`.")
