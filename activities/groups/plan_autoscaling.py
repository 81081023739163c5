"""A manifest's plan, with all that autoscaling adds to it. Changes nothing."""

import asyncio

from activities.common.context import Tools
from activities.groups.plan_apply import survey
from activities.groups.plan_update import survey_change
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
from drover.plan.autoscaling.gpu_pool_sync import menu_with
from drover.plan.autoscaling.gpu_pools import parts_of
from drover.plan.autoscaling.validation import autoscaling_blockers, gpu_pool_blockers, menu_blockers
from drover.plan.groups.diff import basis_of
from drover.plan.groups.lifecycle import Wish, why_frozen
from drover.plan.groups.machine_types import choose_machines
from drover.plan.groups.validation import judge_changes
from drover.plan.nodes.preconditions import require_own_size

# Another machine of the pool may have quota, or stock.
_PASSING = (Code.QUOTA_TOO_LOW, Code.ACCELERATOR_UNAVAILABLE)


async def survey_any(tools: Tools, name: str, spec: GroupSpec, allow: list[Allow]) -> GroupPlan:
    found = await tools.groups.find(name)
    known = found if found and not found.deleted and require_group(found, found.ref).status.applied else None
    if spec.gpu_pool or (known and known.status.menu):
        return await _survey_gpu_pool(tools, name, spec, known)
    plan = await survey(tools, name, spec)
    await survey_change(tools, plan, spec, allow)
    refused = {each.cause.partition(":")[0] for each in plan.blockers}  # a field is refused once
    more = autoscaling_blockers(spec, plan, tools.fleet.groups.get(spec.part_of))
    plan.blockers += [each for each in more if each.cause.partition(":")[0] not in refused]
    if spec.scaler is Scaler.CLOUD and plan.pool and not plan.blockers:
        if not known:  # its autoscaler is turned on once it has its first nodes
            plan.pool.outdated = Outdated()
        elif frozen := why_frozen(known, Wish.RESIZE):
            plan.blockers.append(frozen)
    newly = not known or known.spec.scaler is None
    if spec.scaler is Scaler.DROVER and newly and plan.pool and not (plan.blockers or plan.builds):
        pool = await tools.clouds.choose(plan.pool.account).find_pool(plan.pool.name)
        try:
            if pool:
                require_own_size(tools.fleet, pool)
        except DroverError as error:
            plan.blockers.append(Blocker.of(error))
    return plan


async def _survey_gpu_pool(tools: Tools, name: str, spec: GroupSpec, known: Group | None) -> GroupPlan:
    plan = GroupPlan(group=name, action=ApplyAction.CREATE, kind=spec.kind, node_selector={marks.GPU_POOL: name})
    plan.taints, plan.blockers = spec.taints, list(gpu_pool_blockers(name, spec, known))
    if known and not plan.blockers:
        plan.changes, plan.blockers = judge_changes(known, spec)
        plan.basis = basis_of(known)
        plan.action = ApplyAction.UPDATE if plan.changes else ApplyAction.UNCHANGED
        plan.nodes = sum(known.selects(node.labels) for node in tools.fleet.nodes)
    if plan.blockers or plan.action is ApplyAction.UNCHANGED:
        return plan
    try:
        account = tools.clouds.choose(spec.account, spec.provider)
    except DroverError as error:
        return plan.model_copy(update={"blockers": [Blocker.of(error)]})
    region = spec.region or account.settings.region
    traits, hosted = await account.ask(lambda provider: (provider.traits, provider.cluster()))
    catalog = await account.catalog(account.settings.region if traits.service else region)
    choice = choose_machines(spec, catalog, traits, hosted.zones if hosted else [])
    empty = Menu(
        account=account.name,
        region=region,
        zones=choice.zones,
        machine_types=[],
        name_pattern=traits.name_pattern,
        read_at=catalog.read_at,
    )
    plan.provider, plan.price_note = account.cloud, account.settings.price_note
    plan.menu = menu_with(empty, spec, catalog)
    plan.blockers += [each for each in choice.blockers if each.code is not Code.FIELD_MISSING]
    plan.blockers += menu_blockers(spec, plan.menu, catalog)
    status = GroupStatus(menu=plan.menu, provider=plan.provider)
    if not plan.blockers:
        await _try_parts(tools, plan, owner := Group(name=name, uid="", spec=spec, status=status))
        kept = {part.name for part in parts_of(owner)}
        parts = (node.labels.get(marks.GROUP) for node in tools.fleet.nodes if known and known.selects(node.labels))
        if old := sum(part not in kept for part in parts):
            plan.warnings.append(
                f"This is for nodes bought from now on. It has {old} that stay as they are until idle."
            )
    return plan


async def _try_parts(tools: Tools, plan: GroupPlan, owner: Group) -> None:
    """What the cloud would refuse of every part shows in the cheapest of each vendor and capacity type."""
    parts = [part for part in parts_of(owner) if not part.within]
    first = {(part.machine_type.gpu and part.machine_type.gpu.vendor, part.capacity): part for part in reversed(parts)}
    for tried in await asyncio.gather(*(survey(tools, part.name, part.spec) for part in first.values())):
        plan.blockers += [each for each in tried.blockers if each.code not in _PASSING and each not in plan.blockers]
        plan.warnings += [each.cause for each in tried.blockers if each.code in _PASSING]
        plan.warnings += [each for each in tried.warnings if each not in plan.warnings and owner.name not in each]
