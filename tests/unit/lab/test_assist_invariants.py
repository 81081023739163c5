"""Tests where I12, and the rules for moves of chosen pods, draw the line between a violation and none."""

import pytest

from benchmarks.chaos.findings import known_limit
from drover.model.common import marks
from tests.support.planted.history import FakeHistory, annotated, expected_violations, operation_mark, owned_by
from tests.support.planted.scenarios import (
    CORDONED,
    UNCORDONED,
    claim_chosen,
    database,
    job_move_history,
    placeholder,
    record_intent,
)

TAINTED = {"spec": {"taints": [{"key": "karpenter.sh/disrupted", "effect": "NoSchedule"}]}}


@pytest.fixture
def history():
    made = FakeHistory()
    database(made)
    placeholder(made)
    return made


@pytest.mark.parametrize(
    ("gaps", "kept"),
    [((300, 300), True), ((300, 301), False), ((601, 600), True), ((601, 300, 301), False)],
    ids=["to the limit", "past it", "after a long pause", "past it after a long pause"],
)
def test_an_eviction_may_be_refused_until_the_limit(history, gaps, kept):
    for gap in (0, *gaps):
        history.now += gap
        history.other_tool_evicts("db-0")
    assert history.broken() == expected_violations(kept, "I12")


@pytest.mark.parametrize("gives_up", [True, False])
def test_a_new_drain_of_the_node_has_a_limit_of_its_own(history, gives_up):
    for _ in range(3):
        history.edit("source", CORDONED)
        history.other_tool_evicts("db-0")
        history.now += 200
        history.edit("source", UNCORDONED if gives_up else {})
        history.now += 200
    assert history.broken() == expected_violations(gives_up, "I12")


@pytest.mark.parametrize(
    ("status", "message"),
    [
        (429, "Cannot evict pod as it would violate the pod's disruption budget."),
        (403, 'admission webhook "evictions.lab.gpu-drover.io" denied the request: no'),
        (500, 'Internal error occurred: failed calling webhook "drain.example.com"'),
    ],
)
def test_a_refusal_that_is_not_drovers_is_not_judged(history, status, message):
    for _ in range(3):
        history.other_tool_evicts("db-0", status, message)
        history.now += 400
    assert history.broken() == []


@pytest.mark.parametrize(
    ("uid", "spare", "kept"), [(None, {}, True), ("db-0", {}, True), ("next", {}, False), (None, CORDONED, False)]
)
def test_a_caller_may_be_told_that_a_pod_has_gone_only_if_it_cannot_mean_the_replacement(history, uid, spare, kept):
    history.now += 10
    history.remove("db-0")
    history.pod("db-0", {"metadata": {"uid": "next"}}, on="spare")
    history.edit("spare", spare)
    history.now += 10
    history.other_tool_evicts("db-0", 404, uid=uid)
    assert history.broken() == expected_violations(kept, "I12")


@pytest.mark.parametrize(
    ("evicted", "uid", "node", "kept"),
    [
        ("db-0", None, {}, True),
        ("db-0", "an earlier pod", {}, False),
        ("neighbour", None, {}, False),
        ("neighbour", None, CORDONED, True),
        ("neighbour", None, TAINTED, True),
        ("elsewhere", None, CORDONED, False),
    ],
)
def test_an_assisted_drain_needs_no_slot_for_what_another_tool_is_evicting(history, evicted, uid, node, kept):
    history.pod("neighbour", owned_by("StatefulSet", "db"))
    history.pod("elsewhere", on="spare")
    history.edit("source", node)
    history.other_tool_evicts(evicted, uid=uid)
    claim_chosen(history, "db-0")
    history.evict("db-0")
    assert history.broken() == expected_violations(kept, "I6")


def test_one_rank_that_another_tool_is_evicting_lets_an_assisted_drain_move_the_job():
    def assist(made):
        made.other_tool_evicts("rank-0")
        claim_chosen(made, "rank-0")

    assert job_move_history(claim=False, before_stop=assist).broken() == []


def test_an_assisted_drain_must_still_reserve_capacity_and_may_not_reboot(history):
    history.remove("room")
    history.other_tool_evicts("db-0")
    claim_chosen(history, "db-0")
    history.evict("db-0")
    record_intent(history, "reboot")
    assert history.broken() == ["I1", "I6"]


@pytest.mark.parametrize("has_slot", [True, False])
def test_a_defragmentation_needs_a_slot(history, has_slot):
    claim_chosen(history, "db-0", workflow="DefragGroup")
    if not has_slot:
        history.remove("budget")
    history.evict("db-0")
    assert history.broken() == expected_violations(has_slot, "I6")


def test_another_operation_may_hold_a_node_whose_chosen_pods_are_moving(history):
    claim_chosen(history, "db-0")
    history.drover_edits("source", CORDONED, annotated({marks.HOLDS: [operation_mark("pause")]}))
    assert history.broken() == []


@pytest.mark.parametrize(("ago", "raced"), [(1, True), (3, False)])
def test_a_stop_after_another_tool_took_the_placeholder_is_a_violation_which_says_if_it_was_a_race(history, ago, raced):
    history.claim()
    history.remove("room")
    history.now += ago
    history.evict("db-0")
    [violation] = history.violations()
    assert (violation.invariant, bool(known_limit(violation, []))) == ("I1", raced)
