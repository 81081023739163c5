"""Publishes a node's or a group's history as Events, for `kubectl describe` and log pipelines."""

from collections.abc import Iterable
from datetime import UTC, datetime
from hashlib import sha256

import structlog

from drover.kube.client import KubeClient, ignore_status
from drover.model.cluster.objects import Node, Pod
from drover.model.common.errors import DroverError
from drover.model.common.text import shorten
from drover.model.groups.status import API_VERSION, KIND, Group
from drover.model.nodes.record import Entry

_WARNINGS = (
    *("purchase-failed", "reboot-failed", "reboot-cancelled", "release-failed", "release-cancelled"),
    *("drain-undone", "drain-blocked", "cleaned-up", "production-override", "budget-override"),
)
log = structlog.get_logger()


async def publish_events(client: KubeClient, subject: Node | Group, entries: Iterable[Entry]) -> None:
    """Log each entry and write it as an Event. A failed write is only logged, as the object's record has the entry."""
    api_version, kind, key = ("v1", "Node", "node") if isinstance(subject, Node) else (API_VERSION, KIND, "group")
    for entry in entries:
        log.info(entry.action, detail=entry.detail, by=entry.by, **{key: subject.name})
        source = ", ".join(filter(None, [entry.by, entry.workflow_id[:200]]))
        about = {"apiVersion": api_version, "kind": kind, "name": subject.name, "uid": subject.uid}
        reason = entry.action.title().replace("-", "")
        message = f"{entry.detail} ({source})" if source else entry.detail
        await _write(client, about, entry.key, entry.at, reason, message.strip(), warns=entry.action in _WARNINGS)


async def publish_pod_warning(client: KubeClient, pod: Pod, reason: str, message: str, key: str) -> None:
    """Write a warning Event. The same key and message give a single Event, however many workers write it."""
    about = {"apiVersion": "v1", "kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.uid}
    await _write(client, about, key + message, datetime.now(UTC), reason, shorten(message, 1000), warns=True)


async def _write(
    client: KubeClient, about: dict[str, str], key: str, at: datetime, reason: str, message: str, *, warns: bool
) -> None:
    when = at.strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"name": f"drover.{sha256((about['uid'] + key).encode()).hexdigest()[:24]}"},
        "involvedObject": about,
        "type": "Warning" if warns else "Normal",
        "reason": reason,
        "message": message,
        "source": {"component": "drover"},
        "firstTimestamp": when,
        "lastTimestamp": when,
        "count": 1,
    }
    try:
        with ignore_status(409):  # Another worker has written the same Event.
            await client.create(f"/api/v1/namespaces/{about.get('namespace', 'default')}/events", event)
    except DroverError as error:
        log.warning("an Event could not be written", cause=error.cause)
