"""What a delete, a hibernation and a waking return, as text."""

from collections.abc import Sequence

from rich.console import Console

from drover.model.common.results import Result
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.scaling.lifecycle_results import (
    DeletePlan,
    DeleteResult,
    HibernateResult,
    Sleeper,
    VacatingPlan,
    Waker,
    WakeResult,
)
from starters._output.terminal import print_line, show_table

_SHOWN = 30


def show_lifecycle_result(result: Result, console: Console) -> None:
    if isinstance(result, DeleteResult | HibernateResult) and result.plan:
        _show_plan(result.plan, console)
    elif isinstance(result, HibernateResult):
        _show_sizes(result.groups, console)
        _show_names("Suspended", result.suspended, console)
        _show_kept([why for each in result.groups for why in each.kept], console)
    elif isinstance(result, WakeResult):
        if result.dry_run:
            _show_sizes(result.groups, console)
        _show_names("To resume" if result.dry_run else "Resumed", result.resumed, console)


def _show_plan(plan: VacatingPlan, console: Console) -> None:
    sizes = [
        (
            each.group,
            str(each.size),
            dollars(each.hourly_saving),
            join_some([it.name for it in each.release], 3, total=each.going),
        )
        for each in plan.groups
        if each.size
    ]
    if sizes and not (isinstance(plan, DeletePlan) and plan.blockers):
        show_table(("GROUP", "NODES", "SAVES AN HOUR", "TO RELEASE"), sizes, console)
    if plan.interrupted:
        rows = [(each.workload, str(each.pods), str(each.gpus), f"it {each.fate.label}") for each in plan.interrupted]
        print_line(console=console)
        show_table(("WORKLOAD", "PODS", "GPUS", "WHAT BECOMES OF IT"), rows[:_SHOWN], console)
        if rows[_SHOWN:]:
            print_line(f"And {pluralise(len(rows[_SHOWN:]), 'workload')} more, which --json has.", "dim", console)
        print_line(console=console)
    _show_kept([why for each in plan.groups for why in each.spared], console)
    if plan.window_opens:
        print_line(
            f"It would wait for the window that opens at {plan.window_opens:%a %Y-%m-%d %H:%M} UTC.", console=console
        )


def _show_sizes(groups: Sequence[Sleeper | Waker], console: Console) -> None:
    show_table(("GROUP", "NODES", "WAKES TO"), [(it.group, str(it.size), str(it.wakes_to)) for it in groups], console)


def _show_kept(reasons: Sequence[Blocker], console: Console) -> None:
    for each in reasons:
        print_line(f"Stays: {each.cause}", console=console)


def _show_names(title: str, names: Sequence[str], console: Console) -> None:
    if names:
        print_line(f"{title}: {join_some(names, _SHOWN)}.", console=console)
