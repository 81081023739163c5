"""The comparison that ends the demo, and whether Drover kept its promises."""

from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from drover.lab.demo.demo_workloads import JOB, POD_START, SERVER, STORE, DemoResult
from drover.lab.demo.with_kubectl import TIMEOUT
from drover.lab.invariants.evidence import Violation

_NOTES = (
    "Outage is the time with no ready endpoint in the Service's EndpointSlices.",
    f"A pod takes {POD_START} s to start here. kubectl retries a refused eviction for ever, so it got {TIMEOUT} s.",
    "A StatefulSet's pod cannot run twice, so it is down for its restart under any tool.",
    "The Job has backoffLimit 0. Drover suspends and resumes it: its pod starts anew.",
)


def demo_failures(drover: DemoResult, violations: Sequence[Violation]) -> list[str]:
    broken = [str(violation) for violation in violations]
    if drover.outages[SERVER]:
        broken.append(f"{SERVER} had no ready endpoint for {drover.outages[SERVER]:.3f} s")
    if drover.job_failure:
        broken.append(f"Job {JOB} failed: {drover.job_failure}")
    return broken + [f"{app} was left on the node" for app in drover.left_behind]


def show_comparison(console: Console, drover: DemoResult, with_budget: DemoResult, without_budget: DemoResult) -> None:
    headings = ("", "Drover\nworker killed", "kubectl drain\nwith the budget", "kubectl drain\nwithout it")
    table = Table(*headings, box=box.SIMPLE_HEAD if console.is_terminal else None, pad_edge=False, show_edge=False)
    results = (drover, with_budget, without_budget)
    table.add_row("Node emptied", *map(_emptied, results))
    table.add_row("Model server outage", *(_outage(result, SERVER) for result in results))
    table.add_row("StatefulSet outage", *(_outage(result, STORE) for result in results))
    table.add_row("Job", *map(_job, results))
    console.print()
    console.print(table)
    console.print()
    for note in _NOTES:
        console.print(Text(note, "dim"))
    console.print()


def _emptied(result: DemoResult) -> Text:
    return Text(f"no: {', '.join(result.left_behind)} stays", "red") if result.left_behind else Text("yes", "green")


def _outage(result: DemoResult, service: str) -> Text:
    return Text(f"{result.outages[service]:.1f} s", "red" if result.outages[service] else "green")


def _job(result: DemoResult) -> Text:
    return Text("failed", "red") if result.job_failure else Text(f"runs on {result.job_node}", "green")
