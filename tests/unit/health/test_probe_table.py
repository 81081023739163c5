from datetime import UTC, datetime, timedelta
from io import StringIO

import pytest
from rich.console import Console

from drover.model.health.results import CheckResult
from starters._output.health import show_check_results

UUID = "GPU-0a1b2c3d-1111-2222-3333-44445555666"


def result(check, state="healthy", hours=2, **fields):
    at = datetime.now(UTC) - timedelta(hours=hours)
    return CheckResult(check=check, dimension="gpu", state=state, at=at, **fields)


def shown(results, width=200, **options):
    console = Console(file=StringIO(), width=width, force_terminal=False)
    show_check_results(results, console=console, **options)
    return console.file.getvalue().splitlines()


def words(lines):
    return [" ".join(line.split()) for line in lines]


def test_healthy_gpus_share_a_row_and_each_unhealthy_one_has_its_own():
    readings = [{"celsius": 41, "limit": 90.0, "fan": True}, {"celsius": 63.25, "limit": 90, "fan": False, "mem": None}]
    healthy = [result("temperature", gpu=f"{UUID}{n}", readings=reading) for n, reading in enumerate(readings)]
    hot = {"summary": "Too hot", "readings": {"celsius": 95}, "remedy": "replace"}
    sick = [result("temperature", "failed", gpu=f"{UUID}{n}", **hot) for n in (2, 3)]
    assert words(shown([healthy[0], *sick, healthy[1], result("os")])) == [
        "CHECK STATE REMEDY AGE DETAIL",
        "temperature healthy - 2h 2 GPUs: celsius=41..63.25, limit=90, fan=yes/no",
        f"temperature failed replace 2h {UUID}2: Too hot (celsius=95)",
        f"temperature failed replace 2h {UUID}3: Too hot (celsius=95)",
        "os healthy - 2h -",
    ]


def test_a_row_is_as_old_as_its_oldest_result_and_says_when_that_is_stale():
    results = [result("ecc", gpu="a"), result("ecc", hours=5, gpu="b"), result("os")]
    lines = words(shown(results, stale_after=timedelta(hours=3)))
    assert lines[1:] == ["ecc healthy - 5h stale 2 GPUs", "os healthy - 2h -"]


@pytest.mark.parametrize("width", [60, 100])
def test_a_long_detail_wraps_with_its_uuid_whole_and_its_text_as_text(width):
    summary = "[red]loud\x1b[2J " + "and so on " * 30
    lines = shown([result("recovery-action", "degraded", gpu=f"{UUID}7", summary=summary, remedy="restart-app")], width)
    assert max(map(len, lines)) <= width
    assert rf"{UUID}7: [red]loud\x1b[2J and so on" in " ".join(words(lines))
    assert all(line.startswith("  ") for line in lines[2:])
