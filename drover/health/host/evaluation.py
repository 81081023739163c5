"""Helpers for the host checks, which track counters and faults over time and build findings."""

from collections.abc import Hashable, Iterable, Sequence

from drover.health.check import CheckContext, CheckFinding, Readings
from drover.model.common.text import join_some
from drover.model.health.results import Remedy, State


def track_counter(context: CheckContext, key: Hashable, count: int, start: int | None = None) -> int:
    """Record a counter, and return its rise within the window. It starts at `start`, or else at its first value.

    Unlike a GPU's counter, a host's counter can fall to zero without a repair, so earlier rises still count.
    """
    last, rises = context.history.get(key, (count if start is None else start, []))
    if count > last:
        rises.append((context.uptime, count - last))
    rises = [(at, rise) for at, rise in rises if is_in_window(context, at)]
    context.history[key] = count, rises
    return sum(rise for _, rise in rises)


def is_in_window(context: CheckContext, at: float) -> bool:
    return context.uptime - at <= context.limits.host.window.total_seconds()


def track_faults(context: CheckContext, faults: Iterable[Hashable]) -> dict[Hashable, float]:
    """Record the current faults, forget all others, and return for how many seconds each has been present."""
    before = context.history.get("since", {})
    since = context.history["since"] = {fault: before.get(fault, context.uptime) for fault in faults}
    return {fault: context.uptime - began for fault, began in since.items()}


def track_fault(context: CheckContext, faulty: bool) -> float:
    return track_faults(context, ["fault"] if faulty else []).get("fault", 0)


def build_finding(
    readings: Readings,
    *,
    failed: Sequence[str] = (),
    failing: Sequence[str] = (),
    degraded: Sequence[str] = (),
    if_failed: Remedy = Remedy.REBOOT,
    if_degraded: Remedy = Remedy.NONE,
) -> CheckFinding:
    """Build a finding from lists of problems. A `failing` problem is degraded now, and fails if it persists."""
    summary = join_some([*failed, *failing, *degraded], 3, "; ")
    if failed:
        return CheckFinding(State.FAILED, summary, readings, if_failed)
    if failing or degraded:
        return CheckFinding(State.DEGRADED, summary, readings, if_degraded, fails_if_it_lasts=bool(failing))
    return CheckFinding(State.HEALTHY, "", readings)
