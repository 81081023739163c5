"""Shows the progress of operations. A terminal is redrawn in place, and a pipe gets one line for each change."""

from typing import Self

from rich.console import Group, RenderableType
from rich.live import Live
from rich.padding import Padding
from rich.spinner import Spinner
from rich.text import Text

from drover.control.session import WorkflowRun
from drover.control.subject_change import ProgressListener
from drover.model.common.status import STARTING, Status
from drover.model.common.text import printable
from starters._output.terminal import err, print_line

_WAITS_SHOWN = 8


class ProgressDisplay(ProgressListener):
    def __init__(self) -> None:
        self._statuses: dict[str, Status] = {}
        self._spinners: dict[str, Spinner] = {}
        self._live = Live(console=err, transient=True, redirect_stdout=False) if err.is_interactive else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def started(self, run: WorkflowRun) -> None:
        link = f": {run.link}" if run.link else ""
        print_line(f"{'Started' if run.started_here else 'Attached to'} {run.id}{link}", "dim", err)

    def update(self, subject: str, status: Status) -> None:
        before, self._statuses[subject] = self._statuses.get(subject), status
        for change in () if before and before.changes else status.changes:
            print_line(f"{subject}: {change}", console=err)
        if self._live:
            self._redraw(self._live)
            return
        if status.step != (before.step if before else STARTING):
            print_line(f"{subject}: {status.step}", console=err)
        for line in status.waiting_for:
            if not before or line not in before.waiting_for:
                print_line(f"{subject}:   {line}", console=err)

    def finish(self, subject: str) -> None:
        self._statuses.pop(subject, None)
        if self._live:
            self._redraw(self._live)

    def _redraw(self, live: Live) -> None:
        lines: list[RenderableType] = []
        for subject, status in self._statuses.items():
            spinner = self._spinners.setdefault(subject, Spinner("dots"))
            spinner.update(text=Text(printable(f"{subject}: {status.step}")))
            shown = status.waiting_for[: max(1, _WAITS_SHOWN // len(self._statuses))]
            lines += [spinner, *(Padding.indent(Text(printable(line), "dim"), 4) for line in shown)]
        live.update(Group(*lines))
