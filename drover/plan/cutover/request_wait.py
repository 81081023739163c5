"""Decides when a pod that is out of traffic has no requests left, or has run out of time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from drover.model.cluster.objects import Pod, Service
from drover.model.common.durations import format_duration
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverOutcome, CutoverResult, Evidence
from drover.model.drain.pod_marks import CutoverMark
from drover.model.settings.drain import MoveSettings

DEFAULT_TIMEOUT = 300.0
_SLOWEST_ENDPOINTS = 60  # after this, the wait begins even if an EndpointSlice still lists the pod
_EVIDENCE_LASTS = 15  # so that a few failed samples do not switch to the shorter wait that is used without evidence
_ARRIVALS_WINDOW = 1.5
_GAUGE_LAG_SECONDS = 5  # a server counts a request late: TGI only once it has read the prompt
_IDLE_CONNECTION_SECONDS = 10  # model servers close an idle connection sooner, so one that stays may be in use


@dataclass(frozen=True)
class CutoverLimits:
    """The times of one pod's cutover, in seconds."""

    delay: float  # for routing to follow the EndpointSlices
    timeout: float  # the longest wait on evidence; 0 turns the cutover off
    wait: float  # the wait without evidence
    due: float = math.inf  # the moment at which a cloud's deadline ends it

    @classmethod
    def for_pod(cls, pod: Pod, services: Sequence[Service], settings: MoveSettings, due: float = math.inf) -> Self:
        """Take each time from the pod's annotations, or else from the settings, or else from the defaults."""
        annotated, longest = pod.preferences.cutover, settings.longest_wait.total_seconds()
        delays = [settings.routing_delay]
        if pod.has_readiness_gates or any(service.load_balanced for service in services):
            delays.append(settings.load_balancer_delay)
        if any(service.headless for service in services):
            delays.append(settings.dns_delay)
        timeout, wait = _seconds(settings.cutover_timeout), _seconds(settings.cutover_wait)
        return cls(
            delay=min(_first(annotated.delay, max(delays).total_seconds()), longest),
            timeout=min(_first(annotated.timeout, timeout, DEFAULT_TIMEOUT), longest),
            wait=min(_first(annotated.wait, annotated.timeout, wait, timeout, pod.grace), longest),
            due=due,
        )

    @property
    def max_seconds(self) -> float:
        return _SLOWEST_ENDPOINTS + self.delay + max(self.timeout, self.wait)

    def describe(self, sources: Sequence[str]) -> str:
        """Say what will be waited for, given the sources of evidence that are expected to answer."""
        routing = f"it leaves traffic and waits {_duration(self.delay)} for routing, then"
        if not sources:
            return f"{routing} {_duration(self.wait)}, as nothing reports its requests"
        return f"{routing} up to {_duration(self.timeout)} for its requests to end, by {' and '.join(sources)}"


@dataclass(frozen=True, kw_only=True)
class RequestSample:
    """One reading of a pod's requests. A figure is None if its source is absent or did not answer."""

    at: float
    requests: int | None = None
    connections: int | None = None
    accepted: int | None = None  # connections since the pod started, less Drover's own

    @property
    def running(self) -> int | None:
        return self.connections if self.requests is None else self.requests

    @property
    def evidence(self) -> Evidence:
        """The source that decides. If no connection is open, the agent's count is stronger evidence than the metric."""
        by_metric = self.requests is not None and (self.requests > 0 or self.connections != 0)
        return Evidence.METRIC if by_metric else Evidence.CONNECTIONS


def routing_updated_at(mark: CutoverMark, limits: CutoverLimits) -> float:
    return max(_left_endpoints_at(mark), mark.made_ready_at) + limits.delay


def _left_endpoints_at(mark: CutoverMark) -> float:
    return mark.unlisted_at or mark.since + _SLOWEST_ENDPOINTS


def evaluate_cutover(
    pod: str, mark: CutoverMark, samples: Sequence[RequestSample], limits: CutoverLimits, probe_periods: Sequence[float]
) -> CutoverResult | None:
    """Return the result as of the last reading, or None while the wait goes on."""
    last = samples[-1]
    followed = last.at >= routing_updated_at(mark, limits)
    diverted = followed and mark.unlisted_at is not None and not _new_connections_arrive(samples, probe_periods)
    answered = [sample.at for sample in samples if sample.running is not None]
    had_evidence = bool(answered) or mark.had_evidence
    has_evidence = had_evidence and last.at < max([samples[0].at, *answered]) + _EVIDENCE_LASTS
    began = _left_endpoints_at(mark) + limits.delay
    timed_out = followed and last.at >= began + (limits.timeout if has_evidence else limits.wait)
    is_due = last.at >= limits.due
    if not ((diverted and _is_idle(samples)) or timed_out or is_due):
        return None

    notes = []
    if is_due and not timed_out and not (diverted and last.running == 0):
        notes.append("the cloud's deadline came first")
    if last.running is None:
        outcome = CutoverOutcome.NOT_OBSERVED
        never = "neither an agent nor a metric reported its requests"
        notes.append("its evidence stopped coming" if had_evidence else never)
    elif last.running:
        outcome = CutoverOutcome.CUT
    elif not diverted:
        outcome = CutoverOutcome.NOT_OBSERVED
        notes.append("no request was running, but new ones could still reach it")
    else:
        outcome = CutoverOutcome.FINISHED
        if last.connections:
            notes.append(f"new requests could still come on {pluralise(last.connections, 'open connection')}")
    if mark.made_ready_at:
        notes.append("it was made Ready again meanwhile, which the admission policy gpu-drover-cutover should prevent")
    observed = outcome is not CutoverOutcome.NOT_OBSERVED
    return CutoverResult(
        pod=pod,
        outcome=outcome,
        evidence=last.evidence if observed else None,
        running=last.running if observed else None,
        seconds=round(last.at - mark.since, 1),
        note="; ".join(notes),
    )


def _is_idle(samples: Sequence[RequestSample]) -> bool:
    last = samples[-1]
    if last.connections == 0:
        return not last.requests
    lasting = _IDLE_CONNECTION_SECONDS if last.connections else _GAUGE_LAG_SECONDS
    for sample in reversed(samples):
        if sample.running != 0:
            return False
        if last.at - sample.at >= lasting:
            return True
    return False


def _new_connections_arrive(samples: Sequence[RequestSample], probe_periods: Sequence[float]) -> bool:
    """Tell whether the pod accepts more connections than its probes explain: something still routes to it."""
    counted = [(sample.at, sample.accepted) for sample in samples if sample.accepted is not None]
    if not counted or samples[-1].accepted is None:
        return False
    now, accepted = counted[-1]
    then, before = next((earlier for earlier in reversed(counted) if now - earlier[0] >= _ARRIVALS_WINDOW), counted[0])
    # A service mesh's sidecar passes each probe on, which makes two connections of it.
    return accepted - before > sum(2 * math.ceil((now - then) / period) for period in probe_periods)


def _first(*choices: float | None) -> float:
    return next(choice for choice in choices if choice is not None)


def _seconds(duration: timedelta | None) -> float | None:
    return None if duration is None else duration.total_seconds()


def _duration(seconds: float) -> str:
    return format_duration(timedelta(seconds=seconds))
