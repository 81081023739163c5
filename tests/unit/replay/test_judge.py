"""Tests how a trace replay is judged.

A node's story has one word for each second: b means broken, c cordoned, w running work, and o returned by an override.
"""

from math import inf

import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.replay.evaluation import (
    DisruptiveAction,
    ObservedNodeState,
    PlayedFault,
    disruptive_actions,
    why_not_handled,
    wrong_actions,
)
from benchmarks.replay.trace import FaultType, TraceFault
from drover.lab.clouds.models import LedgerAction, LedgerEntry
from drover.lab.invariants.evidence import AuditedWrite
from drover.model.common import marks


def seen(story):
    return [
        ObservedNodeState(at=at, broken="b" in word, cordoned="c" in word, busy="w" in word, overridden="o" in word)
        for at, word in enumerate(story.split())
    ]


def fault_in(story, days=1, after=0):
    """Return the first fault that starts after that second."""
    began = next(state.at for state in seen(story) if state.broken and state.at > after)
    ended = next(state.at for state in seen(story) if state.at > began and not state.broken)
    fault = TraceFault(node="n", type=FaultType(), start=0, end=days, start_turn=0, end_turn=1, after=inf)
    return PlayedFault(fault, began - 0.1, ended - 0.1)


@pytest.mark.parametrize(
    ("story", "days", "why"),
    [
        ("w bw bcw bc c -", 1, ""),
        ("c bc c -", 1, ""),
        ("w bw w", 1, "its node was never cordoned"),
        ("w bw w cw c -", 1, "its node was not cordoned while it lasted"),
        ("w bw bcw cw c -", 1, "work was still on its node when it ended"),
        ("w bw bc bcw cw c -", 1, "work was still on its node when it ended"),
        ("w bw bc b bc c -", 1, "its node was returned while broken"),
        ("w bw bc c", 1, "its node never came back"),
        ("w bw bc c o", 1, "its node came back by an override"),
        ("w bw w cw c -", 0, ""),
        ("w bw w cw w", 0, "its node was never drained"),
        ("w bw w bw bc c -", 0, "its node was not cordoned until its next fault"),
    ],
)
def test_a_fault_is_handled_if_its_node_is_drained_kept_out_and_returned(story, days, why):
    assert why_not_handled(fault_in(story, days), seen(story)) == why


def test_each_fault_of_a_node_is_judged_by_itself():
    story = "- b bc c - b -"
    assert why_not_handled(fault_in(story), seen(story)) == ""
    assert why_not_handled(fault_in(story, after=4), seen(story)) == "its node was never cordoned"


def test_a_node_may_be_touched_only_from_its_fault_until_its_return():
    story = "- b bc c - c"
    touches = [DisruptiveAction(at, "n", f"touch at {at}") for at in (0.5, 1.5, 3.5, 4.5)] + [
        DisruptiveAction(2, "other", "another node")
    ]
    wrong = wrong_actions([fault_in(story)], {"n": seen(story)}, touches)
    assert [problem.partition(",")[0] for problem in wrong] == [
        "touch at 0.5",
        "touch at 4.5",
        "another node",
        "n was cordoned",
    ]


@given(st.lists(st.sampled_from(["bc", "bcw", "b", "bw"]), max_size=8))
def test_no_return_of_a_broken_node_goes_unnoticed(middle):
    story = " ".join(["w bw bc", *middle, "bc c -"])
    was_returned = any("c" not in word for word in middle)
    assert bool(why_not_handled(fault_in(story), seen(story))) == was_returned
    assert ("n was returned while broken" in wrong_actions([fault_in(story)], {"n": seen(story)}, [])) == was_returned


@pytest.mark.parametrize(
    ("write", "touched"),
    [
        (AuditedWrite("patch", "nodes", name="n", body={"spec": {"unschedulable": True}}), ["n"]),
        (AuditedWrite("patch", "nodes", name="n", body={"metadata": {"annotations": {marks.CLAIM: "{}"}}}), ["n"]),
        (AuditedWrite("patch", "nodes", name="n", body={"spec": {"taints": [{"key": marks.DRAINING_TAINT}]}}), ["n"]),
        (AuditedWrite("delete", "nodes", name="n"), ["n"]),
        (AuditedWrite("create", "pods", "eviction", "work", "p"), ["host"]),
        (
            AuditedWrite("patch", "pods", "", "work", "p", {"metadata": {"annotations": {marks.DETACHED: "{}"}}}),
            ["host"],
        ),
        (AuditedWrite("create", "pods", "eviction", "work", "p", dry_run=True), []),
        (AuditedWrite("create", "pods", "eviction", "work", "p", status=429), []),
        (AuditedWrite("delete", "pods", "", "gpu-drover", "placeholder"), []),
        (AuditedWrite("patch", "nodes", name="n", body={"spec": {"taints": [{"key": marks.FENCE_PREFIX + "1"}]}}), []),
        (AuditedWrite("patch", "nodes", name="n", body={"metadata": {"annotations": {marks.HOLDS: None}}}), []),
        (AuditedWrite("patch", "nodes", "status", name="n", body={"status": {"conditions": []}}), []),
    ],
)
def test_taking_a_node_or_stopping_its_pods_counts_as_a_disruptive_action(write, touched):
    assert [action.node for action in disruptive_actions([write], [], {"work/p": "host"})] == touched


def test_every_cloud_action_counts_as_disruptive_and_no_fault_justifies_provisioning():
    story = "- b bc c -"
    ledger = [LedgerEntry(LedgerAction.REBOOT, "pool", node=node, at=2) for node in ("n", "other")] + [
        LedgerEntry(LedgerAction.BUY, "pool", at=2)
    ]
    wrong = wrong_actions([fault_in(story)], {"n": seen(story)}, disruptive_actions([], ledger, {}))
    assert [problem.partition(" in ")[0] for problem in wrong] == ["reboot of other", "buy of pool"]
