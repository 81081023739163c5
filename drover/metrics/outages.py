"""Counters of the downtime that drains have caused to workloads."""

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
    for outage in outages:
        if outage.shared:  # the drain that moved the job counts it
            continue
        _SECONDS.inc(outage.seconds)
        _GPU_SECONDS.inc(outage.gpu_seconds)
        (_ONGOING if outage.ongoing else _ENDED if outage.seconds else _NONE).inc()
        if outage.seconds:
            if len(_named) < MAX_NAMED_SERIES:
                _named.add(outage.workload)
            _BY_WORKLOAD.labels(outage.workload if outage.workload in _named else OTHER).inc(outage.seconds)
