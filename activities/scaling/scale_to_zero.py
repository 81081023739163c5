"""Plans the emptying of whole groups, and keeps new work off the nodes that are to go."""

import asyncio
import time
from collections.abc import Collection, Sequence

from temporalio import activity

from activities.budgets.slots import rules_of
from activities.common.context import Tools, giving_up, now
from activities.drain.rollback import unwind
from activities.scaling.lifecycle import for_each, read_groups, read_pools
from drover.model.clouds.pools import Pool
from drover.model.cluster.objects import Node
from drover.model.common.temporal_names import HIBERNATE_GROUPS
from drover.model.groups.status import Group
from drover.model.nodes.record import Hold, HoldKind, NodeRecord
from drover.model.scaling.lifecycle_payloads import Errand, VacatingOrder
from drover.model.scaling.lifecycle_results import VacatingPlan
from drover.plan.drain.plan_inputs import Terms
from drover.plan.nodes.preconditions import require_own_size
from drover.plan.scaling.hibernation_jobs import jobs_on
from drover.plan.scaling.scale_to_zero import Rules, Survey, is_held


class Vacating:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="prepare_round")
    async def prepare_round(self, order: VacatingOrder) -> VacatingPlan:
        """Holds every node that is to go, so that no pod moves twice. A delete that is blocked holds none."""
        tools, errand = self._tools, order.errand
        with giving_up(after=tools.settings.give_up_after):
            await tools.halt.require_running()
            found = await survey(tools, order, await with_pools(tools, await read_groups(tools, errand)))
            if found.rules.hibernating or not found.plan.blockers:
                nodes = (tools.fleet.nodes.get(name) for name in found.leaving)
                await for_each([it for it in nodes if it and not is_held(it, errand.operation)], _Holder(tools, errand))
            return found.plan


class _Holder:
    def __init__(self, tools: Tools, errand: Errand) -> None:
        self._tools = tools
        self._errand = errand

    async def __call__(self, node: Node) -> None:
        await self._tools.nodes.edit_unless_gone(node.ref, self._hold)

    def _hold(self, node: Node, record: NodeRecord) -> None:
        errand = self._errand
        if not (record.protected or is_held(node, errand.operation)):
            said = errand.model_dump(include={"operation", "reason", "by"})
            record.holds.append(Hold(kind=HoldKind.DRAIN, since=now(), provisional=True, **said))


async def with_pools(tools: Tools, groups: Sequence[Group]) -> list[tuple[Group, list[Pool]]]:
    return list(zip(groups, await for_each(groups, lambda group: read_pools(tools, group)), strict=True))


async def survey(tools: Tools, order: VacatingOrder, groups: Sequence[tuple[Group, Sequence[Pool]]]) -> Survey:
    tools.cache.require_current()
    hibernating = order.errand.operation.type == HIBERNATE_GROUPS  # an empty pool that another can grow does not sleep
    for pool in (pool for _, pools in groups for pool in pools if pool.live or hibernating):
        require_own_size(tools.fleet, pool)
    nodes = [node.name for node in tools.fleet.nodes if any(group.selects(node.labels) for group, _ in groups)]
    rules = Rules(
        operation=order.errand.operation,
        drain=await terms_of(tools, order, nodes),
        namespace=tools.settings.namespace,
        failed=set(order.failed),
        ending=set(order.ending),
    )
    found = Survey(tools.fleet, rules)
    for _ in found.judge(groups):
        await asyncio.sleep(0)
    moment = now()
    opens = max((rules_of(tools, group.name).opens_at(moment) for group in found.leaving.values()), default=moment)
    if opens > moment and not order.urgent:
        found.plan.window_opens = opens
    return found


async def terms_of(tools: Tools, order: VacatingOrder, nodes: Collection[str]) -> Terms:
    """For the drain of any of those nodes. A job that is suspended for days should not keep its Kueue quota."""
    seen, hibernating = jobs_on(tools.fleet, nodes), order.errand.operation.type == HIBERNATE_GROUPS
    examined = await for_each(seen.values(), lambda job: tools.jobs.examine(job, gives_up_admission=hibernating))
    return Terms(
        node="",
        policy=order.policy,
        allow=order.allow,
        ahead=[booking.node for booking in (await tools.ledger.read()).bookings],
        jobs=dict(zip(seen, examined, strict=True)),
        settings=tools.settings.moves,
        own_pod=tools.own_pod,
        now=time.time(),
    )


async def lift_holds(tools: Tools, errand: Errand) -> None:
    await unwind(tools, errand.operation, errand.entry("kept", "kept", f"{errand.operation} did not release it", now()))
