"""I5, I6 and I8: stages, claims, slots, and what is not Drover's to change."""

from drover.lab.kube import objects
from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated
from tests.support.planted.scenarios import (
    DETACHED,
    IN_REPLICA_SET,
    fail_gpu,
    group,
    job_move_history,
    record_intent,
    stage,
)


@plants("I5", "which is not the next stage")
def a_stage_is_skipped(history):
    history.drover_edits("source", stage("repairing"))


@plants("I5", "with no undo on record")
def a_recalled_node_goes_straight_back(history):
    history.edit("source", stage("recalled"))
    history.drover_edits("source", stage(None))


def _return_to_production(history, *patches):
    history.edit("source", stage("repairing"), *patches)
    history.drover_edits("source", stage(None))


@plants("I5", "with no override on record, though it was not Ready")
def an_unready_node_returns(history):
    _return_to_production(history, {"status": {"conditions": []}})


@plants("I5", "though its GpuHealthy was Failed")
def a_node_returns_with_a_failed_check(history):
    conditions = [{"type": "Ready", "status": "True"}, {"type": "GpuHealthy", "reason": "Failed"}]
    _return_to_production(history, {"status": {"conditions": conditions}})


@plants("I5", "though it offered 8 of 9")
def a_node_returns_with_too_few_gpus(history):
    _return_to_production(history, annotated({marks.RECALL: {"gpus": {objects.GPU: 9}}}))


@plants("I5", "though it still had the fault xid-79")
def a_node_returns_with_a_fault_that_its_checks_missed(history):
    fail_gpu(history, "xid-79")
    _return_to_production(history)


@plants("I6", "passed from run one straight to run two")
def a_claim_is_taken_over(history):
    history.claim(run="one")
    history.claim(run="two")


@plants("I6", "detached work/old without the claim on source")
def a_pod_is_detached_by_another_operation(history):
    history.pod("old", IN_REPLICA_SET)
    history.claim(run="two")
    history.drover_edits("old", DETACHED)


@plants("I6", "gave out 2 slots of 1")
def too_many_slots_are_given(history):
    history.drover_adds(history.slots("one", "two"))


@plants("I6", "work/victim was disrupted without a slot")
@plants("I6", "the reboot of source was sent without a slot")
def a_node_is_disrupted_without_a_slot(history):
    history.pod("victim")
    history.claim("evict")
    history.remove("budget")
    history.evict("victim")
    record_intent(history, "reboot")


@plants("I6", "job was stopped without a slot")
def a_job_is_moved_without_a_slot(_history):
    history = job_move_history()
    history.changes = [change for change in history.changes if objects.name(change.item) != "budget"]
    return history


@plants("I6", "was sent by an operation that did not have its claim")
def a_reboot_is_sent_without_a_claim(history):
    record_intent(history, "reboot")


@plants("I8", "someone else's cordon on source was lifted")
def a_cordon_is_lifted(history):
    history.edit("source", {"spec": {"unschedulable": True}})
    history.drover_edits("source", {"spec": {"unschedulable": None}})


@plants("I8", "was left schedulable with a hold on it")
def a_held_node_is_not_cordoned(history):
    history.drover_edits("source", annotated({marks.HOLDS: [{"kind": "pause"}]}))


@plants("I8", "someone else's taint theirs on source was removed")
def a_taint_is_removed(history):
    history.edit("source", {"spec": {"taints": [{"key": "theirs"}]}})
    history.drover_edits("source", {"spec": {"taints": []}})


@plants("I8", "Drover changed source, which is monitoring-only")
@plants("I8", "work/victim was disrupted on source, which is monitoring-only")
def a_monitored_node_is_drained(history):
    history.add(group(spec={"kind": "monitoring-only", "nodeSelector": {marks.HOSTNAME: "source"}}))
    history.pod("victim")
    history.claim("evict")
    history.evict("victim")


@plants("I6", "gave out 3 slots of 1")
def a_slot_is_given_beside_those_that_a_rebuilt_budget_presumes(history):
    budget = history.slots("one", "two", "three")
    budget["data"]["slots"] = budget["data"]["slots"].replace('"node"', '"presumed": true, "node"', 2)
    history.drover_adds(budget)
