"""Plans a drain against the live cluster, and admits it."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Collection, Sequence
from contextlib import aclosing, nullcontext
from dataclasses import replace

from temporalio import activity

from activities.budgets.slots import rules_of, slots_of, take_slot
from activities.common.context import Tools, giving_up, now
from activities.drain.rollback import clean_up_if_closed, clear_stale_claim
from activities.recovery.explain_refusals import require_worth_waiting_for
from drover.kube.cache import node_topic
from drover.kube.drain.admission import why_create_is_refused, why_its_owner_forbids_surge
from drover.kube.drain.ledger import Booking, Page
from drover.kube.installation import require_installed
from drover.kube.nodes import require_machine
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import Policy
from drover.model.common.errors import Code
from drover.model.common.temporal_names import DRAIN_NODE, RECALL_NODE
from drover.model.common.text import count, some
from drover.model.drain.payloads import Admission, DrainOrder
from drover.model.drain.plan import Caution, CreateRefusal, Method, Plan
from drover.model.jobs.job import Job
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord
from drover.plan.budgets.slots import require_permitted
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import Terms
from drover.plan.drain.surge import plan_with_surge
from drover.plan.groups.permissions import require_allowed
from drover.plan.jobs.discovery import job_of
from drover.plan.nodes.cordon import require_notice
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.preconditions import plan_without_drain, why_kept
from drover.plan.recovery.orphans import who_is_using

_DRY_RUNS_AT_ONCE = 16
_OLDEST_VIEW_SECONDS = 5  # of its pods, for a drain that was asked for earlier still


class Planning:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._booking = asyncio.Lock()  # spares this worker's drains from losing the ledger's race to each other

    @activity.defn(name="preview_drain")
    async def preview_drain(self, order: DrainOrder) -> Plan:
        name = order.target.node.name
        # Run for real, each of these would have booked its room by now.
        earlier = order.alongside[: order.alongside.index(name)] if name in order.alongside else []
        with giving_up(order.deadline):
            await self._tools.nodes.read(order.target.node)
            if other := who_is_using(self._tools.fleet, name, order.target.operation):
                await require_worth_waiting_for(self._tools, other, name, order.deadline)
            plan = await make_plan(self._tools, order, also_ahead=earlier)
            await _require_placeholders(self._tools, plan)
        opens = rules_of(self._tools, order.target.node.group).opens_at(moment := now())
        if opens > moment and not order.urgent:
            when = f"{opens:%a %Y-%m-%d %H:%M} UTC"
            plan.warnings.append(Caution(message=f"It would wait for the maintenance window that opens at {when}"))
        return plan

    @activity.defn(name="admit_drain")
    async def admit_drain(self, order: DrainOrder) -> Admission:
        """Plans; and only with no blocker books the room, claims the node, holds it and asks for a slot."""
        tools, target = self._tools, order.target
        with giving_up(order.deadline):
            node, _ = await asyncio.gather(tools.nodes.read(target.node), tools.halt.require_running())
            require_allowed(tools.fleet.group_of(node), target.operation.type, node.name)
            if refusal := why_kept(node, order):
                raise refusal.error()
            opens = rules_of(tools, tools.fleet.group_name(node)).opens_at(moment := now())
            if opens > moment and not order.urgent:
                plan = None if order.awaited_window else await make_plan(tools, order)
                return Admission(plan=plan) if plan and plan.blockers else Admission(window_opens=opens)
            await clear_stale_claim(tools, node)
            if order.notice:
                require_notice(node.name, node.record)
            other = who_is_using(tools.fleet, target.node.name, target.operation)
            if other and not _takes_over(order, node.record):
                await require_worth_waiting_for(tools, other, node.name, order.deadline)
                return Admission(waiting_for=other)
            plan = await self._plan_and_book(order)
            if plan.blockers or plan.buys_a_node:
                return Admission(plan=plan)

            def claim_node(current: Node, record: NodeRecord) -> None:
                _claim(order, plan, record)
                record.local_data = paths_to_record(tools.fleet, current)  # while the pods are still there to show it

            node = await tools.nodes.edit(target.node, claim_node, seen=node)
            if (claim := node.record.claim) and claim.operation.key != target.operation.key:
                await tools.ledger.cancel(target.operation)
                return Admission(waiting_for=claim.operation)
            queued = [] if order.notice else await take_slot(tools, order, node)
            return Admission(queued=queued) if queued else Admission(plan=plan)

    @activity.defn(name="await_turn")
    async def await_turn(self, order: DrainOrder) -> None:
        """Until no other operation uses the node, or the deadline."""
        tools, target = self._tools, order.target
        async with aclosing(tools.cache.changes([node_topic(target.node.name)])) as changes:
            async for _ in changes:
                other = who_is_using(tools.fleet, target.node.name, target.operation)
                if other is None or time.time() >= order.deadline.timestamp():
                    return

    async def _plan_and_book(self, order: DrainOrder) -> Plan:
        tools, booking = self._tools, Booking(operation=order.target.operation, node=order.target.node.name)
        step = activity.info()
        queued_for = (step.started_time - step.current_attempt_scheduled_time).total_seconds()
        terms = await _read_terms(tools, order, as_of=time.monotonic() - min(queued_for, _OLDEST_VIEW_SECONDS))
        while True:
            async with self._booking if order.policy is Policy.GRACEFUL else nullcontext():
                page = await tools.ledger.read()
                plan = _plan(tools, order, _behind(terms, page))
                needs_room = not (plan.blockers or plan.buys_a_node) and any(move.migrates for move in plan.pods)
                await _require_placeholders(tools, plan)
                if needs_room and not await tools.ledger.book(page, booking):
                    continue
            # The room that it lacks may be booked by a drain that has been terminated.
            lacks_room = plan.buys_a_node or any(blocker.code is Code.NO_ROOM for blocker in plan.blockers)
            holders = page.bookings if lacks_room else []
            if not any(await asyncio.gather(*(clean_up_if_closed(tools, each.operation) for each in holders))):
                return plan


async def make_plan(
    tools: Tools, order: DrainOrder, *, planned: Collection[str] | None = None, also_ahead: Sequence[str] = ()
) -> Plan:
    """With `planned`, for the pods that came after a running drain's plan."""
    terms = replace(await _read_terms(tools, order), planned=planned or (), ahead=also_ahead)
    terms = _behind(terms, await tools.ledger.read())
    return plan_drain(tools.fleet, terms) if planned is not None else _plan(tools, order, terms)


def _plan(tools: Tools, order: DrainOrder, terms: Terms) -> Plan:
    node = require_machine(tools.fleet.nodes.get(terms.node), order.target.node)
    return plan_without_drain(tools.fleet, node, order) or plan_with_surge(tools.fleet, terms, order.surge)


async def _read_terms(tools: Tools, order: DrainOrder, as_of: float = math.inf) -> Terms:
    node = order.target.node.name
    require_permitted(order.allow, tools.settings.forbid)
    tools.cache.require_current()
    # A plain eviction books no room and touches no machine, so a pod that it misses can be planned for once found.
    may_lag = order.policy is Policy.EVICT and order.target.operation.type == DRAIN_NODE and as_of < math.inf
    await (tools.cache.catch_up_on if may_lag else tools.cache.read_pods_on)(node, as_of)
    if order.policy is Policy.GRACEFUL:
        await tools.inference_pools.refresh()
    found = tools.fleet.nodes.get(node)
    return Terms(
        node=node,
        policy=order.policy,
        allow=order.allow,
        alongside=order.alongside,
        returning=order.returning,
        refused_creates=await _refused_creates(tools, node) if order.policy is Policy.GRACEFUL else {},
        no_surge=await _forbidden_surges(tools, node) if order.policy is Policy.GRACEFUL else {},
        stricken=order.stricken,
        stricken_only=order.stricken_only,
        notice=order.notice,
        jobs=await _examined_jobs(tools, node) if order.policy is Policy.GRACEFUL else {},
        slots=slots_of(tools, order.target.node.group) if order.alongside else None,
        faulty=order.target.operation.type == RECALL_NODE or bool(found and found.record.recall),
        has_agent=tools.settings.has_agent(order.target.node.group),
        settings=tools.settings.moves,
        own_pod=tools.own_pod,
        now=time.time(),
    )


async def _require_placeholders(tools: Tools, plan: Plan) -> None:
    if not plan.blockers and any(move.migrates and move.method is not Method.LABEL for move in plan.pods):
        await require_installed(tools.cache.client, tools.settings.namespace)


def _behind(terms: Terms, ledger: Page) -> Terms:
    booked = (booking.node for booking in ledger.bookings)
    return replace(terms, ahead=sorted({*booked, *terms.ahead} - {terms.node}))


async def _examined_jobs(tools: Tools, node: str) -> dict[str, Job | None]:
    seen = {job.name: job for pod in tools.fleet.work_on(node) if pod.live and (job := job_of(tools.fleet, pod))}
    return dict(zip(seen, await asyncio.gather(*map(tools.jobs.examine, seen.values())), strict=True))


async def _forbidden_surges(tools: Tools, node: str) -> dict[str, str]:
    pods = (pod for pod in tools.fleet.work_on(node) if pod.live and pod.owner_kind.max_surge)
    samples = {workload.uid: (pod, workload) for pod in pods if (workload := tools.fleet.workload_of(pod))}
    reads = (why_its_owner_forbids_surge(tools.cache.client, *sample) for sample in samples.values())
    return dict(zip(samples, await asyncio.gather(*reads), strict=True))


async def _refused_creates(tools: Tools, node: str) -> dict[str, CreateRefusal]:
    """One dry run for each workload."""
    pods = (pod for pod in tools.fleet.work_on(node) if pod.live)
    samples = {workload.uid: pod for pod in pods if (workload := tools.fleet.workload_of(pod))}
    turn = asyncio.Semaphore(_DRY_RUNS_AT_ONCE)

    async def ask(pod: Pod) -> CreateRefusal | None:
        async with turn:
            return await why_create_is_refused(tools.cache.client, pod)

    answers = await asyncio.gather(*map(ask, samples.values()))
    return {uid: refusal for uid, refusal in zip(samples, answers, strict=True) if refusal}


def _takes_over(order: DrainOrder, record: NodeRecord) -> bool:
    """A cloud's deadline takes any claim, but for one whose call to the cloud may already have gone out."""
    return order.notice and not (record.intent and record.intent.sent_at)


def _claim(order: DrainOrder, plan: Plan, record: NodeRecord) -> None:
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
    detail = f"Policy {order.policy}, {count(len(plan.moves), 'pod')}"
    if not plan.drains:
        why = "by force" if order.force else "as the node is idle" if order.idle_only else "as the node does not answer"
        detail = f"No pod is moved, {why}"
    detail += f", allowing {', '.join(order.allow)}" if order.allow else ""
    detail += f", evicting {some(stricken, 3)} from a failed GPU" if stricken else ""
    detail += f", to the cloud's deadline of {record.notice_deadline:%F %T} UTC" if order.notice else ""
    detail += f": {target.reason}" if target.reason and order.takes_hold else ""
    if plan.moves or not (record.recall and record.recall.repairs_itself):  # whose history says what it is doing
        record.note(target.entry(f"{order.attempt}-started", "drain-started", detail, now()))
