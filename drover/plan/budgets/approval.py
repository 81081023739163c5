"""What a person is shown to approve."""

from drover.model.common.requests import OperationRequest
from drover.model.common.text import sentence, shorten, some

MOST_LINES = 200


def as_shown(plan: list[str], request: OperationRequest) -> list[str]:
    """A long plan is cut short. What the request asks for never is, so nothing can hide behind the cut."""
    more = len(plan) - MOST_LINES
    return [*plan[:MOST_LINES], *[f"and {more} more"] * (more > 0), *request.lines()]


def difference(shown: list[str], now: list[str]) -> str:
    parts = {"Now": _only_in(now, shown), "No longer": _only_in(shown, now)}
    return " ".join(sentence(f"{title}: {some(lines, 3, '; ')}") for title, lines in parts.items() if lines)


def _only_in(lines: list[str], others: list[str]) -> list[str]:
    known = set(others)
    return [shorten(line, 200).rstrip(".") for line in lines if line not in known]
