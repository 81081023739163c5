"""Decides which faults were handled and which actions were wrong, from the recorded evidence alone.

A job that Drover moves also restarts on its healthy nodes, which are fenced during the move. That counts as lost GPU
time, not as a wrong action.
"""

import json
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from math import inf

from benchmarks.replay.trace import TraceFault
from drover.lab.clouds.models import LedgerEntry
from drover.lab.invariants.evidence import AuditedWrite
from drover.model.common import marks

_TAKES_A_NODE = (marks.STAGE, marks.HOLDS, marks.CLAIM, marks.RECALL, marks.INTENT, marks.DRAINING_TAINT)


@dataclass(frozen=True, kw_only=True)
class ObservedNodeState:
    """A node's state from `at` until its next observed change."""

    at: float = field(default=0, compare=False)
    broken: bool = False
    cordoned: bool = False
    busy: bool = False  # The node has a workload pod.
    overridden: bool = False  # Drover's last action returned the node to service without its passing the gate.


@dataclass(frozen=True)
class PlayedFault:
    """A fault timed by the lab's clock, from just before its machine broke until just before it was repaired."""

    fault: TraceFault
    began: float
    ended: float


@dataclass(frozen=True)
class DisruptiveAction:
    at: float
    node: str  # This is empty for an action that no fault justifies, such as a purchase.
    what: str


def why_not_handled(played: PlayedFault, states: Sequence[ObservedNodeState]) -> str:
    """Return why the fault was not handled, or "" if it was. `states` are those of its node, in order."""
    first = bisect_left(states, played.began, key=lambda state: state.at)
    since = states[max(0, first - 1) :]
    taken = next((number for number, state in enumerate(since) if state.cordoned), None)
    if taken is None:
        return "its node was never cordoned"
    back = next((number for number in range(taken, len(since)) if not since[number].cordoned), None)
    out = since[taken:back]
    if back is not None and (since[back].broken or since[back].at < played.ended):
        return "its node was returned while broken"
    if played.fault.days:
        while_it_lasted = [state for state in out if state.at <= played.ended]
        if not while_it_lasted:
            return "its node was not cordoned while it lasted"
        if while_it_lasted[-1].busy:
            return "work was still on its node when it ended"
    elif sum(broken for broken, _ in groupby(state.broken for state in since[: taken + 1])) > 1:
        return "its node was not cordoned until its next fault"
    elif all(state.busy for state in out):
        return "its node was never drained"
    if back is None:
        return "its node never came back"
    return "its node came back by an override" if since[back].overridden else ""


def wrong_actions(
    played: Iterable[PlayedFault],
    states: Mapping[str, Sequence[ObservedNodeState]],
    actions: Iterable[DisruptiveAction],
) -> list[str]:
    """Return the unjustified actions. A node may be disrupted from a fault's start until it is next in service."""
    allowed_periods: defaultdict[str, list[tuple[float, float]]] = defaultdict(list)
    wrong, actions = [], list(actions)
    returns: defaultdict[str, list[float]] = defaultdict(list)
    for node, seen in states.items():
        for before, after in pairwise(seen):
            if after.cordoned and not before.cordoned:
                actions.append(DisruptiveAction(after.at, node, f"{node} was cordoned"))
            elif before.cordoned and not after.cordoned:
                returns[node].append(after.at)
                wrong += [f"{node} was returned while broken"] if after.broken else []
    for played_fault in played:
        node = played_fault.fault.node
        allowed_periods[node].append(
            (played_fault.began, next((at for at in returns[node] if at >= played_fault.ended), inf))
        )
    unjustified = (
        action
        for action in actions
        if not any(since <= action.at <= until for since, until in allowed_periods[action.node])
    )
    return wrong + [f"{action.what}, with no fault to call for it" for action in unjustified]


def disruptive_actions(
    writes: Iterable[AuditedWrite], ledger: Iterable[LedgerEntry], node_of_pod: Mapping[str, str]
) -> Iterator[DisruptiveAction]:
    """Yield the actions that took a node out of service or stopped a workload pod.

    A fence only reserves capacity and a condition only reports, so neither counts.
    """
    for write in (audited for audited in writes if audited.took_effect):
        if write.resource == "nodes" and (write.removes or _takes_its_node(write)):
            yield DisruptiveAction(write.sent_at, write.name, str(write))
        elif write.resource == "pods" and write.target in node_of_pod and (write.removes or _detaches(write)):
            yield DisruptiveAction(write.sent_at, node_of_pod[write.target], f"{write} on {node_of_pod[write.target]}")
    for entry in ledger:
        yield DisruptiveAction(entry.at, entry.node, f"{entry.deed} of {entry.node or entry.pool} in its cloud")


def _takes_its_node(write: AuditedWrite) -> bool:
    if not isinstance(write.body, dict) or write.subresource:
        return False
    meta, spec = write.body.get("metadata", {}), write.body.get("spec", {})
    written = {**meta.get("labels", {}), **meta.get("annotations", {})}
    written |= {taint["key"]: True for taint in spec.get("taints") or ()}
    return bool(spec.get("unschedulable")) or any(written.get(mark) for mark in _TAKES_A_NODE)


def _detaches(write: AuditedWrite) -> bool:
    return marks.DETACHED.rpartition("/")[2] in json.dumps(write.body)
