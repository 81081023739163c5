"""Checks for CPU lockups and disk errors, which only the kernel log reports."""

import re

from drover.health.check import CheckContext, CheckFinding, Readings
from drover.health.host.evaluation import build_finding, is_in_window
from drover.health.kernel.log import KernelEvents
from drover.model.common.text import pluralise

_DEVICE_KIND = re.compile(r"\b([a-z]+)[0-9]")


def evaluate_lockups(events: KernelEvents, context: CheckContext) -> CheckFinding:
    lockups, hung = _recent(events, "soft-lockup", context), _recent(events, "hung-task", context)
    readings: Readings = {"soft_lockups": len(lockups), "hung_tasks": len(hung)}
    locked, waiting = _summarise(lockups, "soft lockup"), _summarise(hung, "hung task")
    if len(lockups) >= context.limits.host.soft_lockups:
        return build_finding(readings, failed=locked, degraded=waiting)
    return build_finding(readings, degraded=locked + waiting)


def evaluate_disk_errors(events: KernelEvents, context: CheckContext) -> CheckFinding:
    errors, stopped = _recent(events, "io-error", context), _recent(events, "read-only-fs", context)
    readings: Readings = {"io_errors": len(errors), "turned_read_only": len(stopped)}
    problems = _summarise(stopped, "stopped file system") + _summarise(errors, "I/O error")
    own_stopped, own_errors = _on_own_disks(stopped, events, context), _on_own_disks(errors, events, context)
    if own_stopped or len(own_errors) >= context.limits.host.disk_errors:
        return build_finding(readings, failed=problems)
    return build_finding(readings, degraded=problems)


def _recent(events: KernelEvents, wanted: str, context: CheckContext) -> list[str]:
    return [text for kind, at, text in events.host_errors if kind == wanted and is_in_window(context, at)]


def _on_own_disks(lines: list[str], events: KernelEvents, context: CheckContext) -> list[str]:
    own = (line for line in lines if line not in events.pod_volume_errors)
    return [line for line in own if set(_DEVICE_KIND.findall(line)).isdisjoint(context.limits.host.network_disks)]


def _summarise(lines: list[str], noun: str) -> list[str]:
    return [f"{pluralise(len(lines), noun)}, last: {lines[-1]}"] if lines else []
