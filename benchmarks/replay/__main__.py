import asyncio
import gc
import os
import re
from collections.abc import Sequence
from contextlib import nullcontext
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from pydantic import ValidationError

from benchmarks.replay import report
from benchmarks.replay.running import replay
from benchmarks.replay.scenario import ReplayScenario
from benchmarks.replay.trace import TraceFault, read_trace
from benchmarks.replay.with_drover import DroverResponder
from benchmarks.replay.with_kubectl import KubectlResponder
from benchmarks.report import describe_host
from drover.model.budgets.rules import BudgetRules
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.model.common.validation import bad_input_error
from drover.yaml_files import expand_path
from starters._output.terminal import print_line
from starters._support.run import run
from starters.lab import announce_download

_MAX_NODES = 2000


class Only(StrEnum):
    DROVER = "drover"
    KUBECTL = "kubectl"


def replay_trace(
    trace: Annotated[str, typer.Argument(metavar="TRACE", help="A JSON file of faults; see docs/project/replay.md.")],
    days: Annotated[str, typer.Option(metavar="FROM-TO", help="Only the faults that start in those days.")] = "",
    only: Annotated[Only | None, typer.Option(case_sensitive=False, help="Run one responder. Default: both.")] = None,
    nodes: Annotated[
        int, typer.Option(min=1, max=_MAX_NODES, help="Fleet size, with the nodes that never fail.")
    ] = 400,
    max_disrupted: Annotated[str, typer.Option(help="The node budget: a number or a percentage.")] = "3%",
    max_out_of_service: Annotated[str, typer.Option(help="The breaker's limit. This many nodes are free.")] = "10%",
    lag: Annotated[
        int, typer.Option(min=0, help="Nodes that may be behind the trace. Fewer is more accurate, and slower.")
    ] = 6,
    plot: Annotated[Path | None, typer.Option(dir_okay=False, help="Plot the replay in a .png or .svg file.")] = None,
    credit: Annotated[str, typer.Option(help="The trace's source, for the plot. Default: its file's name.")] = "",
    keep: Annotated[Path | None, typer.Option(file_okay=False, help="Keep the labs' logs in this folder.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print what would be replayed.")] = False,
) -> None:
    """Replay a trace of faults in a lab. Exits 1 if Drover mishandles one, or breaks a limit or an invariant."""
    scenario, path = ReplayScenario(nodes, _budget(max_disrupted, max_out_of_service), lag), expand_path(trace)
    faults = scenario.cast(_starting_in(days, read_trace(path)))
    if plot and not (plot.suffix.lower() in (".png", ".svg") and os.access(plot.parent, os.W_OK)):
        raise DroverError(Code.BAD_INPUT, f"Cannot draw into {plot}.", "Name a .png or .svg in a writable folder.")
    for line in report.describe_replay(faults, scenario):
        print_line(line)
    if dry_run:
        return
    announce_download()
    print_line(f"{describe_host()} at the start.")
    os.environ.setdefault("GOGC", "400")  # This makes the lab's Go servers spend less CPU on garbage collection.
    gc.disable()  # The evidence is millions of objects, and a pause to collect them would be timed as an outage.
    outcomes = []
    for responder in [cls for cls in (DroverResponder, KubectlResponder) if only in (None, cls.name.lower())]:
        with nullcontext(keep) if keep else TemporaryDirectory(prefix="drover-replay-") as folder:
            outcomes.append(asyncio.run(replay(faults, scenario, responder, Path(folder) / responder.name.lower())))
        gc.collect()
    report.show_comparison(faults, outcomes)
    failures = {outcome.side: report.failures(outcome, scenario) for outcome in outcomes}
    for name, found in failures.items():
        report.show_failures(name, found)
    if plot:
        from benchmarks.replay.plot import draw_plot  # Matplotlib takes a second to import.

        draw_plot(outcomes, scenario, f"Trace: {credit or path.name}", plot)
    raise typer.Exit(1 if failures.get(DroverResponder.name) else 0)


def _budget(max_disrupted: str, max_out_of_service: str) -> BudgetRules:
    try:
        return BudgetRules(max_disrupted=max_disrupted, max_out_of_service=max_out_of_service)
    except ValidationError as error:
        raise bad_input_error(BudgetRules, error) from None


def _starting_in(days: str, faults: Sequence[TraceFault]) -> Sequence[TraceFault]:
    if not days:
        return faults
    if not (found := re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?- ?([0-9]+(?:\.[0-9]+)?)", days.strip())):
        raise DroverError(Code.BAD_INPUT, f"--days is {shorten(days, 40)}.", "Give a range, such as 120-130.")
    if chosen := [fault for fault in faults if float(found[1]) <= fault.start < float(found[2])]:
        return chosen
    hint = f"The first starts on day {faults[0].start:g}, and the last on day {faults[-1].start:g}."
    raise DroverError(Code.BAD_INPUT, f"No fault starts in days {days}.", hint)


if __name__ == "__main__":
    run(replay_trace)
