"""Cleans up after operations that could not, at a worker's start and from then on.

It runs in every worker and not as a workflow, so a quiet fleet adds no history. Each step is safe to do twice.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

import structlog

from activities.budgets.slots import advance_slot_queue
from activities.common.dependencies import Dependencies
from activities.drain.rollback import clean_up_if_closed, restore_orphaned_pods
from activities.jobs.orphaned_moves import reconcile_orphaned_move
from activities.nodes.retained_marks import reconcile_retained_marks, retained_marks_are_stale
from activities.recovery.restore_group import reconcile_group_copies
from activities.repair.gpu_reset import end_stale_reset_pauses, nodes_with_reset_pauses
from activities.rollout.old_pools import clean_up_rollout
from activities.scaling.delete import reconcile_deletion
from activities.scaling.hibernate import reconcile_hibernation
from activities.scaling.release_surplus import release_surplus_machines, release_unused_surge
from activities.scaling.resize_lock import clean_up_resize_lock
from drover.kube.kinds import PODS
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import GroupKind
from drover.model.common.errors import DroverError
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.nodes.cordon import conditions_are_stale, veto_annotation_changes
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.start_up_taint import is_arrival_validation_pod
from drover.plan.recovery.orphans import operations_with_marks
from drover.plan.recovery.removed_marks import has_missing_marks
from drover.plan.scaling.surplus import has_unused_surge
from workers.loops.alert_cleanup import reconcile_alerts, watch_for_notices
from workers.loops.group_guard import GroupGuard
from workers.loops.recovery_cleanup import has_foreign_recall_or_notice, restart_recall_and_notice, resume_orphaned_jobs
from workers.loops.remediation_vetoes import RemediationVetoes
from workers.loops.router_recovery import RouterRecovery
from workers.loops.tagging import MachineTagger

_SEARCH_SECONDS = 300
log = structlog.get_logger()


class CleanUpLoop:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._busy: set[str] = set()
        self._tagging = MachineTagger(deps)
        self._group_guard = GroupGuard(deps)
        self._vetoes = RemediationVetoes(deps)
        self._next_search = 0.0
        self._routers = RouterRecovery(deps)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._chores:
            while True:
                self._start("look", self._look)
                self._start("vetoes", self._vetoes.reconcile)
                self._start("alerts", partial(reconcile_alerts, self._deps))
                self._start("ended routers", self._routers.recover)
                self._start("notices", partial(watch_for_notices, self._deps))
                self._start("group guard", self._group_guard.run)
                self._start("halt", self._deps.halt.sync_copy)
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._deps.settings.cleanup_interval.total_seconds()):
                        await self._deps.clean_up_due.wait()
                    self._next_search = 0.0
                self._deps.clean_up_due.clear()

    async def _look(self) -> None:
        deps = self._deps
        deps.cache.require_current()
        booked = {booking.operation for booking in (await deps.ledger.read()).bookings}
        budgets = await deps.node_budgets.all()
        booked |= {ticket.operation for slots in budgets.values() for ticket in slots.tickets}
        for name, slots in budgets.items():
            if slots.queue or slots.breaker or any(holder.unaware or holder.presumed for holder in slots.holders):
                self._start(f"budget {name}", partial(advance_slot_queue, deps, name), group=name)
        self._start("breakers", partial(deps.breaker_copies.sync_all, budgets))
        marked = booked | operations_with_marks(deps.fleet)
        self._search_if_due(marked)
        for operation in marked:
            self._start(operation.key, partial(self._clean_up, operation), workflow_id=operation.workflow_id)
        for move in (record.move for record in deps.fleet.job_records):
            if move and not move.driver:
                self._start(move.name, partial(self._tend_job, move), job=move.job.name)
        for name in nodes_with_reset_pauses(deps):
            self._start(f"pauses {name}", partial(end_stale_reset_pauses, deps, name), node=name)
        for pod in deps.fleet.pods.where(namespace=deps.settings.namespace):
            if pod.validation and pod.stop_by is None and not is_arrival_validation_pod(deps.fleet, pod):
                self._start(pod.uid, partial(self._remove_if_closed, pod, pod.validation.operation), node=pod.node)
        for each in deps.fleet.groups:
            if each.status.sizing and not each.unreadable:
                self._start(each.uid, partial(clean_up_resize_lock, deps, each), group=each.name)
            elif (each.status.deletion or each.status.phase_owner) and not each.unreadable:
                tend = reconcile_deletion if each.status.deletion else reconcile_hibernation
                self._start(each.uid, partial(tend, deps, each), group=each.name)
            if each.status.replacement and not each.unreadable:
                self._start(f"pools {each.uid}", partial(clean_up_rollout, deps, each), group=each.name)
            if each.status.surplus and not each.unreadable:
                self._start(f"surplus {each.uid}", partial(release_surplus_machines, deps, each), group=each.name)
            if retained_marks_are_stale(deps.fleet, each):
                self._start(f"kept {each.uid}", partial(reconcile_retained_marks, deps, each), group=each.name)
            if self._tagging.has_untagged_machines(each):
                self._start(f"tags {each.uid}", partial(self._tagging.reconcile, each), group=each.name)
        for node in deps.fleet.nodes:
            if has_unused_surge(node):
                self._start(f"surge {node.uid}", partial(release_unused_surge, deps, node), node=node.name)
            if has_foreign_recall_or_notice(deps, node):
                self._start(f"runs {node.uid}", partial(restart_recall_and_notice, deps, node), node=node.name)
            if node.unreadable or not (has_missing_marks(node) or (not node.record.claim and self._has_drifted(node))):
                continue
            if deps.fleet.group_kind_of(node) is not GroupKind.MONITORING_ONLY:
                group = deps.fleet.group_name(node)
                self._start(node.uid, partial(deps.nodes.edit, node.ref, self._mend), node=node.name, group=group)

    async def _clean_up(self, operation: Operation) -> None:
        deps = self._deps
        if not await clean_up_if_closed(deps, operation) and await deps.liveness.owns(operation):
            await restore_orphaned_pods(deps, operation)

    async def _tend_job(self, move: JobMove) -> None:
        if await self._deps.liveness.owns(move.mark):
            await reconcile_orphaned_move(self._deps, move)

    def _search_if_due(self, marked: set[Operation]) -> None:
        """These read what no watch shows, so they run seldom, and at once when a job's move has lost its record."""
        recorded = {record.move.mark for record in self._deps.fleet.job_records if record.move}
        if time.monotonic() >= self._next_search or any(mark.is_job_move for mark in marked - recorded):
            self._next_search = time.monotonic() + _SEARCH_SECONDS
            self._start("suspensions", partial(resume_orphaned_jobs, self._deps))
            self._start("group copies", partial(reconcile_group_copies, self._deps))

    async def _remove_if_closed(self, pod: Pod, operation: Operation) -> None:
        if await self._deps.liveness.is_closed(operation):
            await self._deps.cache.client.delete(PODS.path_of(pod), uid=pod.uid)

    def _has_drifted(self, node: Node) -> bool:
        uncordoned = bool(node.record.holds) and not node.cordoned
        stale = conditions_are_stale(node) or bool(veto_annotation_changes(node, node.record))
        return uncordoned or stale or self._is_no_longer_empty(node) or self._has_unrecorded_data(node)

    def _has_unrecorded_data(self, node: Node) -> bool:
        """Only a machine in a pool can be ended, so other nodes are not written to for this."""
        fleet = self._deps.fleet
        return paths_to_record(fleet, node) != node.record.local_data and fleet.group_with_pool(node) is not None

    def _is_no_longer_empty(self, node: Node) -> bool:
        return any(hold.emptied for hold in node.record.holds) and bool(self._deps.fleet.pods_to_drain(node.name))

    def _mend(self, node: Node, record: NodeRecord) -> None:
        """Any edit brings the cordon and the conditions back in line with the record."""
        record.local_data = paths_to_record(self._deps.fleet, node)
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
