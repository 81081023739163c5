"""The periodic clean-up, which finishes or undoes what terminated operations left behind, and corrects drift.

It runs in every worker and not as a workflow, so a quiet fleet adds no history. Each task is safe to run twice.
"""

import asyncio
import time
from contextlib import suppress

import structlog

from activities.budgets.slots import advance_slot_queue
from activities.common.dependencies import Dependencies
from activities.drain.rollback import clean_up_if_closed, restore_orphaned_pods
from activities.groups.member_labels import copy_gpu_labels
from activities.groups.trial import clean_up_after_trial
from activities.jobs.orphaned_moves import reconcile_orphaned_move
from activities.nodes.repair_holds import end_repair_holds_of_closed_operations
from activities.nodes.retained_marks import reconcile_retained_marks, retained_marks_are_stale
from activities.recovery.restore_group import reconcile_group_copies
from activities.repair.gpu_reset import end_stale_reset_pauses, nodes_with_reset_pauses
from activities.rollout.old_pools import clean_up_rollout
from activities.scaling.delete import reconcile_deletion
from activities.scaling.hibernate import reconcile_hibernation
from activities.scaling.release_surplus import release_surplus_machines, release_unused_surge
from activities.scaling.resize_lock import clean_up_resize_lock
from drover.kube.kinds import PODS
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.objects import Node, Pod
from drover.model.common.enums import GroupKind
from drover.model.common.errors import DroverError
from drover.model.groups.status import Group
from drover.model.jobs.moves import JobMove
from drover.model.nodes.record import NodeRecord, Operation
from drover.plan.assist.asked_pods import remembered
from drover.plan.groups.abilities import is_in_cluster
from drover.plan.nodes.cordon import conditions_are_stale, veto_annotation_changes
from drover.plan.nodes.local_data import paths_to_record
from drover.plan.nodes.start_up_taint import is_arrival_validation_pod
from drover.plan.recovery.orphans import operations_with_marks
from drover.plan.recovery.removed_marks import has_missing_marks
from drover.plan.scaling.surplus import has_unused_surge
from workers.loops.alert_cleanup import reconcile_alerts, watch_for_notices
from workers.loops.background_tasks import BackgroundTasks
from workers.loops.group_guard import GroupGuard
from workers.loops.in_cluster_pools import clean_up_pool, end_standing_in
from workers.loops.other_autoscalers import OtherAutoscalers
from workers.loops.recovery_cleanup import has_foreign_recall_or_notice, restart_recall_and_notice, resume_orphaned_jobs
from workers.loops.remediation_vetoes import RemediationVetoes
from workers.loops.router_recovery import RouterRecovery
from workers.loops.tagging import MachineTagger

_SEARCH_SECONDS = 300
log = structlog.get_logger()


class CleanUpLoop:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._tasks = BackgroundTasks(_log_failure)  # A task may wait out a pod's grace period.
        self._tagger = MachineTagger(deps)
        self._autoscalers = OtherAutoscalers(deps)
        self._group_guard = GroupGuard(deps)
        self._vetoes = RemediationVetoes(deps)
        self._routers = RouterRecovery(deps)
        self._next_search = 0.0

    async def run(self) -> None:
        deps = self._deps
        async with self._tasks as tasks:
            while True:
                tasks.start("scan", self._scan)
                tasks.start("vetoes", self._vetoes.reconcile)
                tasks.start("alerts", reconcile_alerts, deps)
                tasks.start("ended routers", self._routers.recover)
                # The next two are endless loops, which are started again here if they have failed.
                tasks.start("notices", watch_for_notices, deps)
                tasks.start("group guard", self._group_guard.run)
                tasks.start("halt", deps.halt.sync_copy)
                with suppress(TimeoutError):
                    async with asyncio.timeout(deps.settings.cleanup_interval.total_seconds()):
                        await deps.clean_up_due.wait()
                    self._next_search = 0.0
                deps.clean_up_due.clear()

    async def _scan(self) -> None:
        """Start a task for everything in the cluster that may need cleaning up."""
        deps = self._deps
        deps.cache.require_current()
        operations = {booking.operation for booking in (await deps.ledger.read()).bookings}
        budgets = await deps.node_budgets.all()
        operations |= {ticket.operation for budget in budgets.values() for ticket in budget.tickets}
        operations |= operations_with_marks(deps.fleet)
        self._advance_node_budgets(budgets)
        self._search_if_due(operations)
        self._clean_up_after_operations(operations)
        self._clean_up_reset_pauses_and_validation_pods()
        self._tasks.start("GPU labels", copy_gpu_labels, deps)
        for group in deps.fleet.groups:
            self._reconcile_group(group)
        for group in self._autoscalers.groups_to_check():
            self._tasks.start(f"autoscaler {group.uid}", self._autoscalers.check, group, group=group.name)
        for node in deps.fleet.nodes:
            self._reconcile_node(node)

    def _advance_node_budgets(self, budgets: dict[str, NodeBudgetState]) -> None:
        for name, budget in budgets.items():
            if budget.queue or budget.breaker or any(holder.unaware or holder.presumed for holder in budget.holders):
                self._tasks.start(f"budget {name}", advance_slot_queue, self._deps, name, group=name)
        self._tasks.start("breakers", self._deps.breaker_copies.sync_all, budgets)

    def _search_if_due(self, operations: set[Operation]) -> None:
        """Check the objects that no watch covers: every few minutes, or at once if a job move has lost its record."""
        recorded = {record.move.mark for record in self._deps.fleet.job_records if record.move}
        if time.monotonic() >= self._next_search or any(operation.is_job_move for operation in operations - recorded):
            self._next_search = time.monotonic() + _SEARCH_SECONDS
            self._tasks.start("suspensions", resume_orphaned_jobs, self._deps)
            self._tasks.start("group copies", reconcile_group_copies, self._deps)

    def _clean_up_after_operations(self, operations: set[Operation]) -> None:
        for operation in operations:
            self._tasks.start(operation.key, self._clean_up, operation, workflow_id=operation.workflow_id)
        for move in (record.move for record in self._deps.fleet.job_records):
            if move and not move.driver:
                self._tasks.start(move.name, self._continue_job_move, move, job=move.job.name)

    def _clean_up_reset_pauses_and_validation_pods(self) -> None:
        deps = self._deps
        for name in nodes_with_reset_pauses(deps):
            self._tasks.start(f"pauses {name}", end_stale_reset_pauses, deps, name, node=name)
        for pod in deps.fleet.pods.where(namespace=deps.settings.namespace):
            if pod.validation and pod.stop_by is None and not is_arrival_validation_pod(deps.fleet, pod):
                self._tasks.start(pod.uid, self._delete_if_closed, pod, pod.validation.operation, node=pod.node)

    def _reconcile_group(self, group: Group) -> None:
        deps, status, start = self._deps, group.status, self._tasks.start
        if not group.unreadable:
            if status.sizing:
                start(group.uid, clean_up_resize_lock, deps, group, group=group.name)
            elif status.deletion:
                start(group.uid, reconcile_deletion, deps, group, group=group.name)
            elif status.phase_owner:
                start(group.uid, reconcile_hibernation, deps, group, group=group.name)
            elif status.trial:
                start(group.uid, clean_up_after_trial, deps, group, group=group.name)
            if status.replacement:
                start(f"pools {group.uid}", clean_up_rollout, deps, group, group=group.name)
            if status.repair_holds:
                start(f"repair {group.uid}", end_repair_holds_of_closed_operations, deps, group, group=group.name)
            if is_in_cluster(status.pool.name if status.pool else group.spec.adopt if group.deleted else ""):
                start(f"releases {group.uid}", clean_up_pool, deps, group, group=group.name)
            if status.surplus:
                start(f"surplus {group.uid}", release_surplus_machines, deps, group, group=group.name)
        if retained_marks_are_stale(deps.fleet, group):
            start(f"retained marks {group.uid}", reconcile_retained_marks, deps, group, group=group.name)
        if self._tagger.has_untagged_machines(group):
            start(f"tags {group.uid}", self._tagger.reconcile, group, group=group.name)

    def _reconcile_node(self, node: Node) -> None:
        deps, start = self._deps, self._tasks.start
        if has_unused_surge(node):
            start(f"surge {node.uid}", release_unused_surge, deps, node, node=node.name)
        if node.stands_in_for and not node.unreadable:
            start(f"stand-in {node.uid}", end_standing_in, deps, node, node=node.name)
        if has_foreign_recall_or_notice(deps, node):
            start(f"runs {node.uid}", restart_recall_and_notice, deps, node, node=node.name)
        needs_edit = not node.unreadable and (has_missing_marks(node) or self._has_drifted(node))
        if needs_edit and deps.fleet.group_kind_of(node) is not GroupKind.MONITORING_ONLY:
            group = deps.fleet.group_name(node)
            start(node.uid, deps.nodes.edit, node.ref, self._fix_drift, node=node.name, group=group)

    async def _clean_up(self, operation: Operation) -> None:
        if not await clean_up_if_closed(self._deps, operation) and await self._deps.liveness.owns(operation):
            await restore_orphaned_pods(self._deps, operation)

    async def _continue_job_move(self, move: JobMove) -> None:
        if await self._deps.liveness.owns(move.mark):
            await reconcile_orphaned_move(self._deps, move)

    async def _delete_if_closed(self, pod: Pod, operation: Operation) -> None:
        if await self._deps.liveness.is_closed(operation):
            await self._deps.cache.client.delete(PODS.path_of(pod), uid=pod.uid)

    def _has_drifted(self, node: Node) -> bool:
        """Whether a node that no operation has claimed no longer matches its record."""
        if node.record.claim:
            return False
        uncordoned = bool(node.record.holds) and not node.cordoned
        stale = conditions_are_stale(node) or bool(veto_annotation_changes(node, node.record))
        stale = stale or remembered(self._deps.fleet, node, time.time()) != node.record.evictions
        return uncordoned or stale or self._is_no_longer_drained(node) or self._has_unrecorded_data(node)

    def _has_unrecorded_data(self, node: Node) -> bool:
        """Only a machine in a pool can be released, so local data is not recorded on other nodes."""
        fleet = self._deps.fleet
        return paths_to_record(fleet, node) != node.record.local_data and fleet.group_with_pool(node) is not None

    def _is_no_longer_drained(self, node: Node) -> bool:
        return any(hold.emptied for hold in node.record.holds) and bool(self._deps.fleet.pods_to_drain(node.name))

    def _fix_drift(self, node: Node, record: NodeRecord) -> None:
        """Update the record. The edit itself brings the cordon and the conditions back in line with it."""
        record.local_data = paths_to_record(self._deps.fleet, node)
        record.evictions = remembered(self._deps.fleet, node, time.time())
        if self._is_no_longer_drained(node):
            for hold in record.holds:
                hold.emptied = False


async def _log_failure(error: Exception) -> None:
    if isinstance(error, DroverError):
        log.warning("clean-up will be tried again", code=error.code, cause=error.cause)
    else:
        log.exception("clean-up failed")
