"""A cutover takes a pod out of traffic and waits for its requests to end, so that stopping it fails none of them."""

from collections.abc import Sequence
from enum import StrEnum

from drover.model.common.record_base import StoredValue
from drover.model.common.text import join_some, pluralise

# For this long after a worker's last write, the admission policy in `cutover-policy.yaml` keeps the pod unready.
CUTOVER_LEASE_SECONDS = 30
UNREADY_REASON = "DroverCutover"  # on the pod's Ready condition


class CutoverOutcome(StrEnum):
    FINISHED = "finished"
    CUT = "cut"
    NOT_OBSERVED = "not-observed"


class Evidence(StrEnum):
    METRIC = "metric"  # the server's own count of its requests
    CONNECTIONS = "connections"  # the pod's open TCP connections, as its node's agent sees them


class CutoverPlan(StoredValue, frozen=True):
    """How a pod that is behind a Service will leave it."""

    services: tuple[str, ...]
    cuts_over: bool
    description: str  # what Drover will wait for, or why it will not
    longest_seconds: float = 0


class CutoverResult(StoredValue, frozen=True):
    """What was seen of a pod's requests when it was stopped. A figure that was not measured is None."""

    pod: str
    outcome: CutoverOutcome
    evidence: Evidence | None = None
    running: int | None = None  # the requests or connections that were left, by that evidence
    seconds: float | None = None  # how long the pod was out of traffic
    note: str = ""

    @property
    def description(self) -> str:
        by_metric = self.evidence is Evidence.METRIC
        if self.outcome is CutoverOutcome.FINISHED:
            seen = "finished, by the server's metric" if by_metric else "finished, by its open connections"
        elif self.outcome is CutoverOutcome.CUT:
            left = pluralise(self.running or 0, "running request" if by_metric else "open connection")
            seen = f"cut at the limit, with {left}"
        else:
            seen = "not observed"
        return f"{seen}: {self.note}" if self.note else seen


def describe_cut_requests(pods: Sequence[str], total: int = 0) -> str:
    return f"stopped at the time limit with requests or connections still open: {join_some(pods, total=total)}"
