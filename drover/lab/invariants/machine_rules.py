"""Invariants I3 and I4: every action in the clouds' ledgers matches an intent that Drover had recorded first."""

from collections import Counter
from collections.abc import Iterable, Iterator

from drover.kube.client import Json
from drover.lab.clouds.models import LedgerAction, LedgerEntry
from drover.lab.invariants.cluster_state import ClusterState, read_mark, run_id
from drover.lab.invariants.evidence import AuditedWrite, ChangeStep, ObjectChange, Violation
from drover.lab.invariants.intents import IntentHistory, sent_intent
from drover.lab.kube import objects
from drover.model.common import marks

_INTENDED_AS = {
    LedgerAction.REBOOT: "reboot",
    LedgerAction.START: "reboot",
    LedgerAction.RELEASE: "release",
    LedgerAction.POWER_OFF: "power-off",
}


def check_protected_release(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    if not step.write:
        return
    name, committed = objects.name(step.after), release_attempt(step.after)
    if step.change.deleted and _is_protected(step.before) and not committed:
        yield Violation("I3", f"the protected node {name} was deleted")
    is_new = not _is_protected(step.before) or committed != release_attempt(step.before)
    if committed and _is_protected(step.after) and is_new:
        yield Violation("I3", f"{name} was both protected and committed to release")


def check_provision_intent(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check that only the holder of a group's resize lock provisions machines, and only up to its current target."""
    status, name = step.after.get("status", {}), objects.name(step.after)
    old, new = sent_intent(step.before.get("status", {}).get("intent")), sent_intent(status.get("intent"))
    if not (step.write and new.get("deed") == "buy" and new["attempt"] != old.get("attempt")):
        return
    lock, size = status.get("sizing"), new.get("expected_size", 0)
    if not lock or run_id(lock) != run_id(new):
        yield Violation("I4", f"a purchase for group {name} was recorded by an operation that had no target for it")
    elif size > lock["target"]:
        yield Violation("I4", f"group {name} was to scale up to {size}, past its target of {lock['target']}")


def note_intents(intents: IntentHistory, change: ObjectChange, write: AuditedWrite | None) -> None:
    if change.resource == "nodes":
        intents.note_node(change, write, sent_intent(read_mark(change.item, marks.INTENT)), _is_protected(change.item))
    elif change.resource == "nodegroups":
        intents.note_group(change, write)


def check_ledger(entries: Iterable[LedgerEntry], intents: IntentHistory) -> Iterator[Violation]:
    entries = sorted(entries, key=lambda entry: entry.at)
    yield from _check_provisions([entry for entry in entries if entry.deed is LedgerAction.BUY], intents)
    done: Counter[tuple[str, str]] = Counter()
    for entry in entries:
        is_release = entry.deed in (LedgerAction.RELEASE, LedgerAction.CLOUD_SCALE_IN)
        if is_release and intents.was_protected(entry.provider_id, entry.at):
            yield Violation("I3", f"machine {entry.machine} was released while its node was protected")
        if entry.deed is LedgerAction.CLOUD_SCALE_IN:
            yield Violation("I4", f"pool {entry.pool} was made smaller, and the cloud chose {entry.machine}")
        elif entry.deed in _INTENDED_AS:
            key = _INTENDED_AS[entry.deed], entry.machine
            done[key] += 1
            intended = sum(recorded_at <= entry.at for recorded_at in intents.tokens[key].values())
            if done[key] > intended:
                yield Violation("I4", f"{entry.deed} of {entry.machine}: {done[key]} done, {intended} intended", entry)


def _check_provisions(entries: list[LedgerEntry], intents: IntentHistory) -> Iterator[Violation]:
    """Check that each machine was requested while an intent was recorded, and arrived while it was still wanted."""
    left: dict[str, int] = {}  # by attempt: how many more machines it may buy
    for entry in sorted(entries, key=lambda entry: entry.requested_at):
        if entry.replaces_lost:
            continue
        bought = f"machine {entry.machine} was bought for pool {entry.pool}"
        recorded = intents.targets if entry.came_with_pool else intents.provisions
        for_pool = (provision for provision in recorded if provision.pool == entry.pool)
        standing = [provision for provision in for_pool if provision.period.covers(entry.requested_at)]
        fitting = [provision for provision in standing if entry.size <= provision.size]
        unspent = [provision for provision in fitting if left.get(provision.attempt, 1) > 0]
        if not standing:
            yield Violation("I4", f"{bought} while no intent to buy was recorded", entry)
        elif not fitting:
            yield Violation("I4", f"{bought}, which grew to {entry.size} where {standing[-1].size} was intended", entry)
        elif not unspent:
            yield Violation("I4", f"{bought} under an intent that had been carried out already", entry)
        else:
            provision = unspent[-1]
            left[provision.attempt] = left.get(provision.attempt, provision.size - entry.size + 1) - 1
            if any(period.covers(entry.at) for period in intents.without_target[entry.pool]):
                yield Violation("I4", f"{bought} by a request that was left open after its target had ended", entry)


def release_attempt(node: Json) -> str:
    """Return the attempt id of the node's release if the cloud call may have been sent, and otherwise ""."""
    intent = sent_intent(read_mark(node, marks.INTENT))
    return intent["attempt"] if intent.get("deed") == "release" else ""


def _is_protected(node: Json) -> bool:
    return objects.annotations(node).get(marks.PROTECTION) == "true"
