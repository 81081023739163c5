"""Invariants I1, I6 and I8 for the operations that move only chosen pods: assisted drains and defragmentations.

An assisted drain needs no slot, because another tool has already decided to disrupt the pods. The audit log must show
that, so a claim that only calls itself an assisted drain excuses nothing.
"""

from collections.abc import Iterator

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import (
    ClusterState,
    claim_on,
    is_assisting,
    is_closed,
    is_detached,
    is_drover_pod,
    newly_committed_move,
    read_mark,
    run_id,
)
from drover.lab.invariants.evidence import ChangeStep, ObjectChange, Violation
from drover.lab.invariants.exempt_pods import yields_to_placeholder
from drover.lab.kube import objects
from drover.model.common import marks


def check_pod_disruption(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    pod, write = step.before, step.write
    if not (write and (write.removes or (is_detached(step.after) and not is_detached(pod)))):
        return
    if not (is_drover_pod(pod) or state.job_move_of(pod) or yields_to_placeholder(state, pod)):
        yield from _check_chosen(state, objects.node_of(pod), [pod], objects.full_name(pod), write.done_at)


def check_job_move(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check a job as a whole: one chosen rank is enough to stop all of them."""
    if step.write and (move := newly_committed_move(step)):
        ranks = state.ranks_of(move)
        driven_from = {
            objects.node_of(pod) for pod in ranks if run_id(state.node_claim(pod)) == move["driver"]["run_id"]
        }
        for node in sorted(driven_from):
            yield from _check_chosen(state, node, ranks, move["job"]["name"], step.write.done_at)


def check_node_stays_open(_: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check that such an operation neither holds nor cordons its node. Another operation's hold may cordon it."""
    claim = claim_on(step.after) or claim_on(step.before)
    if not (step.write and not step.write.subresource and _moves_only_chosen_pods(claim)):
        return
    node, holders = objects.name(step.after), list(map(run_id, read_mark(step.after, marks.HOLDS) or ()))
    cordons = step.after["spec"].get("unschedulable") and not step.before["spec"].get("unschedulable")
    if run_id(claim) in holders:
        yield Violation("I8", f"{node} was held by an operation that moves only chosen pods")
    elif cordons and not holders:
        yield Violation("I8", f"{node} was cordoned by an operation that moves only chosen pods")


def note_closed_node(state: ClusterState, change: ObjectChange) -> None:
    """Remember that a claimed node was being drained. Drover cannot know at once when the other tool gives up."""
    if change.resource == "nodes" and is_closed(change.item):
        state.closed_under_claim.add((objects.name(change.item), run_id(claim_on(change.item))))


def _moves_only_chosen_pods(claim: Json) -> bool:
    return claim.get("only") is not None or is_assisting(claim)


def _check_chosen(state: ClusterState, node: str, pods: list[Json], what: str, now: float) -> Iterator[Violation]:
    claim = claim_on(state.get("nodes", node))
    if claim.get("only") is not None and set(claim["only"]).isdisjoint(map(objects.uid, pods)):
        yield Violation("I1", f"{what} was disrupted, but its operation had not chosen it")
    if is_assisting(claim):
        is_being_drained = (node, run_id(claim)) in state.closed_under_claim
        neighbours = [*state.pods_on(node), *state.at_claim[node][0].pods_on(node)] if is_being_drained else []
        if not any(_was_asked_for(state, pod, now) for pod in (*pods, *neighbours)):
            yield Violation("I6", f"{what} was disrupted without a slot, though no other tool was evicting it")


def _was_asked_for(state: ClusterState, pod: Json, now: float) -> bool:
    name, created = objects.full_name(pod), objects.epoch(pod["metadata"]["creationTimestamp"])
    asked = (eviction for eviction in state.evictions_by_others if eviction.target == name and not eviction.dry_run)
    return any(created <= each.sent_at <= now and each.required_uid in (None, objects.uid(pod)) for each in asked)
