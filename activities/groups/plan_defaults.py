"""Plans a manifest that may have come from another tool's file, with that tool's defaults."""

from activities.common.context import Tools
from activities.groups.plan_autoscaling import survey_any
from drover.model.common.errors import Code
from drover.model.groups.payloads import Proposal
from drover.model.groups.results import GroupPlan
from drover.plan.groups.imported_defaults import IMAGE, OTHER_IMAGE, start_at, unset_in, without
from drover.plan.nodes.data_loss import why_not_replace_pools


async def survey_proposal(tools: Tools, proposal: Proposal) -> GroupPlan:
    name, spec = proposal.target.group.name, proposal.spec
    known = await tools.groups.find(name) if proposal.assumed else None
    if known and not known.deleted and known.status.applied and not known.status.applied.adopt:
        spec = without(spec, unset_in(known.status.applied, proposal.assumed))
    plan = await survey_any(tools, name, spec, proposal.allow)
    if IMAGE in proposal.assumed and spec.image and _lacks_gpu_software(plan):
        other_spec = without(spec, [IMAGE])
        other_plan = await survey_any(tools, name, other_spec, proposal.allow)
        if not _lacks_gpu_software(other_plan):
            spec, plan = other_spec, other_plan
            plan.warnings.append(OTHER_IMAGE)
    if spec != proposal.spec:
        plan.spec = spec
    if proposal.initial_nodes is not None:
        start_at(plan, spec, proposal.initial_nodes)
    if plan.roll and (group := tools.fleet.groups.get(plan.group)):
        refusal = why_not_replace_pools(group, plan.roll.adopted_pools, permitted=proposal.delete_adopted_pool)
        plan.blockers += [refusal] if refusal else []
    return plan


def _lacks_gpu_software(plan: GroupPlan) -> bool:
    return any(blocker.code is Code.DRIVER_OWNER_MISSING for blocker in plan.blockers)
