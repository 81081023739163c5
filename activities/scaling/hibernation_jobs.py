"""Suspends the jobs of hibernating groups, each as soon as it has its checkpoint, and lets them go again."""

import asyncio
import time
from contextlib import aclosing
from functools import partial

from temporalio import activity

from activities.common.context import Tools, giving_up
from activities.scaling.lifecycle import AT_ONCE, for_each, read_groups
from activities.scaling.scale_to_zero import terms_of
from drover.cancelling import to_its_end
from drover.kube.cache import namespace_topic
from drover.kube.jobs.hibernated_jobs import Resting, RestingJobs
from drover.model.common.enums import Allow, Policy
from drover.model.common.text import some
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.model.jobs.job import Switch
from drover.model.scaling.lifecycle_payloads import Suspension, VacatingOrder
from drover.plan.drain.actions import Wait
from drover.plan.drain.checkpoints import Limits
from drover.plan.drain.plan_inputs import Terms
from drover.plan.scaling.hibernation_jobs import Rest, plan_rests, still_finishing
from drover.plan.scaling.scale_to_zero import is_held

_LINES = 20


class Suspending:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="suspend_jobs")
    async def suspend_jobs(self, order: VacatingOrder) -> Suspension:
        """Those on the nodes that the operation holds, unless left to finish. Returns once their pods are stopping."""
        tools, errand = self._tools, order.errand
        with giving_up(after=tools.settings.give_up_after + tools.settings.moves.longest_wait):
            tools.cache.require_current()
            groups = await read_groups(tools, errand)
            owners = await self._held_nodes(order, groups)
            terms = await terms_of(tools, order, owners)
            rests = [it for it in plan_rests(tools.fleet, owners, terms) if not it.against]
            waits = {it.job.name: wait for it in rests if (wait := self._still_finishing(order, it, terms))}
            sleeping = [
                (it, {owners[pod.node] for pod in it.pods if pod.node in owners})
                for it in rests
                if it.job.name not in waits
            ]
            for group in groups:
                await self._note_kinds(group, [rest for rest, refs in sleeping if group.ref in refs])
            turn = asyncio.Semaphore(AT_ONCE)
            warnings = await for_each(
                sleeping, lambda each: self._suspend(order, *each, turn), at_once=len(sleeping) + 1
            )
        return Suspension(
            warnings=[line for lines in warnings for line in lines][:_LINES],
            finishing=[wait.words for wait in waits.values()][:_LINES],
            their_nodes=sorted({pod.node for it in rests if it.job.name in waits for pod in it.pods}),
        )

    @activity.defn(name="await_finishing")
    async def await_finishing(self, order: VacatingOrder) -> None:
        """Until a job on the nodes that the operation holds has finished, or has had its time."""
        tools = self._tools
        with giving_up(after=tools.settings.give_up_after + tools.settings.moves.longest_wait):
            tools.cache.require_current()
            owners = await self._held_nodes(order, await read_groups(tools, order.errand))
            terms = await terms_of(tools, order, owners)
        rests = [it for it in plan_rests(tools.fleet, owners, terms) if not it.against]
        rests = [it for it in rests if self._still_finishing(order, it, terms)]
        async with aclosing(tools.cache.changes({namespace_topic(it.job.namespace) for it in rests})) as changes:
            async for _ in changes:
                if not (rests and all(self._still_finishing(order, it, terms) for it in rests)):
                    return

    def _still_finishing(self, order: VacatingOrder, rest: Rest, terms: Terms) -> Wait | None:
        return still_finishing(self._tools.fleet, rest, order.errand.operation, terms, time.time())

    async def _held_nodes(self, order: VacatingOrder, groups: list[Group]) -> dict[str, GroupRef]:
        """From the server: another worker may have taken the holds a moment ago."""
        nodes = await self._tools.nodes.selected("")
        held = [node for node in nodes if is_held(node, order.errand.operation) and not node.record.protected]
        return {it.name: group.ref for it in held for group in groups if group.pools and group.selects(it.labels)}

    async def _note_kinds(self, group: Group, rests: list[Rest]) -> None:
        """Before any is suspended, so that a waking knows where to look, and is known to be allowed to."""
        kinds = [switch.of_kind for rest in rests for switch in rest.job.switches]

        def note(_: Group, status: GroupStatus) -> None:
            if status.hibernation:
                status.hibernation.job_kinds = list(dict.fromkeys([*status.hibernation.job_kinds, *kinds]))

        await RestingJobs(self._tools.cache.client).of(group.ref, set(kinds))
        await self._tools.groups.edit(group.ref, note)

    async def _suspend(
        self, order: VacatingOrder, rest: Rest, groups: set[GroupRef], turn: asyncio.Semaphore
    ) -> list[str]:
        tools, operation, warnings = self._tools, order.errand.operation, []
        if order.policy is Policy.GRACEFUL and any(pod.wishes.checkpoint for pod in rest.pods):
            limits = Limits.of(tools.settings.moves, faulty=False)
            warnings = await tools.checkpoints.ask_and_wait([pod.uid for pod in rest.pods], operation, limits)
        resting = Resting(
            operation=operation,
            job=rest.job.name,
            groups=tuple(sorted(groups, key=lambda ref: ref.name)),
            overrides_budgets=Allow.BUDGET_OVERRIDE in order.allow,
        )
        async with turn:
            await tools.halt.require_running()
            await tools.liveness.require_step_is_wanted("It was cancelled before the job was suspended.")
            for switch in rest.job.switches:
                await to_its_end(RestingJobs(tools.cache.client).suspend(switch, resting))
        return warnings + await self._await_stopping(rest)

    async def _await_stopping(self, rest: Rest) -> list[str]:
        """Or else its nodes' drains would begin to move it."""
        tools = self._tools
        give_up_at = time.time() + tools.settings.give_up_after.total_seconds()
        async with aclosing(tools.cache.changes([namespace_topic(rest.job.namespace)])) as changes:
            async for _ in changes:
                running = [pod.key for it in rest.pods if (pod := tools.fleet.pods.get(it.uid)) and pod.live]
                if not running or time.time() >= give_up_at:
                    break
        return [f"{rest.job.name} is suspended, but its controller has not stopped {some(running)}"] * bool(running)


async def resting_jobs(tools: Tools, group: Group) -> dict[str, set[str]]:
    """By name, each with the groups that it waits for."""
    kinds = group.status.hibernation.job_kinds if group.status.hibernation else []
    found = await RestingJobs(tools.cache.client).of(group.ref, kinds)
    return {resting.job: {ref.name for ref in resting.groups} for _, resting in found}


async def let_jobs_go(tools: Tools, group: Group, *, resume: bool) -> list[str]:
    """Returns those that it resumed: the ones that wait for no other group."""
    jobs = RestingJobs(tools.cache.client)
    found = await jobs.of(group.ref, group.status.hibernation.job_kinds if group.status.hibernation else [])
    await tools.groups.refresh()

    def sleeps_on(ref: GroupRef) -> bool:
        other = tools.fleet.groups.get(ref.name)
        return ref.name != group.name and other is not None and other.status.hibernation is not None

    resumed = await for_each(
        found, lambda each: jobs.let_go(each[0], sleeps_on, partial(until_pods_are_gone, tools), resume=resume)
    )
    return sorted({resting.job for (_, resting), was in zip(found, resumed, strict=True) if was})


async def until_pods_are_gone(tools: Tools, switch: Switch) -> None:
    """An operator that is resumed beside its stopped pods can take them for failures, or for successes."""
    began = time.time()
    async with aclosing(tools.cache.changes([namespace_topic(switch.namespace)])) as changes:
        async for _ in changes:
            due = [pod.stop_by or began for pod in tools.fleet.pods_of(switch.uid) if not pod.ended_by_itself]
            if not due or time.time() >= max(due) + tools.settings.give_up_after.total_seconds():
                return
