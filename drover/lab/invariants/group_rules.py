"""I6 and I8: a group's budget, and what its kind forbids."""

import json
import math
from collections.abc import Iterator

from drover.kube.client import Json
from drover.lab import objects
from drover.lab.invariants.evidence import Change, Step, Violation, Write
from drover.lab.invariants.world import World, claim_on, is_detached, is_drovers_own, is_under_notice, mark, run_id
from drover.model.common import marks
from drover.model.common.enums import GroupKind


def slot_given(world: World, step: Step) -> Iterator[Violation]:
    before, after = slots_in(step.before), slots_in(step.after)
    stated = world.widest_budget.get(objects.labels(step.after).get(marks.BUDGET_OF, ""), math.inf)
    holders, limit = _holders(after), min(after.get("limit", 1), stated)
    # A budget that is made anew counts each claim against its limit, which gives no operation a slot.
    rebuilt = {run_id(ticket) for ticket in after.get("holders", ()) if ticket.get("presumed") and not before}
    confirmed = {run_id(ticket) for ticket in before.get("holders", ()) if ticket.get("presumed")} & {
        run_id(ticket) for ticket in after.get("holders", ()) if not ticket.get("presumed")
    }
    if step.write and (holders - _holders(before) - rebuilt or confirmed) and len(holders) > limit:
        yield Violation("I6", f"{objects.name(step.after)} gave out {len(holders)} slots of {limit}")


def note_budget(world: World, change: Change) -> None:
    """Keep the most slots that each group's manifest has allowed, as a worker may not have seen it lowered yet.

    A group that states no budget has that of the workers' settings, which the cluster does not show.
    """
    for group in world.all("nodegroups") if change.resource in ("nodes", "nodegroups") else ():
        share = (group.get("spec", {}).get("budget") or {}).get("maxDisrupted") or math.inf
        if isinstance(share, str):
            share = max(1, len(world.all("nodes")) * int(share[:-1]) // 100) if share.endswith("%") else int(share)
        world.widest_budget[objects.name(group)] = max(share, world.widest_budget.get(objects.name(group), 0))


def pod_disrupted(world: World, step: Step) -> Iterator[Violation]:
    detached = is_detached(step.after) and not is_detached(step.before)
    if step.write and (step.write.removes or detached) and not is_drovers_own(step.before):
        node = world.get("nodes", objects.node_of(step.before))
        if not world.job_move_of(step.before):
            yield from needs_slot(world, node, f"{objects.full_name(step.before)} was disrupted")
        yield from _needs_a_say(world, node, f"{objects.full_name(step.before)} was disrupted on")


def node_changed(world: World, step: Step) -> Iterator[Violation]:
    if step.write:
        if not _only_reports_health(step.write):
            yield from _needs_a_say(world, step.before, "Drover changed")
        old, new = (mark(node, marks.INTENT) or {} for node in (step.before, step.after))
        if new and new.get("attempt") != old.get("attempt"):
            sent = f"the {new['deed']} of {objects.name(step.after)} was sent"
            if run_id(new) != run_id(claim_on(step.after)):
                yield Violation("I6", f"{sent} by an operation that did not have its claim")
            yield from needs_slot(world, step.after, sent)


def _only_reports_health(write: Write) -> bool:
    body = write.body if isinstance(write.body, dict) and write.subresource == "status" else {}
    conditions = body.get("status", {}).get("conditions", ())
    return list(body.get("status", ())) == ["conditions"] and all(
        each["type"] in marks.HEALTH_CONDITIONS.values() for each in conditions
    )


def needs_slot(world: World, node: Json | None, what: str) -> Iterator[Violation]:
    """A missing claim is another rule's to report."""
    claimant = None if is_under_notice(node) else run_id(claim_on(node))
    if claimant and not any(claimant in _holders(slots_in(each)) for each in world.all("configmaps")):
        yield Violation("I6", f"{what} without a slot in its group's budget")


def _needs_a_say(world: World, node: Json | None, what: str) -> Iterator[Violation]:
    if node and any(group.get("spec", {}).get("kind") == GroupKind.MONITORING_ONLY for group in world.groups_of(node)):
        yield Violation("I8", f"{what} {objects.name(node)}, which is monitoring-only")


def slots_in(config_map: Json) -> Json:
    if marks.BUDGET_OF not in objects.labels(config_map):
        return {}
    slots: Json = json.loads((config_map.get("data") or {}).get("slots", "{}"))
    return slots


def _holders(slots: Json) -> set[str | None]:
    return {run_id(ticket) for ticket in slots.get("holders", ())}
