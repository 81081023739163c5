"""Marks groups as hibernated, with the sizes to go back to; and as awake again."""

from collections import Counter

from temporalio import activity

from activities.common.context import Tools, giving_up, now
from activities.scaling.hibernation_jobs import let_jobs_go, resting_jobs
from activities.scaling.lifecycle import enter_phase, for_each, own_groups, owns, read_groups, read_pools, require_free
from activities.scaling.scale_to_zero import lift_holds, survey, with_pools
from activities.scaling.zones import warnings_for_waking
from drover.model.common.errors import DroverError
from drover.model.common.payloads import Mandate
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import count, some
from drover.model.groups.payloads import GroupStep
from drover.model.groups.status import Group, GroupStatus, Hibernation
from drover.model.scaling.lifecycle_payloads import Errand, PhaseEnd, VacatingOrder
from drover.model.scaling.lifecycle_results import HibernateResult, Sleeper, VacatingPlan, Waker, WakeResult
from drover.plan.groups.lifecycle import why_not_hibernate, why_not_wake, with_parts
from drover.plan.nodes.preconditions import leaving, other_autoscaler
from drover.plan.scaling.hibernation import cautions, size_to_remember, waking_sizes
from drover.plan.scaling.zones import disks_in_use
from drover.plan.views.costs import node_price


class Hibernating:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="plan_hibernation")
    async def plan_hibernation(self, order: VacatingOrder) -> VacatingPlan:
        tools = self._tools
        with giving_up():
            groups = await read_groups(tools, order.errand)
            for group in groups:
                if refusal := why_not_hibernate(group):
                    raise refusal.error()
                await require_free(tools, group, order.errand.operation)
            plan = (await survey(tools, order, await with_pools(tools, groups))).plan
        plan.warnings += [*cautions(tools.fleet, groups, plan), *order.errand.passed_over]
        return plan

    @activity.defn(name="begin_hibernation")
    async def begin_hibernation(self, errand: Errand) -> Errand:
        """From here on nothing else resizes the groups. Returns them, with any part that was just made."""
        tools = self._tools

        async def begin(seen: Group) -> Group:
            pools = await read_pools(tools, seen)
            remembered = Hibernation(
                since=now(),
                size=size_to_remember(tools.fleet, seen, pools),
                zones=Counter(machine.zone for pool in pools for machine in pool.live),
                disks=disks_in_use(tools.fleet, pools),
            )

            def mark(group: Group, status: GroupStatus) -> None:
                if refusal := why_not_hibernate(group):
                    raise refusal.error()
                status.hibernation = status.hibernation or remembered.model_copy()
                status.hibernation.operation, status.hibernation.waking = errand.operation, False
                detail = ": ".join(filter(None, [f"From {count(status.hibernation.size, 'node')}", errand.reason]))
                status.note(errand.entry("hibernating", "hibernating", detail, now()))

            return await enter_phase(tools, seen, errand.operation, mark)

        with giving_up(after=tools.settings.give_up_after):
            marked = await for_each(await read_groups(tools, errand), begin)
            await tools.groups.refresh()
            groups = [each for each in with_parts(tools.fleet, marked) if not why_not_hibernate(each)]
            await for_each([each for each in groups if not owns(each.status, errand.operation)], begin)
        return errand.model_copy(update={"groups": [group.ref for group in groups]})

    @activity.defn(name="end_hibernation")
    async def end_hibernation(self, end: PhaseEnd) -> HibernateResult:
        """Returns the groups that are hibernated. One that failed before it lost a machine is not."""
        tools, errand = self._tools, end.errand
        with giving_up(after=tools.settings.give_up_after):
            await lift_holds(tools, errand)
            await _settle(tools, await own_groups(tools, errand.operation), errand, end.failure)
            result, jobs = HibernateResult(message=""), set[str]()
            for group in (tools.fleet.groups.get(ref.name) for ref in errand.groups):
                if group and group.status.hibernation:
                    result.groups.append(Sleeper(group=group.name, size=0, wakes_to=group.status.hibernation.size))
                    jobs.update(await resting_jobs(tools, group))
        return result.model_copy(update={"suspended": sorted(jobs)[:MOST_NAMED]})

    @activity.defn(name="plan_waking")
    async def plan_waking(self, errand: Errand) -> WakeResult:
        tools = self._tools

        async def plan(group: Group) -> Waker:
            if refusal := why_not_wake(group):
                raise refusal.error()
            await require_free(tools, group, errand.operation)
            pools, wanted, price = await read_pools(tools, group), sizes_wanted[group.name], node_price(group, None)
            size = sum(len(pool.live) for pool in pools)
            buys = bool(wanted and group.status.pool) and not any(other_autoscaler(tools.fleet, it) for it in pools)
            more = max(wanted - size, 0) * buys
            cost = None if price is None and more else round((price or 0) * more, 6)
            sizes = {"size": size, "wakes_to": wanted if buys else size}
            return Waker(group=group.name, part_of=group.spec.part_of, buys=buys, hourly_cost=cost, **sizes)

        with giving_up():
            groups = await read_groups(tools, errand)
            sizes_wanted = waking_sizes(tools.fleet, groups)
            result = WakeResult(message="", groups=await for_each(groups, plan), warnings=errand.passed_over)
            for group in groups:
                result.warnings += await warnings_for_waking(tools, group)
            waiting = {job: refs for group in groups for job, refs in (await resting_jobs(tools, group)).items()}
        asleep = {group.name for group in tools.fleet.groups if group.status.hibernation} - {
            group.name for group in groups
        }
        result.resumed = sorted(job for job, refs in waiting.items() if asleep.isdisjoint(refs))[:MOST_NAMED]
        if held := sorted(job for job, refs in waiting.items() if not asleep.isdisjoint(refs)):
            others = sorted({name for names in waiting.values() for name in names & asleep})
            result.warnings.append(f"Suspended until {some(others)} wakes too: {some(held)}.")
        return result

    @activity.defn(name="begin_waking")
    async def begin_waking(self, errand: Errand) -> None:
        tools = self._tools

        def mark(group: Group, status: GroupStatus) -> None:
            if refusal := why_not_wake(group):
                raise refusal.error()
            assert status.hibernation
            status.hibernation.operation, status.hibernation.waking = errand.operation, True
            status.note(errand.entry("waking", "waking", errand.reason, now()))

        with giving_up(after=tools.settings.give_up_after):
            await for_each(await read_groups(tools, errand), lambda it: enter_phase(tools, it, errand.operation, mark))

    @activity.defn(name="finish_waking")
    async def finish_waking(self, step: GroupStep) -> list[str]:
        """Returns the jobs that it resumed."""
        tools = self._tools
        with giving_up(after=tools.settings.give_up_after):
            return await _awaken(tools, await tools.groups.read(step.target.group), step.target, "woken", "")


async def tend_hibernation(tools: Tools, group: Group) -> None:
    """After a hibernation or a waking that ended halfway, once the releases that it began have ended too."""
    owner = group.status.phase_owner
    if not (owner and await tools.liveness.is_closed(owner)):
        return
    if any(owns(part.status, owner) for part in with_parts(tools.fleet, [group])[1:]):
        return
    if not any(leaving(tools.fleet, pool) for pool in await read_pools(tools, group)):
        await _settle(tools, [await tools.groups.read(group.ref)], Mandate(operation=owner), f"{owner} ended halfway")


async def _settle(tools: Tools, groups: list[Group], mandate: Mandate, failure: str) -> None:
    def sleep(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns(status, mandate.operation):
            status.hibernation.operation, status.hibernation.waking, status.hibernation.settled = None, False, True
            status.note(mandate.entry("hibernated", "hibernated", failure, now()))

    async def settle(group: Group) -> None:
        if failure and await _is_untouched(tools, group):
            await _awaken(tools, group, mandate, "hibernation-undone", failure)
        else:
            await tools.groups.edit(group.ref, sleep)

    await for_each([group for group in groups if group.spec.part_of], settle)
    await for_each([group for group in groups if not group.spec.part_of], settle)


async def _is_untouched(tools: Tools, group: Group) -> bool:
    """If in doubt it is not: a group that stays hibernated can be woken, and one that forgot its size cannot."""
    hibernation = group.status.hibernation
    if not hibernation or hibernation.settled or hibernation.waking:
        return False
    if any(part.status.hibernation for part in with_parts(tools.fleet, [group])[1:]):
        return False
    try:
        return size_to_remember(tools.fleet, group, await read_pools(tools, group)) >= hibernation.size
    except DroverError:
        return False


async def _awaken(tools: Tools, group: Group, mandate: Mandate, action: str, detail: str) -> list[str]:
    def awaken(_: Group, status: GroupStatus) -> None:
        if status.hibernation and owns(status, mandate.operation):
            status.hibernation = None
            status.note(mandate.entry(action, action, detail, now()))

    resumed = await let_jobs_go(tools, group, resume=True) if owns(group.status, mandate.operation) else []
    await tools.groups.edit(group.ref, awaken)
    return resumed[:MOST_NAMED]
