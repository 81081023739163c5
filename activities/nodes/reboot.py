"""Reboots one named machine, once, and waits for the proof."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from datetime import timedelta
from functools import partial
from uuid import uuid4

from temporalio import activity

from activities.alerts.rules import automation_of
from activities.budgets.slots import free_slot
from activities.common.at_most_once import is_settling, on_node, send_once, token_after
from activities.common.context import Tools, before_any_change, giving_up, now
from activities.health.checks import examine, has_agent
from activities.health.readiness_gate import is_gated
from activities.nodes.machine_lookup import find_machine, read_machine
from activities.nodes.pause import node_result
from drover.clouds.access import CloudAccount
from drover.clouds.provider import CanPowerOff, CanStart, Provider
from drover.kube.cache import node_topic
from drover.kube.nodes import require_machine
from drover.model.clouds.pools import CloudError, Machine, MachineState, Outcome, Pool
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import NodeResult
from drover.model.common.text import some
from drover.model.drain.payloads import DrainOrder
from drover.model.health.results import Dimension, State
from drover.model.nodes.payloads import Boot, MachineStep
from drover.model.nodes.record import Deed, HoldKind, Intent, MachineRef, NodeRecord
from drover.plan.drain.timeouts import round_length
from drover.plan.health.check_config import bought_with
from drover.plan.health.node_health import in_words
from drover.plan.nodes import local_data
from drover.plan.nodes.boot_checks import boot_findings, gpus_to_come_back, stuck_on
from drover.plan.nodes.cordon import what_still_cordons
from drover.plan.nodes.preconditions import require_may_go_on
from drover.plan.repair.eligibility import why_too_soon

_CHECK_SECONDS = 3
_AGENT_POLL = timedelta(seconds=2)


class Rebooting:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="check_reboot")
    async def check_reboot(self, order: DrainOrder) -> Boot:
        """Pins the machine, and the GPUs that it must have again."""
        tools = self._tools
        with before_any_change(tools, order.target):
            node = await tools.nodes.read(order.target.node)
            by_agent = has_agent(tools, node) and not tools.fleet.group_with_pool(node)
            machine = await _through_agent(tools, node) if by_agent else (await find_machine(tools, node))[2]
            gpus, gated = gpus_to_come_back(node, bought_with(tools.fleet, node)), is_gated(tools, node)
            return Boot(order=order, machine=machine, gpus=gpus, gated=gated and not node.record.recall)

    @activity.defn(name="free_dead_pods")
    async def free_dead_pods(self, step: Boot) -> bool:
        """Only while the cloud confirms that the machine has no power. False where it cannot be made to."""
        tools, ref = self._tools, step.order.target.node
        with giving_up(step.order.deadline):
            # Freed pods would start elsewhere without their data, and a power-off wipes some clouds' local disks.
            if local_data.of_node(tools.fleet, await tools.nodes.read(ref), step.order.allow):
                return False
            if not (step.machine.account and await self._power_off(step)):
                return False
            await self._mark_out_of_service(step, marked=True)
            give_up_at = time.time() + tools.settings.give_up_after.total_seconds()
            while time.time() < give_up_at:
                account, _, machine = await self._pinned(step)
                await tools.cache.read_pods_on(ref.name)
                if machine.state is not MachineState.STOPPED or not stuck_on(tools.fleet, ref.name):
                    break
                await account.until_next_poll()
            await self._mark_out_of_service(step, marked=False)
            return not stuck_on(tools.fleet, ref.name)

    @activity.defn(name="reboot_machine")
    async def reboot_machine(self, boot: Boot) -> list[str]:
        """Returns what it still waits for, when that changes; nothing, once the node is back."""
        tools, order = self._tools, boot.order
        speak_after, next_poll = time.time() + round_length(boot.number), 0.0
        next_check = time.time() + _CHECK_SECONDS
        with giving_up(order.deadline):
            async with aclosing(tools.cache.changes([node_topic(order.target.node.name)])) as changes:
                async for _ in changes:
                    if time.time() >= next_poll:
                        next_poll = time.time() + await (
                            self._send_if_due if boot.machine.account else self._ask_agent
                        )(boot)
                    node = require_machine(tools.fleet.nodes.get(order.target.node.name), order.target.node)
                    findings = boot_findings(node, boot.gpus)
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
    async def finish_reboot(self, step: Boot) -> NodeResult:
        tools, target = self._tools, step.order.target
        entry = target.entry("rebooted", "rebooted", target.reason, now())

        def settle(_: Node, record: NodeRecord) -> None:
            if record.claimed_by(target.operation):
                record.claim = record.intent = None
            earlier = (hold for hold in record.holds if hold.kind is not HoldKind.REBOOT)  # a failed one's, now cured
            record.holds = [hold for hold in earlier if hold.operation.key != target.operation.key]
            record.note(entry)

        node = await tools.nodes.edit(target.node, settle)
        await asyncio.gather(tools.ledger.cancel(target.operation), free_slot(tools, target.operation))
        back = f"{node.name} is back, with a new boot id and all its GPUs."
        return node_result(node, f"{back} {what_still_cordons(node, node.record)}")

    def _is_worth_checking(self, node: Node) -> bool:
        """A repair need not wait out its timeout for a GPU that the agent can see has not come back."""
        tools, recall, intent = self._tools, node.record.recall, node.record.intent
        if not (recall and recall.repairs_itself and intent and node.ready and node.boot_id != intent.boot_id):
            return False
        rules = automation_of(tools, tools.fleet.group_name(node))
        return has_agent(tools, node) and not why_too_soon(node, rules, now())

    async def _require_no_failure(self, node: Node) -> None:
        report, _ = await examine(self._tools, node, [Dimension.GPU], faults_only=True)
        if report.boot_id == node.boot_id and (failed := in_words(report.results, State.FAILED)):
            raise DroverError(Code.NODE_UNHEALTHY, f"{node.name} has rebooted, but {some(failed, 2, '; ')}.")

    async def _send_if_due(self, boot: Boot) -> float:
        """Returns when to look at the cloud again."""
        tools, ref = self._tools, boot.order.target.node
        node = await tools.nodes.read(ref)
        account, pool, machine = await self._pinned(boot)
        seen, settings = node.record.intent, account.settings
        if not node.record.claimed_by(boot.order.target.operation):
            require_may_go_on(node, boot.order)
        stopped = machine.state is MachineState.STOPPED
        if seen and seen.deed is Deed.REBOOT and seen.sent_at:
            if not seen.accepted and (node.boot_id != seen.boot_id or (node.silent and seen.was_alive)):
                await on_node(tools, ref, lambda _: None)(seen, seen.model_copy(update={"accepted": True}))
                return settings.poll.total_seconds()
            safe = stopped or (await account.traits()).repeats_are_safe
            # With no token, only a node that is plainly alive on its old boot shows that the call was lost.
            lost = not is_settling(seen, settings, may_be_queued=not safe) and (safe or seen.was_alive)
            if seen.accepted or not lost:
                return settings.poll.total_seconds()
        if machine.state is MachineState.STOPPING:
            return settings.poll.total_seconds()

        def call(provider: Provider, token: str) -> None:
            if stopped and not isinstance(provider, CanStart):
                cause = f"{machine.name} is stopped, and Drover cannot start a machine on {provider.traits.title}."
                raise CloudError(Outcome.INVALID, cause, "Start it in the cloud's console, or release it.")
            (provider.start if stopped and isinstance(provider, CanStart) else provider.reboot)(pool, machine, token)

        return await self._send(
            boot, node, Deed.REBOOT, lambda token: account.send(lambda it: call(it, token)), settings.poll
        )

    async def _ask_agent(self, boot: Boot) -> float:
        """An agent ends a given boot only once, so it is asked again until it answers or the node has gone down."""
        node = await self._tools.nodes.read(boot.order.target.node)
        seen = node.record.intent
        if seen and seen.sent_at and (seen.accepted or node.silent or node.boot_id != seen.boot_id):
            return _AGENT_POLL.total_seconds()

        async def send(_: str) -> None:
            try:
                await self._tools.agents.reboot(node, node.boot_id)
            except DroverError as error:
                if error.code is Code.AGENT_SILENT:
                    raise CloudError(Outcome.RETRY, error.cause, unclear=True) from None
                raise

        return await self._send(boot, node, Deed.REBOOT, send, _AGENT_POLL)

    async def _power_off(self, step: MachineStep) -> bool:
        while True:
            node = await self._tools.nodes.read(step.order.target.node)
            account, pool, machine = await self._pinned(step)
            if machine.state is MachineState.STOPPED:
                return True
            provider = await account.ask(lambda provider: provider)
            if machine.state is not MachineState.STOPPING and not isinstance(provider, CanPowerOff):
                return False
            if time.time() >= step.order.deadline.timestamp():
                raise DroverError(
                    Code.MACHINE_TIMED_OUT, f"The cloud had not powered {machine.name} off by the deadline."
                )
            pause = account.settings.poll.total_seconds()
            due = machine.state is not MachineState.STOPPING and not is_settling(node.record.intent, account.settings)
            if due and isinstance(provider, CanPowerOff):
                off = partial(_cut_power, account, provider, pool, machine)
                pause = await self._send(step, node, Deed.POWER_OFF, off, account.settings.poll)
            await asyncio.sleep(pause)

    async def _send(
        self, step: MachineStep, node: Node, deed: Deed, send: Callable[[str], Awaitable[None]], poll: timedelta
    ) -> float:
        tools, order, seen = self._tools, step.order, node.record.intent
        await tools.cache.read_pods_on(node.name)

        def check(now: Node) -> None:
            require_may_go_on(now, order)
            powered_off = seen is not None and seen.deed is Deed.POWER_OFF and seen.sent_at is not None
            if not (order.force or now.silent or powered_off) and (occupants := tools.fleet.keeps_occupied(now.name)):
                cause = f"{now.name} answers, and is not empty: {some(occupants)}."
                raise DroverError(Code.NODE_NOT_EMPTY, cause, "It was not rebooted. Run this again to drain it first.")

        token = (seen and seen.deed is deed and token_after(seen)) or str(uuid4())
        intent = Intent(
            deed=deed,
            operation=order.target.operation,
            token=token,
            machine=step.machine,
            boot_id=node.boot_id,
            was_alive=not node.silent,
        )
        swap, pause = on_node(tools, node.ref, check), poll.total_seconds()
        try:
            await send_once(tools, swap, seen, intent, lambda: send(token))
        except CloudError as error:
            if not error.transient:
                raise
            return max(pause, error.retry_after)
        return pause

    async def _pinned(self, step: MachineStep) -> tuple[CloudAccount, Pool, Machine]:
        account, pool, machine = await read_machine(self._tools, step.machine)
        if pool is None or machine is None or machine.state is MachineState.TERMINATING:
            raise DroverError(Code.NODE_GONE, f"The machine that was behind {step.order.target.node.name} is gone.")
        return account, pool, machine

    async def _mark_out_of_service(self, step: MachineStep, *, marked: bool) -> None:
        target = step.order.target
        if marked:
            await self._tools.halt.require_running()

        def mark(node: Node, record: NodeRecord) -> None:
            require_may_go_on(node, step.order)
            assert record.claim
            record.claim.out_of_service = marked
            record.note(target.entry("powered-off", "out-of-service", "The cloud confirms that it has no power", now()))

        await self._tools.nodes.edit(target.node, mark)


async def _cut_power(account: CloudAccount, provider: CanPowerOff, pool: Pool, machine: Machine, token: str) -> None:
    await account.send(lambda _: provider.power_off(pool, machine, token))


async def _through_agent(tools: Tools, node: Node) -> MachineRef:
    about = await tools.agents.about(node)
    if not about.can_reboot or about.boot_id != node.boot_id:
        why = "is not on the boot that its Node reports" if about.can_reboot else "has no `agent.reboot_command`"
        raise DroverError(Code.NO_MACHINE, f"{node.name} is in no group with a pool, and its agent {why}.")
    return MachineRef(id=node.name)
