"""What only the kernel's log tells of the CPUs and disks."""

import re
from collections.abc import Iterator

from drover.health.check import Context, Finding
from drover.health.host.judging import in_window, verdict
from drover.health.kernel.log import KernelEvents
from drover.model.common.text import count
from drover.model.health.results import Reading

_DEVICE_KIND = re.compile(r"\b([a-z]+)[0-9]")


def judge_lockups(events: KernelEvents, context: Context) -> Iterator[Finding]:
    lockups, hung = _recent(events, "soft-lockup", context), _recent(events, "hung-task", context)
    readings: dict[str, Reading] = {"soft_lockups": len(lockups), "hung_tasks": len(hung)}
    locked, waiting = _told(lockups, "soft lockup"), _told(hung, "hung task")
    if len(lockups) >= context.limits.host.soft_lockups:
        yield verdict(readings, failed=locked, degraded=waiting)
    else:
        yield verdict(readings, degraded=locked + waiting)


def judge_disk_errors(events: KernelEvents, context: Context) -> Iterator[Finding]:
    errors, stopped = _recent(events, "io-error", context), _recent(events, "read-only-fs", context)
    readings: dict[str, Reading] = {"io_errors": len(errors), "turned_read_only": len(stopped)}
    complaints = _told(stopped, "stopped file system") + _told(errors, "I/O error")
    if _local(stopped, events, context) or len(_local(errors, events, context)) >= context.limits.host.disk_errors:
        yield verdict(readings, failed=complaints)
    else:
        yield verdict(readings, degraded=complaints)


def _recent(events: KernelEvents, wanted: str, context: Context) -> list[str]:
    return [text for kind, at, text in events.others if kind == wanted and in_window(context, at)]


def _local(lines: list[str], events: KernelEvents, context: Context) -> list[str]:
    own = (line for line in lines if line not in events.about_volumes)
    return [line for line in own if set(_DEVICE_KIND.findall(line)).isdisjoint(context.limits.host.network_disks)]


def _told(lines: list[str], noun: str) -> list[str]:
    return [f"{count(len(lines), noun)}, last: {lines[-1]}"] if lines else []
