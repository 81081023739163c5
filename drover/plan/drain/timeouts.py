"""Decides when a drain gives up, what it then says, and how often it reports its progress."""

from collections.abc import Mapping, Sequence

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence, join_some
from drover.model.drain.plan import Blocker
from drover.plan.drain.actions import Wait, WaitLimit

PDB_CODES = (Code.BUDGET_REFUSED, Code.BUDGETS_OVERLAP)
_BRIEF_SECONDS = 5.0
_REPORTS_A_SECOND, _MAX_BATCH_INTERVAL = 10, 30
_QUICK_ROUNDS = 60
_RETURN_SECONDS = 15  # the scheduler's longest back-off, and a Job's first, are 10 s


def blockers_first_seen(waits: Sequence[Wait], known: Mapping[str, float], now: float) -> dict[str, float]:
    return {key: known.get(key, now) for wait in waits if (key := _key(wait))}


def expired_blocker(
    waits: Sequence[Wait], since: Mapping[str, float], now: float, give_up_after: float
) -> Blocker | None:
    """Return a blocker that has lasted longer than its wait allows."""
    brief = min(_BRIEF_SECONDS, give_up_after)
    limits = {WaitLimit.NONE: 0.0, WaitLimit.BRIEF: brief, WaitLimit.LIMITED: give_up_after}
    return next((wait.blocker for wait in waits if _key(wait) and now - since[_key(wait)] >= limits[wait.limit]), None)


def should_wait_for_placement(empty_since: float, deadline: float, now: float) -> bool:
    """Tell whether to go on watching where replacements land. One that stays Pending must not fail the drain."""
    return now < min(empty_since + _RETURN_SECONDS, deadline - 1)


def drain_timeout_error(node: str, waits: Sequence[Wait]) -> DroverError:
    if blocker := next((wait.blocker for wait in waits if wait.blocker), None):
        return blocker.model_copy(update={"cause": f"The deadline passed. {blocker.cause}"}).to_error()
    waiting = join_some(list(dict.fromkeys(wait.message for wait in waits)), separator="; ") or "its pods were moving"
    cause = f"{node} was not drained by the deadline: {as_sentence(waiting)}"
    return DroverError(Code.DRAIN_TIMED_OUT, cause, "Drain again with a longer --timeout.")


def min_report_interval(number: int, drains: int = 1) -> float:
    """Return the least time between reports. It doubles every ten rounds, which bounds the workflow's history.

    When many `drains` were started together, each reports less often.
    """
    alone = 0.7 if number == 0 else float(2 ** max(0, (number - _QUICK_ROUNDS) // 10))
    return max(alone, min(drains / _REPORTS_A_SECOND, _MAX_BATCH_INTERVAL))


def _key(wait: Wait) -> str:
    limited = wait.blocker and wait.limit is not WaitLimit.UNTIL_DEADLINE
    return f"{wait.blocker.code} {wait.blocker.pod}" if wait.blocker and limited else ""
