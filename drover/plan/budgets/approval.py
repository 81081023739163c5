"""Builds the text that a person is shown when an operation waits for approval."""

from drover.model.common.requests import OperationRequest
from drover.model.common.text import as_sentence, join_some, shorten

MAX_PLAN_LINES = 200


def lines_to_approve(plan: list[str], request: OperationRequest) -> list[str]:
    """Shorten a long plan, but never the request's options, so that no option can be hidden from the approver."""
    omitted = [f"and {len(plan) - MAX_PLAN_LINES} more"] if len(plan) > MAX_PLAN_LINES else []
    return [*plan[:MAX_PLAN_LINES], *omitted, *request.approval_lines()]


def describe_plan_change(shown: list[str], now: list[str]) -> str:
    parts = {"Now": _only_in(now, shown), "No longer": _only_in(shown, now)}
    return " ".join(as_sentence(f"{title}: {join_some(lines, 3, '; ')}") for title, lines in parts.items() if lines)


def _only_in(lines: list[str], others: list[str]) -> list[str]:
    known = set(others)
    return [shorten(line, 200).rstrip(".") for line in lines if line not in known]
