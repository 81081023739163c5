"""Suspends the jobs of hibernating groups, each as soon as it has its checkpoint, and lets them go again."""

import asyncio
import time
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
from drover.plan.drain.actions import Wait
from drover.plan.drain.checkpoints import PreStopLimits
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scaling.hibernation_jobs import JobSuspension, finish_wait, plan_suspensions
from drover.plan.scaling.scale_to_zero import is_held_by

_LINES = 20


class JobSuspensionActivities(Activities):
    @activity.defn(name="suspend_jobs")
    async def suspend_jobs(self, order: ScaleToZeroInput) -> SuspendJobsResult:
        """Those on the nodes that the operation holds, unless left to finish. Returns once their pods are stopping."""
        deps, errand = self._deps, order.errand
        with limit_retries(after=deps.settings.give_up_after + deps.settings.moves.longest_wait):
            deps.cache.require_current()
            groups = await read_groups(deps, errand)
            owners = await self._held_nodes(order, groups)
            terms = await read_drain_inputs(deps, order, owners)
            rests = [it for it in plan_suspensions(deps.fleet, owners, terms) if not it.blockers]
            waits = {it.job.name: wait for it in rests if (wait := self._still_finishing(order, it, terms))}
            sleeping = [
                (it, {owners[pod.node] for pod in it.pods if pod.node in owners})
                for it in rests
                if it.job.name not in waits
            ]
            for group in groups:
                await self._note_kinds(group, [rest for rest, refs in sleeping if group.ref in refs])
            turn = asyncio.Semaphore(MAX_CONCURRENCY)
            warnings = await map_concurrently(
                sleeping, lambda each: self._suspend(order, *each, turn), at_once=len(sleeping) + 1
            )
        return SuspendJobsResult(
            warnings=[line for lines in warnings for line in lines][:_LINES],
            finishing=[wait.message for wait in waits.values()][:_LINES],
            their_nodes=sorted({pod.node for it in rests if it.job.name in waits for pod in it.pods}),
        )

    @activity.defn(name="await_finishing")
    async def await_finishing(self, order: ScaleToZeroInput) -> None:
        """Until a job on the nodes that the operation holds has finished, or has had its time."""
        deps = self._deps
        with limit_retries(after=deps.settings.give_up_after + deps.settings.moves.longest_wait):
            deps.cache.require_current()
            owners = await self._held_nodes(order, await read_groups(deps, order.errand))
            terms = await read_drain_inputs(deps, order, owners)
        rests = [it for it in plan_suspensions(deps.fleet, owners, terms) if not it.blockers]
        rests = [it for it in rests if self._still_finishing(order, it, terms)]
        async with aclosing(deps.cache.changes({namespace_topic(it.job.namespace) for it in rests})) as changes:
            async for _ in changes:
                if not (rests and all(self._still_finishing(order, it, terms) for it in rests)):
                    return

    def _still_finishing(self, order: ScaleToZeroInput, rest: JobSuspension, terms: PlanInputs) -> Wait | None:
        return finish_wait(self._deps.fleet, rest, order.errand.operation, terms, time.time())

    async def _held_nodes(self, order: ScaleToZeroInput, groups: list[Group]) -> dict[str, GroupRef]:
        """From the server: another worker may have taken the holds a moment ago."""
        nodes = await self._deps.nodes.read_by_selector("")
        held = [node for node in nodes if is_held_by(node, order.errand.operation) and not node.record.protected]
        return {it.name: group.ref for it in held for group in groups if group.pools and group.selects(it.labels)}

    async def _note_kinds(self, group: Group, rests: list[JobSuspension]) -> None:
        """Before any is suspended, so that a waking knows where to look, and is known to be allowed to."""
        kinds = [switch.suspendable_kind for rest in rests for switch in rest.job.switches]

        def note(_: Group, status: GroupStatus) -> None:
            if status.hibernation:
                status.hibernation.job_kinds = list(dict.fromkeys([*status.hibernation.job_kinds, *kinds]))

        await HibernatedJobs(self._deps.cache.client).suspended_for(group.ref, set(kinds))
        await self._deps.groups.edit(group.ref, note)

    async def _suspend(
        self, order: ScaleToZeroInput, rest: JobSuspension, groups: set[GroupRef], turn: asyncio.Semaphore
    ) -> list[str]:
        deps, operation, warnings = self._deps, order.errand.operation, []
        if order.policy is Policy.GRACEFUL and any(pod.preferences.checkpoint_seconds for pod in rest.pods):
            limits = PreStopLimits.from_settings(deps.settings.moves, faulty=False)
            warnings = await deps.checkpoints.request_and_wait([pod.uid for pod in rest.pods], operation, limits)
        resting = HibernationMark(
            operation=operation,
            job=rest.job.name,
            groups=tuple(sorted(groups, key=lambda ref: ref.name)),
            overrides_budgets=Allow.BUDGET_OVERRIDE in order.allow,
        )
        async with turn:
            await deps.halt.require_not_halted()
            await deps.liveness.require_activity_current("It was cancelled before the job was suspended.")
            for switch in rest.job.switches:
                await finish_despite_cancel(HibernatedJobs(deps.cache.client).suspend(switch, resting))
        return warnings + await self._await_stopping(rest)

    async def _await_stopping(self, rest: JobSuspension) -> list[str]:
        """Or else its nodes' drains would begin to move it."""
        deps = self._deps
        give_up_at = time.time() + deps.settings.give_up_after.total_seconds()
        async with aclosing(deps.cache.changes([namespace_topic(rest.job.namespace)])) as changes:
            async for _ in changes:
                running = [pod.key for it in rest.pods if (pod := deps.fleet.pods.get(it.uid)) and pod.live]
                if not running or time.time() >= give_up_at:
                    break
        return [f"{rest.job.name} is suspended, but its controller has not stopped {join_some(running)}"] * bool(
            running
        )


async def list_suspended_jobs(deps: Dependencies, group: Group) -> dict[str, set[str]]:
    """By name, each with the groups that it waits for."""
    kinds = group.status.hibernation.job_kinds if group.status.hibernation else []
    found = await HibernatedJobs(deps.cache.client).suspended_for(group.ref, kinds)
    return {resting.job: {ref.name for ref in resting.groups} for _, resting in found}


async def release_suspended_jobs(deps: Dependencies, group: Group, *, resume: bool) -> list[str]:
    """Returns those that it resumed: the ones that wait for no other group."""
    jobs = HibernatedJobs(deps.cache.client)
    found = await jobs.suspended_for(group.ref, group.status.hibernation.job_kinds if group.status.hibernation else [])
    await deps.groups.refresh()

    def sleeps_on(ref: GroupRef) -> bool:
        other = deps.fleet.groups.get(ref.name)
        return ref.name != group.name and other is not None and other.status.hibernation is not None

    resumed = await map_concurrently(
        found,
        lambda each: jobs.resume_or_unmark(each[0], sleeps_on, partial(wait_for_pods_to_stop, deps), resume=resume),
    )
    return sorted({resting.job for (_, resting), was in zip(found, resumed, strict=True) if was})


async def wait_for_pods_to_stop(deps: Dependencies, switch: Switch) -> None:
    """An operator that is resumed beside its stopped pods can take them for failures, or for successes."""
    began = time.time()
    async with aclosing(deps.cache.changes([namespace_topic(switch.namespace)])) as changes:
        async for _ in changes:
            due = [pod.stop_by or began for pod in deps.fleet.pods_of(switch.uid) if not pod.ended_by_itself]
            if not due or time.time() >= max(due) + deps.settings.give_up_after.total_seconds():
                return
