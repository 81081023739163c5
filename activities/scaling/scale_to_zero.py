"""Plans the scaling of whole groups to zero, and keeps new pods off the nodes that will be released."""

import asyncio
import time
from collections.abc import Collection, Sequence

from temporalio import activity

from activities.budgets.slots import budget_rules_for
from activities.common.dependencies import Activities, Dependencies, limit_retries, now
from activities.drain.rollback import roll_back_operation
from activities.scaling.lifecycle import map_concurrently, read_groups, read_pools
from drover.model.clouds.pools import Pool
from drover.model.cluster.objects import Node
from drover.model.groups.status import Group
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.model.scaling.lifecycle_payloads import ScaleToZeroInput, TargetGroups, Transition
from drover.model.scaling.lifecycle_results import VacatingPlan
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes.preconditions import require_no_other_autoscaler
from drover.plan.scaling.hibernation_jobs import jobs_on
from drover.plan.scaling.scale_to_zero import ScaleToZeroPlanner, is_held_by


class ScaleToZeroActivities(Activities):
    @activity.defn(name="prepare_round")
    async def plan_and_hold(self, to_zero: ScaleToZeroInput) -> VacatingPlan:
        """Plan, and hold every node to be released so that no pod moves twice. A blocked delete holds none."""
        deps, targets = self._deps, to_zero.errand

        def add_hold(node: Node, record: NodeRecord) -> None:
            if not (record.protected or is_held_by(node, targets.operation)):
                context = targets.model_dump(include={"operation", "reason", "by"})
                record.holds.append(Hold(kind=HoldKind.DRAIN, since=now(), provisional=True, **context))

        with limit_retries(after=deps.settings.give_up_after):
            await deps.halt.require_not_halted()
            groups = await read_group_pools(deps, await read_groups(deps, targets))
            planner = await plan_scale_to_zero(deps, to_zero, groups)
            if to_zero.transition is Transition.HIBERNATE or not planner.plan.blockers:
                nodes = filter(None, map(deps.fleet.nodes.get, planner.nodes_to_release))
                unheld = [node.ref for node in nodes if not is_held_by(node, targets.operation)]
                await map_concurrently(unheld, lambda node: deps.nodes.edit_unless_gone(node, add_hold))
            return planner.plan


async def read_group_pools(deps: Dependencies, groups: Sequence[Group]) -> list[tuple[Group, list[Pool]]]:
    return list(zip(groups, await map_concurrently(groups, lambda group: read_pools(deps, group)), strict=True))


async def plan_scale_to_zero(
    deps: Dependencies, to_zero: ScaleToZeroInput, groups: Sequence[tuple[Group, Sequence[Pool]]]
) -> ScaleToZeroPlanner:
    deps.cache.require_current()
    hibernating = to_zero.transition is Transition.HIBERNATE
    # Even an empty pool cannot hibernate if another autoscaler could scale it up again.
    for pool in (pool for _, pools in groups for pool in pools if pool.live or hibernating):
        require_no_other_autoscaler(deps.fleet, pool)
    nodes = [node.name for node in deps.fleet.nodes if any(group.selects(node.labels) for group, _ in groups)]
    inputs = await read_drain_inputs(deps, to_zero, nodes)
    planner = ScaleToZeroPlanner(deps.fleet, to_zero, inputs, deps.settings.namespace)
    for _ in planner.evaluate(groups):
        await asyncio.sleep(0)
    moment, names = now(), {group.name for group in planner.nodes_to_release.values()}
    opens = max((budget_rules_for(deps, name).opens_at(moment) for name in names), default=moment)
    if opens > moment and not to_zero.urgent:
        planner.plan.window_opens = opens
    return planner


async def read_drain_inputs(deps: Dependencies, to_zero: ScaleToZeroInput, nodes: Collection[str]) -> PlanInputs:
    """Return the inputs for draining any of the nodes. A job that is suspended for days releases its Kueue quota."""
    jobs, hibernating = jobs_on(deps.fleet, nodes), to_zero.transition is Transition.HIBERNATE
    found = await map_concurrently(jobs.values(), lambda job: deps.jobs.inspect(job, gives_up_admission=hibernating))
    return PlanInputs(
        node="",
        policy=to_zero.policy,
        allow=to_zero.allow,
        ahead=[booking.node for booking in (await deps.ledger.read()).bookings],
        jobs=dict(zip(jobs, found, strict=True)),
        settings=deps.settings.moves,
        own_pod=deps.own_pod,
        now=time.time(),
    )


async def remove_operation_holds(deps: Dependencies, targets: TargetGroups) -> None:
    entry = targets.history_entry("kept", "kept", f"{targets.operation} did not release it", now())
    await roll_back_operation(deps, targets.operation, entry)
