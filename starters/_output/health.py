"""Prints the results of health checks."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from textwrap import wrap

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from drover.model.common.text import join_some, pluralise, printable
from drover.model.health.results import CheckResult, Remedy, State
from drover.plan.health.readings import reading_ranges
from starters._output.terminal import age, out

_COLUMNS = ("CHECK", "STATE", "REMEDY", "AGE", "DETAIL")
_COLOURS = {
    State.SKIPPED: "dim",
    State.HEALTHY: "green",
    State.DEGRADED: "yellow",
    State.UNKNOWN: "magenta",
    State.FAILED: "bold red",
}
_GAP = 2
_NARROWEST_DETAIL = 42  # a GPU's UUID fits


def show_check_results(
    results: Sequence[CheckResult], *, stale_after: timedelta | None = None, console: Console = out
) -> None:
    """Print a row for each check, and one for each GPU with a problem. The detail wraps within its column."""
    table: list[tuple[Sequence[str], str]] = [(_COLUMNS, "bold")]
    for alike in _group_into_rows(results):
        first, at = alike[0], min(result.at for result in alike)
        stale = stale_after is not None and datetime.now(UTC) - at > stale_after
        remedy = "-" if first.remedy is Remedy.NONE else first.remedy
        result_age = f"{age(at)} stale" if stale else age(at)
        row = (printable(first.check), first.state, remedy, result_age, printable(_detail(alike)))
        table.append((row, "dim" if stale else _COLOURS[first.state]))
    widths = [max(cell_len(cells[column]) for cells, _ in table) + _GAP for column in range(len(_COLUMNS) - 1)]
    beside = console.width - sum(widths) >= _NARROWEST_DETAIL
    indent = sum(widths) if beside else _GAP
    for number, (cells, style) in enumerate(table):
        padded = [set_cell_size(cell, width) for cell, width in zip(cells, widths, strict=False)]
        line = Text.assemble(padded[0], (padded[1], style), *padded[2:], style="" if number else style)
        detail = wrap(cells[-1], max(1, console.width - indent), break_on_hyphens=False) if number or beside else []
        line.append(detail.pop(0) if beside and detail else "")
        line.rstrip()
        console.print(Text("\n").join([line, *(Text(" " * indent + more) for more in detail)]), soft_wrap=True)


def _group_into_rows(results: Sequence[CheckResult]) -> list[list[CheckResult]]:
    checks: defaultdict[str, defaultdict[object, list[CheckResult]]] = defaultdict(lambda: defaultdict(list))
    for number, result in enumerate(results):
        shares_row = result.gpu and result.state in (State.HEALTHY, State.SKIPPED)
        checks[result.check][result.state if shares_row else number].append(result)
    return [alike for rows in checks.values() for alike in rows.values()]


def _detail(alike: Sequence[CheckResult]) -> str:
    first, readings = alike[0], ", ".join(f"{name}={span}" for name, span in reading_ranges(alike, "..").items())
    summary = join_some(list(dict.fromkeys(result.summary for result in alike if result.summary)), 2, "; ")
    text = f"{summary} ({readings})" if summary and readings else summary or readings
    shares_row = first.state in (State.HEALTHY, State.SKIPPED)
    about = pluralise(len(alike), "GPU") if first.gpu and shares_row else first.gpu
    return ": ".join(filter(None, (about, text))) or "-"
