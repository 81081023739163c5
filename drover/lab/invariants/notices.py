"""Reads a cloud's notice that it will take a machine away. Near its deadline, Drover may stop pods without waiting."""

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import ClusterState, claim_on, read_mark
from drover.lab.kube import objects
from drover.model.common import marks

_EARLY_SECONDS = 3


def is_under_notice(node: Json | None) -> bool:
    return bool(claim_on(node).get("notice")) and _deadline(node) is not None


def is_notice_due(state: ClusterState, pods: list[Json], now: float) -> bool:
    """Return whether the pods must stop now to end before the deadline of a notice on one of their nodes."""
    deadlines = [_deadline(node) or 0 for node in map(state.node_of, pods) if is_under_notice(node)]
    grace = max(pod["spec"].get("terminationGracePeriodSeconds", 30) for pod in pods)
    return any(now >= deadline - grace - _EARLY_SECONDS for deadline in deadlines)


def _deadline(node: Json | None) -> float | None:
    holds = (read_mark(node, marks.HOLDS) or ()) if node else ()
    return next((objects.epoch(hold["deadline"]) for hold in holds if hold.get("kind") == "notice"), None)
