"""Orders moves so that each replacement has room while its old pod still runs, in as few drains as it can."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from drover.plan.defrag.problem import NOWHERE, Item, Vector, fits, minus, plus

Assignment = tuple[Item, int]  # a pod, and the node that it goes to
_MAX_GUESSES = 30


def order_moves(moves: Sequence[Assignment], room: Mapping[int, Vector]) -> tuple[list[Assignment], list[Assignment]]:
    """Return the moves in order, and those that wait for one another. `room` is each destination's free capacity."""
    guesses = _MAX_GUESSES

    def extend(
        done: list[Assignment], left: list[Assignment], free: dict[int, Vector]
    ) -> tuple[list[Assignment], list[Assignment]]:
        nonlocal guesses
        while batch := _harmless(left, free):
            done, left, free = [*done, *batch], _without(left, batch), _room_after(batch, free)
        for item, node in left:
            if guesses and not item.together and fits(item.need, free[node]):
                guesses -= 1
                batch = [(item, node)]
                if not (found := extend([*done, *batch], _without(left, batch), _room_after(batch, free)))[1]:
                    return found
        return done, left

    return extend([], list(moves), dict(room))


def _harmless(moves: list[Assignment], free: Mapping[int, Vector]) -> list[Assignment]:
    """Return moves that take no room from another. If some nodes can lose all their pods at once, return only those."""
    wanted: dict[int, Vector] = {}
    for item, node in moves:
        wanted[node] = plus(wanted[node], item.need) if node in wanted else item.need
    crowded = {node for node, need in wanted.items() if node != NOWHERE and not fits(need, free[node])}
    waiting = [item for item, node in moves if node in crowded]
    unready, held = {item.source for item in waiting}, {item.together for item in waiting if item.together}
    batch = [move for move in moves if move[0].source not in unready]
    batch = batch or [(item, node) for item, node in moves if node not in crowded and item.together not in held]
    by_source: defaultdict[int, list[Assignment]] = defaultdict(list)
    for move in batch:
        by_source[move[0].source].append(move)
    return [move for same_source in by_source.values() for move in same_source]


def _without(moves: list[Assignment], batch: list[Assignment]) -> list[Assignment]:
    done = {item for item, _ in batch}
    return [move for move in moves if move[0] not in done]


def _room_after(batch: list[Assignment], before: Mapping[int, Vector]) -> dict[int, Vector]:
    free = dict(before)
    for item, node in batch:
        if node != NOWHERE:
            free[node] = minus(free[node], item.need)
        if item.source in free:
            free[item.source] = plus(free[item.source], item.need)
    return free
