"""Counts a workload's pods. Nothing links a replacement to the pod that it replaces, so a drain can only count."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

from drover.model.cluster.fleet import BUILT_IN_CONTROLLERS, Fleet
from drover.model.cluster.objects import Pod, Workload
from drover.model.drain.plan import Headcount, Laggards

_WATCHED_KINDS = {kind for _, kind in BUILT_IN_CONTROLLERS}
_MAX_LAGGARDS = 50  # their UIDs must fit in an annotation


def replica_baseline(fleet: Fleet, pod: Pod, workload: Workload) -> Headcount:
    kind = workload.kind if workload.replicas is not None else f"other {workload.kind}"
    identity = _identity(pod, kind)
    peers = [peer for peer in fleet.pods_of(workload.uid) if peer.live and _identity(peer, kind) == identity]
    return Headcount(
        workload_uid=workload.uid,
        kind=kind,
        identity=identity,
        available=sum(map(_is_ready, peers)),
        bound=sum(map(_is_bound, peers)),
        ailing_until=max((peer.created for peer in peers if not peer.ready), default=0),
    )


def _is_ready(pod: Pod) -> bool:
    return pod.ready


def _is_bound(pod: Pod) -> bool:
    return bool(pod.node)


def _is_available(pod: Pod, workload: Workload | None, now: float) -> bool:
    """Tell whether the pod has been Ready for `minReadySeconds`. A PDB ignores that setting, so the drain checks it."""
    settling = workload.min_ready_seconds if workload else 0
    return pod.ready and (not settling or (pod.ready_since or 0) + settling <= now)


@dataclass(frozen=True)
class ReplicaCount:
    """A workload's pods as they are now, compared with the baseline from before the drain."""

    baseline: Headcount
    workload: Workload | None
    pods: list[Pod]
    now: float

    @classmethod
    def from_fleet(cls, fleet: Fleet, before: Headcount, now: float, unreliable: Iterable[str] = ()) -> "ReplicaCount":
        """Count the live pods, except those whose UIDs are in `unreliable`."""
        left_out = set(unreliable)
        live = (pod for pod in fleet.pods_of(before.workload_uid) if pod.live and pod.uid not in left_out)
        pods = sorted((pod for pod in live if _identity(pod, before.kind) == before.identity), key=lambda pod: pod.key)
        return cls(before, fleet.workloads.get(before.workload_uid), pods, now)

    @property
    def desired(self) -> int:
        """The number of pods that the owner wants now, which anyone may change during the drain."""
        workload, identity = self.workload, self.baseline.identity
        if workload is None:
            return 0 if self.baseline.kind in _WATCHED_KINDS else self.baseline.bound
        replicas = workload.replicas or 0
        if workload.job and workload.job.suspended and not workload.job.suspended_by:
            return 0
        if workload.job and identity:
            return int(replicas > 0 and not _among(int(identity), workload.job.completed_indexes))
        if identity:
            return int(0 <= _ordinal(identity) - workload.first_ordinal < replicas)
        return replicas

    @property
    def members(self) -> list[Pod]:
        return [pod for pod in self.pods if not pod.outside_replica_set]

    @property
    def pending(self) -> list[Pod]:
        return [pod for pod in self.members if not pod.node]

    @property
    def starting(self) -> list[Pod]:
        """The pods that are not available yet, newest first."""
        pods = [pod for pod in self.members if not _is_available(pod, self.workload, self.now)]
        return sorted(pods, key=lambda pod: -pod.created)

    @property
    def starting_replacements(self) -> list[Pod]:
        """The starting pods that may be replacements. A sibling that was already unready is the last resort."""
        since_plan = [pod for pod in self.starting if pod.created > self.baseline.ailing_until]
        return [pod for pod in since_plan if pod.uid not in self.baseline.unready.uids] or since_plan

    @property
    def short_of_created(self) -> int:
        bound = max(self.baseline.bound, self._without_replacement(self.baseline.unbound, _is_bound))
        return min(self.desired, bound) - len(self.members)

    @property
    def short_of_bound(self) -> int:
        return self.short_of_created + len(self.pending)

    @property
    def short_of_available(self) -> int:
        return self._short_of(self.baseline.available)

    def _short_of(self, at_least: int) -> int:
        available = max(at_least, self._without_replacement(self.baseline.unready, _is_ready))
        return min(self.desired, available) - (len(self.members) - len(self.starting))

    def _without_replacement(self, laggards: Laggards, has_caught_up: Callable[[Pod], bool]) -> int:
        """Return how many pods would have got this far by now if no pod had been detached."""
        return laggards.ahead + sum(has_caught_up(pod) for pod in self.pods if pod.uid in laggards.uids)

    def refreshed_baseline(self) -> Headcount:
        """Return the baseline for a pod that is being detached, as the Deployment may have changed since the plan."""
        members = sorted(self.members, key=lambda pod: -pod.created)  # the newest are the likeliest to catch up

        def laggards(is_ahead: Callable[[Pod], bool]) -> Laggards:
            behind = [pod.uid for pod in members if not is_ahead(pod)]
            return Laggards(uids=tuple(behind[:_MAX_LAGGARDS]), ahead=len(members) - len(behind))

        return self.baseline.model_copy(update={"unready": laggards(_is_ready), "unbound": laggards(_is_bound)})

    def can_spare(self, pod: Pod) -> bool:
        """Tell whether a detached pod may go. Only the detached pods that leave after it count as cover.

        Drains that share a Deployment thus need no lock, because each reaches the same answer about every pod.
        """
        queue = sorted((other for other in self.pods if other.outside_replica_set), key=_leaving_order)
        later = queue[[other.uid for other in queue].index(pod.uid) + 1 :]
        serving_later = sum(_is_available(other, self.workload, self.now) for other in later)
        short = self._short_of(max(self.baseline.available, 1))  # no pod may have been available when it was planned
        return self.short_of_bound <= len(later) and (not pod.would_be_ready or short <= serving_later)


def _ordinal(pod_name: str) -> int:
    suffix = pod_name.rpartition("-")[2]
    return int(suffix) if suffix.isdecimal() else 0


def _leaving_order(pod: Pod) -> tuple[int, str]:
    return pod.detached.turn if pod.detached else 0, pod.uid


def _identity(pod: Pod, kind: str) -> str:
    return {"StatefulSet": pod.name, "Job": pod.index}.get(kind, "")


def _among(index: int, ranges: str) -> bool:
    """Tell whether the index is in `ranges`, which is written as in a Job's status: `1,3-5`."""
    bounds = (part.split("-") for part in ranges.split(",") if part)
    return any(int(bound[0]) <= index <= int(bound[-1]) for bound in bounds)
