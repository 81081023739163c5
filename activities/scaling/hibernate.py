"""Marks groups as hibernated, recording the sizes to restore, and marks them as awake again."""

from collections import Counter

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.scaling import lifecycle
from activities.scaling.hibernation_jobs import list_suspended_jobs, release_suspended_jobs
from activities.scaling.lifecycle import enter_phase, map_concurrently, owns_phase, read_groups, read_pools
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
    async def plan_hibernation(self, to_zero: ScaleToZeroInput) -> VacatingPlan:
        deps, targets = self._deps, to_zero.errand
        with limit_retries():
            groups = await read_groups(deps, targets)
            for group in groups:
                if refusal := why_not_hibernate(group):
                    raise refusal.to_error()
                await lifecycle.require_phase_available(deps, group, targets.operation)
            plan = (await plan_scale_to_zero(deps, to_zero, await read_group_pools(deps, groups))).plan
        plan.warnings += [*hibernation_warnings(deps.fleet, groups, plan), *targets.passed_over]
        return plan

    @activity.defn(name="begin_hibernation")
    async def begin_hibernation(self, targets: TargetGroups) -> TargetGroups:
        """Record the groups' sizes, which stops other resizes. Return the groups, with any child group just created."""
        deps, operation = self._deps, targets.operation

        async def begin(seen: Group) -> Group:
            pools = await read_pools(deps, seen)
            size, disks = size_to_restore(deps.fleet, seen, pools), zonal_disks_in_use(deps.fleet, pools)
            zones = Counter(machine.zone for pool in pools for machine in pool.live)

            def mark(group: Group, status: GroupStatus) -> None:
                if refusal := why_not_hibernate(group):
                    raise refusal.to_error()
                status.hibernation = status.hibernation or Hibernation(since=now(), size=size, zones=zones, disks=disks)
                status.hibernation.operation, status.hibernation.waking = operation, False
                detail = ": ".join(filter(None, [f"From {pluralise(status.hibernation.size, 'node')}", targets.reason]))
                status.add_entry(targets.history_entry("hibernating", "hibernating", detail, now()))

            return await enter_phase(deps, seen, operation, mark)

        with limit_retries(after=deps.settings.give_up_after):
            marked = await map_concurrently(await read_groups(deps, targets), begin)
            await deps.groups.refresh()
            groups = [group for group in with_child_groups(deps.fleet, marked) if not why_not_hibernate(group)]
            await map_concurrently([group for group in groups if not owns_phase(group.status, operation)], begin)
        return targets.model_copy(update={"groups": [group.ref for group in groups]})

    @activity.defn(name="end_hibernation")
    async def end_hibernation(self, end: EndPhaseInput) -> HibernateResult:
        """End a hibernation or a failed wake, and return the groups that are now hibernated."""
        deps, targets = self._deps, end.errand
        with limit_retries(after=deps.settings.give_up_after):
            await remove_operation_holds(deps, targets)
            await _end_phase(deps, await lifecycle.read_owned_groups(deps, targets.operation), targets, end.failure)
            hibernated, jobs = [], set[str]()
            for group in (deps.fleet.groups.get(ref.name) for ref in targets.groups):
                if group and group.status.hibernation:
                    hibernated.append(Sleeper(group=group.name, size=0, wakes_to=group.status.hibernation.size))
                    jobs.update(await list_suspended_jobs(deps, group))
        return HibernateResult(message="", groups=hibernated, suspended=sorted(jobs)[:MAX_LISTED_IN_RESULT])

    @activity.defn(name="plan_waking")
    async def plan_waking(self, targets: TargetGroups) -> WakeResult:
        deps = self._deps

        async def plan(group: Group) -> Waker:
            if refusal := why_not_wake(group):
                raise refusal.to_error()
            await lifecycle.require_phase_available(deps, group, targets.operation)
            pools, wanted, price = await read_pools(deps, group), sizes[group.name], node_price(group, None)
            size = sum(len(pool.live) for pool in pools)
            buys = bool(wanted and group.status.pool) and not any(other_autoscaler(deps.fleet, pool) for pool in pools)
            wakes_to, parent = wanted if buys else size, group.spec.part_of
            more = max(wakes_to - size, 0)
            cost = None if price is None and more else round((price or 0) * more, 6)
            return Waker(group=group.name, size=size, wakes_to=wakes_to, part_of=parent, buys=buys, hourly_cost=cost)

        with limit_retries():
            groups = await read_groups(deps, targets)
            sizes = waking_sizes(deps.fleet, groups)
            result = WakeResult(message="", groups=await map_concurrently(groups, plan), warnings=targets.passed_over)
            for group in groups:
                result.warnings += await wake_zone_warnings(deps, group)
            jobs = {job: names for group in groups for job, names in (await list_suspended_jobs(deps, group)).items()}
        asleep = {group.name for group in deps.fleet.groups if group.status.hibernation and group.name not in sizes}
        result.resumed = sorted(job for job, names in jobs.items() if not names & asleep)[:MAX_LISTED_IN_RESULT]
        if held := sorted(job for job, names in jobs.items() if names & asleep):
            others = sorted({name for names in jobs.values() for name in names & asleep})
            result.warnings.append(f"Suspended until {join_some(others)} wakes too: {join_some(held)}.")
        return result

    @activity.defn(name="begin_waking")
    async def begin_waking(self, targets: TargetGroups) -> None:
        deps = self._deps

        def mark(group: Group, status: GroupStatus) -> None:
            if refusal := why_not_wake(group):
                raise refusal.to_error()
            assert status.hibernation
            status.hibernation.operation, status.hibernation.waking = targets.operation, True
            status.add_entry(targets.history_entry("waking", "waking", targets.reason, now()))

        with limit_retries(after=deps.settings.give_up_after):
            groups = await read_groups(deps, targets)
            await map_concurrently(groups, lambda group: enter_phase(deps, group, targets.operation, mark))

    @activity.defn(name="finish_waking")
    async def finish_waking(self, wake: GroupInput) -> list[str]:
        """Mark the group awake, and return the jobs that were resumed."""
        deps = self._deps
        with limit_retries(after=deps.settings.give_up_after):
            return await _mark_awake(deps, await deps.groups.read(wake.target.group), wake.target, "woken", "")


async def reconcile_hibernation(deps: Dependencies, group: Group) -> None:
    """Clean up after a hibernation or a wake that ended halfway, once the releases that it began have ended too."""
    owner = group.status.phase_owner
    if not (owner and await deps.liveness.is_closed(owner)):
        return
    if any(owns_phase(child.status, owner) for child in with_child_groups(deps.fleet, [group])[1:]):
        return
    if not any(nodes_being_released(deps.fleet, pool) for pool in await read_pools(deps, group)):
        context = OperationContext(operation=owner)
        await _end_phase(deps, [await deps.groups.read(group.ref)], context, f"{owner} ended halfway")


async def _end_phase(deps: Dependencies, groups: list[Group], context: OperationContext, failure: str) -> None:
    """Mark the groups hibernated, child groups first. After a failure, restore any group that has lost no machine."""

    def mark_hibernated(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns_phase(status, context.operation):
            status.hibernation.operation, status.hibernation.waking, status.hibernation.settled = None, False, True
            status.add_entry(context.history_entry("hibernated", "hibernated", failure, now()))

    async def end(group: Group) -> None:
        if failure and await _is_untouched(deps, group):
            await _mark_awake(deps, group, context, "hibernation-undone", failure)
        else:
            await deps.groups.edit(group.ref, mark_hibernated)

    await map_concurrently([group for group in groups if group.spec.part_of], end)
    await map_concurrently([group for group in groups if not group.spec.part_of], end)


async def _is_untouched(deps: Dependencies, group: Group) -> bool:
    """Return False if in doubt, because a hibernated group can be woken, but one that forgot its size cannot."""
    hibernation = group.status.hibernation
    if not hibernation or hibernation.settled or hibernation.waking:
        return False
    if any(child.status.hibernation for child in with_child_groups(deps.fleet, [group])[1:]):
        return False
    try:
        return size_to_restore(deps.fleet, group, await read_pools(deps, group)) >= hibernation.size
    except DroverError:
        return False


async def _mark_awake(deps: Dependencies, group: Group, context: OperationContext, action: str, why: str) -> list[str]:
    def mark(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns_phase(status, context.operation):
            status.hibernation = None
            status.add_entry(context.history_entry(action, action, why, now()))

    jobs = await release_suspended_jobs(deps, group, resume=True) if owns_phase(group.status, context.operation) else []
    await deps.groups.edit(group.ref, mark)
    return jobs[:MAX_LISTED_IN_RESULT]
