"""Reboots one named machine, once, and waits for the proof."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from uuid import uuid4

from temporalio import activity

from activities.alerts.rules import automation_rules_for
from activities.budgets.slots import free_slot
from activities.common.at_most_once import is_intent_settling, node_intent_swap, reusable_token, send_once
from activities.common.dependencies import Activities, Dependencies, limit_preflight_retries, limit_retries, now
from activities.health.checks import has_agent, run_node_checks
from activities.health.readiness_gate import has_readiness_gate
from activities.nodes.machine_lookup import find_machine, read_machine
from activities.nodes.pause import node_result
from drover.clouds.cloud_accounts import CloudAccount
from drover.clouds.provider import CanPowerOff, CanStart, Provider
from drover.kube.cache import node_topic
from drover.kube.nodes import require_same_node
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, MachineState, Pool
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import NodeResult
from drover.model.common.text import join_some
from drover.model.drain.payloads import DrainInput
from drover.model.health.results import Dimension, State
from drover.model.nodes.payloads import MachineInput, RebootInput
from drover.model.nodes.record import CloudAction, HoldKind, Intent, MachineRef, NodeRecord
from drover.plan.drain.timeouts import min_report_interval
from drover.plan.health.check_config import provisioned_gpu
from drover.plan.health.node_health import describe_results
from drover.plan.nodes import local_data
from drover.plan.nodes.boot_checks import gpus_expected_after_boot, has_stuck_pods_or_volumes, reboot_wait_reasons
from drover.plan.nodes.cordon import describe_remaining_cordon
from drover.plan.nodes.preconditions import require_may_continue
from drover.plan.repair.eligibility import why_fault_deferred

_CHECK_SECONDS = 3
_AGENT_POLL = timedelta(seconds=2)


class RebootActivities(Activities):
    @activity.defn(name="check_reboot")
    async def check_reboot(self, order: DrainInput) -> RebootInput:
        """Pins the machine, and the GPUs that it must have again."""
        deps = self._deps
        with limit_preflight_retries(deps, order.target):
            node = await deps.nodes.read(order.target.node)
            by_agent = has_agent(deps, node) and not deps.fleet.group_with_pool(node)
            machine = await _through_agent(deps, node) if by_agent else (await find_machine(deps, node))[2]
            gpus, gated = (
                gpus_expected_after_boot(node, provisioned_gpu(deps.fleet, node)),
                has_readiness_gate(deps, node),
            )
            return RebootInput(order=order, machine=machine, gpus=gpus, gated=gated and not node.record.recall)

    @activity.defn(name="free_dead_pods")
    async def free_dead_pods(self, step: RebootInput) -> bool:
        """Only while the cloud confirms that the machine has no power. False where it cannot be made to."""
        deps, ref = self._deps, step.order.target.node
        with limit_retries(step.order.deadline):
            # Freed pods would start elsewhere without their data, and a power-off wipes some clouds' local disks.
            if local_data.node_data_blocker(deps.fleet, await deps.nodes.read(ref), step.order.allow):
                return False
            if not (step.machine.account and await self._power_off(step)):
                return False
            await self._mark_out_of_service(step, marked=True)
            give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
            while time.time() < give_up_at:
                account, _, machine = await self._pinned(step)
                await deps.cache.refresh_pods_on(ref.name)
                if machine.state is not MachineState.STOPPED or not has_stuck_pods_or_volumes(deps.fleet, ref.name):
                    break
                await account.wait_poll_interval()
            await self._mark_out_of_service(step, marked=False)
            return not has_stuck_pods_or_volumes(deps.fleet, ref.name)

    @activity.defn(name="reboot_machine")
    async def reboot_machine(self, boot: RebootInput) -> list[str]:
        """Returns what it still waits for, when that changes; nothing, once the node is back."""
        deps, order = self._deps, boot.order
        speak_after, next_poll = time.time() + min_report_interval(boot.number), 0.0
        next_check = time.time() + _CHECK_SECONDS
        with limit_retries(order.deadline):
            async with aclosing(deps.cache.changes([node_topic(order.target.node.name)])) as changes:
                async for _ in changes:
                    if time.time() >= next_poll:
                        next_poll = time.time() + await (
                            self._send_if_due if boot.machine.account else self._ask_agent
                        )(boot)
                    node = require_same_node(deps.fleet.nodes.get(order.target.node.name), order.target.node)
                    findings = reboot_wait_reasons(node, boot.gpus)
                    if not findings or (findings != boot.waiting_for and time.time() >= speak_after):
                        break
                    if time.time() >= next_check and self._is_worth_checking(node):
                        await self._require_no_failure(node)
                        next_check = time.time() + _CHECK_SECONDS
                    if time.time() >= order.deadline.timestamp():
                        cause = f"{node.name} had not come back by the deadline: {' and '.join(findings)}."
                        raise DroverError(Code.MACHINE_TIMED_OUT, cause, "Reboot it again, recall it or release it.")
        return findings

    @activity.defn(name="finish_reboot")
    async def finish_reboot(self, step: RebootInput) -> NodeResult:
        deps, target = self._deps, step.order.target
        entry = target.history_entry("rebooted", "rebooted", target.reason, now())

        def settle(_: Node, record: NodeRecord) -> None:
            if record.claimed_by(target.operation):
                record.claim = record.intent = None
            earlier = (hold for hold in record.holds if hold.kind is not HoldKind.REBOOT)  # a failed one's, now cured
            record.holds = [hold for hold in earlier if hold.operation.key != target.operation.key]
            record.add_entry(entry)

        node = await deps.nodes.edit(target.node, settle)
        await asyncio.gather(deps.ledger.cancel(target.operation), free_slot(deps, target.operation))
        back = f"{node.name} is back, with a new boot id and all its GPUs."
        return node_result(node, f"{back} {describe_remaining_cordon(node, node.record)}")

    def _is_worth_checking(self, node: Node) -> bool:
        """A repair need not wait out its timeout for a GPU that the agent can see has not come back."""
        deps, recall, intent = self._deps, node.record.recall, node.record.intent
        if not (recall and recall.repairs_itself and intent and node.ready and node.boot_id != intent.boot_id):
            return False
        rules = automation_rules_for(deps, deps.fleet.group_name(node))
        return has_agent(deps, node) and not why_fault_deferred(node, rules, now())

    async def _require_no_failure(self, node: Node) -> None:
        report, _ = await run_node_checks(self._deps, node, [Dimension.GPU], faults_only=True)
        if report.boot_id == node.boot_id and (failed := describe_results(report.results, State.FAILED)):
            raise DroverError(Code.NODE_UNHEALTHY, f"{node.name} has rebooted, but {join_some(failed, 2, '; ')}.")

    async def _send_if_due(self, boot: RebootInput) -> float:
        """Returns when to look at the cloud again."""
        deps, ref = self._deps, boot.order.target.node
        node = await deps.nodes.read(ref)
        account, pool, machine = await self._pinned(boot)
        seen, settings = node.record.intent, account.settings
        if not node.record.claimed_by(boot.order.target.operation):
            require_may_continue(node, boot.order)
        stopped = machine.state is MachineState.STOPPED
        if seen and seen.deed is CloudAction.REBOOT and seen.sent_at:
            if not seen.accepted and (node.boot_id != seen.boot_id or (node.silent and seen.was_alive)):
                await node_intent_swap(deps, ref, lambda _: None)(seen, seen.model_copy(update={"accepted": True}))
                return settings.poll.total_seconds()
            safe = stopped or (await account.traits()).repeats_are_safe
            # With no token, only a node that is plainly alive on its old boot shows that the call was lost.
            lost = not is_intent_settling(seen, settings, may_be_queued=not safe) and (safe or seen.was_alive)
            if seen.accepted or not lost:
                return settings.poll.total_seconds()
        if machine.state is MachineState.STOPPING:
            return settings.poll.total_seconds()

        def call(provider: Provider, token: str) -> None:
            if stopped and not isinstance(provider, CanStart):
                cause = f"{machine.name} is stopped, and Drover cannot start a machine on {provider.traits.title}."
                raise CloudError(CloudErrorKind.INVALID, cause, "Start it in the cloud's console, or release it.")
            (provider.start if stopped and isinstance(provider, CanStart) else provider.reboot)(pool, machine, token)

        return await self._send(
            boot, node, CloudAction.REBOOT, lambda token: account.write(lambda it: call(it, token)), settings.poll
        )

    async def _ask_agent(self, boot: RebootInput) -> float:
        """An agent ends a given boot only once, so it is asked again until it answers or the node has gone down."""
        node = await self._deps.nodes.read(boot.order.target.node)
        seen = node.record.intent
        if seen and seen.sent_at and (seen.accepted or node.silent or node.boot_id != seen.boot_id):
            return _AGENT_POLL.total_seconds()

        async def send(_: str) -> None:
            try:
                await self._deps.agents.reboot(node, node.boot_id)
            except DroverError as error:
                if error.code is Code.AGENT_SILENT:
                    raise CloudError(CloudErrorKind.RETRY, error.cause, may_have_succeeded=True) from None
                raise

        return await self._send(boot, node, CloudAction.REBOOT, send, _AGENT_POLL)

    async def _power_off(self, step: MachineInput) -> bool:
        while True:
            node = await self._deps.nodes.read(step.order.target.node)
            account, pool, machine = await self._pinned(step)
            if machine.state is MachineState.STOPPED:
                return True
            provider = await account.read(lambda provider: provider)
            if machine.state is not MachineState.STOPPING and not isinstance(provider, CanPowerOff):
                return False
            if time.time() >= step.order.deadline.timestamp():
                raise DroverError(
                    Code.MACHINE_TIMED_OUT, f"The cloud had not powered {machine.name} off by the deadline."
                )
            pause = account.settings.poll.total_seconds()
            due = machine.state is not MachineState.STOPPING and not is_intent_settling(
                node.record.intent, account.settings
            )
            if due and isinstance(provider, CanPowerOff):
                off = partial(_cut_power, account, provider, pool, machine)
                pause = await self._send(step, node, CloudAction.POWER_OFF, off, account.settings.poll)
            await asyncio.sleep(pause)

    async def _send(
        self, step: MachineInput, node: Node, deed: CloudAction, send: Callable[[str], Awaitable[None]], poll: timedelta
    ) -> float:
        deps, order, seen = self._deps, step.order, node.record.intent
        await deps.cache.refresh_pods_on(node.name)

        def check(now: Node) -> None:
            require_may_continue(now, order)
            powered_off = seen is not None and seen.deed is CloudAction.POWER_OFF and seen.sent_at is not None
            if not (order.force or now.silent or powered_off) and (
                occupants := deps.fleet.describe_undrained(now.name)
            ):
                cause = f"{now.name} answers, and is not empty: {join_some(occupants)}."
                raise DroverError(Code.NODE_NOT_EMPTY, cause, "It was not rebooted. Run this again to drain it first.")

        token = (seen and seen.deed is deed and reusable_token(seen)) or str(uuid4())
        intent = Intent(
            deed=deed,
            operation=order.target.operation,
            token=token,
            machine=step.machine,
            boot_id=node.boot_id,
            was_alive=not node.silent,
        )
        swap, pause = node_intent_swap(deps, node.ref, check), poll.total_seconds()
        try:
            await send_once(deps, swap, seen, intent, lambda: send(token))
        except CloudError as error:
            if not error.transient:
                raise
            return max(pause, error.retry_after)
        return pause

    async def _pinned(self, step: MachineInput) -> tuple[CloudAccount, Pool, Machine]:
        account, pool, machine = await read_machine(self._deps, step.machine)
        if pool is None or machine is None or machine.state is MachineState.TERMINATING:
            raise DroverError(Code.NODE_GONE, f"The machine that was behind {step.order.target.node.name} is gone.")
        return account, pool, machine

    async def _mark_out_of_service(self, step: MachineInput, *, marked: bool) -> None:
        target = step.order.target
        if marked:
            await self._deps.halt.require_not_halted()

        def mark(node: Node, record: NodeRecord) -> None:
            require_may_continue(node, step.order)
            assert record.claim
            record.claim.out_of_service = marked
            record.add_entry(
                target.history_entry("powered-off", "out-of-service", "The cloud confirms that it has no power", now())
            )

        await self._deps.nodes.edit(target.node, mark)


async def _cut_power(account: CloudAccount, provider: CanPowerOff, pool: Pool, machine: Machine, token: str) -> None:
    await account.write(lambda _: provider.power_off(pool, machine, token))


async def _through_agent(deps: Dependencies, node: Node) -> MachineRef:
    about = await deps.agents.info(node)
    if not about.can_reboot or about.boot_id != node.boot_id:
        why = "is not on the boot that its Node reports" if about.can_reboot else "has no `agent.reboot_command`"
        raise DroverError(Code.NO_MACHINE, f"{node.name} is in no group with a pool, and its agent {why}.")
    return MachineRef(id=node.name)
