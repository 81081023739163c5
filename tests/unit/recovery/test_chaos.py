"""Tests that the plan of a chaos run is repeatable, and that each of its checks can fail."""

import json
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.chaos import findings, leftovers
from benchmarks.chaos.chosen_moves import evictions_of_chosen_pods
from benchmarks.chaos.operators import GROUP_WORKFLOWS, NODE_WORKFLOWS
from benchmarks.chaos.outcomes import OperationOutcome
from benchmarks.chaos.plan import (
    OPERATION_WEIGHTS,
    TRIAL,
    EarlyStop,
    KillProcess,
    KillTarget,
    LoseDatabase,
    PlannedOperation,
    build_plan,
)
from benchmarks.chaos.report import describe_seed
from benchmarks.chaos.run import ChaosResult
from benchmarks.chaos.scenario import AUTOSCALED, CACHE_PATH, DATA_PATH
from drover.lab.clouds.models import FakeMachine, FakePool, LedgerAction, LedgerEntry
from drover.lab.invariants.evidence import AuditedWrite, Violation
from drover.model.alerts.alert import Alert
from drover.model.common import marks
from drover.model.common.enums import Cloud
from drover.model.groups.trial import TrialRequest
from tests.support.planted.history import FakeHistory
from tests.support.planted.scenarios import claim_chosen


def node(name="gpu-0", spec=None, labels=None, **marked):
    annotations = {f"gpu-drover.io/{key}": json.dumps(value) for key, value in marked.items()}
    return {"metadata": {"name": name, "uid": name, "annotations": annotations, "labels": labels}, "spec": spec or {}}


def pool(name, *nodes):
    made = FakePool(name=name, zones=[], offers=[])
    for serial, node_name in enumerate(nodes):
        made.machines[serial] = FakeMachine(
            serial=serial, number=serial, pool=made, zones=[], offer=None, name=node_name
        )
    return made


def test_a_seed_gives_the_same_plan_each_time_and_includes_everything_requested():
    steps = build_plan(7, 2000, 200)
    assert steps == build_plan(7, 2000, 200) != build_plan(8, 2000, 200)
    operations = [step for step in steps if isinstance(step, PlannedOperation)]
    assert [operation.number for operation in operations] == list(range(2000))
    kinds = {operation.kind for operation in operations}
    assert kinds == {*OPERATION_WEIGHTS, TRIAL} >= {*NODE_WORKFLOWS, *GROUP_WORKFLOWS}
    trials = [operation for operation in operations if operation.kind == TRIAL]
    assert {TrialRequest.parse(trial.fields).account for trial in trials} == set(Cloud)
    assert {trial.ending for trial in trials} == {None, *EarlyStop}
    assert {operation.ending for operation in operations} == {None, *EarlyStop}
    assert sum(isinstance(step, LoseDatabase) for step in steps) == 1
    kills = Counter(step.target for step in steps if isinstance(step, KillProcess))
    assert (kills.total(), set(kills)) == (200, set(KillTarget))


@pytest.mark.parametrize(
    ("kind", "by", "run_id", "ending", "asked"),
    [
        ("drain", "DrainNode", "1", "done", True),
        ("drain", "DrainNode", "alert-1", "DrainBlocked", True),
        ("drain", "DrainNode", "1", "Cancelled", False),
        ("drain", "RebootNode", "1", "done", False),
        ("pause", "PauseNode", "1", "ClusterUnreachable", False),
    ],
)
def test_a_hold_may_stay_only_if_it_was_asked_for(kind, by, run_id, ending, asked):
    held = node(holds=[{"kind": kind, "operation": {"type": by, "workflow_id": "it", "run_id": run_id}}])
    assert any(leftovers.unexpected_holds([held], {"it": ending})) != asked


def test_any_mark_that_keeps_a_node_from_its_work_is_left_over():
    assert list(leftovers.node_leftovers([node(history=[])])) == []
    spec = {"unschedulable": True, "taints": [{"key": marks.OUTGOING_TAINT}]}
    assert len(list(leftovers.node_leftovers([node(spec=spec, labels={marks.STAGE: "recalled"}, holds=[])]))) == 4


def test_a_mark_on_an_owners_object_and_a_machine_that_is_off_are_left_over():
    deployment = node("train", releasing="uid") | {"kind": "MachineDeployment"}
    assert list(leftovers.owner_leftovers([node(), deployment])) == [
        f"annotation {marks.RELEASING} is left on MachineDeployment train"
    ]
    machines = pool("metal", "off", "silent", "well").machines.values()
    for machine in machines:
        machine.up = machine.name != "off"
    well = node("well") | {"status": {"conditions": [{"type": "Ready", "status": "True"}]}}
    assert list(leftovers.bare_metal_leftovers(machines, [node("silent"), well])) == [
        "machine off is left powered off",
        "machine silent is left with no Ready Node",
    ]


def test_an_accepted_alert_must_reach_its_node():
    alerted = node(alerts={"seen": [{"key": Alert(id="first").key}]})
    [lost] = leftovers.lost_alerts([alerted], {"first": "gpu-0", "second": "gpu-0", "third": "released"})
    assert "second" in lost


def test_a_trials_group_is_left_over_even_without_a_machine():
    groups = [{"metadata": {"name": "ml"}, "status": {"pool": {"name": "ml"}, "trial": {"run_id": "1"}}}]
    assert list(leftovers.machine_leftovers([pool("ml")], groups, [], {})) == ["its trial is left on group ml"]


def test_machines_nodes_and_sizes_must_agree():
    groups = [{"metadata": {"name": "ml"}, "status": {"pool": {"name": "ml-2"}}}]
    assert list(leftovers.machine_leftovers([pool("ml-2", "gpu-0")], groups, [node()], {"ml": 1})) == []
    pools = [pool("ml-2", "gpu-0", "gpu-1"), pool("ml-1", "gpu-2")]
    assert list(leftovers.machine_leftovers(pools, groups, [node(), node("gpu-2"), node("gpu-3")], {"ml": 1})) == [
        "pool ml-2 has 2 machines or requests, and not 1",
        "pool ml-1 is left, with 1 machines",
        "machine gpu-1 is left with no Node",
        "Node gpu-3 is left with no machine",
    ]


@pytest.mark.parametrize(
    ("word", "may_give_up", "explained"),
    [
        ("DrainBlocked", False, True),
        ("OperationFailed", True, False),
        ("Forbidden", True, False),
        ("HTTP 500", True, False),
        ("ClusterUnreachable", True, True),
        ("ClusterUnreachable", False, False),
    ],
)
def test_a_failure_must_have_a_code_that_the_run_explains(word, may_give_up, explained):
    assert any(findings.unexplained_failures("drain", OperationOutcome(word), may_give_up=may_give_up)) != explained


@pytest.mark.parametrize(
    ("outcome", "explained"),
    [
        (OperationOutcome("LocalData", f"It holds hostPath {DATA_PATH}."), True),
        (OperationOutcome("DrainBlocked", f"LocalData: It holds hostPath {DATA_PATH}."), True),
        (OperationOutcome("LocalData", "It holds volume claim data-store-0."), False),
        (OperationOutcome("DrainBlocked", f"LocalData: It holds {DATA_PATH} and {CACHE_PATH}."), False),
    ],
)
def test_only_the_fleets_real_data_explains_a_refusal_for_local_data(outcome, explained):
    assert any(findings.unexplained_failures("release", outcome)) != explained


def test_an_activity_that_crashed_is_found_in_the_log():
    crashed = {"event": "Completing activity as failed ({'attempt': 1})", "exception": "Traceback\nKeyError: 'gpu-0'"}
    lines = [*map(json.dumps, ({"event": "pod evicted"}, crashed)), '{"cut off by a kill']
    assert list(findings.unexpected_tracebacks("a.log", lines, [])) == [
        "traceback in a.log: Completing activity as failed: KeyError: 'gpu-0'"
    ]


@pytest.mark.parametrize(
    ("error", "thawed_at", "found"),
    [
        ("[TMPRL1101] Potential deadlock", 99.9, False),
        ("[TMPRL1101] Potential deadlock", 98, True),
        ("KeyError", 99.9, True),
    ],
)
def test_a_workflow_that_stalls_is_found_unless_its_worker_was_frozen(error, thawed_at, found):
    entry = {"event": "Failed", "timestamp": "1970-01-01T00:01:40Z", "exception": f"Traceback\n{error}"}
    assert any(findings.unexpected_tracebacks("a.log", [json.dumps(entry)], [thawed_at])) == found


@pytest.mark.parametrize(
    ("invariant", "deed", "known"),
    [
        ("I4", LedgerEntry(LedgerAction.REBOOT, "ml", at=101), True),
        ("I4", LedgerEntry(LedgerAction.REBOOT, "ml", at=99), False),
        ("I4", AuditedWrite("create", "nodeclaims", sent_at=100.5), True),
        ("I4", AuditedWrite("create", "nodeclaims", sent_at=110), False),
        ("I4", LedgerEntry(LedgerAction.REBOOT, "ml", at=110), False),
        ("I4", LedgerEntry(LedgerAction.RELEASE, "ml", at=101), False),
        ("I1", AuditedWrite("create", "pods", "eviction", sent_at=101), True),
        ("I1", AuditedWrite("create", "pods", "eviction", sent_at=101.5), False),
        ("I1", AuditedWrite("delete", "pods", sent_at=101), False),
        ("I8", AuditedWrite("create", "pods", "eviction", sent_at=101), False),
        ("I3", None, False),
    ],
)
def test_only_a_call_from_a_worker_that_was_just_unfrozen_is_attributed_to_the_freeze(invariant, deed, known):
    assert findings.known_limit(Violation(invariant, "", deed), [100]) == (findings.KnownLimit.THAW if known else None)


def test_memory_may_rise_during_warm_up_but_must_then_level_off():
    assert list(findings.memory_growth([min(100 + 10 * at, 300) * 10**6 for at in range(200)])) == []
    assert list(findings.memory_growth([(300 + at) * 10**6 for at in range(200)])) == [
        "memory: the lasting worker grew from 374 MB to 474 MB"
    ]


def test_a_seed_that_fails_says_how_to_repeat_it_and_where_its_logs_are():
    said = "\n".join(describe_seed(3, ChaosResult(Path("/logs"), ["I6: two at once"]), "make chaos ARGS=..."))
    assert all(words in said for words in ("Seed 3 FAILED", "I6: two at once", "make chaos ARGS=...", "/logs"))


@pytest.mark.parametrize(
    ("workflow", "app", "chosen", "counted"),
    [
        ("AssistDrain", AUTOSCALED, "old", {"AssistDrain": 1}),
        ("DefragNode", "llm", "old", {"DefragNode": 1}),
        ("DefragNode", AUTOSCALED, "old", {"consolidation": 1}),
        ("DefragNode", "llm", "left to another tool", {}),
    ],
)
def test_only_drovers_own_evictions_of_chosen_pods_count_as_moves(workflow, app, chosen, counted):
    history = FakeHistory()
    for name in ("old", "left to another tool"):
        history.pod(name, labels={"app": app})
    claim_chosen(history, chosen, workflow=workflow)
    history.evict("old")
    for name in ("old", "left to another tool"):
        history.remove(name)
    assert evictions_of_chosen_pods(history.changes, history.writes) == counted
