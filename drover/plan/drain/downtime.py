"""Measures each workload's outage during a drain, by checking its pods whenever one changes."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.drain.plan import Method, Move
from drover.model.jobs.job import Outage, OutageGauge
from drover.plan.drain.replica_counts import ReplicaCount

_BLIND_SECONDS = 2  # after a longer gap between checks, use the pods' own timestamps, which are in whole seconds


def update_outage_gauges(
    fleet: Fleet, moves: Sequence[Move], gauges: Mapping[str, OutageGauge], now: float
) -> dict[str, OutageGauge]:
    """Return the gauges brought up to `now`. A multi-node job is left out, because its own move measures it."""
    by_workload: dict[str, list[Move]] = defaultdict(list)
    for move in moves:
        if move.method is not Method.JOB and move.was_ready:
            by_workload[move.workload or move.pod].append(move)
    return {
        name: _updated_gauge(fleet, gauges.get(name) or OutageGauge(workload=name, at=now), group, now)
        for name, group in by_workload.items()
    }


def outages_from_gauges(gauges: Mapping[str, OutageGauge]) -> list[Outage]:
    outages = []
    for name, gauge in gauges.items():
        seconds, gpu_seconds = round(gauge.seconds, 2), round(gauge.gpu_seconds, 2)
        ongoing = gauge.down or gauge.gpus > 0
        outages.append(Outage(workload=name, seconds=seconds, gpu_seconds=gpu_seconds, ongoing=ongoing))
    return outages


def _updated_gauge(fleet: Fleet, before: OutageGauge, moves: list[Move], now: float) -> OutageGauge:
    stopped = [move for move in moves if not ((pod := fleet.pods.get(move.uid)) and _was_not_stopped(pod))]
    if not stopped:
        return before.model_copy(update={"at": now})
    down, gpus, peers = _outage_now(fleet, stopped, now)
    gauge = before.model_copy()
    if now - before.at > _BLIND_SECONDS:
        fresh = [pod for pod in peers if pod.created >= int(before.at)]
        if len(stopped) > before.stopped and stopped[0].method is not Method.LABEL:
            leaving = [pod.stop_by - pod.grace for move in stopped if (pod := fleet.pods.get(move.uid)) and pod.stop_by]
            _accumulate_until(gauge, min([now, *leaving, *(pod.created for pod in fresh)]))
            gauge.down = not any(pod.ready and (pod.ready_since or 0) < gauge.at for pod in peers)
            gauge.gpus = max(gpus, before.gpus + (len(stopped) - before.stopped) * stopped[0].gpus)
        if gpus < gauge.gpus or down < gauge.down:
            _accumulate_until(gauge, min(now, max((pod.ready_since or 0 for pod in peers if pod.ready), default=now)))
            gauge.down, gauge.gpus = down, gpus
    _accumulate_until(gauge, now)
    gauge.down, gauge.gpus, gauge.stopped = down, gpus, len(stopped)
    return gauge


def _was_not_stopped(pod: Pod) -> bool:
    return pod.stop_by is None and (pod.succeeded or not pod.finished)


def _outage_now(fleet: Fleet, stopped: list[Move], now: float) -> tuple[bool, int, list[Pod]]:
    """Return whether the workload has no ready pod, how many of its GPUs are paused, and its pods."""
    if stopped[0].headcount is None:
        return True, stopped[0].gpus, []
    gpus = wanted = 0
    for baseline in {move.headcount for move in stopped if move.headcount}:
        moves = [move for move in stopped if move.headcount == baseline]
        count = ReplicaCount.from_fleet(fleet, baseline, now)
        short = min(count.desired, baseline.available) - sum(pod.ready for pod in count.pods)
        gpus, wanted = gpus + max(0, min(short, len(moves))) * moves[0].gpus, wanted + count.desired
    peers = fleet.pods_of(stopped[0].headcount.workload_uid)
    return wanted > 0 and not any(pod.ready for pod in peers), gpus, peers


def _accumulate_until(gauge: OutageGauge, moment: float) -> None:
    passed = max(0, moment - gauge.at)
    gauge.seconds += passed * gauge.down
    gauge.gpu_seconds += passed * gauge.gpus
    gauge.at += passed
