"""Measures the defragmentation planner: its moves beside an exact solver's, and its time. No server is involved."""

import gc
import time
from collections.abc import AsyncIterator, Callable, Iterable
from dataclasses import dataclass
from functools import partial
from statistics import median

from benchmarks.defrag.checks import drain_whole_nodes, why_invalid
from benchmarks.defrag.exact import fewest_moves
from benchmarks.defrag.fleets import Puzzle, large_puzzle, small_puzzle
from benchmarks.harness import require
from benchmarks.report import BenchmarkRow, format_timings
from drover.model.defrag.plan import DefragPlan
from drover.plan.defrag.plan import plan_defrag

SEEDS = range(1000, 1200)  # The planner's limits were chosen on the seeds below 1,000.
MAX_EXCESS = 0.1
_TARGET_SECONDS = 2
_LARGE: dict[str, Callable[[], Puzzle]] = {
    "half full, 500 Pending pods": partial(large_puzzle, 0.5, pending=500),
    "nearly full, 300 Pending pods": partial(large_puzzle, 0.92, pending=300),
    "half the pods immovable, 300 Pending pods": partial(large_puzzle, 0.8, pending=300, immovable=0.5),
    "no pod movable, 300 Pending pods": partial(large_puzzle, 0.7, pending=300, immovable=1),
    "half full, --free 200": partial(large_puzzle, 0.5, free=200),
    "three quarters full, --free 200": partial(large_puzzle, 0.77, free=200),
    "nearly full, --free 200": partial(large_puzzle, 0.92, free=200),
    "no pod movable, --free 200": partial(large_puzzle, 0.5, free=200, immovable=1),
}


@dataclass
class Tally:
    """One planner's results on the fleets that the exact solver can solve."""

    solved: int = 0
    moves: int = 0  # on the fleets that it solved
    fewest: int = 0  # on those same fleets

    def add(self, moves: int, fewest: int) -> None:
        self.solved, self.moves, self.fewest = self.solved + 1, self.moves + moves, self.fewest + fewest

    @property
    def excess(self) -> float:
        return self.moves / self.fewest - 1

    def __str__(self) -> str:
        return f"solves {self.solved}, in {self.moves} moves where {self.fewest} are the fewest ({self.excess:+.1%})"


def compare_with_solver(seeds: Iterable[int]) -> tuple[int, Tally, Tally]:
    """Return how many of the fleets have a solution, Drover's results, and those of draining whole nodes."""
    solvable, drover, naive = 0, Tally(), Tally()
    for seed in seeds:
        puzzle = small_puzzle(seed)
        plan, fewest, wanted = _checked_plan(puzzle)[0], fewest_moves(puzzle), puzzle.free + len(puzzle.pending)
        is_better = plan.achieved == wanted and (fewest is None or len(plan.moves) < fewest)
        require(not is_better, f"The plan for seed {seed} beats the exact solver, so one of them is wrong.")
        if fewest is not None:
            solvable += 1
            for tally, (achieved, moves) in (
                (drover, (plan.achieved, len(plan.moves))),
                (naive, drain_whole_nodes(puzzle)),
            ):
                if achieved == wanted:
                    tally.add(moves, fewest)
    return solvable, drover, naive


async def measure(repeats: int) -> AsyncIterator[BenchmarkRow]:
    solvable, drover, naive = compare_with_solver(SEEDS)
    yield BenchmarkRow(
        f"Moves on {len(SEEDS)} small fleets, of which an exact solver solves {solvable}",
        f"at most {MAX_EXCESS:.0%} more than the fewest",
        str(drover),
        [f"draining whole nodes: {naive}"],
        met=drover.excess <= MAX_EXCESS,
    )
    for label, make in _LARGE.items():
        puzzle = make()
        gc.collect()
        plans, seconds = zip(*(_checked_plan(puzzle) for _ in range(repeats)), strict=True)
        yield BenchmarkRow(
            f"Planning for {len(puzzle.capacities):,} nodes and {len(puzzle.running):,} pods, {label}",
            f"under {_TARGET_SECONDS} s of CPU",
            f"{format_timings(seconds)}\nachieves {plans[0].achieved} in {len(plans[0].moves)} moves",
            ["draining whole nodes: achieves {} in {} moves".format(*drain_whole_nodes(puzzle))],
            met=median(seconds) < _TARGET_SECONDS,
        )


def _checked_plan(puzzle: Puzzle) -> tuple[DefragPlan, float]:
    fleet = puzzle.fleet()
    began = time.process_time()
    plan = plan_defrag(fleet, puzzle.inputs)
    seconds = time.process_time() - began
    require(not (why := why_invalid(puzzle, plan)), f"A plan cannot be carried out: {why}")
    return plan, seconds
