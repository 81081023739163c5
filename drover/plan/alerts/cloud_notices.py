"""Reads the marks by which a cloud announces on a Node that it is about to take the machine.

Two things are deliberately not notices. aws-node-termination-handler sets its `asg-lifecycle-termination` taint at
every scale-down, including Drover's, and drains the node itself. A kubelet's graceful shutdown looks the same as any
reboot, and the kubelet is already stopping the pods.
"""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from drover.model.alerts.alert import NAME_LABEL, NOTICE_LABEL, Alert, AlertSource, CloudNotice
from drover.model.cluster.objects import Node, Term

_GKE_SCHEDULED = "cloud.google.com/scheduled-maintenance-time"
_GKE_ACTIVE = "cloud.google.com/active-node-maintenance"
_GKE_ENDING = "cloud.google.com/impending-node-termination"
_GKE_SPOT = ("cloud.google.com/gke-spot", "cloud.google.com/gke-preemptible")
_HANDLER_TAINTS = {
    "aws-node-termination-handler/spot-itn": ("SpotInterruption", CloudNotice.SPOT),
    "aws-node-termination-handler/rebalance-recommendation": ("RebalanceRecommendation", CloudNotice.REBALANCE),
    "aws-node-termination-handler/scheduled-maintenance": ("ScheduledMaintenance", CloudNotice.MAINTENANCE),
}
# A freeze is left out: it lasts seconds, and keeps the machine's memory.
_AKS_EVENTS = ("Preempt", "Terminate", "Redeploy", "Reboot")
_AKS_ANY_EVENT = "VMEventScheduled"
_AKS_TIME = re.compile(r"[0-9]{1,2} [A-Z][a-z]{2} [0-9]{4} [0-9:]{8} GMT")
_LATEST_YEAR = 3000


def cloud_notices_on(node: Node) -> list[Alert]:
    return [*_gke_notices(node), *_aks_notices(node), *_termination_handler_notices(node)]


def _gke_notices(node: Node) -> Iterator[Alert]:
    """Yield GKE's notice. Termination is a separate alert, because maintenance can start before its scheduled time."""
    scheduled = node.labels.get(_GKE_SCHEDULED, "")
    due = _from_epoch(scheduled)
    ending = next((taint for taint in node.taints if taint.get("key") == _GKE_ENDING), None)
    active = node.labels.get(_GKE_ACTIVE, "").upper() == "ONGOING"
    if ending or active:
        spot = not active and any(node.labels.get(label) == "true" for label in _GKE_SPOT)
        notice = CloudNotice.SPOT if spot else CloudNotice.MAINTENANCE
        # Neither mark has an event id. The boot id serves as one, because each event ends a boot.
        summary = "GKE is stopping the machine"
        yield _alert(node, "NodeTermination", notice, node.boot_id, summary, starts_at=_time_added(ending))
    elif due:
        summary = f"GKE has scheduled the host's maintenance for {due:%Y-%m-%d %H:%M} UTC"
        yield _alert(node, "ScheduledMaintenance", CloudNotice.MAINTENANCE, scheduled, summary, deadline=due)


def _aks_notices(node: Node) -> Iterator[Alert]:
    for event in _AKS_EVENTS:
        shown = [
            (since, message)
            for condition, (since, message) in node.scheduled_events.items()
            if condition == f"{event}Scheduled" or (condition == _AKS_ANY_EVENT and message.startswith(event))
        ]
        # Azure announces the reboots and deletions that Drover asks for, too.
        if not shown or (node.record.intent and event in ("Reboot", "Terminate")):
            continue
        since = f"{min(since for since, _ in shown):.0f}"
        deadline = next(filter(None, (_not_before(message) for _, message in shown)), None)
        notice = CloudNotice.SPOT if event == "Preempt" else CloudNotice.MAINTENANCE
        summary = f"Azure has scheduled a {event} event for the machine"
        yield _alert(node, f"{event}Scheduled", notice, since, summary, starts_at=_from_epoch(since), deadline=deadline)


def _termination_handler_notices(node: Node) -> Iterator[Alert]:
    """Yield a notice for each of aws-node-termination-handler's taints, whose value is the event's id."""
    taints = {taint.get("key"): taint for taint in node.taints}
    for key, (name, notice) in _HANDLER_TAINTS.items():
        if taint := taints.get(key):
            event_id = taint.get("value") or node.boot_id
            yield _alert(node, name, notice, event_id, f"It has taint {key}", starts_at=_time_added(taint))


def _alert(node: Node, name: str, notice: CloudNotice, occurrence: str, summary: str, **times: Any) -> Alert:
    return Alert(
        node=node.name,
        source=AlertSource.NODE,
        labels={NAME_LABEL: name, NOTICE_LABEL: notice.value},
        summary=summary,
        id=f"{node.uid}/{name}/{occurrence}",
        **times,
    )


def _from_epoch(seconds: str) -> datetime | None:
    return _parse_time(seconds, lambda text: datetime.fromtimestamp(int(text), UTC))


def _not_before(message: str) -> datetime | None:
    return _parse_time(found[0], parsedate_to_datetime) if (found := _AKS_TIME.search(message)) else None


def _time_added(taint: Term | None) -> datetime | None:
    return _parse_time((taint or {}).get("timeAdded") or "", datetime.fromisoformat)


def _parse_time(text: str, parse: Callable[[str], datetime]) -> datetime | None:
    with suppress(ValueError, OverflowError, OSError):
        return moment if 1970 < (moment := parse(text)).year < _LATEST_YEAR else None
    return None
