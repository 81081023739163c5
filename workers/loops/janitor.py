"""Cleans up after operations that could not, at a worker's start and from then on.

It runs in every worker and not as a workflow, so a quiet fleet adds no history. Each step is safe to do twice.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from activities.budgets.slots import keep_queue_moving
from activities.common.context import Tools
from activities.drain.rollback import clean_up_if_closed, return_strays
from activities.jobs.orphaned_moves import tend_job
from activities.nodes.retained_marks import needs_tending, tend_kept_machines
from activities.recovery.restore_group import tend_group_copies
from activities.repair.gpu_reset import end_stale_pauses, nodes_with_pauses
from activities.rollout.old_pools import clean_up_replacement
from activities.scaling.delete import tend_deletion
from activities.scaling.hibernate import tend_hibernation
from activities.scaling.release_surplus import give_back_surge, give_back_surplus
from activities.scaling.resize_lock import clean_up_sizing
from drover.kube.kinds import PODS
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import GroupKind
from drover.model.common.errors import DroverError
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.nodes.cordon import conditions_are_stale, keep_mark_changes
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.start_up_taint import validates_an_arrival
from drover.plan.recovery.orphans import operations_with_marks
from drover.plan.recovery.removed_marks import lacks_a_mark
from drover.plan.scaling.surplus import has_unused_surge
from workers.loops.alert_cleanup import tend_alerts, watch_for_notices
from workers.loops.group_guard import GroupGuard
from workers.loops.recovery_cleanup import continue_on_node, outlived_its_namespace, resume_jobs_without_a_move
from workers.loops.remediation_vetoes import RemediationVetoes
from workers.loops.router_recovery import RouterRecovery
from workers.loops.tagging import Tagging

_SEARCH_SECONDS = 300
log = structlog.get_logger()


class Janitor:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools
        self._busy: set[str] = set()
        self._tagging = Tagging(tools)
        self._group_guard = GroupGuard(tools)
        self._vetoes = RemediationVetoes(tools)
        self._next_search = 0.0
        self._routers = RouterRecovery(tools)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._chores:
            while True:
                self._start("look", self._look)
                self._start("vetoes", self._vetoes.catch_up)
                self._start("alerts", partial(tend_alerts, self._tools))
                self._start("ended routers", self._routers.recover)
                self._start("notices", partial(watch_for_notices, self._tools))
                self._start("group guard", self._group_guard.run)
                self._start("halt", self._tools.halt.keep_copy)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._tools.settings.cleanup_interval.total_seconds()):
                        await self._tools.clean_up_due.wait()
                    self._next_search = 0.0
                self._tools.clean_up_due.clear()

    async def _look(self) -> None:
        tools = self._tools
        tools.cache.require_current()
        booked = {booking.operation for booking in (await tools.ledger.read()).bookings}
        budgets = await tools.budgets.all()
        booked |= {ticket.operation for slots in budgets.values() for ticket in slots.tickets}
        for name, slots in budgets.items():
            if slots.queue or slots.breaker or any(holder.unaware or holder.presumed for holder in slots.holders):
                self._start(f"budget {name}", partial(keep_queue_moving, tools, name), group=name)
        self._start("breakers", partial(tools.breaker_copies.keep_all, budgets))
        marked = booked | operations_with_marks(tools.fleet)
        self._search_if_due(marked)
        for operation in marked:
            self._start(operation.key, partial(self._clean_up, operation), workflow_id=operation.workflow_id)
        for move in (record.move for record in tools.fleet.job_records):
            if move and not move.driver:
                self._start(move.name, partial(self._tend_job, move), job=move.job.name)
        for name in nodes_with_pauses(tools):
            self._start(f"pauses {name}", partial(end_stale_pauses, tools, name), node=name)
        for pod in tools.fleet.pods.where(namespace=tools.settings.namespace):
            if pod.validation and pod.stop_by is None and not validates_an_arrival(tools.fleet, pod):
                self._start(pod.uid, partial(self._remove_if_closed, pod, pod.validation.operation), node=pod.node)
        for each in tools.fleet.groups:
            if each.status.sizing and not each.unreadable:
                self._start(each.uid, partial(clean_up_sizing, tools, each), group=each.name)
            elif (each.status.deletion or each.status.phase_owner) and not each.unreadable:
                tend = tend_deletion if each.status.deletion else tend_hibernation
                self._start(each.uid, partial(tend, tools, each), group=each.name)
            if each.status.replacement and not each.unreadable:
                self._start(f"pools {each.uid}", partial(clean_up_replacement, tools, each), group=each.name)
            if each.status.surplus and not each.unreadable:
                self._start(f"surplus {each.uid}", partial(give_back_surplus, tools, each), group=each.name)
            if needs_tending(tools.fleet, each):
                self._start(f"kept {each.uid}", partial(tend_kept_machines, tools, each), group=each.name)
            if self._tagging.is_due(each):
                self._start(f"tags {each.uid}", partial(self._tagging.catch_up, each), group=each.name)
        for node in tools.fleet.nodes:
            if has_unused_surge(node):
                self._start(f"surge {node.uid}", partial(give_back_surge, tools, node), node=node.name)
            if outlived_its_namespace(tools, node):
                self._start(f"runs {node.uid}", partial(continue_on_node, tools, node), node=node.name)
            if node.unreadable or not (lacks_a_mark(node) or (not node.record.claim and self._has_drifted(node))):
                continue
            if tools.fleet.kind_of(node) is not GroupKind.MONITORING_ONLY:
                group = tools.fleet.group_name(node)
                self._start(node.uid, partial(tools.nodes.edit, node.ref, self._mend), node=node.name, group=group)

    async def _clean_up(self, operation: Operation) -> None:
        tools = self._tools
        if not await clean_up_if_closed(tools, operation) and await tools.liveness.answers_for(operation):
            await return_strays(tools, operation)

    async def _tend_job(self, move: JobMove) -> None:
        if await self._tools.liveness.answers_for(move.mark):
            await tend_job(self._tools, move)

    def _search_if_due(self, marked: set[Operation]) -> None:
        """These read what no watch shows, so they run seldom, and at once when a job's move has lost its record."""
        recorded = {record.move.mark for record in self._tools.fleet.job_records if record.move}
        if time.monotonic() >= self._next_search or any(mark.is_job_move for mark in marked - recorded):
            self._next_search = time.monotonic() + _SEARCH_SECONDS
            self._start("suspensions", partial(resume_jobs_without_a_move, self._tools))
            self._start("group copies", partial(tend_group_copies, self._tools))

    async def _remove_if_closed(self, pod: Pod, operation: Operation) -> None:
        if await self._tools.liveness.is_closed(operation):
            await self._tools.cache.client.delete(PODS.path_of(pod), uid=pod.uid)

    def _has_drifted(self, node: Node) -> bool:
        uncordoned = bool(node.record.holds) and not node.cordoned
        stale = conditions_are_stale(node) or bool(keep_mark_changes(node, node.record))
        return uncordoned or stale or self._is_no_longer_empty(node) or self._has_unrecorded_data(node)

    def _has_unrecorded_data(self, node: Node) -> bool:
        """Only a machine in a pool can be ended, so other nodes are not written to for this."""
        fleet = self._tools.fleet
        return paths_to_record(fleet, node) != node.record.local_data and fleet.group_with_pool(node) is not None

    def _is_no_longer_empty(self, node: Node) -> bool:
        return any(hold.emptied for hold in node.record.holds) and bool(self._tools.fleet.work_on(node.name))

    def _mend(self, node: Node, record: NodeRecord) -> None:
        """Any edit brings the cordon and the conditions back in line with the record."""
        record.local_data = paths_to_record(self._tools.fleet, node)
        if self._is_no_longer_empty(node):
            for hold in record.holds:
                hold.emptied = False

    def _start(self, key: str, chore: Callable[[], Awaitable[object]], **context: str) -> None:
        """A chore may wait out a pod's grace period, so none waits for another."""

        async def guarded() -> None:
            structlog.contextvars.bind_contextvars(**context)
            try:
                await chore()
            except DroverError as error:
                log.warning("clean-up will be tried again", code=error.code, cause=error.cause)
            except Exception:
                log.exception("clean-up failed")
            finally:
                self._busy.discard(key)

        if key not in self._busy:
            self._busy.add(key)
            self._chores.create_task(guarded())
