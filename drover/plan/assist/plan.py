"""Plans an assisted drain. Nothing blocks one: a pod that Drover cannot move is left to its eviction."""

from collections.abc import Sequence
from dataclasses import replace

from drover.model.assist.evictions import AskState
from drover.model.cluster.fleet import Fleet
from drover.model.drain.plan import Blocker, Caution, Method, Move, Plan
from drover.model.nodes.record import NodeRecord
from drover.plan.assist.eligibility import cordon_of
from drover.plan.drain import blockers
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs

_LEFT = "is left to its eviction"


def plan_assist(fleet: Fleet, inputs: PlanInputs) -> Plan:
    """Plan for the pods in `inputs.only`. Those that are not among the plan's moves each have a warning."""
    chosen, warnings = set(inputs.only or ()), list[Caution]()
    while True:  # A pod that is left may have taken capacity in the simulation, so the others are planned again.
        plan = plan_drain(fleet, replace(inputs, only=chosen))
        if (node := fleet.nodes.get(inputs.node)) and cordon_of(node):  # No other operation can count on this node.
            plan.blockers = [blocker for blocker in plan.blockers if _blocks_a_pod(plan, blocker)]
        helps = bool(inputs.planned) or any(move.migrates for move in plan.pods)
        whole_node = any(not _blocks_a_pod(plan, blocker) for blocker in plan.blockers)
        asked = (move for move in plan.pods if move.uid in chosen)
        left = [move for move in asked if whole_node or not (move.migrates or (helps and _goes_last(move)))]
        if not left:
            return plan.model_copy(update={"warnings": [*warnings, *plan.warnings], "blockers": [], "drains": helps})
        warnings += [Caution(pod=move.pod, message=f"{_LEFT}: {_why_left(plan, move)}") for move in left]
        chosen -= {move.uid for move in left}


def moves_stopped_by(blocker: Blocker, moves: Sequence[Move]) -> list[Move]:
    """Return the moves that cannot go on. The ranks of a job move together or not at all."""
    jobs = {blocker.workload, *(move.workload for move in moves if move.pod == blocker.pod)}
    return [move for move in moves if move.pod == blocker.pod or (move.method is Method.JOB and move.workload in jobs)]


def without_passed(moves: Sequence[Move], record: NodeRecord) -> list[Move]:
    """Drop the moves of the pods that have been left to their evictions, and of the other ranks of their jobs."""
    passed = {entry.uid for entry in record.evictions if entry.state is AskState.PASSED}
    jobs = {move.workload for move in moves if move.uid in passed and move.method is Method.JOB}
    return [move for move in moves if move.uid not in passed and move.workload not in jobs]


def returned_pod_blocker(fleet: Fleet, node: str, moves: Sequence[Move], since: float) -> Blocker | None:
    """Return a blocker for a move whose replacement has landed on the same node, because it tolerates every taint."""
    planned = {move.uid for move in moves}
    for move in moves:
        peers = fleet.pods_of(move.headcount.workload_uid) if move.may_return and move.headcount else []
        for new in peers:
            if new.live and new.node == node and new.created >= int(since) and new.uid not in planned:
                return blockers.pod_returns(new, fleet.workload_of(new)).model_copy(update={"pod": move.pod})
    return None


def describe_left(move: Move, blocker: Blocker) -> str:
    return f"{move.pod} {_LEFT}: {blocker.cause}"


def _goes_last(move: Move) -> bool:
    return move.method is Method.EVICT and move.outlives


def _is_about(blocker: Blocker, move: Move) -> bool:
    return move.method is Method.BLOCKED and (blocker.pod == move.pod or bool(blocker.workload == move.workload != ""))


def _blocks_a_pod(plan: Plan, blocker: Blocker) -> bool:
    """A blocker that names a pod on another node belongs to a job that has a rank here."""
    return bool(blocker.pod) or any(_is_about(blocker, move) for move in plan.pods)


def _why_left(plan: Plan, move: Move) -> str:
    own = [blocker for blocker in plan.blockers if _is_about(blocker, move)]
    general = [blocker for blocker in plan.blockers if not _blocks_a_pod(plan, blocker)]
    return next((blocker.cause for blocker in (*own, *general)), move.why or "Drover would only evict it too")
