"""Plans the emptying of whole groups, and keeps new work off the nodes that are to go."""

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
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.groups.status import Group
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.model.scaling.lifecycle_payloads import ScaleToZeroInput, TargetGroups
from drover.model.scaling.lifecycle_results import VacatingPlan
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.nodes.preconditions import require_no_other_autoscaler
from drover.plan.scaling.hibernation_jobs import jobs_on
from drover.plan.scaling.scale_to_zero import ScaleToZeroOptions, ScaleToZeroPlanner, is_held_by


class ScaleToZeroActivities(Activities):
    @activity.defn(name="prepare_round")
    async def prepare_round(self, order: ScaleToZeroInput) -> VacatingPlan:
        """Holds every node that is to go, so that no pod moves twice. A delete that is blocked holds none."""
        deps, errand = self._deps, order.errand
        with limit_retries(after=deps.settings.give_up_after):
            await deps.halt.require_not_halted()
            found = await plan_scale_to_zero(deps, order, await read_group_pools(deps, await read_groups(deps, errand)))
            if found.options.hibernating or not found.plan.blockers:
                nodes = (deps.fleet.nodes.get(name) for name in found.nodes_to_release)
                await map_concurrently(
                    [it for it in nodes if it and not is_held_by(it, errand.operation)], _Holder(deps, errand)
                )
            return found.plan


class _Holder:
    def __init__(self, deps: Dependencies, errand: TargetGroups) -> None:
        self._deps = deps
        self._errand = errand

    async def __call__(self, node: Node) -> None:
        await self._deps.nodes.edit_unless_gone(node.ref, self._hold)

    def _hold(self, node: Node, record: NodeRecord) -> None:
        errand = self._errand
        if not (record.protected or is_held_by(node, errand.operation)):
            said = errand.model_dump(include={"operation", "reason", "by"})
            record.holds.append(Hold(kind=HoldKind.DRAIN, since=now(), provisional=True, **said))


async def read_group_pools(deps: Dependencies, groups: Sequence[Group]) -> list[tuple[Group, list[Pool]]]:
    return list(zip(groups, await map_concurrently(groups, lambda group: read_pools(deps, group)), strict=True))


async def plan_scale_to_zero(
    deps: Dependencies, order: ScaleToZeroInput, groups: Sequence[tuple[Group, Sequence[Pool]]]
) -> ScaleToZeroPlanner:
    deps.cache.require_current()
    hibernating = order.errand.operation.type == HIBERNATE_GROUPS  # an empty pool that another can grow does not sleep
    for pool in (pool for _, pools in groups for pool in pools if pool.live or hibernating):
        require_no_other_autoscaler(deps.fleet, pool)
    nodes = [node.name for node in deps.fleet.nodes if any(group.selects(node.labels) for group, _ in groups)]
    rules = ScaleToZeroOptions(
        operation=order.errand.operation,
        drain=await read_drain_inputs(deps, order, nodes),
        namespace=deps.settings.namespace,
        failed=set(order.failed),
        ending=set(order.ending),
    )
    found = ScaleToZeroPlanner(deps.fleet, rules)
    for _ in found.evaluate(groups):
        await asyncio.sleep(0)
    moment = now()
    opens = max(
        (budget_rules_for(deps, group.name).opens_at(moment) for group in found.nodes_to_release.values()),
        default=moment,
    )
    if opens > moment and not order.urgent:
        found.plan.window_opens = opens
    return found


async def read_drain_inputs(deps: Dependencies, order: ScaleToZeroInput, nodes: Collection[str]) -> PlanInputs:
    """For the drain of any of those nodes. A job that is suspended for days should not keep its Kueue quota."""
    seen, hibernating = jobs_on(deps.fleet, nodes), order.errand.operation.type == HIBERNATE_GROUPS
    examined = await map_concurrently(seen.values(), lambda job: deps.jobs.inspect(job, gives_up_admission=hibernating))
    return PlanInputs(
        node="",
        policy=order.policy,
        allow=order.allow,
        ahead=[booking.node for booking in (await deps.ledger.read()).bookings],
        jobs=dict(zip(seen, examined, strict=True)),
        settings=deps.settings.moves,
        own_pod=deps.own_pod,
        now=time.time(),
    )


async def remove_operation_holds(deps: Dependencies, errand: TargetGroups) -> None:
    await roll_back_operation(
        deps, errand.operation, errand.history_entry("kept", "kept", f"{errand.operation} did not release it", now())
    )
