"""Recognises the replacements of the pods that defragmentations have moved, so that they do not move again."""

from collections.abc import Iterable, Sequence
from datetime import datetime, timedelta

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.text import fingerprint
from drover.model.defrag.recent_moves import RecentMoves
from drover.plan.drain.methods import multi_node_job_key

REST_AFTER_MOVE = timedelta(hours=1)
MAX_WORKLOADS = 200
MAX_RECORDS = 20
_CLOCK_SKEW = timedelta(seconds=2)  # The API server's clock dates a pod, in whole seconds.
_MAX_CLOCK_SKEW = timedelta(minutes=5)  # The rest after a move holds even if a worker's clock is this far off.
_WHILE_RUNNING = timedelta(days=1)  # A terminated operation never records its end.


def recently_moved(fleet: Fleet, now: float) -> set[str]:
    """Return the UIDs of the pods that may have replaced a moved pod within the last hour."""
    records = [record for group in fleet.groups for record in group.status.recent_moves]
    rest = (REST_AFTER_MOVE + _MAX_CLOCK_SKEW).total_seconds()
    young = (pod for pod in fleet.pods if now - pod.created < rest) if records else ()
    return replacements_among(fleet, young, records, margin=_MAX_CLOCK_SKEW)


def replacements_among(
    fleet: Fleet, pods: Iterable[Pod], records: Sequence[RecentMoves], margin: timedelta = timedelta()
) -> set[str]:
    spans = [((one.since - margin).timestamp(), (one.until + margin).timestamp(), one.workloads) for one in records]
    found = set()
    for pod in pods:
        during = [workloads for since, until, workloads in spans if since <= pod.created <= until]
        if during and (None in during or any(_workload_key(fleet, pod) in (listed or ()) for listed in during)):
            found.add(pod.uid)
    return found


def with_pods_about_to_move(
    fleet: Fleet, record: RecentMoves | None, key: str, pods: Iterable[Pod], now: datetime
) -> RecentMoves:
    record = record or RecentMoves(key=key, workloads=[], since=now - _CLOCK_SKEW, until=now)
    workloads = _merged(record.workloads, [_workload_key(fleet, pod) for pod in pods])
    return record.model_copy(update={"workloads": workloads, "until": now + _WHILE_RUNNING})


def ended(record: RecentMoves, now: datetime) -> RecentMoves:
    return record.model_copy(update={"until": min(record.until, now + _CLOCK_SKEW)})


def with_record(records: Sequence[RecentMoves], record: RecentMoves, now: datetime) -> list[RecentMoves]:
    """Add or replace a record and drop the expired ones. Past the limit, the oldest two become one that covers both."""
    expired = now - REST_AFTER_MOVE - _MAX_CLOCK_SKEW
    kept = [other for other in records if other.key != record.key and other.until > expired]
    if len(kept) >= MAX_RECORDS:
        first, second, *rest = kept
        span = {"since": min(first.since, second.since), "until": max(first.until, second.until)}
        kept = [first.model_copy(update={"workloads": _merged(first.workloads, second.workloads), **span}), *rest]
    return [*kept, record]


def _merged(first: list[str] | None, second: list[str] | None) -> list[str] | None:
    if first is None or second is None or len(both := {*first, *second}) > MAX_WORKLOADS:
        return None
    return sorted(both)


def _workload_key(fleet: Fleet, pod: Pod) -> str:
    """Go by name, because an operator that restarts a job may create its Jobs again."""
    return fingerprint(multi_node_job_key(fleet, pod) or str(fleet.workload_of(pod) or pod.key))
