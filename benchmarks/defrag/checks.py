"""Carries a plan out on a puzzle's numbers, and the naive planner that the benchmark compares with."""

from collections.abc import Sequence

from benchmarks.defrag.fleets import Puzzle, Task, has_room, node_name, take
from drover.model.defrag.plan import DefragPlan


def why_invalid(puzzle: Puzzle, plan: DefragPlan) -> str:
    """Return the first rule that the plan breaks, or an empty string."""
    room, number = puzzle.room(), {node_name(node): node for node in range(len(puzzle.capacities))}
    tasks = {task.name: task for task in (*puzzle.running, *puzzle.pending)}
    hosts = {task: task.node for task in puzzle.running}
    neighbours = {(task.app, task.node) for task in puzzle.running if task.apart}
    for step in plan.steps:
        source, leaving = number[step.node], [tasks[move.uid] for move in step.moves]
        for task, node in zip(leaving, (number[move.destination] for move in step.moves), strict=True):
            if not task.movable or task.node != source or hosts[task] != source or node == source:
                return f"{task.name} cannot move from {step.node}, or has moved before."
            if not has_room(room[node], task.size) or (task.app, node) in neighbours:
                return f"{task.name} does not fit on {node_name(node)} while the pods of {step.node} run."
            take(room[node], task.size)
            hosts[task] = node
            neighbours |= {(task.app, node)} if task.apart else set()
        for task in leaving:
            take(room[source], task.size, -1)
            neighbours.discard((task.app, source))
    for placement in plan.placements:
        if not has_room(room[number[placement.node]], tasks[placement.uid].size):
            return f"{placement.pod} does not fit on {placement.node}."
        take(room[number[placement.node]], tasks[placement.uid].size)
    if used := {node for task, node in hosts.items() if task.size[0]} & {number[name] for name in plan.free_nodes}:
        return f"{len(used)} of the free nodes have a GPU pod."
    done = min(puzzle.free, len(set(plan.free_nodes))) + len({placement.uid for placement in plan.placements})
    return "" if done == plan.achieved else f"It achieves {done}, and claims {plan.achieved}."


def drain_whole_nodes(puzzle: Puzzle) -> tuple[int, int]:
    """Drain the nodes with the fewest GPU pods, by first fit. Return the pods or nodes achieved, and the moves."""
    room, waiting = puzzle.room(), list(puzzle.pending)
    on: list[list[Task]] = [[] for _ in room]
    for task in (task for task in puzzle.running if task.size[0]):
        on[task.node or 0].append(task)
    freed, receivers, moves = set[int](), set[int](), 0
    for node in sorted(range(len(room)), key=lambda node: len(on[node])):
        waiting = _first_fit(waiting, room, list(freed) or range(len(room)))[1]
        if not waiting and len(freed) >= puzzle.free:
            break
        if node in receivers or not all(task.movable for task in on[node]):
            continue
        others = [other for other in range(len(room)) if other != node and other not in freed]
        placed, homeless = _first_fit(on[node], room, others)
        for task, other in placed:
            take(room[other if homeless else node], task.size, -1)
        if not homeless:
            freed.add(node)
            receivers.update(other for _, other in placed)
            moves += len(placed)
    waiting = _first_fit(waiting, room, range(len(room)))[1]
    return min(len(freed), puzzle.free) + len(puzzle.pending) - len(waiting), moves


def _first_fit(
    tasks: Sequence[Task], room: list[list[int]], nodes: Sequence[int]
) -> tuple[list[tuple[Task, int]], list[Task]]:
    placed, homeless = [], []
    for task in sorted(tasks, key=lambda task: task.size, reverse=True):
        if (node := next((node for node in nodes if has_room(room[node], task.size)), None)) is None:
            homeless.append(task)
        else:
            take(room[node], task.size)
            placed.append((task, node))
    return placed, homeless
