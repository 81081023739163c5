"""Invariants I6 and I8: Drover keeps within a group's node budget, and leaves monitoring-only groups alone."""

import json
import math
from collections.abc import Iterator

from drover.kube.client import Json
from drover.lab.invariants.cluster_state import (
    ClusterState,
    claim_on,
    is_assisting,
    is_detached,
    is_drover_pod,
    read_mark,
    run_id,
)
from drover.lab.invariants.evidence import AuditedWrite, ChangeStep, ObjectChange, Violation
from drover.lab.invariants.notices import is_under_notice
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import GroupKind


def check_slot_grant(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    before, after = slots_in(step.before), slots_in(step.after)
    stated = state.widest_budget.get(objects.labels(step.after).get(marks.BUDGET_OF, ""), math.inf)
    holders, limit = _holders(after), min(after.get("limit", 1), stated)
    # A rebuilt budget presumes a holder for each existing claim, which does not grant any operation a slot.
    rebuilt = set() if before else _presumed_holders(after)
    granted = {run_id(ticket) for ticket in after.get("holders", ()) if not ticket.get("presumed")}
    confirmed = _presumed_holders(before) & granted
    if step.write and (holders - _holders(before) - rebuilt or confirmed) and len(holders) > limit:
        yield Violation("I6", f"{objects.name(step.after)} gave out {len(holders)} slots of {limit}")


def note_budget(state: ClusterState, change: ObjectChange) -> None:
    """Remember the most slots that each group's manifest has allowed, as a worker may not have seen it lowered yet.

    A group with no node budget of its own uses the one in the workers' settings, which the checker cannot see.
    """
    for group in state.all("nodegroups") if change.resource in ("nodes", "nodegroups") else ():
        share = (group.get("spec", {}).get("budget") or {}).get("maxDisrupted") or math.inf
        if isinstance(share, str):
            share = max(1, len(state.all("nodes")) * int(share[:-1]) // 100) if share.endswith("%") else int(share)
        state.widest_budget[objects.name(group)] = max(share, state.widest_budget.get(objects.name(group), 0))


def check_pod_disruption(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    detached = is_detached(step.after) and not is_detached(step.before)
    if step.write and (step.write.removes or detached) and not is_drover_pod(step.before):
        node = state.node_of(step.before)
        if not (state.job_move_of(step.before) or is_assisting(claim_on(node))):  # Other rules judge these.
            yield from check_has_slot(state, node, f"{objects.full_name(step.before)} was disrupted")
        yield from _check_not_monitoring_only(state, node, f"{objects.full_name(step.before)} was disrupted on")


def check_node_change(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    if step.write:
        if not _only_reports_health(step.write):
            yield from _check_not_monitoring_only(state, step.before, "Drover changed")
        old, new = (read_mark(node, marks.INTENT) or {} for node in (step.before, step.after))
        if new and new.get("attempt") != old.get("attempt"):
            sent = f"the {new['deed']} of {objects.name(step.after)} was sent"
            if run_id(new) != run_id(claim_on(step.after)):
                yield Violation("I6", f"{sent} by an operation that did not have its claim")
            yield from check_has_slot(state, step.after, sent)


def _only_reports_health(write: AuditedWrite) -> bool:
    body = write.body if isinstance(write.body, dict) and write.subresource == "status" else {}
    status = body.get("status", {})
    kinds = (condition["type"] for condition in status.get("conditions", ()))
    return list(status) == ["conditions"] and all(kind in marks.HEALTH_CONDITIONS.values() for kind in kinds)


def check_has_slot(state: ClusterState, node: Json | None, what: str) -> Iterator[Violation]:
    """Check that the operation that claimed the node holds a slot. Another rule reports a missing claim."""
    claimant = None if is_under_notice(node) else run_id(claim_on(node))
    if claimant and not any(claimant in _holders(slots_in(item)) for item in state.all("configmaps")):
        yield Violation("I6", f"{what} without a slot in its group's budget")


def _check_not_monitoring_only(state: ClusterState, node: Json | None, what: str) -> Iterator[Violation]:
    if node and any(group.get("spec", {}).get("kind") == GroupKind.MONITORING_ONLY for group in state.groups_of(node)):
        yield Violation("I8", f"{what} {objects.name(node)}, which is monitoring-only")


def slots_in(config_map: Json) -> Json:
    if marks.BUDGET_OF not in objects.labels(config_map):
        return {}
    slots: Json = json.loads((config_map.get("data") or {}).get("slots", "{}"))
    return slots


def _holders(slots: Json) -> set[str | None]:
    return {run_id(ticket) for ticket in slots.get("holders", ())}


def _presumed_holders(slots: Json) -> set[str | None]:
    return {run_id(ticket) for ticket in slots.get("holders", ()) if ticket.get("presumed")}
