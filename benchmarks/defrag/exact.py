"""The fewest moves that solve a small puzzle, from the HiGHS solver. This shares no code with the planner.

Each pod moves at most once, never onto a node that is being freed, and its replacement needs room while the old pod
still runs. The model starts without that last rule. Each solution whose moves cannot be put in order adds a constraint
that rules out only such solutions, so the first one that can be ordered is the optimum.
"""

from collections.abc import Collection, Mapping
from functools import cache

import highspy

from benchmarks.defrag.fleets import Puzzle, Task, has_room, take

_OPTIONS = {"threads": 1, "mip_rel_gap": 0.0, "mip_heuristic_run_feasibility_jump": False}


def fewest_moves(puzzle: Puzzle) -> int | None:
    """Return the optimum, or None if the goal cannot be met."""
    model = _Model(puzzle)
    while (moves := model.solve()) is not None:
        if _can_be_ordered(puzzle, moves, ()):
            return len(moves)
        model.rule_out(*_deadlock(puzzle, moves))
    return None


class _Model:
    def __init__(self, puzzle: Puzzle) -> None:
        self._highs = highs = highspy.Highs()
        highs.silent()
        for option, value in _OPTIONS.items():
            highs.setOptionValue(option, value)
        room, nodes = puzzle.room(), range(len(puzzle.capacities))
        movable = [task for task in puzzle.running if task.movable]
        self._goes = {(task, node): highs.addBinary(obj=1) for task in movable for node in nodes if node != task.node}
        self._leaves = {task: highs.qsum(self._goes[task, at] for at in nodes if at != task.node) for task in movable}
        lands = {(task, node): highs.addBinary() for task in puzzle.pending for node in nodes}
        is_free = [highs.addBinary() for _ in nodes]
        highs.addConstr(highs.qsum(is_free) == puzzle.free)
        for leaves in self._leaves.values():
            highs.addConstr(leaves <= 1)
        for task in puzzle.pending:
            highs.addConstr(highs.qsum(lands[task, node] for node in nodes) == 1)
        for node in nodes:
            arriving = [(task, chosen) for (task, at), chosen in (self._goes | lands).items() if at == node]
            for resource, kept_free in enumerate((puzzle.capacities[node][0], 0)):
                used = [task.size[resource] * chosen for task, chosen in arriving]
                used += [-task.size[resource] * self._leaves[task] for task in movable if task.node == node]
                highs.addConstr(highs.qsum(used) + kept_free * is_free[node] <= room[node][resource])
            for _, chosen in arriving if puzzle.free else ():
                highs.addConstr(is_free[node] + chosen <= 1)

    def solve(self) -> dict[Task, int] | None:
        self._highs.run()
        if (status := self._highs.getModelStatus()) == highspy.HighsModelStatus.kInfeasible:
            return None
        assert status == highspy.HighsModelStatus.kOptimal, status
        return {task: node for (task, node), value in self._highs.vals(self._goes).items() if value > 0.5}

    def rule_out(self, moves: Mapping[Task, int], helpers: Collection[Task]) -> None:
        """Allow these moves together only if one of the helpers moves too."""
        chosen = [self._goes[move] for move in moves.items()]
        self._highs.addConstr(
            self._highs.qsum([*chosen, *(-1 * self._leaves[one] for one in helpers)]) <= len(moves) - 1
        )


def _deadlock(puzzle: Puzzle, moves: Mapping[Task, int]) -> tuple[dict[Task, int], list[Task]]:
    """Return a few moves that wait for one another, and the pods of which one must leave for that to change."""
    core, gone = dict(moves), list[Task]()
    for task in moves:
        fewer = {other: node for other, node in core.items() if other != task}
        if not _can_be_ordered(puzzle, fewer, [*gone, task]):
            core, gone = fewer, [*gone, task]
    helpers: list[Task] = []
    for task in sorted(puzzle.running, key=lambda task: task.size):
        if task.movable and task not in moves and task.node in core.values():
            (helpers if _can_be_ordered(puzzle, core, [*gone, task]) else gone).append(task)
    return core, helpers


def _can_be_ordered(puzzle: Puzzle, moves: Mapping[Task, int], gone: Collection[Task]) -> bool:
    """Try every order. The pods in `gone` have left before the first move."""

    @cache
    def can_finish(done: frozenset[Task]) -> bool:
        room = puzzle.room()
        for task in (*gone, *done):
            assert task.node is not None
            take(room[task.node], task.size, -1)
        for task in done:
            take(room[moves[task]], task.size)
        ready = (task for task, node in moves.items() if task not in done and has_room(room[node], task.size))
        return len(done) == len(moves) or any(can_finish(done | {task}) for task in ready)

    return can_finish(frozenset())
