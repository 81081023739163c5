"""A manifest's plan, with all that autoscaling adds to it. Changes nothing."""

import asyncio

from activities.common.dependencies import Dependencies
from activities.groups.plan_apply import plan_base_apply
from activities.groups.plan_update import add_update_to_plan
from drover.kube.groups import require_group
from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import Menu
from drover.model.clouds.pools import Outdated
from drover.model.common import marks
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError
from drover.model.drain.plan import Blocker
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.autoscaling.gpu_pool_sync import refresh_machine_types
from drover.plan.autoscaling.gpu_pools import child_groups_of
from drover.plan.autoscaling.validation import accelerator_blockers, autoscaling_blockers, gpu_pool_blockers
from drover.plan.groups.diff import group_fingerprint
from drover.plan.groups.lifecycle import GroupAction, phase_blocker
from drover.plan.groups.machine_types import choose_machine_types
from drover.plan.groups.validation import check_changes
from drover.plan.nodes.preconditions import require_no_other_autoscaler

# Another machine of the pool may have quota, or stock.
_PASSING = (Code.QUOTA_TOO_LOW, Code.ACCELERATOR_UNAVAILABLE)


async def plan_with_autoscaling(deps: Dependencies, name: str, spec: GroupSpec, allow: list[Allow]) -> GroupPlan:
    found = await deps.groups.find(name)
    known = found if found and not found.deleted and require_group(found, found.ref).status.applied else None
    if spec.gpu_pool or (known and known.status.menu):
        return await _survey_gpu_pool(deps, name, spec, known)
    plan = await plan_base_apply(deps, name, spec)
    await add_update_to_plan(deps, plan, spec, allow)
    refused = {each.cause.partition(":")[0] for each in plan.blockers}  # a field is refused once
    more = autoscaling_blockers(spec, plan, deps.fleet.groups.get(spec.part_of))
    plan.blockers += [each for each in more if each.cause.partition(":")[0] not in refused]
    if spec.scaler is Scaler.CLOUD and plan.pool and not plan.blockers:
        if not known:  # its autoscaler is turned on once it has its first nodes
            plan.pool.outdated = Outdated()
        elif frozen := phase_blocker(known, GroupAction.RESIZE):
            plan.blockers.append(frozen)
    newly = not known or known.spec.scaler is None
    if spec.scaler is Scaler.DROVER and newly and plan.pool and not (plan.blockers or plan.creates_pool):
        pool = await deps.clouds.choose_account(plan.pool.account).find_pool(plan.pool.name)
        try:
            if pool:
                require_no_other_autoscaler(deps.fleet, pool)
        except DroverError as error:
            plan.blockers.append(Blocker.from_error(error))
    return plan


async def _survey_gpu_pool(deps: Dependencies, name: str, spec: GroupSpec, known: Group | None) -> GroupPlan:
    plan = GroupPlan(group=name, action=ApplyAction.CREATE, kind=spec.kind, node_selector={marks.GPU_POOL: name})
    plan.taints, plan.blockers = spec.taints, list(gpu_pool_blockers(name, spec, known))
    if known and not plan.blockers:
        plan.changes, plan.blockers = check_changes(known, spec)
        plan.basis = group_fingerprint(known)
        plan.action = ApplyAction.UPDATE if plan.changes else ApplyAction.UNCHANGED
        plan.nodes = sum(known.selects(node.labels) for node in deps.fleet.nodes)
    if plan.blockers or plan.action is ApplyAction.UNCHANGED:
        return plan
    try:
        account = deps.clouds.choose_account(spec.account, spec.provider)
    except DroverError as error:
        return plan.model_copy(update={"blockers": [Blocker.from_error(error)]})
    region = spec.region or account.settings.region
    traits, hosted = await account.read(lambda provider: (provider.traits, provider.cluster()))
    catalog = await account.catalog(account.settings.region if traits.service else region)
    choice = choose_machine_types(spec, catalog, traits, hosted.zones if hosted else [])
    empty = Menu(
        account=account.name,
        region=region,
        zones=choice.zones,
        machine_types=[],
        name_pattern=traits.name_pattern,
        read_at=catalog.read_at,
    )
    plan.provider, plan.price_note = account.cloud, account.settings.price_note
    plan.menu = refresh_machine_types(empty, spec, catalog)
    plan.blockers += [each for each in choice.blockers if each.code is not Code.FIELD_MISSING]
    plan.blockers += accelerator_blockers(spec, plan.menu, catalog)
    status = GroupStatus(menu=plan.menu, provider=plan.provider)
    if not plan.blockers:
        await _try_parts(deps, plan, owner := Group(name=name, uid="", spec=spec, status=status))
        kept = {part.name for part in child_groups_of(owner)}
        parts = (node.labels.get(marks.GROUP) for node in deps.fleet.nodes if known and known.selects(node.labels))
        if old := sum(part not in kept for part in parts):
            plan.warnings.append(
                f"This is for nodes bought from now on. It has {old} that stay as they are until idle."
            )
    return plan


async def _try_parts(deps: Dependencies, plan: GroupPlan, owner: Group) -> None:
    """What the cloud would refuse of every part shows in the cheapest of each vendor and capacity type."""
    parts = [part for part in child_groups_of(owner) if not part.multi_zone_group]
    first = {(part.machine_type.gpu and part.machine_type.gpu.vendor, part.capacity): part for part in reversed(parts)}
    for tried in await asyncio.gather(*(plan_base_apply(deps, part.name, part.spec) for part in first.values())):
        plan.blockers += [each for each in tried.blockers if each.code not in _PASSING and each not in plan.blockers]
        plan.warnings += [each.cause for each in tried.blockers if each.code in _PASSING]
        plan.warnings += [each for each in tried.warnings if each not in plan.warnings and owner.name not in each]
