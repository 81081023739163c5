"""Invariant I12: Drover delays another tool's eviction for no longer than its limit, and never makes one fail.

The API server names the webhook in each refusal that it passes on, so the audit log shows which refusals are Drover's.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from http import HTTPStatus

from drover.lab.invariants.cluster_state import is_closed
from drover.lab.invariants.evidence import AuditedWrite, ObjectChange, OtherTools, Violation
from drover.lab.kube import objects

_DROVERS_WEBHOOK = re.compile(r'(admission|calling)\swebhook\s"[\w-]+\.gpu-drover\.io"')
_UNSEEN_SECONDS = 3  # Drover may not yet have seen a change that came this shortly before its answer.


@dataclass
class _PodLife:
    uid: str
    created: float
    node: str = ""
    gone: float = math.inf


class _Timeline:
    """When each pod name had which pod, and when each node was being drained."""

    def __init__(self, changes: Iterable[ObjectChange]) -> None:
        self.pods: defaultdict[str, list[_PodLife]] = defaultdict(list)
        self._closings: defaultdict[str, list[tuple[float, bool]]] = defaultdict(list)
        for change in sorted(changes, key=lambda change: objects.version(change.item)):
            if change.resource == "pods":
                self._note_pod(change)
            elif change.resource == "nodes":
                closings = self._closings[objects.name(change.item)]
                if not closings or closings[-1][1] != is_closed(change.item):
                    closings.append((change.seen_at, is_closed(change.item)))

    def pod_at(self, name: str, at: float) -> _PodLife | None:
        return next((pod for pod in reversed(self.pods[name]) if pod.created <= at < pod.gone), None)

    def closed_since(self, node: str, at: float) -> float:
        """Return when the node's drain began, or infinity if it is open."""
        past = [closing for closing in self._closings[node] if closing[0] <= at]
        return past[-1][0] if past and past[-1][1] else math.inf

    def _note_pod(self, change: ObjectChange) -> None:
        pod, lives = change.item, self.pods[objects.full_name(change.item)]
        if not lives or lives[-1].uid != objects.uid(pod):
            lives.append(_PodLife(objects.uid(pod), objects.epoch(pod["metadata"]["creationTimestamp"])))
        lives[-1].node = objects.node_of(pod)
        if change.deleted:
            lives[-1].gone = change.seen_at


def is_refused_by_drover(eviction: AuditedWrite) -> bool:
    return bool(_DROVERS_WEBHOOK.search(eviction.message))


def check_refusals(changes: Iterable[ObjectChange], others: OtherTools) -> Iterator[Violation]:
    refused = sorted(filter(is_refused_by_drover, others.evictions), key=lambda eviction: eviction.sent_at)
    timeline = _Timeline(changes if refused else ())
    waits: dict[tuple[str, float], tuple[float, float]] = {}  # by pod UID and drain: the first and the last refusal
    for eviction in refused:
        what, at = f"another tool's eviction of {eviction.target}", eviction.sent_at
        pod = timeline.pod_at(eviction.target, eviction.done_at)
        if "calling" in _DROVERS_WEBHOOK.findall(eviction.message):
            yield Violation("I12", f"{what} failed because Drover did not answer", eviction)
        elif eviction.status == HTTPStatus.NOT_FOUND:
            if pod and _is_meant(timeline, eviction, pod):
                yield Violation("I12", f"{what} was told that the pod had gone, while it was on {pod.node}", eviction)
        elif eviction.status != HTTPStatus.TOO_MANY_REQUESTS:
            yield Violation("I12", f"{what} was refused with {eviction.status}, which kubectl does not retry", eviction)
        elif pod:
            # A wait ends when the tool gives up: it reopens the node, or stops asking for as long as the limit.
            wait = pod.uid, timeline.closed_since(pod.node, at)
            first, last = waits.get(wait, (at, at))
            first = first if at - last <= others.limit else at
            waits[wait] = eviction.done_at if first == at else first, at
            if at - first > others.limit:
                late = f"{at - first:.1f} s after the first refusal, past the limit of {others.limit:g} s"
                yield Violation("I12", f"{what} was refused {late}", eviction)


def _is_meant(timeline: _Timeline, eviction: AuditedWrite, pod: _PodLife) -> bool:
    """Return whether the caller may mean this pod, and not an earlier one that had its name."""
    if eviction.required_uid:
        return eviction.required_uid == pod.uid
    is_being_drained = timeline.closed_since(pod.node, eviction.sent_at) <= eviction.sent_at - _UNSEEN_SECONDS
    return is_being_drained or pod is timeline.pods[eviction.target][0]
