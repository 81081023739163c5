"""Plans a drain against the live cluster, and admits it."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace

from temporalio import activity

from activities.budgets.slots import budget_rules_for, slot_limit_for, take_slot
from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.drain.rollback import clean_up_if_closed, clear_stale_claim
from activities.recovery.explain_refusals import require_live_namespace
from drover.kube.cache import node_topic
from drover.kube.drain.ledger import CapacityBooking, LedgerSnapshot
from drover.kube.drain.replacement_checks import why_create_is_refused, why_owner_forbids_surge
from drover.kube.installation import require_installed
from drover.kube.nodes import require_same_node
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Policy
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.drain.payloads import AdmissionResult, DrainInput
from drover.model.drain.plan import Caution, CreateRefusal, Method, Plan
from drover.model.jobs.job import Job
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord
from drover.plan.budgets.slots import require_not_forbidden
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.drain.surge import plan_with_surge
from drover.plan.groups.permissions import require_kind_allows
from drover.plan.jobs.discovery import job_of
from drover.plan.nodes.cordon import require_notice
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.preconditions import plan_without_drain, release_recheck_blocker
from drover.plan.recovery.orphans import operation_using_node

_DRY_RUNS_AT_ONCE = 16
_OLDEST_VIEW_SECONDS = 5  # of its pods, for a drain that was asked for earlier still


class DrainAdmissionActivities(Activities):
    def __init__(self, deps: Dependencies) -> None:
        super().__init__(deps)
        self._booking = asyncio.Lock()  # spares this worker's drains from losing the ledger's race to each other

    @activity.defn(name="preview_drain")
    async def preview_drain(self, order: DrainInput) -> Plan:
        name = order.target.node.name
        # Run for real, each of these would have booked its room by now.
        earlier = order.alongside[: order.alongside.index(name)] if name in order.alongside else []
        with limit_retries(order.deadline):
            await self._deps.nodes.read(order.target.node)
            if other := operation_using_node(self._deps.fleet, name, order.target.operation):
                await require_live_namespace(self._deps, other, name, order.deadline)
            plan = await plan_live_drain(self._deps, order, also_ahead=earlier)
            await _require_placeholders(self._deps, plan)
        opens = budget_rules_for(self._deps, order.target.node.group).opens_at(moment := now())
        if opens > moment and not order.urgent:
            when = f"{opens:%a %Y-%m-%d %H:%M} UTC"
            plan.warnings.append(Caution(message=f"It would wait for the maintenance window that opens at {when}"))
        return plan

    @activity.defn(name="admit_drain")
    async def admit_drain(self, order: DrainInput) -> AdmissionResult:
        """Plans; and only with no blocker books the room, claims the node, holds it and asks for a slot."""
        deps, target = self._deps, order.target
        with limit_retries(order.deadline):
            node, _ = await asyncio.gather(deps.nodes.read(target.node), deps.halt.require_not_halted())
            require_kind_allows(deps.fleet.group_of(node), order.runbook, node.name)
            if refusal := release_recheck_blocker(node, order):
                raise refusal.to_error()
            opens = budget_rules_for(deps, deps.fleet.group_name(node)).opens_at(moment := now())
            if opens > moment and not order.urgent:
                plan = None if order.awaited_window else await plan_live_drain(deps, order)
                return AdmissionResult(plan=plan) if plan and plan.blockers else AdmissionResult(window_opens=opens)
            await clear_stale_claim(deps, node)
            if order.notice:
                require_notice(node.name, node.record)
            other = operation_using_node(deps.fleet, target.node.name, target.operation)
            if other and not _takes_over(order, node.record):
                await require_live_namespace(deps, other, node.name, order.deadline)
                return AdmissionResult(waiting_for=other)
            plan = await self._plan_and_book(order)
            if plan.blockers or plan.buys_a_node:
                return AdmissionResult(plan=plan)

            def claim_node(current: Node, record: NodeRecord) -> None:
                _claim(order, plan, record)
                record.local_data = paths_to_record(deps.fleet, current)  # while the pods are still there to show it

            node = await deps.nodes.edit(target.node, claim_node, seen=node)
            if (claim := node.record.claim) and claim.operation.key != target.operation.key:
                await deps.ledger.cancel(target.operation)
                return AdmissionResult(waiting_for=claim.operation)
            queued = [] if order.notice else await take_slot(deps, order, node)
            return AdmissionResult(queued=queued) if queued else AdmissionResult(plan=plan)

    @activity.defn(name="await_turn")
    async def await_turn(self, order: DrainInput) -> None:
        """Until no other operation uses the node, or the deadline."""
        deps, target = self._deps, order.target
        async with aclosing(deps.cache.changes([node_topic(target.node.name)])) as changes:
            async for _ in changes:
                other = operation_using_node(deps.fleet, target.node.name, target.operation)
                if other is None or time.time() >= order.deadline.timestamp():
                    return

    async def _plan_and_book(self, order: DrainInput) -> Plan:
        deps, booking = self._deps, CapacityBooking(operation=order.target.operation, node=order.target.node.name)
        step = activity.info()
        queued_for = (step.started_time - step.current_attempt_scheduled_time).total_seconds()
        terms = await _read_terms(deps, order, as_of=time.monotonic() - min(queued_for, _OLDEST_VIEW_SECONDS))
        while True:
            async with self._booking if order.policy is Policy.GRACEFUL else nullcontext():
                page = await deps.ledger.read()
                plan = _plan(deps, order, _behind(terms, page))
                needs_room = not (plan.blockers or plan.buys_a_node) and any(move.migrates for move in plan.pods)
                await _require_placeholders(deps, plan)
                if needs_room and not await deps.ledger.book(page, booking):
                    continue
            # The room that it lacks may be booked by a drain that has been terminated.
            lacks_room = plan.buys_a_node or any(blocker.code is Code.NO_ROOM for blocker in plan.blockers)
            holders = page.bookings if lacks_room else []
            if not any(await asyncio.gather(*(clean_up_if_closed(deps, each.operation) for each in holders))):
                return plan


async def plan_live_drain(
    deps: Dependencies, order: DrainInput, *, planned: Collection[str] | None = None, also_ahead: Sequence[str] = ()
) -> Plan:
    """With `planned`, for the pods that came after a running drain's plan."""
    terms = replace(await _read_terms(deps, order), planned=planned or (), ahead=also_ahead)
    terms = _behind(terms, await deps.ledger.read())
    return plan_drain(deps.fleet, terms) if planned is not None else _plan(deps, order, terms)


def _plan(deps: Dependencies, order: DrainInput, terms: PlanInputs) -> Plan:
    node = require_same_node(deps.fleet.nodes.get(terms.node), order.target.node)
    return plan_without_drain(deps.fleet, node, order) or plan_with_surge(deps.fleet, terms, order.surge)


async def _read_terms(deps: Dependencies, order: DrainInput, as_of: float = math.inf) -> PlanInputs:
    node = order.target.node.name
    require_not_forbidden(order.allow, deps.settings.forbid)
    deps.cache.require_current()
    # A plain eviction books no room and touches no machine, so a pod that it misses can be planned for once found.
    may_lag = order.policy is Policy.EVICT and not (order.is_recall or order.stops_machine) and as_of < math.inf
    await (deps.cache.refresh_pods_from_watch_cache if may_lag else deps.cache.refresh_pods_on)(node, as_of)
    if order.policy is Policy.GRACEFUL:
        await deps.inference_pools.refresh()
    found = deps.fleet.nodes.get(node)
    return PlanInputs(
        node=node,
        policy=order.policy,
        allow=order.allow,
        alongside=order.alongside,
        returning=order.returning,
        refused_creates=await _refused_creates(deps, node) if order.policy is Policy.GRACEFUL else {},
        no_surge=await _forbidden_surges(deps, node) if order.policy is Policy.GRACEFUL else {},
        failed_gpu_pods=order.stricken,
        failed_gpu_only=order.stricken_only,
        notice=order.notice,
        jobs=await _examined_jobs(deps, node) if order.policy is Policy.GRACEFUL else {},
        slots=slot_limit_for(deps, order.target.node.group) if order.alongside else None,
        faulty=order.is_recall or bool(found and found.record.recall),
        has_agent=deps.settings.has_agent(order.target.node.group),
        settings=deps.settings.moves,
        own_pod=deps.own_pod,
        now=time.time(),
    )


async def _require_placeholders(deps: Dependencies, plan: Plan) -> None:
    if not plan.blockers and any(move.migrates and move.method is not Method.LABEL for move in plan.pods):
        await require_installed(deps.cache.client, deps.settings.namespace)


def _behind(terms: PlanInputs, ledger: LedgerSnapshot) -> PlanInputs:
    booked = (booking.node for booking in ledger.bookings)
    return replace(terms, ahead=sorted({*booked, *terms.ahead} - {terms.node}))


async def _examined_jobs(deps: Dependencies, node: str) -> dict[str, Job | None]:
    seen = {job.name: job for pod in deps.fleet.pods_to_drain(node) if pod.live and (job := job_of(deps.fleet, pod))}
    return dict(zip(seen, await asyncio.gather(*map(deps.jobs.inspect, seen.values())), strict=True))


async def _forbidden_surges(deps: Dependencies, node: str) -> dict[str, str]:
    pods = (pod for pod in deps.fleet.pods_to_drain(node) if pod.live and pod.owner_kind.max_surge)
    samples = {workload.uid: (pod, workload) for pod in pods if (workload := deps.fleet.workload_of(pod))}
    reads = (why_owner_forbids_surge(deps.cache.client, *sample) for sample in samples.values())
    return dict(zip(samples, await asyncio.gather(*reads), strict=True))


async def _refused_creates(deps: Dependencies, node: str) -> dict[str, CreateRefusal]:
    """One dry run for each workload."""
    pods = (pod for pod in deps.fleet.pods_to_drain(node) if pod.live)
    samples = {workload.uid: pod for pod in pods if (workload := deps.fleet.workload_of(pod))}
    turn = asyncio.Semaphore(_DRY_RUNS_AT_ONCE)

    async def ask(pod: Pod) -> CreateRefusal | None:
        async with turn:
            return await why_create_is_refused(deps.cache.client, pod)

    answers = await asyncio.gather(*map(ask, samples.values()))
    return {uid: refusal for uid, refusal in zip(samples, answers, strict=True) if refusal}


def _takes_over(order: DrainInput, record: NodeRecord) -> bool:
    """A cloud's deadline takes any claim, but for one whose call to the cloud may already have gone out."""
    return order.notice and not (record.intent and record.intent.sent_at)


def _claim(order: DrainInput, plan: Plan, record: NodeRecord) -> None:
    target = order.target
    if record.claimed_by(target.operation) or (record.claim and not _takes_over(order, record)):
        return
    if order.notice:  # a resume may have lifted it while the drain was being planned
        require_notice(target.node.name, record)
    if record.claim:
        record.intent = None
    evicted = [move for move in plan.moves if move.method is Method.EVICT]
    stricken = [move.pod for move in plan.moves if move.stricken]
    record.claim = Claim(
        operation=target.operation,
        since=now(),
        policy=order.policy,
        allow=order.allow,
        notice=order.notice,
        stricken=stricken,
    )
    if record.recall:
        displaced = Counter(move.headcount.workload_uid for move in evicted if move.headcount)
        record.recall.displaced = dict(Counter(record.recall.displaced) + displaced)
    if order.takes_hold:
        hold = Hold(
            kind=HoldKind.DRAIN,
            operation=target.operation,
            since=now(),
            reason=target.reason,
            by=target.by,
            provisional=True,
        )
        record.holds.append(hold)
    detail = f"Policy {order.policy}, {pluralise(len(plan.moves), 'pod')}"
    if not plan.drains:
        why = "by force" if order.force else "as the node is idle" if order.idle_only else "as the node does not answer"
        detail = f"No pod is moved, {why}"
    detail += f", allowing {', '.join(order.allow)}" if order.allow else ""
    detail += f", evicting {join_some(stricken, 3)} from a failed GPU" if stricken else ""
    detail += f", to the cloud's deadline of {record.notice_deadline:%F %T} UTC" if order.notice else ""
    detail += f": {target.reason}" if target.reason and order.takes_hold else ""
    if plan.moves or not (record.recall and record.recall.repairs_itself):  # whose history says what it is doing
        record.add_entry(target.history_entry(f"{order.attempt}-started", "drain-started", detail, now()))
