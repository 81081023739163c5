"""Runs one round of a drain: reconciles whenever the cluster changes, until there is progress to report."""

import asyncio
import time
from contextlib import aclosing
from dataclasses import replace
from datetime import UTC, datetime

from activities.budgets.slots import queued_nodes_under
from activities.common.dependencies import Dependencies, now
from activities.drain.admit import plan_live_drain
from activities.drain.executor import ActionExecutor
from drover.kube.cache import namespace_topic, node_topic
from drover.kube.nodes import require_same_node
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.text import fingerprint, join_some
from drover.model.drain.payloads import MoveRoundInput, MoveRoundResult
from drover.model.drain.plan import Blocker, Move
from drover.model.jobs.moves import JobMovePhase
from drover.model.nodes.record import HoldKind, NodeRecord
from drover.plan.cutover.plan import max_deadline_extension
from drover.plan.cutover.reconcile import plan_return_to_traffic
from drover.plan.drain import summary, timeouts
from drover.plan.drain.actions import Action, NextActions, ObserveCutover, Stop, Wait, is_disruptive
from drover.plan.drain.context import DrainProgress, RunningDrain
from drover.plan.drain.downtime import outages_from_gauges, update_outage_gauges
from drover.plan.drain.handover import plan_handovers
from drover.plan.drain.reconcile import cutover_operations, job_moves_driven_by, reconcile_drain
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.preconditions import require_may_continue

_MAX_WAIT_LINES = 20
_MIN_ROUND_SECONDS = 0.5  # a worker that comes back after the deadline may find moves that only need completing
_INFERENCE_POOL_MAX_AGE = 30
_PAUSE_AFTER_ERROR = 0.5
_MIN_SECONDS_AFTER_CUTOVER = 5  # the least time that a drain has left to stop a pod whose cutover has ended


class MoveRound:
    def __init__(self, deps: Dependencies, round: MoveRoundInput) -> None:
        self._deps = deps
        self._round = round
        self._input = round.order
        self._target = round.target
        self._operation = round.target.operation
        self._began, self._began_monotonic = time.time(), time.monotonic()
        self._has_read_node = False
        self._empty_since: float | None = None
        self._drain = RunningDrain(
            operation=self._operation,
            node=round.target.node.name,
            moves=round.moves,
            started=round.started.timestamp(),
            own_pod=deps.own_pod,
            partial=self._input.is_partial,
            may_override_pdbs=Allow.BUDGET_OVERRIDE in self._input.allow,
            graceful=self._input.policy is Policy.GRACEFUL,
            jobs=round.jobs,
            alongside=self._input.alongside,
            deadline=self._input.deadline.timestamp(),
            give_up_after=deps.settings.give_up_after.total_seconds(),
            settings=deps.settings.moves,
        )
        self._reported_at_risk: set[str] = set()
        self._executor = ActionExecutor(deps, self._operation, self._drain.started)
        self._result = MoveRoundResult(**round.progress_fields() | {"waiting_for": [], "done": 0})

    async def run(self) -> MoveRoundResult:
        try:
            return await self._run()
        except DroverError as error:
            if self._input.only is not None:
                error.details["stopped"] = self._result.stopped
            raise

    async def _run(self) -> MoveRoundResult:
        deps, round, result = self._deps, self._round, self._result
        namespaces = {deps.settings.namespace, *(move.namespace for move in round.moves)}
        topics = [node_topic(self._drain.node), *map(namespace_topic, namespaces)]
        report_after = self._began + timeouts.min_report_interval(round.number, len(self._input.alongside))
        async with aclosing(deps.cache.changes(topics)) as changes:
            async for _ in changes:
                try:
                    progress = await self._reconcile_once()
                except DroverError as error:
                    if not error.transient:
                        raise
                    progress = DrainProgress(waits=[Wait(error.cause)])
                    await asyncio.sleep(_PAUSE_AFTER_ERROR)
                if result.moved is not None or result.latecomers:
                    break
                self._extend_deadline_for_cutovers()
                await self._give_up_if_due(progress)
                if not progress.waits:
                    continue
                lines = list(dict.fromkeys(wait.message for wait in progress.waits))
                if len(lines) > _MAX_WAIT_LINES:
                    lines[_MAX_WAIT_LINES:] = [f"and {len(lines) - _MAX_WAIT_LINES} more"]
                result.waiting_for, result.done = lines, len(progress.done)
                if (lines, result.done) != (round.waiting_for, round.done) and time.time() >= report_after:
                    break
        result.notes = list(dict.fromkeys([*result.notes, *self._executor.warnings]))
        return result

    async def _reconcile_once(self) -> DrainProgress:
        deps, result = self._deps, self._result
        node = await self._require_claimed_node()
        if self._input.is_notice and (ends_at := node.record.notice_deadline):  # a later notice may bring it forward
            self._drain = replace(self._drain, termination_time=ends_at.timestamp())
        progress = await self._decide()
        if progress.is_idle and not progress.unplanned_pods:
            await deps.cache.refresh_pods_on(self._drain.node, as_of=self._began_monotonic)
            progress = await self._decide()
        if progress.unplanned_pods:
            await deps.nodes.edit(node.ref, self._record_local_data)
            planned = {move.uid for move in self._drain.moves}
            result.latecomers = await plan_live_drain(deps, self._input, planned=planned)
        elif progress.is_idle:
            self._conclude(await deps.nodes.read(self._target.node) if self._drain.jobs else node)
        elif progress.actions:
            await self._act(progress)
            self._measure()
        await self._report_pods_at_risk(node, progress.at_risk)
        return progress

    def _conclude(self, node: Node | None) -> None:
        result, claim = self._result, node.record.claim if node else None
        outages = [*outages_from_gauges(result.gauges), *(claim.outages if claim else ())]
        result.outages, result.gauges = sorted(outages, key=lambda outage: outage.workload), {}
        result.moved = summary.with_actual_destinations(self._deps.fleet, self._drain.moves, self._drain.jobs)
        if self._input.only is not None:
            self._leave_out_pods_stopped_by_others(result.moved)

    def _leave_out_pods_stopped_by_others(self, moves: list[Move]) -> None:
        result, who = self._result, "the other tool evicted" if self._input.is_assist else "something else stopped"
        lost = [move for move in moves if move.will_stop and move.uid not in result.stopped]
        result.moved = [move for move in moves if move not in lost]
        unmoved = {move.workload or move.pod for move in lost} - {move.workload for move in result.moved}
        result.outages = [outage for outage in result.outages if outage.workload not in unmoved]
        for move in lost:
            result.cutovers.pop(move.uid, None)
            result.notes.append(f"{move.pod} was not moved gracefully: {who} it first, or it ended by itself")

    async def _require_claimed_node(self) -> Node:
        deps = self._deps
        deps.cache.require_current()
        if not self._has_read_node:
            cached = deps.fleet.nodes.get(self._drain.node)
            if not (cached and cached.record.claimed_by(self._operation)):  # another worker may have claimed it
                await deps.nodes.read(self._target.node)
            await (deps.job_records.refresh() if self._drain.jobs else asyncio.sleep(0))
            if self._drain.graceful:
                await deps.inference_pools.refresh(unless_within=_INFERENCE_POOL_MAX_AGE)
            self._has_read_node = True
        node = require_same_node(deps.fleet.nodes.get(self._drain.node), self._target.node)
        require_may_continue(node, self._input)
        return node

    async def _decide(self) -> DrainProgress:
        deps, owners = self._deps, {}
        for move in job_moves_driven_by(deps.fleet, self._operation):
            if move.phase is not JobMovePhase.PREPARING:
                owners[move.mark.key] = await deps.jobs.read_state(move)
        workloads = {move.headcount.workload_uid for move in self._drain.moves if move.migrates and move.headcount}
        peers = [pod for uid in workloads for pod in deps.fleet.pods_of(uid)]
        drain = replace(self._drain, queued=await queued_nodes_under(deps, peers, self._drain.started))
        self._measure()
        progress = reconcile_drain(deps.fleet, drain, self._executor.refusals, moment := time.time(), owners)
        if progress.unplaced:
            self._empty_since = self._empty_since or moment
            if timeouts.should_wait_for_placement(self._empty_since, self._drain.deadline, moment):
                progress.waits += progress.unplaced
        return progress

    async def _act(self, progress: DrainProgress) -> None:
        deps, actions = self._deps, progress.actions
        if time.time() >= self._deadline and not self._drain.may_override_pdbs:
            # Past the deadline, the only pods that are still stopped are the detached ones, which have replacements.
            actions = [
                action
                for action in actions
                if not is_disruptive(action) or (isinstance(action, Stop) and action.pods[0].outside_replica_set)
            ]
        if any(map(is_disruptive, actions)):
            reads = deps.nodes.read(self._target.node), deps.halt.read(), deps.liveness.is_activity_current()
            node, halt, is_current = await asyncio.gather(*reads)
            require_may_continue(node, self._input)
            if halt or not is_current or await self._is_being_taken_over(node):
                actions = [action for action in actions if not is_disruptive(action)]
            if halt and all(isinstance(action, ObserveCutover) for action in actions):
                # A halt may last a long time, so the pods that are out of traffic serve again.
                actions = plan_return_to_traffic(deps.fleet, cutover_operations(deps.fleet, self._operation))
            if halt and not actions and not self._has_handover_pending():
                raise halt.error()
        await self._record_stops(actions)
        self._executor.evictor.overriding_pdbs = self._result.overtime_until is not None
        for _, error in await self._executor.execute(actions):
            raise error
        self._result.notes += [note for note in progress.warnings if note not in self._result.notes]

    async def _record_stops(self, actions: list[Action]) -> None:
        """Name the chosen pods in the claim before they stop, so that the next worker can tell who stopped them."""
        stops = (action for action in actions if isinstance(action, Stop) and not action.only_prepares)
        uids = {pod.uid for stop in stops if not stop.commit for pod in stop.pods}  # A job's record names its ranks.

        def add(node: Node, record: NodeRecord) -> None:
            require_may_continue(node, self._input)
            if record.claim:
                record.claim.stopping = sorted({*record.claim.stopping, *uids})

        if uids and self._input.only is not None:
            await self._deps.nodes.edit(self._target.node, add)

    async def _is_being_taken_over(self, node: Node) -> bool:
        """Tell whether a cloud notice's drain is about to take the claim. A write sent now could land after that."""
        notice = node.record.hold(HoldKind.NOTICE)
        if not notice or self._input.is_notice or notice.operation.workflow_id == self._operation.workflow_id:
            return False
        return await self._deps.liveness.is_running(notice.operation.workflow_id)

    def _has_handover_pending(self) -> bool:
        """Tell whether a stopped pod still waits for its replacement, which it gets even during a halt."""
        fleet, todo = self._deps.fleet, NextActions()
        plan_handovers(todo, fleet, self._operation, time.time())
        return not todo.is_idle or any(move.stopped_at for move in job_moves_driven_by(fleet, self._operation))

    def _record_local_data(self, node: Node, record: NodeRecord) -> None:
        record.local_data = paths_to_record(self._deps.fleet, node)

    def _measure(self) -> None:
        fleet, result = self._deps.fleet, self._result
        result.gauges = update_outage_gauges(fleet, self._drain.moves, result.gauges, time.time())
        result.cutovers = summary.update_cutover_results(fleet, self._operation, self._drain.node, result.cutovers)
        record = node.record if (node := fleet.nodes.get(self._drain.node)) else None
        if record and record.claim and record.claimed_by(self._operation) and self._input.only is not None:
            result.stopped = summary.update_stopped_pods(fleet, record.claim, self._drain.moves, result.stopped)

    async def _report_pods_at_risk(self, node: Node, blockers: list[Blocker]) -> None:
        if not (new := [blocker for blocker in blockers if blocker.pod not in self._reported_at_risk]):
            return
        pods = join_some([blocker.pod for blocker in new])
        entry = self._target.history_entry(f"at-risk-{fingerprint(pods)}", "at-risk", new[0].cause, now())
        await self._deps.nodes.edit(node.ref, lambda _, record: record.add_entry(entry))
        message = Message(
            key=entry.key,
            topic=NotificationTopic.DRAIN_BLOCKED,
            at=entry.at,
            title=f"The cloud is about to take {node.name}, and {pods} cannot be stopped",
            cause=new[0].cause,
            way_out="Delete the pod yourself. A group's `automation.noticeOverridesBudgets` lets Drover do so.",
            node=node.name,
            group=self._target.node.group,
            workflow_id=self._operation.workflow_id,
        )
        await self._deps.notifier.notify(message)
        self._reported_at_risk |= {blocker.pod for blocker in new}

    @property
    def _deadline(self) -> float:
        """The drain's deadline as cutovers have postponed it, or the end of the overtime of `budget-override`."""
        result = self._result
        postponed = self._drain.deadline + result.cutover_seconds
        deadline = result.overtime_until.timestamp() if result.overtime_until else postponed
        return max(deadline, result.cutover_seen_at + _MIN_SECONDS_AFTER_CUTOVER)

    def _extend_deadline_for_cutovers(self) -> None:
        result, fleet, moment = self._result, self._deps.fleet, time.time()
        keys = {operation.key for operation in cutover_operations(fleet, self._operation)}
        unready = (pod for pod in fleet.marked_pods if pod.live and not pod.ready)
        out = [pod for pod in unready if pod.cutover and pod.cutover.operation.key in keys]
        if not out or self._input.is_notice:
            return
        left = max_deadline_extension(fleet, self._drain.moves, out, self._drain.settings) - result.cutover_seconds
        if left > 0:
            began = min(pod.cutover.since for pod in out if pod.cutover)
            result.cutover_seconds += min(left, moment - max(began, result.cutover_seen_at))
            result.cutover_seen_at = moment

    async def _give_up_on(self, blocker: Blocker) -> None:
        raise blocker.to_error()

    async def _give_up_if_due(self, progress: DrainProgress) -> None:
        """Raise if a blocker has lasted too long or the deadline has passed, unless `budget-override` now applies."""
        result, drain, moment = self._result, self._drain, time.time()
        may_override = drain.may_override_pdbs and not self._input.is_notice
        overridable = timeouts.PDB_CODES if may_override else ()
        waits = [wait for wait in progress.waits if not (wait.blocker and wait.blocker.code in overridable)]
        result.troubled_since = timeouts.blockers_first_seen(waits, result.troubled_since, moment)
        blocker = timeouts.expired_blocker(waits, result.troubled_since, moment, drain.give_up_after)
        if blocker and not self._input.is_notice:
            await self._give_up_on(blocker)
        if moment < max(self._deadline, self._began + _MIN_ROUND_SECONDS):
            return
        if result.overtime_until or len(waits) == len(progress.waits):
            raise timeouts.drain_timeout_error(drain.node, progress.waits)
        grace = max((pod.grace for pod in self._deps.fleet.pods_to_drain(drain.node)), default=0)
        result.overtime_until = datetime.fromtimestamp(moment + grace + drain.give_up_after, UTC)
        self._executor.refusals.clear()
