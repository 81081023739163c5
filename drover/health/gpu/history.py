"""Tracks GPU readings over time in a check's history. The readings arrive at irregular intervals."""

from datetime import timedelta

from drover.health.check import CheckContext


def track_condition(context: CheckContext, key: object, holds: bool, span: timedelta) -> bool:
    """Record whether a condition holds now, and return whether it has held at every reading for `span`."""
    if not holds:
        context.history.pop(key, None)
        return False
    since: float = context.history.setdefault(key, context.uptime)
    return context.uptime - since >= span.total_seconds()


def track_seconds_true(context: CheckContext, key: object, holds: bool, within: timedelta) -> float:
    """Record a condition, and return for how long it held recently. An interval counts if it held at both ends."""
    if not holds and key not in context.history:
        return 0
    now, start = context.uptime, context.uptime - within.total_seconds()
    held, spans = context.history.get(key, (False, []))
    if holds:
        spans.append((spans.pop()[0] if held else now, now))
    spans = [(begin, end) for begin, end in spans if end >= start]
    context.history[key] = holds, spans
    return float(sum(end - max(begin, start) for begin, end in spans))


def track_gpu_counter(context: CheckContext, key: object, count: int | None, *, first: int | None = None) -> int:
    """Record a counter, and return its rise within `errors_within`. It starts at `first`, or else its first value."""
    if count is None:
        return 0
    last, rises = context.history.get(key, (count if first is None else first, []))
    if count < last:  # The GPU was reset.
        last, rises = 0, []
    if count > last:
        rises.append((context.uptime, count - last))
    start = context.uptime - context.limits.gpu.errors_within.total_seconds()
    rises = [(at, rise) for at, rise in rises if at > start]
    context.history[key] = count, rises
    return sum(rise for _, rise in rises)
