import asyncio
import os
import shutil
from pathlib import Path
from typing import Annotated

import typer

from benchmarks.chaos.plan import build_plan
from benchmarks.chaos.report import describe_seed, show_totals
from benchmarks.chaos.run import run_plan
from benchmarks.report import describe_host
from starters._output.terminal import print_line
from starters._support.run import run
from starters.lab import announce_download


def chaos(
    seed: Annotated[int, typer.Option(min=0, help="The first seed.")] = 1,
    seeds: Annotated[int, typer.Option(min=1, max=10_000, help="How many seeds to run, each in a new lab.")] = 10,
    operations: Annotated[int, typer.Option(min=1, max=10_000, help="Operations per seed.")] = 200,
    kills: Annotated[int, typer.Option(min=0, max=1000, help="Process kills per seed.")] = 20,
    directory: Annotated[Path, typer.Option("--dir", help="Where a seed that fails leaves its logs.")] = Path(
        "build/chaos"
    ),
    show_plan: Annotated[bool, typer.Option("--plan", help="Print the steps, and run nothing.")] = False,
) -> None:
    """Run random operations on a lab while its processes are killed. Exits 1 if a promise is broken."""
    plans = {number: build_plan(number, operations, kills) for number in range(seed, seed + seeds)}
    if show_plan:
        for number, steps in plans.items():
            for step in steps:
                print_line(f"{number} {step}")
        return
    announce_download()
    os.environ.setdefault("GOGC", "400")  # This makes the lab's Go servers spend less CPU on garbage collection.
    print_line(describe_host())
    results = []
    for number, steps in plans.items():
        results.append(result := asyncio.run(run_plan(steps, directory / f"seed-{number}")))
        command = f'make chaos ARGS="--seed {number} --seeds 1 --operations {operations} --kills {kills}"'
        for line in describe_seed(number, result, command):
            print_line(line)
        if not (result.findings or result.known_limits):
            shutil.rmtree(result.logs)
    show_totals(results)
    raise typer.Exit(int(any(seed_result.findings for seed_result in results)))


if __name__ == "__main__":
    run(chaos)
