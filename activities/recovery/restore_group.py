"""Lets a manifest take back the pools of its group, after someone deleted the NodeGroup."""

from copy import copy

from temporalio import activity

from activities.common.context import Tools, giving_up, now
from activities.groups.plan_apply import plan_in_account
from activities.groups.plan_defaults import survey_proposal
from activities.recovery.orphaned_pools import hibernated_jobs, is_recorded, orphaned_pools, pools_in, waiting_for
from drover.kube.groups import Groups
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.common.errors import Code
from drover.model.common.text import count, some
from drover.model.groups.payloads import GroupTarget, Proposal
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupRef, GroupStatus, Hibernation, OtherPool, Replacement
from drover.plan.recovery.restore_group import as_built, pools_by_label, worth_keeping


class TakingBack:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="take_back_group")
    async def take_back_group(self, proposal: Proposal) -> None:
        """Records the group as it was. It sends nothing to the cloud."""
        tools, name = self._tools, proposal.target.group.name
        with giving_up(after=tools.settings.give_up_after):
            await tools.groups.refresh()
            copies = await tools.groups.copies.all()
            for part, kept in copies.items():
                is_lost_part = kept.applied and kept.applied.part_of == name and not _is_recorded(tools, part)
                if is_lost_part and await _has_remains(tools, part, kept):
                    await _record(tools, proposal.target, part, kept)
            if not _is_recorded(tools, name) and (status := await _earlier_status(tools, name, proposal.spec, copies)):
                await _record(tools, proposal.target, name, status)


async def plan_manifest(tools: Tools, proposal: Proposal) -> GroupPlan:
    """Where there is something to take back, the plan is the one for the group as it was."""
    name, spec = proposal.target.group.name, proposal.spec
    plan = await survey_proposal(tools, proposal)
    if spec.kind is not GroupKind.CUSTOMER or spec.node_selector or _is_recorded(tools, name):
        return plan
    copies = await tools.groups.copies.all()
    name_is_taken = any(blocker.code is Code.POOL_EXISTS for blocker in plan.blockers)
    if not (name in copies or name_is_taken or name in pools_by_label(tools.fleet.nodes)):
        return plan
    status = await _earlier_status(tools, name, plan.spec or spec, copies)
    if not (status and status.applied):
        return plan
    plan = await survey_proposal(
        _supposing(tools, Group(name=name, uid="", spec=status.applied, status=status)), proposal
    )
    pools = [pool.name for pool in pools_in(status)]
    plan.takes_back = f"{'pools' if len(pools) > 1 else 'pool'} {some(pools)}" if pools else "the groups that it made"
    plan.action = ApplyAction.ADOPT if plan.action is ApplyAction.UNCHANGED else plan.action
    if status.hibernation:
        size = count(status.hibernation.size, "node")
        plan.warnings.append(f"It is hibernated: `drover group wake {name}` takes it to {size}, and resumes its jobs.")
    return plan


def _is_recorded(tools: Tools, name: str) -> bool:
    return is_recorded(tools.fleet.groups.get(name))


async def _earlier_status(
    tools: Tools, name: str, spec: GroupSpec, copies: dict[str, GroupStatus]
) -> GroupStatus | None:
    kept = copies.get(name)
    if kept and spec.gpu_pool:
        specs = [*(group.spec for group in tools.fleet.groups), *(status.applied for status in copies.values())]
        return kept if kept.menu and any(part and part.part_of == name for part in specs) else None
    if kept and _is_for(kept, spec) and await _has_remains(tools, name, kept):
        return kept
    return None if spec.adopt or spec.gpu_pool else await _read_from_the_cloud(tools, name, spec)


def _is_for(kept: GroupStatus, spec: GroupSpec) -> bool:
    """A pool that is only adopted again needs nothing from the copy, unless it was hibernated or being replaced."""
    pools = pools_in(kept)
    if not pools or spec.account not in ("", pools[0].account) or spec.provider not in (None, kept.provider):
        return False
    if spec.adopt:
        return any(pool.spec.adopt == spec.adopt for pool in pools) and bool(kept.hibernation or kept.other_pools)
    return any(not pool.spec.adopt for pool in pools)


async def _has_remains(tools: Tools, name: str, kept: GroupStatus) -> bool:
    """On a cloud without pools, all that is left of a hibernated group is its jobs."""
    groups = list(tools.fleet.groups)
    if await orphaned_pools(tools.clouds, groups, pools_in(kept)):
        return True
    account = tools.clouds.accounts.get(kept.pool.account) if kept.pool else None
    if not (account and kept.hibernation) or await account.has_pools():
        return False
    return bool(waiting_for(name, await hibernated_jobs(tools.cache.client, tools.fleet.owners)))


async def _read_from_the_cloud(tools: Tools, name: str, spec: GroupSpec) -> GroupStatus | None:
    """With no copy, the pools are the one of the group's name and those that its nodes' labels name."""
    labelled = pools_by_label(tools.fleet.nodes).get(name, set())
    homes: list[OtherPool] = []
    for pool_name in sorted({name, *labelled}):
        draft = await _draft(tools, name, spec, pool_name)
        if not draft.pool:
            return None
        if pool_name not in labelled and not await tools.clouds.choose(draft.pool.account).has_pools():
            continue  # its machines have no labels, so only their Nodes show who made them
        for pool in await orphaned_pools(tools.clouds, list(tools.fleet.groups), [draft.pool]):
            built = as_built(spec, draft.pool, pool)
            wanted = (draft if built is spec else await _draft(tools, name, built, pool_name)).pool or draft.pool
            wanted.zones = pool.zones or wanted.zones
            wanted.labels |= {marks.CLOUD_POOL: pool_name} if pool_name != name else {}
            homes.append(OtherPool(pool=wanted, applied=built, node_selector=draft.node_selector, taints=pool.taints))
    if not homes:
        return None
    # The group buys in a pool that suits the manifest, and in a later one rather than its first.
    own, *others = sorted(homes, key=lambda home: (home.applied != spec, home.pool.name == name))
    status = GroupStatus(applied=own.applied, complete=True, provider=draft.provider, pool=own.pool, other_pools=others)
    status.node_selector, status.taints, status.price_note = own.node_selector, own.taints, draft.price_note
    status.replacement = Replacement() if others else None
    if jobs := waiting_for(name, await hibernated_jobs(tools.cache.client, tools.fleet.owners)):
        kinds = list(dict.fromkeys(switch.of_kind for switch, _ in jobs))
        status.hibernation = Hibernation(since=now(), size=max(spec.min_nodes, 1), job_kinds=kinds, settled=True)
    return status


async def _draft(tools: Tools, name: str, spec: GroupSpec, pool_name: str) -> GroupPlan:
    draft = GroupPlan(group=name, action=ApplyAction.CREATE)
    await plan_in_account(draft, tools, spec, pool_name)
    return draft


async def _record(tools: Tools, target: GroupTarget, name: str, status: GroupStatus) -> None:
    assert status.applied
    status.note(target.entry("taken-back", "taken-back", "Its NodeGroup had been deleted", now()))
    if (known := await tools.groups.find(name)) and known.deleted:
        await tools.groups.delete(known)

    def restore(_: Group, present: GroupStatus) -> None:
        for field, value in status if not present.applied else ():
            setattr(present, field, value)

    if not await tools.groups.create(name, status.applied, status) and not _is_recorded(tools, name):
        await tools.groups.edit(GroupRef(name=name), restore, status.applied)


class _SupposedGroups(Groups):
    def __init__(self, tools: Tools, group: Group) -> None:
        super().__init__(tools.cache)
        self._group = group

    async def find(self, name: str) -> Group | None:
        return self._group if name == self._group.name else await super().find(name)


def _supposing(tools: Tools, group: Group) -> Tools:
    """For a plan only: the same tools, in a cluster that has this group."""
    supposed = copy(tools)
    supposed.fleet, supposed.groups = tools.fleet.with_group(group), _SupposedGroups(tools, group)
    return supposed


async def tend_group_copies(tools: Tools) -> None:
    """Catches up with the groups of an earlier release, and drops a copy once nothing is left of its group."""
    tools.cache.require_current()
    await tools.groups.refresh()
    copies = await tools.groups.copies.all()
    for group in list(tools.fleet.groups):
        if not group.unreadable and worth_keeping(group.status) != copies.get(group.name):
            await tools.groups.copies.keep(group)
    wholes = {status.applied.part_of for status in copies.values() if status.applied}
    for name, kept in copies.items():
        if not (_is_recorded(tools, name) or name in wholes or await _has_remains(tools, name, kept)):
            await tools.groups.copies.remove(name)
