"""Counters of what drains have cost the workloads that they moved."""

from collections.abc import Iterable

from prometheus_client import Counter

from drover.metrics.exposition import OTHER, WORKER_REGISTRY
from drover.model.cutover.results import CutoverOutcome, CutoverResult
from drover.model.jobs.job import Outage

MAX_NAMED_SERIES = 200

_SECONDS = Counter("drover_outage_seconds", "Time with no Ready pod, summed over workloads.", registry=WORKER_REGISTRY)
_GPU_SECONDS = Counter("drover_paused_gpu_seconds", "GPU time for which work was paused.", registry=WORKER_REGISTRY)
_MOVED = Counter("drover_workloads_moved", "Workloads that a drain moved.", ["outage"], registry=WORKER_REGISTRY)
_BY_WORKLOAD = Counter(
    "drover_workload_outage_seconds", "Time with no Ready pod.", ["workload"], registry=WORKER_REGISTRY
)
_NONE, _ENDED, _ONGOING = (_MOVED.labels(outage) for outage in ("none", "ended", "ongoing"))
_CUTOVERS = Counter("drover_cutovers", "Pods stopped from behind a Service.", ["outcome"], registry=WORKER_REGISTRY)
_BY_OUTCOME = {outcome: _CUTOVERS.labels(outcome) for outcome in CutoverOutcome}
_named: set[str] = set()


def count_cutovers(results: Iterable[CutoverResult]) -> None:
    for result in results:
        _BY_OUTCOME[result.outcome].inc()


def count_outages(outages: Iterable[Outage]) -> None:
    for each in outages:
        if each.shared:  # the drain that moved the job counts it
            continue
        _SECONDS.inc(each.seconds)
        _GPU_SECONDS.inc(each.gpu_seconds)
        (_ONGOING if each.ongoing else _ENDED if each.seconds else _NONE).inc()
        if each.seconds:
            if len(_named) < MAX_NAMED_SERIES:
                _named.add(each.workload)
            _BY_WORKLOAD.labels(each.workload if each.workload in _named else OTHER).inc(each.seconds)
