"""Replays all changes in the order in which etcd made them, and checks each against the state just before it."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace

from drover.kube.client import Json
from drover.lab.clouds.models import LedgerEntry
from drover.lab.invariants import (
    bmc_rules,
    capacity_rules,
    chosen_pods,
    cutover_rules,
    data_rules,
    eviction_rules,
    failed_gpus,
    group_rules,
    job_rules,
    machine_rules,
    node_rules,
    stop_rules,
)
from drover.lab.invariants.cluster_state import ClusterState
from drover.lab.invariants.evidence import AuditedWrite, ChangeStep, ObjectChange, OtherTools, Violation
from drover.lab.invariants.intents import IntentHistory
from drover.lab.invariants.owner_rules import MACHINES, OwnerHistory
from drover.lab.invariants.request_rules import check_request
from drover.lab.kube import objects

Rule = Callable[[ClusterState, ChangeStep], Iterator[Violation]]

_RULES: dict[str, tuple[Rule, ...]] = {
    "nodes": (
        node_rules.check_stage_change,
        node_rules.check_claim_change,
        node_rules.check_cordon_change,
        node_rules.check_taint_removal,
        chosen_pods.check_node_stays_open,
        machine_rules.check_protected_release,
        group_rules.check_node_change,
        data_rules.check_node_change,
    ),
    "pods": (
        stop_rules.check_pod_stop,
        data_rules.check_pod_stop,
        node_rules.check_pod_detach,
        group_rules.check_pod_disruption,
        chosen_pods.check_pod_disruption,
        job_rules.check_rank_stop,
        cutover_rules.check_serving_pod_stop,
        cutover_rules.check_traffic_removal,
        cutover_rules.check_cutover_result,
    ),
    "configmaps": (
        group_rules.check_slot_grant,
        job_rules.check_job_move,
        chosen_pods.check_job_move,
        data_rules.check_job_move,
    ),
    "jobs": (stop_rules.check_job_suspension, data_rules.check_job_suspension),
    "nodegroups": (machine_rules.check_provision_intent,),
}
_JUDGED_WHEN_CREATED = ("configmaps", "nodegroups", *MACHINES)  # Their first version may already break a rule.
_NO_OTHER_TOOLS = OtherTools()


def find_violations(
    changes: Iterable[ObjectChange],
    writes: Collection[AuditedWrite],
    announced: Collection[str] = (),
    ledger: Collection[LedgerEntry] = (),
    others: OtherTools = _NO_OTHER_TOOLS,
) -> list[Violation]:
    """Return the violations of every invariant but I7. `announced` names the pods that may be preempted."""
    violations = [violation for write in writes for violation in check_request(write)]
    changes = list(changes)
    violations += bmc_rules.check_fencing(changes, writes, ledger)
    violations += eviction_rules.check_refusals(changes, others)
    causes: defaultdict[tuple[str, str], list[AuditedWrite]] = defaultdict(list)
    for write in writes:
        if write.took_effect:
            causes[write.resource, write.target].append(write)
    state, intents, owners = ClusterState(others.evictions), IntentHistory(), OwnerHistory()
    for change in sorted(changes, key=lambda change: objects.version(change.item)):
        key = change.resource, objects.full_name(change.item)
        before, cause = state.get(*key), None
        if not before and change.resource in _JUDGED_WHEN_CREATED:
            before = {"metadata": {"name": objects.name(change.item), "uid": objects.uid(change.item)}}
        if before:
            cause = _take_cause(causes[key], change, before)
            step = ChangeStep(change, before, cause)
            for rule in _RULES.get(change.resource, ()):
                violations += (replace(found, cause=step.write) for found in rule(state, step))
            violations += owners.check(state, step)
            if change.resource == "pods":
                capacity_rules.note_lost_sibling(state, step)
                capacity_rules.note_lost_placeholder(state, step)
                cutover_rules.note_lost_endpoint(state, step)
            if change.resource == "pods" and objects.name(before) not in announced:
                violations += stop_rules.check_preemption(state, step)
        elif change.resource == "nodes":
            node_rules.note_existing_cordon(state, change.item)
        state.apply(change)
        chosen_pods.note_closed_node(state, change)
        failed_gpus.note_failures(state, change)
        group_rules.note_budget(state, change)
        data_rules.note_data(state, change)
        machine_rules.note_intents(intents, change, cause)
    ledger = [entry for entry in ledger if not entry.by_owner] + owners.ledger
    return [*violations, *machine_rules.check_ledger(ledger, intents), *data_rules.check_ledger(ledger, state)]


def _take_cause(writes: list[AuditedWrite], change: ObjectChange, before: Json) -> AuditedWrite | None:
    """Pop the write behind the change. An eviction has no version, so it matches the start of a pod's deletion."""
    begins_end = not objects.terminating(before) and (change.deleted or objects.terminating(change.item))
    for write in writes:
        if write.removes:
            matches = begins_end and write.required_uid in (None, objects.uid(before))
        else:
            matches = write.version == objects.version(change.item)
        # The response to a write that changes nothing has the version of someone's earlier change.
        if matches and write.sent_at <= change.seen_at:
            writes.remove(write)
            return write
    return None
