"""Plans a manifest that may have come from another tool's file, with that tool's defaults."""

from activities.common.dependencies import Dependencies
from activities.groups.plan_autoscaling import plan_with_autoscaling
from drover.model.common.errors import Code
from drover.model.groups.payloads import PlanGroupInput
from drover.model.groups.results import GroupPlan
from drover.plan.groups.imported_defaults import (
    IMAGE_FALLBACK_WARNING,
    IMAGE_PATH,
    set_initial_size,
    unset_paths,
    without_fields,
)
from drover.plan.nodes.release_blockers import pool_replacement_blocker


async def plan_with_defaults(deps: Dependencies, proposal: PlanGroupInput) -> GroupPlan:
    name, spec = proposal.target.group.name, proposal.spec
    known = await deps.groups.find(name) if proposal.assumed else None
    if known and not known.deleted and known.status.applied and not known.status.applied.adopt:
        spec = without_fields(spec, unset_paths(known.status.applied, proposal.assumed))
    plan = await plan_with_autoscaling(deps, name, spec, proposal.allow)
    if IMAGE_PATH in proposal.assumed and spec.image and _lacks_gpu_software(plan):
        other_spec = without_fields(spec, [IMAGE_PATH])
        other_plan = await plan_with_autoscaling(deps, name, other_spec, proposal.allow)
        if not _lacks_gpu_software(other_plan):
            spec, plan = other_spec, other_plan
            plan.warnings.append(IMAGE_FALLBACK_WARNING)
    if spec != proposal.spec:
        plan.spec = spec
    if proposal.initial_nodes is not None:
        set_initial_size(plan, spec, proposal.initial_nodes)
    if plan.roll and (group := deps.fleet.groups.get(plan.group)):
        refusal = pool_replacement_blocker(group, plan.roll.adopted_pools, permitted=proposal.delete_adopted_pool)
        plan.blockers += [refusal] if refusal else []
    return plan


def _lacks_gpu_software(plan: GroupPlan) -> bool:
    return any(blocker.code is Code.DRIVER_OWNER_MISSING for blocker in plan.blockers)
