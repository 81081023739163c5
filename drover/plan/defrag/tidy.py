"""Finishes a plan that was built one node at a time, and takes up what is left of an earlier plan."""

from drover.model.defrag.plan import DefragPlan
from drover.plan.defrag.layout import Change, Layout
from drover.plan.defrag.ordering import Assignment, order_moves
from drover.plan.defrag.problem import NOWHERE, Item, fits, minus, plus


def tidied(start: Layout, layout: Layout, required: set[str]) -> Layout:
    """Drop the moves that later ones made needless, and order the rest so that few nodes are drained twice.

    `required` are the UIDs of the pods that must leave their nodes.
    """
    moves, room = list(layout.moves), list(layout.room)
    for move in [*reversed(layout.moves), *reversed(layout.moves)]:  # To drop one move can make another needless.
        item, node = move
        if item.together or item.pod.uid in required or item.uses_devices or not fits(item.need, room[item.source]):
            continue
        if move in moves and (fewer := _in_order(start, [other for other in moves if other != move])) is not None:
            moves, room[item.source] = fewer, minus(room[item.source], item.need)
            if node != NOWHERE:
                room[node] = plus(room[node], item.need)
    ordered = _in_order(start, moves)
    if ordered is None or ordered == layout.moves:
        return layout
    outcome = start.after(Change(ordered, layout.placements, layout.freed))
    return outcome if isinstance(outcome, Layout) else layout


def resumed(start: Layout, previous: DefragPlan, promised: dict[Item, str], freed: list[int]) -> Layout | None:
    """Return the layout after the moves of `previous` that are still to do, if they can all be done as planned."""
    problem, moves = start.problem, list[Assignment]()
    for move in previous.moves:
        if not ((pod := problem.fleet.pods.get(move.uid)) and pod.live):
            continue
        source, node = problem.index.get(move.source), problem.index.get(move.destination, NOWHERE)
        bundles = [] if source is None else problem.bundles(source)
        item = next((item for bundle in bundles for item in bundle.items if item.pod.uid == move.uid), None)
        if item is None or (node == NOWHERE) != item.is_evicted or node in start.closed:
            return None
        moves.append((item, node))
    placements = [(item, problem.index.get(name, NOWHERE)) for item, name in promised.items()]
    if len(moves) > problem.inputs.max_moves or any(node == NOWHERE for _, node in placements):
        return None
    if (ordered := _in_order(start, moves)) is None:
        return None
    outcome = start.after(Change(ordered, placements, freed))
    return outcome if isinstance(outcome, Layout) else None


def _in_order(start: Layout, moves: list[Assignment]) -> list[Assignment] | None:
    ordered, stuck = order_moves(moves, start.room_for_moves(node for _, node in moves))
    return None if stuck else ordered
