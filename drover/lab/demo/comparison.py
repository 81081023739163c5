"""Prints the table that ends the demo, and decides whether Drover's run was a success."""

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from drover.lab.demo.board import outage_text
from drover.lab.demo.demo_workloads import JOB, POD_START, SERVER, STORE, DemoResult
from drover.lab.demo.with_kubectl import TIMEOUT

_NOTES = (
    "An outage is the time for which a Service has no ready endpoint in its EndpointSlices.",
    f"A pod takes {POD_START} s to start. kubectl retries a refused eviction for ever, so it was given {TIMEOUT} s.",
    "A StatefulSet's pod cannot run in two places, so it is down while it restarts, whichever tool drains the node.",
    "The Job has backoffLimit 0, so an eviction fails it. Drover suspends and resumes it, and its pod starts again.",
)


def demo_failures(drover: DemoResult) -> list[str]:
    broken = []
    if drover.outages[SERVER]:
        broken.append(f"{SERVER} had no ready endpoint for {drover.outages[SERVER]:.3f} s")
    if drover.job_failure:
        broken.append(f"Job {JOB} failed: {drover.job_failure}")
    return broken + [f"{app} was left on the node" for app in drover.left_behind]


def show_comparison(console: Console, drover: DemoResult, with_pdb: DemoResult, without_pdb: DemoResult) -> None:
    headings = ("", "Drover\nworker killed", "kubectl drain\nwith the PDB", "kubectl drain\nwithout the PDB")
    table = Table(*headings, box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False, show_edge=False)
    results = (drover, with_pdb, without_pdb)
    table.add_row("Node drained", *map(_drained, results))
    table.add_row("Model server outage", *(outage_text(result.outages[SERVER]) for result in results))
    table.add_row("StatefulSet outage", *(outage_text(result.outages[STORE]) for result in results))
    table.add_row("Job", *map(_job, results))
    console.print("", table, "", *(Text(note, "dim") for note in _NOTES), "", sep="\n")


def _drained(result: DemoResult) -> Text:
    return Text(f"no: {', '.join(result.left_behind)} stays", "red") if result.left_behind else Text("yes", "green")


def _job(result: DemoResult) -> Text:
    return Text("failed", "red") if result.job_failure else Text(f"runs on {result.job_node}", "green")
