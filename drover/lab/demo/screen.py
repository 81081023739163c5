"""Prints the demo's narration. On a terminal, the status board and a spinner are redrawn below it."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.table import Table
from rich.text import Text

from drover.lab.demo.board import StatusBoard

_FRAME_SECONDS = 0.125


class DemoScreen:
    def __init__(self, console: Console) -> None:
        self.console = console
        self._started = time.monotonic()
        self._spinner = Spinner("dots", style="cyan")

    def heading(self, title: str) -> None:
        self.console.print("", Text(title, "bold"), sep="\n")

    def narrate(self, line: str, style: str = "") -> None:
        clock = Text(f"{time.monotonic() - self._started:3.0f} s ", "dim")
        if not self.console.is_terminal:
            self.console.print(clock, Text(line), soft_wrap=True)
            return
        hanging = Table.grid(padding=(0, 1))
        hanging.add_column(no_wrap=True, min_width=len(clock))
        hanging.add_row(clock, Text(line, style))
        self.console.print(hanging)

    def link(self, url: str) -> None:
        """Print the URL without wrapping it, so that it can be clicked."""
        self.console.print(Text.assemble("       ", (url, "blue underline")), soft_wrap=True)

    def waiting_for(self, what: str) -> None:
        self._spinner.update(text=Text(f"Waiting for {what}", "dim"))

    @asynccontextmanager
    async def showing(self, board: StatusBoard) -> AsyncIterator[None]:
        if not self.console.is_terminal:
            yield
            return
        # Rich's own refresh runs in a thread, which would read the mirrors while the event loop changes them.
        with Live(console=self.console, auto_refresh=False, transient=True) as live:
            drawing = asyncio.create_task(self._draw(live, board))
            try:
                yield
            finally:
                drawing.cancel()

    async def _draw(self, live: Live, board: StatusBoard) -> None:
        while True:
            live.update(Group("", board.draw(self.console.width), self._spinner), refresh=True)
            await asyncio.sleep(_FRAME_SECONDS)
