"""Tests the checker's rules for machines, node budgets and group kinds on valid and violating histories."""

import pytest

from drover.lab.clouds.models import LedgerAction
from drover.lab.invariants.leftovers import find_leftovers
from drover.model.common import marks
from tests.support.planted.history import FakeHistory, annotated, expected_violations, operation_mark
from tests.support.planted.scenarios import end_resize, group, record_intent, record_provision_intent, start_resize

either_way = pytest.mark.parametrize("kept", [True, False])


@pytest.fixture
def history():
    history = FakeHistory()
    history.claim("evict")
    return history


@either_way
def test_a_protected_node_is_never_committed_to_release_or_released(history, kept):
    history.drover_edits("source", annotated({marks.PROTECTION: "true"}))
    history.drover_edits("source", annotated({marks.PROTECTION: None if kept else "true"}))
    record_intent(history, "release")
    history.record_cloud_action(LedgerAction.RELEASE)
    history.edit("source", annotated({marks.PROTECTION: None, marks.INTENT: None}))  # too late to excuse it
    assert history.broken() == expected_violations(kept, "I3") * 2


def test_protect_must_not_succeed_after_the_commit(history):
    record_intent(history, "release")
    history.drover_edits("source", annotated({marks.PROTECTION: "true"}))
    assert history.broken() == ["I3"]


@either_way
def test_each_reboot_needs_an_intent_of_its_own(history, kept):
    record_intent(history, "reboot")
    record_intent(history, "reboot", "another" if kept else "t")
    history.record_cloud_action(LedgerAction.REBOOT)
    history.record_cloud_action(LedgerAction.REBOOT)
    assert history.broken() == expected_violations(kept, "I4")


def test_an_intent_that_is_recorded_after_the_call_does_not_count(history):
    history.record_cloud_action(LedgerAction.REBOOT)
    record_intent(history, "reboot")
    assert history.broken() == ["I4"]


def test_a_machine_that_was_not_named_must_not_be_ended(history):
    history.record_cloud_action(LedgerAction.RELEASE)
    history.record_cloud_action(LedgerAction.CLOUD_SCALE_IN)
    assert history.broken() == ["I4", "I4"]


@either_way
def test_a_pool_must_not_scale_up_past_its_target(history, kept):
    start_resize(history, 4)
    record_provision_intent(history, 4)
    for size in (3, 4) if kept else (3, 4, 5):
        history.record_cloud_action(LedgerAction.BUY, size=size)
    assert history.broken() == expected_violations(kept, "I4")


@pytest.mark.parametrize(("target", "kept"), [(2, True), (1, False), (None, False)])
def test_the_machines_that_come_with_a_new_pool_need_its_groups_target(history, target, kept):
    if target:
        start_resize(history, target)
    history.record_cloud_action(LedgerAction.BUY, size=2, came_with_pool=True)
    assert history.broken() == expected_violations(kept, "I4")


def test_each_of_fifty_node_requests_with_no_target_is_caught(history):
    for size in range(1, 51):
        history.record_cloud_action(LedgerAction.BUY, size=size)
    assert history.broken() == ["I4"] * 50


@pytest.mark.parametrize("newer_target", [None, 2])
def test_a_pool_must_not_scale_up_to_an_old_target(history, newer_target):
    start_resize(history, 8)
    record_provision_intent(history, 8)
    end_resize(history)
    if newer_target:
        history.drover_edits("g", {"status": {"sizing": {**operation_mark("two"), "target": newer_target}}})
        record_provision_intent(history, newer_target, "newer", "two")
    history.record_cloud_action(LedgerAction.BUY, size=8)
    assert history.broken() == ["I4"]


@either_way
def test_a_request_may_be_filled_late_but_not_after_its_target_has_ended(history, kept):
    start_resize(history, 1)
    record_provision_intent(history, 1)
    asked = history.now
    history.now += 5
    history.drover_edits("g", {"status": {"intent": None}})
    if not kept:
        end_resize(history)
    history.record_cloud_action(LedgerAction.BUY, size=1, requested_at=asked)
    assert history.broken() == expected_violations(kept, "I4")


@pytest.mark.parametrize(("stated", "kept"), [(None, True), (2, True), (1, False), ("100%", True), ("50%", False)])
def test_slots_are_judged_by_the_groups_manifest_and_not_only_by_the_limit_that_drover_wrote(history, stated, kept):
    history.add(group(spec={"budget": {"maxDisrupted": stated}}))
    history.edit("budget", {"metadata": {"labels": {marks.BUDGET_OF: "g"}}})
    history.drover_edits("budget", {"data": history.slots("one", "two", limit=2)["data"]})
    assert history.broken() == expected_violations(kept, "I6")


def test_a_record_is_judged_when_it_is_created():
    history = FakeHistory()
    history.drover_adds(history.slots("one", "two"))
    assert history.broken() == ["I6"]


@either_way
def test_no_pod_is_stopped_and_no_machine_touched_without_a_slot(history, kept):
    history.edit("budget", history.slots("one" if kept else "another"))
    history.pod("work")
    history.evict("work")
    record_intent(history, "reboot")
    assert history.broken() == expected_violations(kept, "I6") * 2


@either_way
def test_no_slot_is_given_past_the_limit(history, kept):
    history.drover_edits("budget", history.slots("one", "two", limit=2 if kept else 1))
    assert history.broken() == expected_violations(kept, "I6")


@either_way
def test_a_monitoring_only_node_and_its_pods_are_never_touched(history, kept):
    history.add(
        group(spec={"kind": "monitoring-only", "nodeSelector": {marks.HOSTNAME: "spare" if kept else "source"}})
    )
    history.pod("work")
    history.evict("work")
    history.drover_edits("source", annotated({"any": "thing"}))
    assert history.broken() == expected_violations(kept, "I8") * 2


def test_a_slot_a_resize_lock_and_an_intent_must_not_be_left_behind(history):
    node = {
        "metadata": {"name": "n", "annotations": {marks.INTENT: "{}"}},
        "spec": {"taints": [marks.OUT_OF_SERVICE_TAINT]},
    }
    left = {
        "configmaps": history.slots("one"),
        "nodegroups": group(status={"sizing": operation_mark("one")}),
        "nodes": node,
    }
    assert [len(find_leftovers({resource: [item]})) for resource, item in left.items()] == [1, 1, 2]
