"""Suspends the jobs of hibernating groups, each as soon as it has its checkpoint, and resumes them later."""

import asyncio
import time
from collections.abc import Collection
from contextlib import aclosing
from functools import partial

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries
from activities.scaling.lifecycle import MAX_CONCURRENCY, map_concurrently, read_groups
from activities.scaling.scale_to_zero import read_drain_inputs
from drover.cancelling import finish_despite_cancel
from drover.kube.cache import namespace_topic
from drover.kube.jobs.hibernated_jobs import HibernatedJobs, HibernationMark
from drover.model.common.enums import Allow, Policy
from drover.model.common.text import join_some
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.model.jobs.job import Switch
from drover.model.scaling.lifecycle_payloads import ScaleToZeroInput, SuspendJobsResult
from drover.plan.drain.checkpoints import PreStopLimits
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scaling.hibernation_jobs import JobSuspension, finish_wait, plan_suspensions
from drover.plan.scaling.scale_to_zero import is_held_by

_MAX_LINES = 20


class JobSuspensionActivities(Activities):
    @activity.defn(name="suspend_jobs")
    async def suspend_jobs(self, to_zero: ScaleToZeroInput) -> SuspendJobsResult:
        """Suspend the jobs on the held nodes, except those left to finish. Return once their pods are stopping."""
        deps, result = self._deps, SuspendJobsResult()
        with limit_retries(after=deps.settings.give_up_after + deps.settings.moves.longest_wait):
            groups, group_by_node, inputs = await self._read_held_nodes(to_zero)
            due: list[tuple[JobSuspension, set[GroupRef]]] = []
            for plan in _unblocked_suspensions(deps, group_by_node, inputs):
                if wait := finish_wait(deps.fleet, plan, to_zero.errand.operation, inputs, time.time()):
                    result.finishing = [*result.finishing, wait.message][:_MAX_LINES]
                    result.their_nodes = sorted({*result.their_nodes, *(pod.node for pod in plan.pods)})
                else:
                    due.append((plan, {group_by_node[pod.node] for pod in plan.pods if pod.node in group_by_node}))
            for group in groups:
                await self._record_job_kinds(group, [plan for plan, refs in due if group.ref in refs])
            limit = asyncio.Semaphore(MAX_CONCURRENCY)  # All jobs wait for checkpoints at once, but few write at once.
            warnings = await map_concurrently(due, lambda job: self._suspend(to_zero, *job, limit), len(due) + 1)
        result.warnings = [line for lines in warnings for line in lines][:_MAX_LINES]
        return result

    @activity.defn(name="await_finishing")
    async def await_finished_job(self, to_zero: ScaleToZeroInput) -> None:
        """Wait until one of the jobs that are left to finish has finished, or has run out of time."""
        deps = self._deps
        with limit_retries(after=deps.settings.give_up_after + deps.settings.moves.longest_wait):
            _, group_by_node, inputs = await self._read_held_nodes(to_zero)

        def is_finishing(plan: JobSuspension) -> bool:
            return finish_wait(deps.fleet, plan, to_zero.errand.operation, inputs, time.time()) is not None

        plans = list(filter(is_finishing, _unblocked_suspensions(deps, group_by_node, inputs)))
        async with aclosing(deps.cache.changes({namespace_topic(plan.job.namespace) for plan in plans})) as changes:
            async for _change in changes:
                if not (plans and all(map(is_finishing, plans))):
                    return

    async def _read_held_nodes(self, to_zero: ScaleToZeroInput) -> tuple[list[Group], dict[str, GroupRef], PlanInputs]:
        """Return the groups, the group of each node that the operation holds, and the inputs for their drains."""
        deps = self._deps
        deps.cache.require_current()
        groups = await read_groups(deps, to_zero.errand)
        nodes = await deps.nodes.read_by_selector("")  # The cache may lack holds that another worker has just taken.
        held = [node for node in nodes if is_held_by(node, to_zero.errand.operation) and not node.record.protected]
        refs = {node.name: group.ref for node in held for group in groups if group.pools and group.selects(node.labels)}
        return groups, refs, await read_drain_inputs(deps, to_zero, refs)

    async def _record_job_kinds(self, group: Group, plans: list[JobSuspension]) -> None:
        """Record the kinds that a wake must search, after listing them to prove that it will be allowed to."""
        kinds = [field.suspendable_kind for plan in plans for field in plan.job.switches]

        def record(_: Group, status: GroupStatus) -> None:
            if status.hibernation:
                status.hibernation.job_kinds = list(dict.fromkeys([*status.hibernation.job_kinds, *kinds]))

        await HibernatedJobs(self._deps.cache.client).suspended_for(group.ref, set(kinds))
        await self._deps.groups.edit(group.ref, record)

    async def _suspend(
        self, to_zero: ScaleToZeroInput, plan: JobSuspension, groups: set[GroupRef], limit: asyncio.Semaphore
    ) -> list[str]:
        deps, operation, warnings = self._deps, to_zero.errand.operation, []
        if to_zero.policy is Policy.GRACEFUL and any(pod.preferences.checkpoint_seconds for pod in plan.pods):
            limits = PreStopLimits.from_settings(deps.settings.moves, faulty=False)
            warnings = await deps.checkpoints.request_and_wait([pod.uid for pod in plan.pods], operation, limits)
        refs, overrides = tuple(sorted(groups, key=lambda ref: ref.name)), Allow.BUDGET_OVERRIDE in to_zero.allow
        mark = HibernationMark(operation=operation, job=plan.job.name, groups=refs, overrides_budgets=overrides)
        async with limit:
            await deps.halt.require_not_halted()
            await deps.liveness.require_activity_current("The operation was cancelled before the job was suspended.")
            for field in plan.job.switches:
                await finish_despite_cancel(HibernatedJobs(deps.cache.client).suspend(field, mark))
        if running := await self._wait_until_stopping(plan):
            warnings.append(f"{plan.job.name} is suspended, but its controller has not stopped {join_some(running)}")
        return warnings

    async def _wait_until_stopping(self, plan: JobSuspension) -> list[str]:
        """Wait for the job's pods to begin stopping, or a drain would move them. Return those that have not begun."""
        deps = self._deps
        give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
        async with aclosing(deps.cache.changes([namespace_topic(plan.job.namespace)])) as changes:
            async for _ in changes:
                running = [pod.key for seen in plan.pods if (pod := deps.fleet.pods.get(seen.uid)) and pod.live]
                if not running or time.time() >= give_up_at:
                    break
        return running


def _unblocked_suspensions(deps: Dependencies, nodes: Collection[str], inputs: PlanInputs) -> list[JobSuspension]:
    return [plan for plan in plan_suspensions(deps.fleet, nodes, inputs) if not plan.blockers]


async def list_suspended_jobs(deps: Dependencies, group: Group) -> dict[str, set[str]]:
    """Return the names of the group's suspended jobs, each with the groups that must wake before it resumes."""
    kinds = group.status.hibernation.job_kinds if group.status.hibernation else []
    found = await HibernatedJobs(deps.cache.client).suspended_for(group.ref, kinds)
    return {mark.job: {ref.name for ref in mark.groups} for _, mark in found}


async def release_suspended_jobs(deps: Dependencies, group: Group, *, resume: bool) -> list[str]:
    """Stop the jobs waiting for this group. With `resume`, resume and return those that wait for no other group."""
    jobs, wait = HibernatedJobs(deps.cache.client), partial(wait_for_pods_to_stop, deps)
    found = await jobs.suspended_for(group.ref, group.status.hibernation.job_kinds if group.status.hibernation else [])
    await deps.groups.refresh()

    def is_asleep(ref: GroupRef) -> bool:
        other = deps.fleet.groups.get(ref.name)
        return ref.name != group.name and other is not None and other.status.hibernation is not None

    resumed = await map_concurrently(found, lambda job: jobs.resume_or_unmark(job[0], is_asleep, wait, resume=resume))
    return sorted({mark.job for (_, mark), was_resumed in zip(found, resumed, strict=True) if was_resumed})


async def wait_for_pods_to_stop(deps: Dependencies, field: Switch) -> None:
    """Wait before a job is resumed, because its operator can mistake leftover pods for failures or successes."""
    began = time.time()
    async with aclosing(deps.cache.changes([namespace_topic(field.namespace)])) as changes:
        async for _ in changes:
            due = [pod.stop_by or began for pod in deps.fleet.pods_of(field.uid) if not pod.ended_by_itself]
            if not due or time.time() >= max(due) + deps.settings.give_up_after.total_seconds():
                return
