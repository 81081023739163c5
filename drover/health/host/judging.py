"""What the judges share: counts that rise, faults that last, and the verdict on a list of complaints."""

from collections.abc import Hashable, Iterable, Sequence

from drover.health.check import Context, Finding
from drover.model.common.text import some
from drover.model.health.results import Reading, Remedy, State


def rise(context: Context, key: Hashable, count: int, start: int | None = None) -> int:
    """By how much a counter rose within the window. It is measured from `start`, or else from its first value.

    Unlike a GPU's, its fall to zero is no sign of a cure, so what it had counted stays.
    """
    last, steps = context.memory.get(key) or (count if start is None else start, ())
    if count > last:
        steps = (*steps, (context.now, count - last))
    if steps:
        steps = tuple(step for step in steps if in_window(context, step[0]))
    context.memory[key] = count, steps
    return sum(amount for _, amount in steps) if steps else 0


def in_window(context: Context, at: float) -> bool:
    return context.now - at <= context.limits.host.window.total_seconds()


def lasting(context: Context, faults: Iterable[Hashable]) -> dict[Hashable, float]:
    """For how many seconds each fault has been there in every run. One that is not named again is forgotten."""
    before = context.memory.get("since", {})
    since = context.memory["since"] = {fault: before.get(fault, context.now) for fault in faults}
    return {fault: context.now - began for fault, began in since.items()}


def lasted(context: Context, faulty: bool) -> float:
    """`lasting`, for a check that has only one fault."""
    return lasting(context, ["fault"] if faulty else []).get("fault", 0)


def verdict(
    readings: dict[str, Reading],
    *,
    failed: Sequence[str] = (),
    failing: Sequence[str] = (),
    degraded: Sequence[str] = (),
    if_failed: Remedy = Remedy.REBOOT,
    if_degraded: Remedy = Remedy.NONE,
) -> Finding:
    """What is `failing` has not lasted long enough to have failed."""
    summary = some([*failed, *failing, *degraded], 3, "; ")
    if failed:
        return Finding(State.FAILED, summary, readings, if_failed)
    if failing or degraded:
        return Finding(State.DEGRADED, summary, readings, if_degraded, fails_if_it_lasts=bool(failing))
    return Finding(State.HEALTHY, "", readings)
