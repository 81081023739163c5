"""Judges a run's outcomes, logs, violations and memory use, with no I/O. `leftovers.py` judges its final state."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from statistics import median

from benchmarks.chaos.outcomes import OperationOutcome
from benchmarks.chaos.scenario import CACHE_PATH, DATA_PATH
from drover.lab.clouds.models import LedgerAction, LedgerEntry
from drover.lab.invariants.capacity_rules import JUST_LOST
from drover.lab.invariants.evidence import AuditedWrite, Violation
from drover.lab.invariants.owner_rules import MACHINES, POOLS
from drover.model.common.errors import Code

# No request in a run should cause these errors, so each one means a bug.
_UNEXPLAINED = {
    *(Code.OPERATION_FAILED, Code.BAD_INPUT, Code.BAD_MANIFEST, Code.RECORD_UNREADABLE, Code.KUBERNETES_ERROR),
    *(Code.FORBIDDEN, Code.CREDENTIALS_FAILED),
}
_UNREACHABLE = (Code.CLUSTER_UNREACHABLE, Code.TEMPORAL_UNREACHABLE, Code.CLOUD_UNAVAILABLE)
_NOT_SERVING = re.compile(r"The API server answered (429|5\d\d)")
# The SDK logs this when a workflow runs for 2 s without yielding. It takes a freeze for such a deadlock, and Temporal
# then retries the workflow task, so this traceback is excused just after a thaw.
_STALLED = "[TMPRL1101]"
_CLOUD_CALL_SECONDS = 2  # A cloud call may arrive this long after a thaw.
_AFTER_A_THAW_SECONDS = 1  # Anything that does not go through a cloud's SDK arrives sooner.
MAX_MEMORY_GROWTH = 0.1
MIN_SAMPLES = 100


class KnownLimit(StrEnum):
    """A race between Drover's last check and its call, which Drover cannot prevent."""

    THAW = "sent just after a thaw"
    LOST_SIBLING = "stopped just after a sibling or its placeholder was lost"


def unexplained_failures(name: str, outcome: OperationOutcome, *, may_give_up: bool = False) -> Iterator[str]:
    """Yield a finding if the operation ended with an error that the run does not explain.

    `may_give_up` allows an error about an unreachable service. An operation may give up in that way at its deadline, or
    before it has changed anything if it will be requested again.
    """
    unreachable = outcome.code in _UNREACHABLE or _NOT_SERVING.match(outcome.cause)
    if not may_give_up if unreachable else outcome.code in _UNEXPLAINED or outcome.code.startswith("HTTP"):
        yield f"unexplained: {name} ended with {outcome.code}: {outcome.cause}"
    elif _is_refused_for_no_data(outcome):
        yield f"refused for data that it does not have: {name} ended with {outcome.code}: {outcome.cause}"


def _is_refused_for_no_data(outcome: OperationOutcome) -> bool:
    """Return whether a local-data refusal is wrong. It must name the fleet's only data path, and never the cache."""
    for_data = outcome.code == Code.LOCAL_DATA or f"{Code.LOCAL_DATA}:" in outcome.cause
    return for_data and (DATA_PATH not in outcome.cause or CACHE_PATH in outcome.cause)


def unexpected_tracebacks(log: str, lines: Iterable[str], thaws: Sequence[float]) -> Iterator[str]:
    """Yield the tracebacks in a log. Temporal retries an activity that crashed, so the outcome may not show them."""
    for line in lines:
        with suppress(ValueError):
            entry = json.loads(line)
            trace = entry.get("exception") if isinstance(entry, dict) else None
            if not trace or "Traceback" not in trace:
                continue
            if not (_STALLED in trace and _is_after(datetime.fromisoformat(entry["timestamp"]).timestamp(), thaws)):
                yield f"traceback in {log}: {entry['event'].partition(' ({')[0]}: {trace.splitlines()[-1]}"


def known_limit(violation: Violation, thaws: Sequence[float]) -> KnownLimit | None:
    if _follows_a_thaw(violation, thaws):
        return KnownLimit.THAW
    # The API server holds an eviction for 0.5 s while it retries the pod's PDB, and a drain with `--policy evict`
    # can take a sibling pod in that time.
    return KnownLimit.LOST_SIBLING if violation.invariant == "I1" and violation.what.endswith(JUST_LOST) else None


def _follows_a_thaw(violation: Violation, thaws: Sequence[float]) -> bool:
    """Return whether a frozen worker sent this cloud call or eviction on waking, when its last check was stale."""
    match violation.cause:
        case LedgerEntry(
            deed=LedgerAction.REBOOT | LedgerAction.BUY | LedgerAction.POWER_OFF | LedgerAction.START, at=at
        ):
            return _is_after(at, thaws, _CLOUD_CALL_SECONDS)
        case AuditedWrite(sent_at=at) as write if write.evicts and violation.invariant in ("I1", "I6"):
            return _is_after(at, thaws)
        case AuditedWrite(sent_at=at, resource=resource) if resource in (*POOLS, *MACHINES):  # It is a purchase.
            return violation.invariant == "I4" and _is_after(at, thaws)
    return False


def _is_after(at: float, thaws: Sequence[float], seconds: float = _AFTER_A_THAW_SECONDS) -> bool:
    return any(0 <= at - thaw <= seconds for thaw in thaws)


def memory_by_quarter(samples: Sequence[int]) -> list[float]:
    """Return the median of each quarter of the samples."""
    edges = [len(samples) * quarter // 4 for quarter in range(5)]
    return [median(samples[edges[index] : edges[index + 1]] or samples or [0]) for index in range(4)]


def memory_growth(samples: Sequence[int]) -> Iterator[str]:
    """Yield a finding if the worker's memory grew between the second and last quarters.

    The first quarter is left out because the worker is still loading code then, and a short run is left out for the
    same reason.
    """
    _, second, _, last = memory_by_quarter(samples)
    if len(samples) >= MIN_SAMPLES and last > second * (1 + MAX_MEMORY_GROWTH):
        yield f"memory: the lasting worker grew from {second / 1e6:.0f} MB to {last / 1e6:.0f} MB"
