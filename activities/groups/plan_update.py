"""Works out whether a group's pool can take a changed manifest in place, or which pool's nodes replace its own."""

from activities.budgets.slots import rules_of
from activities.common.context import Tools, now, pool_of
from activities.groups.plan_apply import plan_in_account
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.objects import Node
from drover.model.common import marks
from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker
from drover.model.groups.results import ApplyAction, GroupPlan, Roll
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, OtherPool
from drover.plan.drain.plan_inputs import Terms
from drover.plan.groups.diff import (
    homes,
    mark_replacing,
    needing_other_nodes,
    next_pool_name,
    restated,
    why_too_many_gpus,
)
from drover.plan.groups.labels_and_taints import effects_on_pods, too_large_for
from drover.plan.groups.lifecycle import Wish, why_frozen
from drover.plan.groups.validation import adoption_blockers, creation_blockers
from drover.plan.nodes.preconditions import other_autoscaler
from drover.plan.rollout.replace import KEPT_NAMED, why_it_stays
from drover.plan.rollout.waves import LARGEST_WAVE, restarted_often

_MARKS = ("labels", "taints", "tags")


async def survey_change(tools: Tools, plan: GroupPlan, spec: GroupSpec, allow: list[Allow]) -> None:
    """Finishes the plan for a group that has a pool."""
    group = tools.fleet.groups.get(plan.group)
    if plan.blockers or not (group and plan.pool and plan.action in (ApplyAction.UPDATE, ApplyAction.UNCHANGED)):
        return
    if refusal := await why_busy(tools, group):
        plan.blockers.append(refusal)
        return
    choices, most, draft = homes(group), plan.pool.max_nodes, None
    home = next((each for each in choices if not needing_other_nodes(each, spec)), None)
    if home is None and not spec.adopt:
        draft = await _draft(tools, group, spec)
        sound = None if draft.blockers else draft.pool
        home = next((each for each in choices if not needing_other_nodes(each, spec, sound)), None)
    if home is not choices[0]:
        mark_replacing(plan.changes, needing_other_nodes(choices[0], spec, draft.pool if draft else None))
    if home:
        await _in_place(tools, plan, group, home, restated(home.pool, spec, most))
    elif draft and draft.pool:
        plan.pool = draft.pool.model_copy(update={"spec": spec, "max_nodes": most})
        plan.pool.labels[marks.CLOUD_POOL] = plan.pool.name
        plan.node_selector, plan.taints = draft.node_selector, draft.taints
        plan.blockers, plan.warnings = draft.blockers, plan.warnings + draft.warnings
    else:
        cause = f"Pool {spec.adopt} was adopted under another manifest."
        other = Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out="To go back to it, apply that one.")
        plan.blockers += draft.blockers if draft else list(adoption_blockers(spec)) or [other]
    if home is not choices[0] or (group.status.replacement and not why_frozen(group, Wish.RESIZE)):
        await _roll(tools, plan, group, Terms(node="", allow=allow), new_pool=home is None)
    elif plan.pool.outdated:
        plan.action = ApplyAction.UPDATE


async def why_busy(tools: Tools, group: Group) -> Blocker | None:
    other = group.status.replacer
    if not other or await tools.liveness.is_closed(other):
        return None
    cause = f"The nodes of group {group.name} are being replaced by {other}."
    return Blocker(code=Code.GROUP_BUSY, cause=cause, way_out=f"Wait for that, or `drover cancel {other.workflow_id}`.")


async def _draft(tools: Tools, group: Group, spec: GroupSpec) -> GroupPlan:
    """As for a new group with no minimum. Quota and stock may come free as the old nodes go, so they only warn."""
    account, present = pool_of(tools, group)
    name = next_pool_name(group, (await account.traits()).name_pattern)
    draft = GroupPlan(group=group.name, action=ApplyAction.CREATE)
    empty = {"account": present.account, "region": spec.region or present.region, "min_nodes": 0}
    await plan_in_account(draft, tools, spec.model_copy(update=empty), name)
    if all(each.per_machine <= each.limit for each in draft.quotas):
        draft.warnings += [each.cause for each in draft.blockers if each.code is Code.QUOTA_TOO_LOW]
        draft.blockers = [each for each in draft.blockers if each.code is not Code.QUOTA_TOO_LOW]
    return draft


async def _in_place(tools: Tools, plan: GroupPlan, group: Group, home: OtherPool, pool: PoolSpec) -> None:
    plan.pool, plan.node_selector = pool, home.node_selector
    plan.taints = pool.taints_over(home.taints) if pool.outdated else home.taints
    if not pool.outdated or pool.spec.adopt:  # of which only the autoscaler can change
        return
    account = pool_of(tools, group)[0]
    traits = await account.traits()

    async def faults(wanted: PoolSpec) -> list[Blocker]:
        vetted = await account.ask(lambda provider: provider.vet(wanted))
        return [*creation_blockers(wanted.name, wanted.spec, account.cloud, traits), *vetted]

    known = await faults(home.pool)  # such as a reservation that has ended since: it is not this change's doing
    blockers, warnings = effects_on_pods(tools.fleet, _nodes(tools, group, pool.name, inside=True), pool)
    plan.blockers += [each for each in await faults(pool) if each not in known] + blockers
    plan.warnings += warnings
    if pool.spec.tags != home.pool.spec.tags and not traits.retags:
        plan.warnings.append(f"On {traits.title} Drover changes no running machine's tags, so only new ones get these.")


async def _roll(tools: Tools, plan: GroupPlan, group: Group, terms: Terms, *, new_pool: bool) -> None:
    assert plan.pool
    account, fleet = pool_of(tools, group)[0], tools.fleet
    old = [each for each in group.pools if each.name != plan.pool.name]
    nodes, rules = _nodes(tools, group, plan.pool.name, inside=False), rules_of(tools, group.name)
    kept = [refusal for node in nodes if (refusal := why_it_stays(fleet, node, terms))]
    plan.action = ApplyAction.REPLACE
    plan.roll = Roll(
        nodes=len(nodes) - len(kept),
        at_once=min(rules.slots(len(fleet.members(group.name))), LARGEST_WAVE),
        new_pool=new_pool,
        old_pools=[each.name for each in old],
        adopted_pools=[pool.name for pool in old if pool.spec.adopt],
        kept=kept[:KEPT_NAMED],
    )
    plan.blockers += filter(None, [why_frozen(group, Wish.RESIZE if nodes else Wish.CHANGE)])
    if new_pool:  # the way back to an earlier pool stays open, though a wave's successors count as members
        plan.blockers += filter(None, [why_too_many_gpus(group, plan.pool, len(fleet.members(group.name)))])
    for each in old:
        pool = await account.find_pool(each.name)
        if pool and pool.irreplaceable:
            cause = f"The nodes of pool {pool.name} cannot be replaced."
            plan.blockers.append(Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out=pool.irreplaceable))
        elif pool and (owner := other_autoscaler(fleet, pool)) and (each.spec.adopt or not each.spec.autoscaling):
            cause = f"The size of pool {pool.name} is owned by {owner}, which would buy its nodes again."
            plan.blockers.append(Blocker(code=Code.ANOTHER_AUTOSCALER, cause=cause, way_out="Turn that off first."))
    plan.warnings += restarted_often(fleet, nodes, plan.roll.at_once)
    if plan.pool.machine_types:
        plan.warnings += too_large_for(fleet, nodes, plan.pool)
    if nodes and any(each.head in _MARKS for each in plan.changes):
        plan.warnings.append("The old nodes keep their labels, taints and tags until they go.")
    if nodes and (opens := rules.opens_at(moment := now())) > moment:
        plan.warnings.append(f"Unless it is urgent, it waits for the window that opens at {opens:%a %F %H:%M} UTC.")


def _nodes(tools: Tools, group: Group, pool: str, *, inside: bool) -> list[Node]:
    members = (node for node in tools.fleet.nodes if group.selects(node.labels))
    found = [node for node in members if (its := group.pool_with(node.labels)) and (its.name == pool) is inside]
    return sorted(found, key=lambda node: node.name)
