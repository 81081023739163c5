"""Properties of the defragmentation planner on seeded fleets, judged by code that shares nothing with it."""

from dataclasses import replace

import pytest

from benchmarks.defrag.checks import why_invalid
from benchmarks.defrag.exact import fewest_moves
from benchmarks.defrag.fleets import Puzzle, Task, has_room, large_puzzle, node_name, small_puzzle
from benchmarks.defrag.measure import MAX_EXCESS, SEEDS, compare_with_solver
from drover.model.defrag.plan import MAX_NODES_SHOWN, MAX_UNMET
from drover.plan.defrag import problem
from drover.plan.defrag.plan import plan_defrag

MEDIUM = [
    large_puzzle(0.5, pending=30, nodes=60),
    large_puzzle(0.9, pending=20, nodes=60),
    large_puzzle(0.75, free=14, nodes=60),
]


def planned(puzzle, **inputs):
    return plan_defrag(puzzle.fleet(), replace(puzzle.inputs, **inputs))


@pytest.fixture(scope="module")
def plans():
    return [(puzzle, planned(puzzle)) for puzzle in (*map(small_puzzle, range(40)), *MEDIUM)]


def test_plans_have_about_as_few_moves_as_an_exact_solver_finds():
    solvable, drover, naive = compare_with_solver(SEEDS[:20])  # The benchmark `defrag` tries them all.
    assert drover.excess <= MAX_EXCESS < naive.excess
    assert drover.solved == solvable > naive.solved


def test_a_swap_needs_room_for_its_first_replacement():
    running = [Task("a", (3, 1), 0), Task("b", (3, 1), 0, False), Task("c", (2, 1), 1), Task("d", (5, 1), 1, False)]
    puzzle = Puzzle([(8, 8), (8, 8)], running, [Task("waiting", (3, 1))])
    assert [move.uid for move in planned(puzzle).moves] == ["c"] * fewest_moves(puzzle) == ["c"]
    running = [Task("a", (4, 1), 0), Task("b", (3, 1), 0, False), Task("c", (3, 1), 1), Task("d", (4, 1), 1, False)]
    deadlocked = Puzzle([(8, 8), (8, 8)], running, [Task("waiting", (2, 1))])
    assert fewest_moves(deadlocked) is None
    assert (planned(deadlocked).moves, planned(deadlocked).achieved) == ([], 0)


def test_every_plan_can_be_carried_out_in_order_and_moves_no_pod_twice(plans):
    assert [why_invalid(puzzle, plan) for puzzle, plan in plans] == [""] * len(plans)
    assert sum(len(plan.steps) > len(plan.target_nodes) for _, plan in plans) > 5  # Some moves need room made.


def test_no_move_is_needless(plans):
    for puzzle, plan in plans:
        for move in plan.moves:
            fewer = plan.model_copy(update={"moves": [other for other in plan.moves if other is not move]})
            assert why_invalid(puzzle, fewer), move


def test_an_incomplete_plan_says_why(plans):
    incomplete = [plan for _, plan in plans if not plan.is_complete]
    assert incomplete
    assert all(plan.unmet and all(blocker.way_out for blocker in plan.unmet) for plan in incomplete)


def after_step(puzzle, step, choose):
    """Replace the step's pods, each on the node that `choose` gives it. Return their replacements' names."""
    for move in sorted(step.moves, key=lambda move: -move.gpus):
        old = next(task for task in puzzle.running if task.name == move.uid)
        puzzle.running.append(replace(old, name=f"{old.name}-new", node=choose(puzzle, old, move)))
    puzzle.running = [task for task in puzzle.running if task.name not in {move.uid for move in step.moves}]
    return {f"{move.uid}-new" for move in step.moves}


def as_planned(puzzle, task, move):
    return int(move.destination.removeprefix("node-"))


def test_planning_again_after_each_drain_keeps_to_the_plan(plans):
    for original, first in (*plans[:25], plans[-1]):
        puzzle, plan, moved = replace(original, running=list(original.running)), first, []
        inputs = {"free": first.achieved if puzzle.free else 0, "pending": [one.uid for one in first.placements]}
        while plan.moves:
            moved += plan.steps[0].moves
            after_step(puzzle, plan.steps[0], as_planned)
            plan = planned(puzzle, previous=plan, **inputs)  # No pod is pinned, so only the planner prevents a change.
        assert {move.uid for move in moved} <= {move.uid for move in first.moves}
        assert plan.achieved == first.achieved


def test_a_plan_survives_a_scheduler_that_prefers_the_emptiest_node():
    puzzle, moved, pinned = large_puzzle(0.5, pending=12, nodes=30), 0, set()
    puzzle.running = [replace(task, apart=False) for task in puzzle.running]
    first = plan = planned(puzzle)

    def emptiest(puzzle, task, move):
        room, fenced = puzzle.room(), {move.source, *plan.target_nodes} - {move.destination}
        fitting = (
            node for node, free in enumerate(room) if node_name(node) not in fenced and has_room(free, task.size)
        )
        return max(fitting, key=lambda node: room[node][1])

    while plan.moves:
        moved += len(plan.steps[0].moves)
        pinned |= after_step(puzzle, plan.steps[0], emptiest)
        plan = planned(puzzle, previous=plan, pinned=pinned)
    assert (plan.achieved, moved) == (12, len(first.moves))


def test_a_plan_does_not_depend_on_the_order_in_which_objects_were_listed(plans):
    for puzzle, plan in (*plans[:15], plans[-1]):
        assert planned(replace(puzzle, running=puzzle.running[::-1], pending=puzzle.pending[::-1])) == plan


def test_a_search_that_reaches_its_limit_returns_what_it_has_and_says_so(monkeypatch):
    monkeypatch.setattr(problem, "_EFFORT", 15_000)
    for puzzle in (MEDIUM[0], MEDIUM[2]):
        plan = planned(puzzle)
        assert 0 < plan.achieved < plan.wanted
        assert not why_invalid(puzzle, plan)
        assert "reached the limit" in plan.unmet[0].cause


def test_the_largest_plan_fits_a_temporal_payload():
    plan = planned(puzzle := large_puzzle(0.5, free=900))
    assert len(plan.moves) > 900
    assert not why_invalid(puzzle, plan)
    plan.unmet = planned(large_puzzle(0.5, free=30, immovable=1, nodes=40)).unmet
    assert (len(plan.packing), len(plan.unmet)) == (MAX_NODES_SHOWN, MAX_UNMET)
    assert len(plan.model_dump_json()) < 256 * 1024  # This leaves room for names that are several times as long.
