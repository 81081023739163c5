"""Works out whether a group's pool can take a changed manifest in place, or which pool's nodes replace its own."""

from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Dependencies, account_and_pool_spec, now
from activities.groups.plan_apply import add_pool_to_plan
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker
from drover.model.groups.results import ApplyAction, GroupPlan, Roll
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, PoolRecord
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.diff import (
    candidate_pools,
    fields_needing_new_nodes,
    gpu_limit_blocker,
    mark_as_replacing_nodes,
    next_pool_name,
    with_in_place_changes,
)
from drover.plan.groups.labels_and_taints import check_effect_on_pods, oversized_pod_warnings
from drover.plan.groups.lifecycle import GroupAction, phase_blocker
from drover.plan.groups.validation import adoption_blockers, creation_blockers
from drover.plan.nodes.preconditions import other_autoscaler
from drover.plan.rollout.replace import MAX_KEPT_LISTED, why_not_replace
from drover.plan.rollout.waves import MAX_WAVE_SIZE, job_restart_warnings

_MARKS = ("labels", "taints", "tags")


async def add_update_to_plan(deps: Dependencies, plan: GroupPlan, spec: GroupSpec, allow: list[Allow]) -> None:
    """Finishes the plan for a group that has a pool."""
    group = deps.fleet.groups.get(plan.group)
    if plan.blockers or not (group and plan.pool and plan.action in (ApplyAction.UPDATE, ApplyAction.UNCHANGED)):
        return
    if refusal := await running_rollout_blocker(deps, group):
        plan.blockers.append(refusal)
        return
    choices, most, draft = candidate_pools(group), plan.pool.max_nodes, None
    home = next((each for each in choices if not fields_needing_new_nodes(each, spec)), None)
    if home is None and not spec.adopt:
        draft = await _draft(deps, group, spec)
        sound = None if draft.blockers else draft.pool
        home = next((each for each in choices if not fields_needing_new_nodes(each, spec, sound)), None)
    if home is not choices[0]:
        mark_as_replacing_nodes(plan.changes, fields_needing_new_nodes(choices[0], spec, draft.pool if draft else None))
    if home:
        await _in_place(deps, plan, group, home, with_in_place_changes(home.pool, spec, most))
    elif draft and draft.pool:
        plan.pool = draft.pool.model_copy(update={"spec": spec, "max_nodes": most})
        plan.pool.labels[marks.CLOUD_POOL] = plan.pool.name
        plan.node_selector, plan.taints = draft.node_selector, draft.taints
        plan.blockers, plan.warnings = draft.blockers, plan.warnings + draft.warnings
    else:
        cause = f"Pool {spec.adopt} was adopted under another manifest."
        other = Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out="To go back to it, apply that one.")
        plan.blockers += draft.blockers if draft else list(adoption_blockers(spec)) or [other]
    if home is not choices[0] or (group.status.replacement and not phase_blocker(group, GroupAction.RESIZE)):
        await _roll(deps, plan, group, PlanInputs(node="", allow=allow), new_pool=home is None)
    elif plan.pool.outdated:
        plan.action = ApplyAction.UPDATE


async def running_rollout_blocker(deps: Dependencies, group: Group) -> Blocker | None:
    other = group.status.rollout_operation
    if not other or await deps.liveness.is_closed(other):
        return None
    cause = f"The nodes of group {group.name} are being replaced by {other}."
    return Blocker(code=Code.GROUP_BUSY, cause=cause, way_out=f"Wait for that, or `drover cancel {other.workflow_id}`.")


async def _draft(deps: Dependencies, group: Group, spec: GroupSpec) -> GroupPlan:
    """As for a new group with no minimum. Quota and stock may come free as the old nodes go, so they only warn."""
    account, present = account_and_pool_spec(deps, group)
    name = next_pool_name(group, (await account.traits()).name_pattern)
    draft = GroupPlan(group=group.name, action=ApplyAction.CREATE)
    empty = {"account": present.account, "region": spec.region or present.region, "min_nodes": 0}
    await add_pool_to_plan(draft, deps, spec.model_copy(update=empty), name)
    if all(each.per_machine <= each.limit for each in draft.quotas):
        draft.warnings += [each.cause for each in draft.blockers if each.code is Code.QUOTA_TOO_LOW]
        draft.blockers = [each for each in draft.blockers if each.code is not Code.QUOTA_TOO_LOW]
    return draft


async def _in_place(deps: Dependencies, plan: GroupPlan, group: Group, home: PoolRecord, pool: PoolSpec) -> None:
    plan.pool, plan.node_selector = pool, home.node_selector
    plan.taints = pool.merged_taints(home.taints) if pool.outdated else home.taints
    if not pool.outdated or pool.spec.adopt:  # of which only the autoscaler can change
        return
    account = account_and_pool_spec(deps, group)[0]
    traits = await account.traits()

    async def faults(wanted: PoolSpec) -> list[Blocker]:
        vetted = await account.read(lambda provider: provider.vet(wanted))
        return [*creation_blockers(wanted.name, wanted.spec, account.cloud, traits), *vetted]

    known = await faults(home.pool)  # such as a reservation that has ended since: it is not this change's doing
    blockers, warnings = check_effect_on_pods(deps.fleet, _nodes(deps, group, pool.name, inside=True), pool)
    plan.blockers += [each for each in await faults(pool) if each not in known] + blockers
    plan.warnings += warnings
    if pool.spec.tags != home.pool.spec.tags and not traits.can_retag_machines:
        plan.warnings.append(f"On {traits.title} Drover changes no running machine's tags, so only new ones get these.")


async def _roll(deps: Dependencies, plan: GroupPlan, group: Group, terms: PlanInputs, *, new_pool: bool) -> None:
    assert plan.pool
    account, fleet = account_and_pool_spec(deps, group)[0], deps.fleet
    old = [each for each in group.pools if each.name != plan.pool.name]
    nodes, rules = _nodes(deps, group, plan.pool.name, inside=False), budget_rules_for(deps, group.name)
    kept = [refusal for node in nodes if (refusal := why_not_replace(fleet, node, terms))]
    plan.action = ApplyAction.REPLACE
    plan.roll = Roll(
        nodes=len(nodes) - len(kept),
        at_once=min(rules.slot_limit(len(fleet.nodes_in_group(group.name))), MAX_WAVE_SIZE),
        new_pool=new_pool,
        old_pools=[each.name for each in old],
        adopted_pools=[pool.name for pool in old if pool.spec.adopt],
        kept=kept[:MAX_KEPT_LISTED],
    )
    plan.blockers += filter(None, [phase_blocker(group, GroupAction.RESIZE if nodes else GroupAction.CHANGE)])
    if new_pool:  # the way back to an earlier pool stays open, though a wave's successors count as members
        plan.blockers += filter(None, [gpu_limit_blocker(group, plan.pool, len(fleet.nodes_in_group(group.name)))])
    for each in old:
        pool = await account.find_pool(each.name)
        if pool and pool.why_irreplaceable:
            cause = f"The nodes of pool {pool.name} cannot be replaced."
            plan.blockers.append(Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out=pool.why_irreplaceable))
        elif pool and (owner := other_autoscaler(fleet, pool)) and (each.spec.adopt or not each.spec.autoscaling):
            cause = f"The size of pool {pool.name} is owned by {owner}, which would buy its nodes again."
            plan.blockers.append(Blocker(code=Code.ANOTHER_AUTOSCALER, cause=cause, way_out="Turn that off first."))
    plan.warnings += job_restart_warnings(fleet, nodes, plan.roll.at_once)
    if plan.pool.machine_types:
        plan.warnings += oversized_pod_warnings(fleet, nodes, plan.pool)
    if nodes and any(each.top_level_field in _MARKS for each in plan.changes):
        plan.warnings.append("The old nodes keep their labels, taints and tags until they go.")
    if nodes and (opens := rules.opens_at(moment := now())) > moment:
        plan.warnings.append(f"Unless it is urgent, it waits for the window that opens at {opens:%a %F %H:%M} UTC.")


def _nodes(deps: Dependencies, group: Group, pool: str, *, inside: bool) -> list[Node]:
    members = (node for node in deps.fleet.nodes if group.selects(node.labels))
    found = [node for node in members if (its := group.pool_for_labels(node.labels)) and (its.name == pool) is inside]
    return sorted(found, key=lambda node: node.name)
