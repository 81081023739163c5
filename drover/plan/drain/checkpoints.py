"""What a workload has asked for before it stops: time to finish, and then a checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from drover.model.cluster.objects import Node, Pod
from drover.model.common.durations import format_duration
from drover.model.common.text import fingerprint, join_some
from drover.model.drain.pod_marks import CheckpointRequest
from drover.model.nodes.record import Operation
from drover.model.settings.drain import MoveSettings
from drover.plan.drain.actions import CallForCheckpoint, NextActions, RequestCheckpoint, Wait

_MARGIN_SECONDS = 2
_STALE_SECONDS = 60  # a request is made again once its deadline is this long past
_TIME_TO_MOVE = 60  # kept back before a cloud's deadline or another tool's eviction, to find capacity


@dataclass(frozen=True)
class PreStopLimits:
    max_seconds: float  # of each wait
    due: float = float("inf")  # when a cloud's deadline stops the pods
    evicted_at: float = float("inf")  # when another tool's eviction no longer waits

    @classmethod
    def from_settings(cls, settings: MoveSettings, *, faulty: bool) -> "PreStopLimits":
        longest = min(settings.longest_wait, settings.fault_wait) if faulty else settings.longest_wait
        return cls(longest.total_seconds())

    @classmethod
    def for_nodes(cls, nodes: Sequence[Node], pods: Sequence[Pod], settings: MoveSettings) -> "PreStopLimits":
        """Return the limits for pods that stop together as these nodes are drained. A recalled node is faulty."""
        longest = cls.from_settings(settings, faulty=any(node.record.recall for node in nodes)).max_seconds
        noticed = (node.record for node in nodes if node.record.claim and node.record.claim.notice)
        deadlines = [record.notice_deadline.timestamp() for record in noticed if record.notice_deadline]
        evicted_at = min((node.record.evictions_pass_at for node in nodes), default=float("inf"))
        return cls(longest, latest_stop_time(min(deadlines, default=float("inf")), pods), evicted_at)

    def checkpoint_seconds(self, pods: Sequence[Pod]) -> float:
        return min(max((pod.preferences.checkpoint_seconds for pod in pods), default=0), self.max_seconds)

    def finish_seconds(self, pods: Sequence[Pod]) -> float:
        return min(max((pod.preferences.finish_seconds for pod in pods), default=0), self.max_seconds)


def latest_stop_time(deadline: float, pods: Sequence[Pod]) -> float:
    return deadline - max((pod.grace for pod in pods), default=0) - _MARGIN_SECONDS


def wait_for_completion(name: str, pods: Sequence[Pod], since: float, now: float, limits: PreStopLimits) -> Wait | None:
    end = min(limits.due, limits.evicted_at)
    until = min(since + limits.finish_seconds(pods), end - limits.checkpoint_seconds(pods) - _TIME_TO_MOVE)
    waits = limits.finish_seconds(pods) and now < until
    return Wait(f"{name} is left to finish, until {_format_time(until)}") if waits else None


class CheckpointStatus:
    """The checkpoints of pods that stop together: which must be requested, which are awaited and which were missed."""

    def __init__(self, pods: Sequence[Pod], operation: Operation, now: float, limits: PreStopLimits) -> None:
        self.to_request: list[RequestCheckpoint] = []
        self._awaited: list[Pod] = []
        self._missed: list[Pod] = []
        self._until = 0.0
        asking = [pod for pod in pods if pod.preferences.checkpoint_seconds and pod.live and pod.running]
        marks = {pod.uid: pod.checkpoint_request for pod in asking}
        requests = {uid: request for uid, request in marks.items() if request and request.belongs_to(operation)}
        # If something has delayed the stop, ask again, or the work since the last checkpoint would be lost.
        if now < limits.due and all(now > old.deadline.timestamp() + _STALE_SECONDS for old in requests.values()):
            requests = {}
        for pod in asking:
            self._classify(pod, requests.get(pod.uid), operation, now, limits)

    @property
    def is_pending(self) -> bool:
        return bool(self.to_request or self._awaited)

    @property
    def warnings(self) -> list[str]:
        """The warning to give if the pods are stopped now."""
        pods = [*self._missed, *self._awaited, *(ask.pod for ask in self.to_request)]
        why = next((f" ({mark.answer})" for pod in pods if (mark := pod.checkpoint_request) and mark.answer), "")
        return [f"{join_some([pod.key for pod in pods])} stopped without confirming a checkpoint{why}"] if pods else []

    def add_calls_and_waits(self, todo: NextActions) -> None:
        todo.actions += [CallForCheckpoint(pod) for pod in self._awaited if pod.preferences.port]
        if self._awaited:
            pods = join_some([pod.key for pod in self._awaited], 3)
            todo.wait(f"{pods} must confirm a checkpoint by {_format_time(self._until)}")

    def _classify(
        self, pod: Pod, request: CheckpointRequest | None, operation: Operation, now: float, limits: PreStopLimits
    ) -> None:
        if request is None:
            until = min(now + limits.checkpoint_seconds([pod]), limits.due)
            if until <= now:
                self._missed.append(pod)
                return
            start, deadline = datetime.fromtimestamp(now, UTC), datetime.fromtimestamp(until, UTC)
            key = fingerprint(f"{operation.key} {pod.uid} {now}")
            request = CheckpointRequest(operation=operation, id=key, asked=start, deadline=deadline)
            self.to_request.append(RequestCheckpoint(pod, request))
        elif pod.checkpoint_confirmed != request.id:
            # A fault or a notice may have shortened the limits since the request.
            until = min(request.deadline.timestamp(), request.asked.timestamp() + limits.max_seconds, limits.due)
            (self._awaited if now < until else self._missed).append(pod)
            self._until = max(self._until, until)


def describe_preferences(pods: Sequence[Pod], limits: PreStopLimits) -> list[str]:
    waits = {
        "is left to finish": limits.finish_seconds(pods),
        "is asked for a checkpoint": limits.checkpoint_seconds(pods),
    }
    return [
        f"{what} first, for up to {format_duration(timedelta(seconds=seconds))}, and is then stopped either way"
        for what, seconds in waits.items()
        if seconds
    ]


def _format_time(moment: float) -> str:
    return f"{datetime.fromtimestamp(moment, UTC):%F %T} UTC"
