"""Plans a drain against the live cluster, and claims and cordons the node if nothing blocks the drain."""

import asyncio
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace

from temporalio import activity

from activities.budgets.slots import budget_rules_for, take_slot
from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.drain.plan_inputs import read_plan_inputs
from activities.drain.rollback import clean_up_if_closed, clear_stale_claim
from activities.recovery.explain_refusals import require_live_namespace
from drover.kube.cache import node_topic
from drover.kube.drain.ledger import CapacityBooking, LedgerSnapshot
from drover.kube.installation import require_installed
from drover.kube.nodes import require_same_node
from drover.model.cluster.objects import Node
from drover.model.common.enums import Policy
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.drain.payloads import AdmissionResult, DrainInput
from drover.model.drain.plan import Caution, Method, Plan
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord
from drover.plan.assist import asked_pods
from drover.plan.assist.plan import plan_assist
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.drain.surge import plan_with_surge
from drover.plan.groups.permissions import require_kind_allows
from drover.plan.nodes.cordon import require_notice
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.preconditions import plan_without_drain, release_recheck_blocker
from drover.plan.recovery.orphans import operation_using_node

_MAX_POD_LIST_AGE = 5  # in seconds, even for an activity that has been queued for longer


class DrainAdmissionActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._booking = asyncio.Lock()  # so that this worker's drains do not race each other for the ledger

    @activity.defn(name="preview_drain")
    async def preview_drain(self, drain: DrainInput) -> Plan:
        name = drain.target.node.name
        # In a real run, each of these nodes' drains would have booked its capacity by now.
        earlier = drain.alongside[: drain.alongside.index(name)] if name in drain.alongside else []
        with limit_retries(drain.deadline):
            await self._deps.nodes.read(drain.target.node)
            if other := operation_using_node(self._deps.fleet, name, drain.target.operation):
                await require_live_namespace(self._deps, other, name, drain.deadline)
            plan = await plan_live_drain(self._deps, drain, also_ahead=earlier)
            await _require_placeholders(self._deps, plan)
        opens = budget_rules_for(self._deps, drain.target.node.group).opens_at(moment := now())
        if opens > moment and not drain.urgent:
            warning = f"The drain would wait for the maintenance window that opens at {opens:%a %Y-%m-%d %H:%M} UTC"
            plan.warnings.append(Caution(message=warning))
        return plan

    @activity.defn(name="admit_drain")
    async def admit_drain(self, drain: DrainInput) -> AdmissionResult:
        """Plan the drain. If nothing blocks it, book the capacity, claim and hold the node, and ask for a slot."""
        deps, target = self._deps, drain.target
        with limit_retries(drain.deadline):
            node, _ = await asyncio.gather(deps.nodes.read(target.node), deps.halt.require_not_halted())
            require_kind_allows(deps.fleet.group_of(node), drain.runbook, node.name)
            if refusal := release_recheck_blocker(node, drain):
                raise refusal.to_error()
            if drain.is_assist:
                drain.only = asked_pods.pods_to_move(deps.fleet, node.record)
                if not drain.only:
                    return AdmissionResult(plan=Plan(node=node.name, policy=drain.policy, drains=False))
            opens = budget_rules_for(deps, deps.fleet.group_name(node)).opens_at(moment := now())
            if opens > moment and not drain.urgent:
                plan = None if drain.awaited_window else await plan_live_drain(deps, drain)
                return AdmissionResult(plan=plan) if plan and plan.blockers else AdmissionResult(window_opens=opens)
            await clear_stale_claim(deps, node)
            if drain.is_notice:
                require_notice(node.name, node.record)
            other = operation_using_node(deps.fleet, target.node.name, target.operation)
            if other and not _takes_over(drain, node.record):
                await require_live_namespace(deps, other, node.name, drain.deadline)
                return AdmissionResult(waiting_for=other)
            plan = await self._plan_and_book(drain)
            if plan.blockers or plan.buys_a_node:
                return AdmissionResult(plan=plan)
            if drain.is_assist:
                node = await _pass_unplanned_pods(deps, drain, plan, node)
                if not plan.drains:
                    return AdmissionResult(plan=plan)

            def claim_node(current: Node, record: NodeRecord) -> None:
                _claim(drain, plan, record)
                record.local_data = paths_to_record(deps.fleet, current)  # while the pods are still there to show it

            node = await deps.nodes.edit(target.node, claim_node, seen=node)
            if (claim := node.record.claim) and claim.operation.key != target.operation.key:
                await deps.ledger.cancel(target.operation)
                return AdmissionResult(waiting_for=claim.operation)
            queued = [] if drain.is_notice or drain.is_assist else await take_slot(deps, drain, node)
            return AdmissionResult(queued=queued) if queued else AdmissionResult(plan=plan)

    @activity.defn(name="await_turn")
    async def await_free_node(self, drain: DrainInput) -> None:
        """Wait until no other operation uses the node, or until the deadline."""
        deps, target = self._deps, drain.target
        async with aclosing(deps.cache.changes([node_topic(target.node.name)])) as changes:
            async for _ in changes:
                other = operation_using_node(deps.fleet, target.node.name, target.operation)
                node = deps.fleet.nodes.get(target.node.name)
                if drain.is_assist and node and not asked_pods.pods_to_move(deps.fleet, node.record):
                    return
                if other is None or time.time() >= drain.deadline.timestamp():
                    return

    async def _plan_and_book(self, drain: DrainInput) -> Plan:
        deps, only = self._deps, None if drain.only is None else tuple(drain.only)
        booking = CapacityBooking(operation=drain.target.operation, node=drain.target.node.name, only=only)
        info = activity.info()
        queued_for = (info.started_time - info.current_attempt_scheduled_time).total_seconds()
        inputs = await read_plan_inputs(deps, drain, as_of=time.monotonic() - min(queued_for, _MAX_POD_LIST_AGE))
        while True:
            async with self._booking if drain.policy is Policy.GRACEFUL else nullcontext():
                ledger = await deps.ledger.read()
                plan = _plan(deps, drain, _with_bookings(inputs, ledger))
                needs_capacity = not (plan.blockers or plan.buys_a_node) and any(move.migrates for move in plan.pods)
                await _require_placeholders(deps, plan)
                if needs_capacity and not await deps.ledger.book(ledger, booking):
                    continue
            # The missing capacity may be booked by a drain that has been terminated.
            lacks_capacity = plan.buys_a_node or any(blocker.code is Code.NO_ROOM for blocker in plan.blockers)
            holders = ledger.bookings if lacks_capacity else []
            if not any(await asyncio.gather(*(clean_up_if_closed(deps, other.operation) for other in holders))):
                return plan


async def plan_live_drain(
    deps: Dependencies, drain: DrainInput, *, planned: Collection[str] | None = None, also_ahead: Sequence[str] = ()
) -> Plan:
    """Plan a drain without booking anything. With `planned`, plan only for pods that arrived during the drain."""
    inputs = replace(await read_plan_inputs(deps, drain), planned=planned or (), ahead=also_ahead)
    inputs = _with_bookings(inputs, await deps.ledger.read())
    return plan_drain(deps.fleet, inputs) if planned is not None and not drain.is_assist else _plan(deps, drain, inputs)


def _plan(deps: Dependencies, drain: DrainInput, inputs: PlanInputs) -> Plan:
    node = require_same_node(deps.fleet.nodes.get(inputs.node), drain.target.node)
    if drain.is_assist:
        return plan_assist(deps.fleet, inputs)
    return plan_without_drain(deps.fleet, node, drain) or plan_with_surge(deps.fleet, inputs, drain.surge)


async def _pass_unplanned_pods(deps: Dependencies, drain: DrainInput, plan: Plan, node: Node) -> Node:
    """Let the evictions of the pods that an assisted drain cannot move pass, and drop those pods from `drain`."""
    moving = sorted(move.uid for move in plan.moves)
    left, drain.only = set(drain.only or ()) - set(moving), moving
    if not left:
        return node
    return await deps.nodes.edit(node.ref, lambda _, record: asked_pods.let_pass(record, left, time.time()))


async def _require_placeholders(deps: Dependencies, plan: Plan) -> None:
    if not plan.blockers and any(move.migrates and move.method is not Method.LABEL for move in plan.pods):
        await require_installed(deps.cache.client, deps.settings.namespace)


def _with_bookings(inputs: PlanInputs, ledger: LedgerSnapshot) -> PlanInputs:
    booked = (booking.node for booking in ledger.bookings)
    partial = {booking.node: booking.only for booking in ledger.bookings if booking.only is not None}
    return replace(inputs, ahead=sorted({*booked, *inputs.ahead} - {inputs.node}), only_ahead=partial)


def _takes_over(drain: DrainInput, record: NodeRecord) -> bool:
    """Tell whether to take another operation's claim. A notice does, unless a cloud call may already have been sent."""
    return drain.is_notice and not (record.intent and record.intent.sent_at)


def _claim(drain: DrainInput, plan: Plan, record: NodeRecord) -> None:
    target, operation = drain.target, drain.target.operation
    if record.claim and record.claimed_by(operation) and drain.is_assist:  # a retry may have found more pods
        record.claim.only = drain.only
    if record.claimed_by(operation) or (record.claim and not _takes_over(drain, record)):
        return
    if drain.is_notice:  # a resume may have lifted the notice while the drain was being planned
        require_notice(target.node.name, record)
    if record.claim:
        record.intent = None
    failed = [move.pod for move in plan.moves if move.stricken]  # the pods on failed GPUs
    at = now()
    record.claim = Claim(
        operation=operation, since=at, policy=drain.policy, allow=drain.allow, notice=drain.is_notice, stricken=failed
    )
    record.claim.only = drain.only
    if record.recall:
        evicted = (move.headcount for move in plan.moves if move.method is Method.EVICT)
        displaced = Counter(baseline.workload_uid for baseline in evicted if baseline)
        record.recall.displaced = dict(Counter(record.recall.displaced) + displaced)
    if not drain.is_recall and drain.only is None:
        hold = Hold(
            kind=HoldKind.DRAIN, operation=operation, since=at, reason=target.reason, by=target.by, provisional=True
        )
        record.holds.append(hold)
    if plan.moves or not (record.recall and record.recall.repairs_itself):  # such a recall writes its own history
        detail = _describe_start(drain, plan, record, failed)
        record.add_entry(target.history_entry(f"{drain.attempt}-started", "drain-started", detail, now()))


def _describe_start(drain: DrainInput, plan: Plan, record: NodeRecord, failed: list[str]) -> str:
    detail = f"Policy {drain.policy}, {pluralise(len(plan.moves), 'pod')}"
    if not plan.drains:
        why = "by force" if drain.force else "as the node is idle" if drain.idle_only else "as the node does not answer"
        detail = f"No pod is moved, {why}"
    detail += f", allowing {', '.join(drain.allow)}" if drain.allow else ""
    detail += f", evicting {join_some(failed, 3)} from a failed GPU" if failed else ""
    detail += f", to the cloud's deadline of {record.notice_deadline:%F %T} UTC" if drain.is_notice else ""
    return f"{detail}: {drain.target.reason}" if drain.target.reason and not drain.is_recall else detail
