"""Prints the results of `drover group delete`, `hibernate` and `wake`."""

from collections.abc import Sequence

from rich.console import Console

from drover.model.common.results import Result
from drover.model.common.text import dollars, join_some
from drover.model.drain.plan import Blocker
from drover.model.scaling import lifecycle_results as results
from starters._output.terminal import print_line, show_first_rows, show_table

_SHOWN = 30


def show_lifecycle_result(result: Result, console: Console) -> None:
    if isinstance(result, results.DeleteResult | results.HibernateResult) and result.plan:
        _show_plan(result.plan, console)
    elif isinstance(result, results.HibernateResult):
        _show_sizes(result.groups, console)
        _show_names("Suspended", result.suspended, console)
        _show_kept([blocker for group in result.groups for blocker in group.kept], console)
    elif isinstance(result, results.WakeResult):
        if result.dry_run:
            _show_sizes(result.groups, console)
        _show_names("To resume" if result.dry_run else "Resumed", result.resumed, console)


def _show_plan(plan: results.VacatingPlan, console: Console) -> None:
    sizes = []
    for group in plan.groups:
        if group.size:
            nodes = join_some([node.name for node in group.release], 3, total=group.going)
            sizes.append((group.group, str(group.size), dollars(group.hourly_saving), nodes))
    if sizes and not (isinstance(plan, results.DeletePlan) and plan.blockers):
        show_table(("GROUP", "NODES", "SAVES AN HOUR", "TO RELEASE"), sizes, console)
    if plan.interrupted:
        rows = [(work.workload, str(work.pods), str(work.gpus), f"it {work.fate.label}") for work in plan.interrupted]
        show_first_rows(("WORKLOAD", "PODS", "GPUS", "EFFECT"), rows, _SHOWN, console)
        print_line(console=console)
    _show_kept([blocker for group in plan.groups for blocker in group.spared], console)
    if opens := plan.window_opens:
        print_line(f"It would wait for the window that opens at {opens:%a %Y-%m-%d %H:%M} UTC.", console=console)


def _show_sizes(groups: Sequence[results.Sleeper | results.Waker], console: Console) -> None:
    rows = [(group.group, str(group.size), str(group.wakes_to)) for group in groups]
    show_table(("GROUP", "NODES", "WAKES TO"), rows, console)


def _show_kept(reasons: Sequence[Blocker], console: Console) -> None:
    for reason in reasons:
        print_line(f"Stays: {reason.cause}", console=console)


def _show_names(title: str, names: Sequence[str], console: Console) -> None:
    if names:
        print_line(f"{title}: {join_some(names, _SHOWN)}.", console=console)
