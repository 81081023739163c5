from io import StringIO

import pytest
from rich.console import Console

from starters._output.terminal import show_table

COLUMNS = ("NODE", "GPUS", "REASON")
ROWS = [("ip-10-0-12-34.us-west-2.compute.internal", "1/8", "[red]fan\x1b[2J is loud"), ("gpu-1", "0/8", "")]


@pytest.mark.parametrize(
    ("width", "lines"),
    [
        (140, ["NODE GPUS REASON", rf"{ROWS[0][0]} 1/8 [red]fan\x1b[2J is loud", "gpu-1 0/8 -"]),
        (50, ["NODE GPUS", f"{ROWS[0][0]} 1/8", r"reason: [red]fan\x1b[2J is loud", "gpu-1 0/8"]),
    ],
)
def test_a_table_neither_truncates_names_nor_interprets_markup_at_any_width(width, lines):
    console = Console(file=StringIO(), width=width, force_terminal=False)
    show_table(COLUMNS, ROWS, console)
    assert [" ".join(line.split()) for line in console.file.getvalue().splitlines()] == lines
