"""Marks groups as hibernated, with the sizes to go back to; and as awake again."""

from collections import Counter

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.scaling.hibernation_jobs import list_suspended_jobs, release_suspended_jobs
from activities.scaling.lifecycle import (
    enter_phase,
    map_concurrently,
    owns_phase,
    read_groups,
    read_owned_groups,
    read_pools,
    require_phase_available,
)
from activities.scaling.scale_to_zero import plan_scale_to_zero, read_group_pools, remove_operation_holds
from activities.scaling.zones import wake_zone_warnings
from drover.model.common.errors import DroverError
from drover.model.common.payloads import OperationContext
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import join_some, pluralise
from drover.model.groups.payloads import GroupInput
from drover.model.groups.status import Group, GroupStatus, Hibernation
from drover.model.scaling.lifecycle_payloads import EndPhaseInput, ScaleToZeroInput, TargetGroups
from drover.model.scaling.lifecycle_results import HibernateResult, Sleeper, VacatingPlan, Waker, WakeResult
from drover.plan.groups.lifecycle import why_not_hibernate, why_not_wake, with_child_groups
from drover.plan.nodes.preconditions import nodes_being_released, other_autoscaler
from drover.plan.scaling.hibernation import hibernation_warnings, size_to_restore, waking_sizes
from drover.plan.scaling.zones import zonal_disks_in_use
from drover.plan.views.costs import node_price


class HibernationActivities(Activities):
    @activity.defn(name="plan_hibernation")
    async def plan_hibernation(self, order: ScaleToZeroInput) -> VacatingPlan:
        deps = self._deps
        with limit_retries():
            groups = await read_groups(deps, order.errand)
            for group in groups:
                if refusal := why_not_hibernate(group):
                    raise refusal.to_error()
                await require_phase_available(deps, group, order.errand.operation)
            plan = (await plan_scale_to_zero(deps, order, await read_group_pools(deps, groups))).plan
        plan.warnings += [*hibernation_warnings(deps.fleet, groups, plan), *order.errand.passed_over]
        return plan

    @activity.defn(name="begin_hibernation")
    async def begin_hibernation(self, errand: TargetGroups) -> TargetGroups:
        """From here on nothing else resizes the groups. Returns them, with any part that was just made."""
        deps = self._deps

        async def begin(seen: Group) -> Group:
            pools = await read_pools(deps, seen)
            remembered = Hibernation(
                since=now(),
                size=size_to_restore(deps.fleet, seen, pools),
                zones=Counter(machine.zone for pool in pools for machine in pool.live),
                disks=zonal_disks_in_use(deps.fleet, pools),
            )

            def mark(group: Group, status: GroupStatus) -> None:
                if refusal := why_not_hibernate(group):
                    raise refusal.to_error()
                status.hibernation = status.hibernation or remembered.model_copy()
                status.hibernation.operation, status.hibernation.waking = errand.operation, False
                detail = ": ".join(filter(None, [f"From {pluralise(status.hibernation.size, 'node')}", errand.reason]))
                status.add_entry(errand.history_entry("hibernating", "hibernating", detail, now()))

            return await enter_phase(deps, seen, errand.operation, mark)

        with limit_retries(after=deps.settings.give_up_after):
            marked = await map_concurrently(await read_groups(deps, errand), begin)
            await deps.groups.refresh()
            groups = [each for each in with_child_groups(deps.fleet, marked) if not why_not_hibernate(each)]
            await map_concurrently([each for each in groups if not owns_phase(each.status, errand.operation)], begin)
        return errand.model_copy(update={"groups": [group.ref for group in groups]})

    @activity.defn(name="end_hibernation")
    async def end_hibernation(self, end: EndPhaseInput) -> HibernateResult:
        """Returns the groups that are hibernated. One that failed before it lost a machine is not."""
        deps, errand = self._deps, end.errand
        with limit_retries(after=deps.settings.give_up_after):
            await remove_operation_holds(deps, errand)
            await _settle(deps, await read_owned_groups(deps, errand.operation), errand, end.failure)
            result, jobs = HibernateResult(message=""), set[str]()
            for group in (deps.fleet.groups.get(ref.name) for ref in errand.groups):
                if group and group.status.hibernation:
                    result.groups.append(Sleeper(group=group.name, size=0, wakes_to=group.status.hibernation.size))
                    jobs.update(await list_suspended_jobs(deps, group))
        return result.model_copy(update={"suspended": sorted(jobs)[:MAX_LISTED_IN_RESULT]})

    @activity.defn(name="plan_waking")
    async def plan_waking(self, errand: TargetGroups) -> WakeResult:
        deps = self._deps

        async def plan(group: Group) -> Waker:
            if refusal := why_not_wake(group):
                raise refusal.to_error()
            await require_phase_available(deps, group, errand.operation)
            pools, wanted, price = await read_pools(deps, group), sizes_wanted[group.name], node_price(group, None)
            size = sum(len(pool.live) for pool in pools)
            buys = bool(wanted and group.status.pool) and not any(other_autoscaler(deps.fleet, it) for it in pools)
            more = max(wanted - size, 0) * buys
            cost = None if price is None and more else round((price or 0) * more, 6)
            sizes = {"size": size, "wakes_to": wanted if buys else size}
            return Waker(group=group.name, part_of=group.spec.part_of, buys=buys, hourly_cost=cost, **sizes)

        with limit_retries():
            groups = await read_groups(deps, errand)
            sizes_wanted = waking_sizes(deps.fleet, groups)
            result = WakeResult(message="", groups=await map_concurrently(groups, plan), warnings=errand.passed_over)
            for group in groups:
                result.warnings += await wake_zone_warnings(deps, group)
            waiting = {job: refs for group in groups for job, refs in (await list_suspended_jobs(deps, group)).items()}
        asleep = {group.name for group in deps.fleet.groups if group.status.hibernation} - {
            group.name for group in groups
        }
        result.resumed = sorted(job for job, refs in waiting.items() if asleep.isdisjoint(refs))[:MAX_LISTED_IN_RESULT]
        if held := sorted(job for job, refs in waiting.items() if not asleep.isdisjoint(refs)):
            others = sorted({name for names in waiting.values() for name in names & asleep})
            result.warnings.append(f"Suspended until {join_some(others)} wakes too: {join_some(held)}.")
        return result

    @activity.defn(name="begin_waking")
    async def begin_waking(self, errand: TargetGroups) -> None:
        deps = self._deps

        def mark(group: Group, status: GroupStatus) -> None:
            if refusal := why_not_wake(group):
                raise refusal.to_error()
            assert status.hibernation
            status.hibernation.operation, status.hibernation.waking = errand.operation, True
            status.add_entry(errand.history_entry("waking", "waking", errand.reason, now()))

        with limit_retries(after=deps.settings.give_up_after):
            await map_concurrently(
                await read_groups(deps, errand), lambda it: enter_phase(deps, it, errand.operation, mark)
            )

    @activity.defn(name="finish_waking")
    async def finish_waking(self, step: GroupInput) -> list[str]:
        """Returns the jobs that it resumed."""
        deps = self._deps
        with limit_retries(after=deps.settings.give_up_after):
            return await _awaken(deps, await deps.groups.read(step.target.group), step.target, "woken", "")


async def reconcile_hibernation(deps: Dependencies, group: Group) -> None:
    """After a hibernation or a waking that ended halfway, once the releases that it began have ended too."""
    owner = group.status.phase_owner
    if not (owner and await deps.liveness.is_closed(owner)):
        return
    if any(owns_phase(part.status, owner) for part in with_child_groups(deps.fleet, [group])[1:]):
        return
    if not any(nodes_being_released(deps.fleet, pool) for pool in await read_pools(deps, group)):
        await _settle(
            deps, [await deps.groups.read(group.ref)], OperationContext(operation=owner), f"{owner} ended halfway"
        )


async def _settle(deps: Dependencies, groups: list[Group], mandate: OperationContext, failure: str) -> None:
    def sleep(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns_phase(status, mandate.operation):
            status.hibernation.operation, status.hibernation.waking, status.hibernation.settled = None, False, True
            status.add_entry(mandate.history_entry("hibernated", "hibernated", failure, now()))

    async def settle(group: Group) -> None:
        if failure and await _is_untouched(deps, group):
            await _awaken(deps, group, mandate, "hibernation-undone", failure)
        else:
            await deps.groups.edit(group.ref, sleep)

    await map_concurrently([group for group in groups if group.spec.part_of], settle)
    await map_concurrently([group for group in groups if not group.spec.part_of], settle)


async def _is_untouched(deps: Dependencies, group: Group) -> bool:
    """If in doubt it is not: a group that stays hibernated can be woken, and one that forgot its size cannot."""
    hibernation = group.status.hibernation
    if not hibernation or hibernation.settled or hibernation.waking:
        return False
    if any(part.status.hibernation for part in with_child_groups(deps.fleet, [group])[1:]):
        return False
    try:
        return size_to_restore(deps.fleet, group, await read_pools(deps, group)) >= hibernation.size
    except DroverError:
        return False


async def _awaken(deps: Dependencies, group: Group, mandate: OperationContext, action: str, detail: str) -> list[str]:
    def awaken(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns_phase(status, mandate.operation):
            status.hibernation = None
            status.add_entry(mandate.history_entry(action, action, detail, now()))

    resumed = (
        await release_suspended_jobs(deps, group, resume=True) if owns_phase(group.status, mandate.operation) else []
    )
    await deps.groups.edit(group.ref, awaken)
    return resumed[:MAX_LISTED_IN_RESULT]
