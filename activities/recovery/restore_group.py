"""Lets a manifest take back the pools of its group, after someone deleted the NodeGroup."""

from copy import copy

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.groups.plan_apply import add_pool_to_plan
from activities.groups.plan_defaults import plan_with_defaults
from activities.recovery.orphaned_pools import has_recorded_state, hibernated_jobs, orphaned_pools, pools_in_status
from drover.kube.groups import GroupStore
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.common.text import join_some, pluralise
from drover.model.groups.payloads import GroupTarget, PlanGroupInput
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupRef, GroupStatus, Hibernation, PoolRecord, RolloutRecord
from drover.model.jobs.job import Switch
from drover.plan.recovery.restore_group import pools_by_label, spec_matching_pool, status_to_copy


class RestoreGroupActivities(Activities):
    @activity.defn(name="take_back_group")
    async def take_back_group(self, proposal: PlanGroupInput) -> None:
        """Records the group as it was. It sends nothing to the cloud."""
        deps, name = self._deps, proposal.target.group.name
        with limit_retries(after=deps.settings.give_up_after):
            await deps.groups.refresh()
            copies = await deps.groups.copies.all()
            for part, kept in copies.items():
                is_lost_part = kept.applied and kept.applied.part_of == name and not _is_recorded(deps, part)
                if is_lost_part and await _has_remains(deps, part, kept):
                    await _record(deps, proposal.target, part, kept)
            if not _is_recorded(deps, name) and (status := await _earlier_status(deps, name, proposal.spec, copies)):
                await _record(deps, proposal.target, name, status)


async def plan_manifest(deps: Dependencies, proposal: PlanGroupInput) -> GroupPlan:
    """Where there is something to take back, the plan is the one for the group as it was."""
    name, spec = proposal.target.group.name, proposal.spec
    plan = await plan_with_defaults(deps, proposal)
    if spec.kind is not GroupKind.CUSTOMER or spec.node_selector or _is_recorded(deps, name):
        return plan
    copies = await deps.groups.copies.all()
    name_is_taken = any(blocker.code is Code.POOL_EXISTS for blocker in plan.blockers)
    if not (name in copies or name_is_taken or name in pools_by_label(deps.fleet.nodes)):
        return plan
    status = await _earlier_status(deps, name, plan.spec or spec, copies)
    if not (status and status.applied):
        return plan
    group = Group(name=name, uid="", spec=status.applied, status=status)
    plan = await plan_with_defaults(_deps_with_group(deps, group), proposal)
    pools = [pool.name for pool in pools_in_status(status)]
    noun = "pools" if len(pools) > 1 else "pool"
    plan.takes_back = f"{noun} {join_some(pools)}" if pools else "the groups that it made"
    plan.action = ApplyAction.ADOPT if plan.action is ApplyAction.UNCHANGED else plan.action
    if status.hibernation:
        size = pluralise(status.hibernation.size, "node")
        plan.warnings.append(f"It is hibernated: `drover group wake {name}` takes it to {size}, and resumes its jobs.")
    return plan


def _is_recorded(deps: Dependencies, name: str) -> bool:
    return has_recorded_state(deps.fleet.groups.get(name))


async def _earlier_status(
    deps: Dependencies, name: str, spec: GroupSpec, copies: dict[str, GroupStatus]
) -> GroupStatus | None:
    kept = copies.get(name)
    if kept and spec.gpu_pool:
        specs = [*(group.spec for group in deps.fleet.groups), *(status.applied for status in copies.values())]
        return kept if kept.menu and any(part and part.part_of == name for part in specs) else None
    if kept and _is_for(kept, spec) and await _has_remains(deps, name, kept):
        return kept
    return None if spec.adopt or spec.gpu_pool else await _read_from_the_cloud(deps, name, spec)


def _is_for(kept: GroupStatus, spec: GroupSpec) -> bool:
    """A pool that is only adopted again needs nothing from the copy, unless it was hibernated or being replaced."""
    pools = pools_in_status(kept)
    if not pools or spec.account not in ("", pools[0].account) or spec.provider not in (None, kept.provider):
        return False
    if spec.adopt:
        return any(pool.spec.adopt == spec.adopt for pool in pools) and bool(kept.hibernation or kept.other_pools)
    return any(not pool.spec.adopt for pool in pools)


async def _has_remains(deps: Dependencies, name: str, kept: GroupStatus) -> bool:
    """On a cloud without pools, all that is left of a hibernated group is its jobs."""
    groups = list(deps.fleet.groups)
    if await orphaned_pools(deps.clouds, groups, pools_in_status(kept)):
        return True
    account = deps.clouds.accounts.get(kept.pool.account) if kept.pool else None
    if not (account and kept.hibernation) or await account.has_pools():
        return False
    return bool(await _jobs_waiting_for(deps, name))


async def _jobs_waiting_for(deps: Dependencies, group: str) -> list[Switch]:
    jobs = await hibernated_jobs(deps.cache.client, deps.fleet.owners)
    return [job for job, mark in jobs if mark.waits_for(group)]


async def _read_from_the_cloud(deps: Dependencies, name: str, spec: GroupSpec) -> GroupStatus | None:
    """With no copy, the pools are the one of the group's name and those that its nodes' labels name."""
    labelled = pools_by_label(deps.fleet.nodes).get(name, set())
    homes: list[PoolRecord] = []
    for pool_name in sorted({name, *labelled}):
        draft = await _draft(deps, name, spec, pool_name)
        if not draft.pool:
            return None
        if pool_name not in labelled and not await deps.clouds.choose_account(draft.pool.account).has_pools():
            continue  # its machines have no labels, so only their Nodes show who made them
        for pool in await orphaned_pools(deps.clouds, list(deps.fleet.groups), [draft.pool]):
            built = spec_matching_pool(spec, draft.pool, pool)
            wanted = (draft if built is spec else await _draft(deps, name, built, pool_name)).pool or draft.pool
            wanted.zones = pool.zones or wanted.zones
            wanted.labels |= {marks.CLOUD_POOL: pool_name} if pool_name != name else {}
            homes.append(PoolRecord(pool=wanted, applied=built, node_selector=draft.node_selector, taints=pool.taints))
    if not homes:
        return None
    # The group buys in a pool that suits the manifest, and in a later one rather than its first.
    own, *others = sorted(homes, key=lambda home: (home.applied != spec, home.pool.name == name))
    status = GroupStatus(applied=own.applied, complete=True, provider=draft.provider, pool=own.pool, other_pools=others)
    status.node_selector, status.taints, status.price_note = own.node_selector, own.taints, draft.price_note
    status.replacement = RolloutRecord() if others else None
    if jobs := await _jobs_waiting_for(deps, name):
        kinds = list(dict.fromkeys(job.suspendable_kind for job in jobs))
        status.hibernation = Hibernation(since=now(), size=max(spec.min_nodes, 1), job_kinds=kinds, settled=True)
    return status


async def _draft(deps: Dependencies, name: str, spec: GroupSpec, pool_name: str) -> GroupPlan:
    draft = GroupPlan(group=name, action=ApplyAction.CREATE)
    await add_pool_to_plan(draft, deps, spec, pool_name)
    return draft


async def _record(deps: Dependencies, target: GroupTarget, name: str, status: GroupStatus) -> None:
    assert status.applied
    status.add_entry(target.history_entry("taken-back", "taken-back", "Its NodeGroup had been deleted", now()))
    if (known := await deps.groups.find(name)) and known.deleted:
        await deps.groups.delete(known)

    def restore(_: Group, present: GroupStatus) -> None:
        if not present.applied:
            for field, value in status:
                setattr(present, field, value)

    if not await deps.groups.create(name, status.applied, status) and not _is_recorded(deps, name):
        await deps.groups.edit(GroupRef(name=name), restore, status.applied)


class _SupposedGroups(GroupStore):
    def __init__(self, deps: Dependencies, group: Group) -> None:
        super().__init__(deps.cache)
        self._group = group

    async def find(self, name: str) -> Group | None:
        return self._group if name == self._group.name else await super().find(name)


def _deps_with_group(deps: Dependencies, group: Group) -> Dependencies:
    """For a plan only: the same deps, in a cluster that has this group."""
    supposed = copy(deps)
    supposed.fleet, supposed.groups = deps.fleet.with_group(group), _SupposedGroups(deps, group)
    return supposed


async def reconcile_group_copies(deps: Dependencies) -> None:
    """Catches up with the groups of an earlier release, and drops a copy once nothing is left of its group."""
    deps.cache.require_current()
    await deps.groups.refresh()
    copies = await deps.groups.copies.all()
    for group in list(deps.fleet.groups):
        if not group.unreadable and status_to_copy(group.status) != copies.get(group.name):
            await deps.groups.copies.save(group)
    wholes = {status.applied.part_of for status in copies.values() if status.applied}
    for name, kept in copies.items():
        if not (_is_recorded(deps, name) or name in wholes or await _has_remains(deps, name, kept)):
            await deps.groups.copies.remove(name)
