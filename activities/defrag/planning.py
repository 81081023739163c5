"""Plans a defragmentation against the live cluster. The search runs in a thread, on a copy of the worker's view."""

import asyncio
import time
from dataclasses import replace

from activities.budgets.slots import slot_limit_for
from activities.common.dependencies import Dependencies, now
from activities.drain.plan_inputs import read_plan_inputs
from drover.model.cluster.fleet import Fleet
from drover.model.common.enums import Policy
from drover.model.common.payloads import NodeTarget
from drover.model.defrag.payloads import DefragInput
from drover.model.defrag.plan import DefragPlan
from drover.model.drain.payloads import DrainInput
from drover.plan.defrag.next_step import planner_inputs
from drover.plan.defrag.plan import plan_defrag
from drover.plan.defrag.snapshot import FleetSnapshot
from drover.plan.drain.plan_inputs import PlanInputs

_MAX_REPLANS = 4
_NODES_ASKED_ABOUT = 50  # for the first plan. A node's own drain asks again before it moves anything.
_NODES_ASKED_ABOUT_LATER = 4


async def plan_live_defrag(deps: Dependencies, defrag: DefragInput) -> tuple[Fleet, DefragPlan]:
    """Return the plan, and the view that it was made from, which lacks the operation's own marks.

    Only the API server knows whether it would admit a replacement. It is asked about the nodes that a plan moves pods
    off, and the plan is made again if an answer matters.
    """
    deps.cache.require_current()
    booked = [booking.node for booking in (await deps.ledger.read()).bookings if booking.defragments is None]
    facts = PlanInputs(node="", ahead=booked, settings=deps.settings.moves, own_pod=deps.own_pod, now=time.time())
    fleet = await asyncio.to_thread(FleetSnapshot(deps.fleet).build, defrag.target.operation)
    slots = {name: slot_limit_for(deps, name) for name in ("", *(group.name for group in fleet.groups))}
    asked: set[str] = set()

    def search() -> DefragPlan:
        return plan_defrag(fleet, planner_inputs(fleet, defrag, facts, slots))

    plan = await asyncio.to_thread(search)
    for _ in range(_MAX_REPLANS):
        most = _NODES_ASKED_ABOUT_LATER if defrag.progress.goal else _NODES_ASKED_ABOUT
        sources = [name for name in list(dict.fromkeys(move.source for move in plan.moves))[:most] if name not in asked]
        asked.update(sources)
        before = facts
        for answer in await asyncio.gather(*(_ask_about(deps, defrag, fleet, name) for name in sources)):
            facts = _with_answer(facts, answer)
        if facts == before:
            break
        plan = await asyncio.to_thread(search)
    return fleet, plan


async def _ask_about(deps: Dependencies, defrag: DefragInput, fleet: Fleet, name: str) -> PlanInputs:
    node = fleet.nodes.get(name)
    assert node
    target = NodeTarget(operation=defrag.target.operation, node=node.ref)
    return await read_plan_inputs(deps, DrainInput(target=target, attempt="", policy=Policy.GRACEFUL, deadline=now()))


def _with_answer(facts: PlanInputs, answer: PlanInputs) -> PlanInputs:
    return replace(
        facts,
        refused_creates={**facts.refused_creates, **answer.refused_creates},
        no_surge={**facts.no_surge, **{uid: why for uid, why in answer.no_surge.items() if why}},
        jobs={**facts.jobs, **answer.jobs},
    )
