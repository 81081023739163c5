"""Plans a GPU pool's manifest: chooses its machine types, and checks that the cloud would accept them."""

import asyncio

from activities.common.dependencies import Dependencies
from activities.groups.plan_apply import plan_base_apply
from drover.model.autoscaling.status import Menu
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.drain.plan import Blocker
from drover.model.groups.results import ApplyAction, GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus
from drover.plan.autoscaling.gpu_pool_sync import refresh_machine_types
from drover.plan.autoscaling.gpu_pools import child_groups_of
from drover.plan.autoscaling.validation import accelerator_blockers, gpu_pool_blockers
from drover.plan.groups.diff import group_fingerprint
from drover.plan.groups.machine_types import choose_machine_types
from drover.plan.groups.validation import check_changes

# These only warn, because another of the GPU pool's machine types may have quota or capacity.
_WARNING_CODES = (Code.QUOTA_TOO_LOW, Code.ACCELERATOR_UNAVAILABLE)


async def plan_gpu_pool(deps: Dependencies, name: str, spec: GroupSpec, existing: Group | None) -> GroupPlan:
    plan = GroupPlan(group=name, action=ApplyAction.CREATE, kind=spec.kind, node_selector={marks.GPU_POOL: name})
    plan.taints, plan.blockers = spec.taints, list(gpu_pool_blockers(name, spec, existing))
    if existing and not plan.blockers:
        plan.changes, plan.blockers = check_changes(existing, spec)
        plan.basis = group_fingerprint(existing)
        plan.action = ApplyAction.UPDATE if plan.changes else ApplyAction.UNCHANGED
        plan.nodes = sum(existing.selects(node.labels) for node in deps.fleet.nodes)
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
    zones, pattern, read_at = choice.zones, traits.name_pattern, catalog.read_at
    empty_menu = Menu(
        account=account.name, region=region, zones=zones, machine_types=[], name_pattern=pattern, read_at=read_at
    )
    plan.provider, plan.price_note = account.cloud, account.settings.price_note
    plan.menu = refresh_machine_types(empty_menu, spec, catalog)
    plan.blockers += [blocker for blocker in choice.blockers if blocker.code is not Code.FIELD_MISSING]
    plan.blockers += accelerator_blockers(spec, plan.menu, catalog)
    status = GroupStatus(menu=plan.menu, provider=plan.provider)
    if not plan.blockers:
        await _check_child_groups(deps, plan, owner := Group(name=name, uid="", spec=spec, status=status))
        children = {child.name for child in child_groups_of(owner)}
        nodes = (node for node in deps.fleet.nodes if existing and existing.selects(node.labels))
        if old := sum(node.labels.get(marks.GROUP) not in children for node in nodes):
            plan.warnings.append(f"Only new nodes get the change. Existing nodes ({old}) stay until they are idle.")
    return plan


async def _check_child_groups(deps: Dependencies, plan: GroupPlan, owner: Group) -> None:
    """Plan the cheapest child group of each vendor and capacity type, which shows what the cloud would refuse."""
    children = reversed([child for child in child_groups_of(owner) if not child.multi_zone_group])
    cheapest = {((gpu := child.machine_type.gpu) and gpu.vendor, child.capacity): child for child in children}
    for trial in await asyncio.gather(*(plan_base_apply(deps, child.name, child.spec) for child in cheapest.values())):
        for blocker in trial.blockers:
            if blocker.code in _WARNING_CODES:
                plan.warnings.append(blocker.cause)
            elif blocker not in plan.blockers:
                plan.blockers.append(blocker)
        plan.warnings += [text for text in trial.warnings if text not in plan.warnings and owner.name not in text]
