"""Moves the pods off a claimed node, then ends the drain."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime

from temporalio import activity

from activities.budgets.slots import free_slot
from activities.common.dependencies import Activities, Dependencies, now
from activities.drain.admit import plan_live_drain
from activities.drain.executor import ActionExecutor
from activities.drain.rollback import roll_back_operation
from activities.nodes.pause import node_result
from drover.kube.cache import namespace_topic, node_topic
from drover.kube.kinds import NODES
from drover.kube.nodes import require_same_node
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.results import NodeResult
from drover.model.common.text import fingerprint, join_some
from drover.model.drain.payloads import EndDrainInput, MoveRoundInput, MoveRoundResult
from drover.model.drain.plan import Blocker
from drover.model.jobs.moves import JobMovePhase
from drover.model.nodes.record import HoldKind, NodeRecord
from drover.plan.cutover.plan import max_deadline_extension
from drover.plan.cutover.reconcile import plan_return_to_traffic
from drover.plan.drain.actions import (
    Action,
    CreatePlaceholder,
    Detach,
    NextActions,
    ObserveCutover,
    SetSuspended,
    Stop,
    Wait,
)
from drover.plan.drain.context import DrainProgress, RunningDrain
from drover.plan.drain.downtime import outages_from_gauges, update_outage_gauges
from drover.plan.drain.handover import plan_handovers
from drover.plan.drain.reconcile import cutover_operations, reconcile_drain
from drover.plan.drain.summary import update_cutover_results, with_actual_destinations
from drover.plan.drain.timeouts import (
    PDB_CODES,
    blockers_first_seen,
    drain_timeout_error,
    expired_blocker,
    min_report_interval,
    should_wait_for_placement,
)
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.preconditions import require_claim, require_may_continue

_LINES = 20
_LAST_CHANCE = 0.5
_POOLS_STAY_CURRENT = 30
_PAUSE_AFTER_ERROR = 0.5
_AFTER_A_CUTOVER = 5  # the least time that a drain has left to stop a pod whose cutover has ended


class MovePodsActivities(Activities):
    @activity.defn(name="move_pods")
    async def move_pods(self, round: MoveRoundInput) -> MoveRoundResult:
        """Returns when the node is empty, or there is something new to say. Raises when the drain must give up."""
        return await _RoundRunner(self._deps, round).run()

    @activity.defn(name="finish_drain")
    async def finish_drain(self, end: EndDrainInput) -> NodeResult:
        target = end.target
        entry = target.history_entry(f"{end.attempt}-ended", "drained" if end.emptied else "evicted", end.detail, now())

        def settle(node: Node, record: NodeRecord) -> None:
            if record.has_entry(entry.key):
                return
            require_claim(node, target.operation)
            record.claim = None
            ours = [hold for hold in record.holds if hold.operation.key == target.operation.key]
            if any(hold.kind is HoldKind.DRAIN for hold in ours):  # it takes the place of an earlier drain's
                record.holds = [hold for hold in record.holds if hold.kind is not HoldKind.DRAIN or hold in ours]
            for hold in ours:
                hold.provisional, hold.emptied = False, end.emptied
            record.add_entry(entry)

        known = self._deps.fleet.nodes.get(target.node.name)
        claim = known.record.claim if known and known.cordoned and known.record.claimed_by(target.operation) else None
        if not (claim and claim.policy is Policy.EVICT):  # which books no room
            await self._deps.ledger.cancel(target.operation)
        node = await self._deps.nodes.edit(target.node, settle, seen=known if claim else None)
        await free_slot(self._deps, target.operation)
        return node_result(node, "")

    @activity.defn(name="undo_drain")
    async def undo_drain(self, end: EndDrainInput) -> list[str]:
        """Returns what it had to leave to the periodic clean-up."""
        entry = end.target.history_entry(f"{end.attempt}-ended", end.undo_action, end.detail, now())
        await self._deps.cache.read(NODES, "", end.target.node.name)
        return await roll_back_operation(self._deps, end.target.operation, entry, past_deadline=end.timed_out)


class _RoundRunner:
    def __init__(self, deps: Dependencies, round: MoveRoundInput) -> None:
        self._deps = deps
        self._round = round
        self._began, self._claimed_by = time.time(), time.monotonic()
        self._has_read_node = False
        self._empty_since: float | None = None
        self._target = target = round.target
        started = round.started.timestamp()
        self._drain = RunningDrain(
            operation=target.operation,
            node=target.node.name,
            moves=round.moves,
            started=started,
            own_pod=deps.own_pod,
            partial=round.order.stricken_only,
            overrides_pdbs=Allow.BUDGET_OVERRIDE in round.order.allow,
            graceful=round.order.policy is Policy.GRACEFUL,
            jobs=round.jobs,
            alongside=round.order.alongside,
            deadline=round.order.deadline.timestamp(),
            give_up_after=deps.settings.give_up_after.total_seconds(),
            settings=deps.settings.moves,
        )
        self._at_risk: set[str] = set()
        self._actor = ActionExecutor(deps, target.operation, started)
        self._report = MoveRoundResult(troubled_since=round.troubled_since, overtime_until=round.overtime_until)
        self._report.gauges, self._report.cutovers = round.gauges, dict(round.cutovers)
        self._report.cutover_seconds, self._report.cutover_seen_at = round.cutover_seconds, round.cutover_seen_at

    @property
    def _deadline(self) -> float:
        """The order's deadline, put off by cutovers; or the end of the overtime that `budget-override` gives."""
        report = self._report
        put_off = self._round.order.deadline.timestamp() + report.cutover_seconds
        deadline = report.overtime_until.timestamp() if report.overtime_until else put_off
        return max(deadline, report.cutover_seen_at + _AFTER_A_CUTOVER)

    async def run(self) -> MoveRoundResult:
        deps, round, report = self._deps, self._round, self._report
        namespaces = {deps.settings.namespace, *(move.namespace for move in round.moves)}
        topics = [node_topic(self._drain.node), *map(namespace_topic, namespaces)]
        speak_after = self._began + min_report_interval(round.number, len(round.order.alongside))
        async with aclosing(deps.cache.changes(topics)) as changes:
            async for _ in changes:
                try:
                    progress = await self._step()
                except DroverError as error:
                    if not error.transient:
                        raise
                    progress = DrainProgress(waits=[Wait(error.cause)])
                    await asyncio.sleep(_PAUSE_AFTER_ERROR)
                if report.moved is not None or report.latecomers:
                    break
                self._allow_for_cutovers()
                self._give_up_if_due(progress)
                if not progress.waits:
                    continue
                lines = list(dict.fromkeys(wait.message for wait in progress.waits))
                report.waiting_for = [*lines[:_LINES], *([f"and {len(lines) - _LINES} more"] * (len(lines) > _LINES))]
                report.done = len(progress.done)
                has_news = (report.waiting_for, report.done) != (round.waiting_for, round.done)
                if has_news and time.time() >= speak_after:
                    break
        report.notes = list(dict.fromkeys([*report.notes, *self._actor.warnings]))
        return report

    async def _step(self) -> DrainProgress:
        deps = self._deps
        deps.cache.require_current()
        if not self._has_read_node:
            known = deps.fleet.nodes.get(self._drain.node)
            if not (known and known.record.claimed_by(self._target.operation)):  # another worker may have claimed it
                await deps.nodes.read(self._target.node)
            await (deps.job_records.refresh() if self._drain.jobs else asyncio.sleep(0))
            if self._drain.graceful:
                await deps.inference_pools.refresh(unless_within=_POOLS_STAY_CURRENT)
            self._has_read_node = True
        node = require_same_node(deps.fleet.nodes.get(self._drain.node), self._target.node)
        require_may_continue(node, self._round.order)
        if self._round.order.notice and (ends_at := node.record.notice_deadline):  # a later notice may bring it forward
            self._drain = replace(self._drain, termination_time=ends_at.timestamp())
        progress = await self._next_steps()
        if progress.is_idle and not progress.unplanned_pods:
            await deps.cache.refresh_pods_on(self._drain.node, as_of=self._claimed_by)
            progress = await self._next_steps()
        if progress.unplanned_pods:
            planned = {move.uid for move in self._round.moves}
            await deps.nodes.edit(node.ref, self._record_local_data)
            self._report.latecomers = await plan_live_drain(deps, self._round.order, planned=planned)
        elif progress.is_idle:
            claim = (await deps.nodes.read(self._target.node) if self._drain.jobs else node).record.claim
            outages = [*outages_from_gauges(self._report.gauges), *(claim.outages if claim else ())]
            self._report.outages, self._report.gauges = sorted(outages, key=lambda each: each.workload), {}
            self._report.moved = with_actual_destinations(deps.fleet, self._round.moves, self._drain.jobs)
        elif progress.actions:
            await self._act(progress)
            self._measure()
        await self._report_risks(node, progress.at_risk)
        return progress

    def _record_local_data(self, node: Node, record: NodeRecord) -> None:
        record.local_data = paths_to_record(self._deps.fleet, node)

    async def _report_risks(self, node: Node, troubles: list[Blocker]) -> None:
        if not (news := [each for each in troubles if each.pod not in self._at_risk]):
            return
        target, pods = self._target, join_some([each.pod for each in news])
        entry = target.history_entry(f"at-risk-{fingerprint(pods)}", "at-risk", news[0].cause, now())
        await self._deps.nodes.edit(node.ref, lambda _, record: record.add_entry(entry))
        message = Message(
            key=entry.key,
            topic=NotificationTopic.DRAIN_BLOCKED,
            at=entry.at,
            title=f"The cloud is about to take {node.name}, and {pods} cannot be stopped",
            cause=news[0].cause,
            way_out="Delete it yourself. A group's `automation.noticeOverridesBudgets` lets Drover do so.",
            node=node.name,
            group=target.node.group,
            workflow_id=target.operation.workflow_id,
        )
        await self._deps.notifier.notify(message)
        self._at_risk |= {each.pod for each in news}

    async def _next_steps(self) -> DrainProgress:
        deps, owners = self._deps, {}
        for move in [record.move for record in deps.fleet.job_records]:
            if move and move.is_driven_by(self._target.operation) and move.phase is not JobMovePhase.PREPARING:
                owners[move.mark.key] = await deps.jobs.read_state(move)
        self._measure()
        progress = reconcile_drain(deps.fleet, self._drain, self._actor.refusals, moment := time.time(), owners)
        if progress.unplaced:
            self._empty_since = self._empty_since or moment
            if should_wait_for_placement(self._empty_since, self._drain.deadline, moment):
                progress.waits += progress.unplaced
        return progress

    def _measure(self) -> None:
        self._report.gauges = update_outage_gauges(
            self._deps.fleet, self._drain.moves, self._report.gauges, time.time()
        )
        self._report.cutovers = update_cutover_results(
            self._deps.fleet, self._target.operation, self._drain.node, self._report.cutovers
        )

    def _allow_for_cutovers(self) -> None:
        """Add the time that pods spend out of traffic to the drain's timeout."""
        report, fleet, moment = self._report, self._deps.fleet, time.time()
        ours = {operation.key for operation in cutover_operations(fleet, self._target.operation)}
        unready = (pod for pod in fleet.marked_pods if pod.live and not pod.ready)
        out = [pod for pod in unready if pod.cutover and pod.cutover.operation.key in ours]
        if not out or self._round.order.notice:
            return
        left = max_deadline_extension(fleet, self._drain.moves, out, self._drain.settings) - report.cutover_seconds
        if left > 0:
            began = min(pod.cutover.since for pod in out if pod.cutover)
            report.cutover_seconds += min(left, moment - max(began, report.cutover_seen_at))
            report.cutover_seen_at = moment

    async def _act(self, progress: DrainProgress) -> None:
        deps, actions, order = self._deps, progress.actions, self._round.order
        if time.time() >= self._deadline and Allow.BUDGET_OVERRIDE not in order.allow:
            actions = [action for action in actions if not _disrupts(action) or _completes_a_move(action)]
        if any(map(_disrupts, actions)):
            node, halt, wanted = await asyncio.gather(
                deps.nodes.read(self._target.node), deps.halt.read(), deps.liveness.is_activity_current()
            )
            require_may_continue(node, order)
            if halt or not wanted or await self._is_being_taken_over(node):
                actions = [action for action in actions if not _disrupts(action)]
            if halt and all(isinstance(action, ObserveCutover) for action in actions):
                # A halt may last, so the pods that are out of traffic serve again.
                actions = plan_return_to_traffic(deps.fleet, cutover_operations(deps.fleet, self._target.operation))
            if halt and not actions and not self._owes_a_handover():
                raise halt.error()
        self._actor.overrides_pdbs = self._report.overtime_until is not None
        for _, error in await self._actor.execute(actions):
            raise error
        self._report.notes += [note for note in progress.warnings if note not in self._report.notes]

    async def _is_being_taken_over(self, node: Node) -> bool:
        """By a notice's drain, which will not ask. What this one sent now could land after the claim has passed."""
        notice = node.record.hold(HoldKind.NOTICE)
        if not notice or self._round.order.notice or notice.operation.workflow_id == self._target.operation.workflow_id:
            return False
        return await self._deps.liveness.is_running(notice.operation.workflow_id)

    def _owes_a_handover(self) -> bool:
        """A pod that has stopped gets its successor, halt or no halt."""
        agenda = NextActions()
        plan_handovers(agenda, self._deps.fleet, self._target.operation, time.time())
        moves = (record.move for record in self._deps.fleet.job_records)
        return not agenda.is_idle or any(
            it and it.is_driven_by(self._target.operation) and it.stopped_at for it in moves
        )

    def _give_up_if_due(self, progress: DrainProgress) -> None:
        report, order, moment = self._report, self._round.order, time.time()
        patience = self._deps.settings.give_up_after.total_seconds()
        may_override = Allow.BUDGET_OVERRIDE in order.allow and not order.notice
        waits = [wait for wait in progress.waits if not (may_override and _is_by_budget(wait))]
        report.troubled_since = blockers_first_seen(waits, report.troubled_since, moment)
        if not order.notice and (trouble := expired_blocker(waits, report.troubled_since, moment, patience)):
            raise trouble.to_error()
        # A worker that comes back after the deadline may find that the moves under way have only to be completed.
        deadline = max(self._deadline, self._began + _LAST_CHANCE)
        if moment < deadline:
            return
        if report.overtime_until or len(waits) == len(progress.waits):
            raise drain_timeout_error(self._drain.node, progress.waits)
        grace = max((pod.grace for pod in self._deps.fleet.pods_to_drain(self._drain.node)), default=0)
        report.overtime_until = datetime.fromtimestamp(moment + grace + patience, UTC)
        self._actor.refusals.clear()


def _is_by_budget(wait: Wait) -> bool:
    return wait.blocker is not None and wait.blocker.code in PDB_CODES


def _disrupts(action: Action) -> bool:
    if isinstance(action, SetSuspended):
        return action.begins
    return isinstance(action, Detach | CreatePlaceholder) or (
        isinstance(action, Stop) and not action.completes_job_stop
    )


def _completes_a_move(action: Action) -> bool:
    return isinstance(action, Stop) and action.pods[0].outside_replica_set
