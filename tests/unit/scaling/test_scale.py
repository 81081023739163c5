"""Tests which machines a scale-up requests next, and which machines a scale-down releases."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.hardware import Gpu
from drover.model.clouds.pools import CloudErrorKind, Machine, MachineState, Pool, PoolState, ProvisionFailure
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.enums import Stage
from drover.model.common.errors import Code
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupRef
from drover.model.nodes.record import NodeRecord, Recall
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from drover.model.scaling.results import Victim
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scaling.scale_down import scale_down_candidates
from drover.plan.scaling.scale_up import (
    ScaleUpAction,
    StockRetryPolicy,
    decide_next_action,
    is_usable,
    untried_places,
    update_progress,
)
from tests.support.fakes.fleet import GPU, OPERATION, node, workload_with_pods

H100 = Gpu(vendor="nvidia", model="H100", count=8)
GROUP = Group(name="g", uid="g", spec=GroupSpec())
NOW = datetime(2026, 1, 1, tzinfo=UTC)
ZONES = StockRetryPolicy(["a", "b"], keeps_trying=True, pause=30)
UNDER_REPAIR = NodeRecord(stage=Stage.REPAIRING, recall=Recall(operation=OPERATION, since=NOW, stage_since=NOW))


def member(name, **fields):
    return node(name, labels={marks.GROUP: "g"}, provider_id=f"Cloud://{name}", **fields)


def pool(*names, unfilled=0, failures=(), **fields):
    machines = [Machine(name, name, f"cloud://{name}", MachineState.RUNNING, **fields) for name in names]
    return Pool(name="g", state=PoolState.READY, size=len(names) + unfilled, machines=machines, failures=list(failures))


def no_stock(place=""):
    return ProvisionFailure(CloudErrorKind.OUT_OF_STOCK, "None left", place=place)


def test_each_zone_is_tried_and_the_last_request_stands_until_all_are_tried_again():
    growth = ScaleUpProgress()
    assert decide_next_action(growth, pool(unfilled=2, failures=[no_stock("a")]), 2, ZONES, 0) is ScaleUpAction.WITHDRAW
    assert (decide_next_action(growth, pool(), 2, ZONES, 1), untried_places(growth, ZONES)) == (
        ScaleUpAction.BUY,
        ["b"],
    )
    stuck = pool(unfilled=2, failures=[no_stock("b")])
    assert [decide_next_action(growth, stuck, 2, ZONES, now) for now in (2, 31, 32)] == [
        ScaleUpAction.WAIT,
        ScaleUpAction.WAIT,
        ScaleUpAction.WITHDRAW,
    ]
    assert (decide_next_action(growth, pool(), 2, ZONES, 33), untried_places(growth, ZONES)) == (
        ScaleUpAction.BUY,
        ["a", "b"],
    )


def test_a_cloud_that_chooses_zones_and_retries_by_itself_is_not_interfered_with():
    growth, market = ScaleUpProgress(), StockRetryPolicy([], keeps_trying=True, pause=30)
    assert {
        decide_next_action(growth, pool(unfilled=1, failures=[no_stock()]), 1, market, now) for now in (0, 999)
    } == {ScaleUpAction.WAIT}


def test_a_withdrawal_of_several_calls_is_completed_and_the_request_repeated_after_a_pause():
    growth, market = ScaleUpProgress(), StockRetryPolicy([], keeps_trying=False, pause=30)
    assert decide_next_action(growth, pool(unfilled=1, failures=[no_stock()]), 1, market, 0) is ScaleUpAction.WITHDRAW
    assert decide_next_action(growth, pool(unfilled=1), 1, market, 1) is ScaleUpAction.WITHDRAW
    assert [decide_next_action(growth, pool(), 1, market, now) for now in (2, 30)] == [
        ScaleUpAction.WAIT,
        ScaleUpAction.BUY,
    ]


@given(
    st.lists(st.tuples(st.integers(0, 4), st.integers(0, 3), st.sampled_from([None, *CloudErrorKind]))),
    st.integers(0, 5),
)
def test_nothing_is_provisioned_past_the_target_or_after_a_final_failure(readings, target):
    growth, final = ScaleUpProgress(), False
    for now, (machines, unfilled, outcome) in enumerate(readings):
        seen = pool(
            *map(str, range(machines)), unfilled=unfilled, failures=[ProvisionFailure(outcome, "No")] if outcome else []
        )
        final |= bool(unfilled) and outcome not in (None, CloudErrorKind.RETRY, CloudErrorKind.OUT_OF_STOCK)
        move = decide_next_action(growth, seen, target, ZONES, now * 20)
        assert move is not ScaleUpAction.BUY or (seen.size < target and not final)
        assert (move is ScaleUpAction.WITHDRAW) >= bool(unfilled and (final or seen.size > target))
        assert move is not ScaleUpAction.WITHDRAW or unfilled


def stock_of(nodes, size, *, one_more=False):
    target = GroupTarget(operation=OPERATION, group=GroupRef(name="g"))
    round, growth = ScaleUpInput(target=target, size=size, deadline=NOW, one_more=one_more), ScaleUpProgress()
    update_progress(round, growth, pool("old"), Fleet(nodes).nodes_by_provider_id(), H100)
    update_progress(round, growth, pool("old", "new"), Fleet(nodes).nodes_by_provider_id(), H100)
    return growth.done, growth.enough


def test_a_node_under_repair_is_not_waited_for_and_counts_only_for_a_surge():
    sick = member("old", ready=False, record=UNDER_REPAIR)
    assert stock_of([sick], 2) == (False, False)
    assert stock_of([sick, member("new")], 2) == (True, False)
    assert stock_of([sick, member("new")], 2, one_more=True) == (True, True)
    assert stock_of([member("old", ready=False), member("new")], 2) == (False, False)


@pytest.mark.parametrize(
    ("resources", "usable"),
    [({GPU: 8}, True), ({GPU: 7}, False), ({}, False), ({GPU: 32}, True), ({"nvidia.com/mig-1g.10gb": 56}, True)],
)
def test_a_node_is_usable_with_all_its_gpus_however_it_slices_them(resources, usable):
    assert is_usable(replace(member("n"), capacity=resources, allocatable=resources), H100) is usable


def picked(objects, machines, group=GROUP):
    found = list(scale_down_candidates(Fleet([group, *objects]), group, machines, PlanInputs(node=""), ()))
    return [choice.machine for choice in found if isinstance(choice, Victim)], [
        choice for choice in found if not isinstance(choice, Victim)
    ]


@given(st.lists(st.tuples(st.integers(0, 8), st.sampled_from(["fine", "fine", "protected", "repair"])), max_size=7))
def test_a_scale_down_candidate_is_never_protected_or_under_repair_and_its_pods_fit_elsewhere(shapes):
    records = {"fine": NodeRecord(), "protected": NodeRecord(protected=True), "repair": UNDER_REPAIR}
    used = {f"n{at}": gpus for at, (gpus, _) in enumerate(shapes)}
    nodes = [
        member(f"n{at}", record=records[state], cordoned=state == "repair") for at, (_, state) in enumerate(shapes)
    ]
    work = [
        resource
        for name, gpus in used.items()
        if gpus
        for resource in workload_with_pods("Deployment", f"on-{name}", [name], gpus=gpus)
    ]
    going, kept = picked([*nodes, *work], pool(*used))
    assert len(going) + len(kept) == len(nodes)
    assert all(candidate.record == NodeRecord() for candidate in nodes if candidate.name in going)
    assert [used[name] for name in going] == sorted(used[name] for name in going)
    free = sum(
        8 - used[candidate.name] for candidate in nodes if candidate.name not in going and not candidate.cordoned
    )
    assert sum(used[name] for name in going) <= free


def test_a_machine_with_no_node_is_released_first_unless_an_unmatched_node_may_be_its_own():
    assert picked([member("a")], pool("a", "lost"))[0] == ["lost", "a"]
    adopted = replace(GROUP, spec=GroupSpec(adopt="g"))
    for going, [kept] in (picked([], pool("lost"), adopted), picked([], pool("lost", has_reliable_provider_id=False))):
        assert (going, kept.code) == ([], Code.NO_MACHINE)


@pytest.mark.parametrize("key", ["node.cloudprovider.kubernetes.io/uninitialized", "node.cilium.io/agent-not-ready"])
def test_a_node_is_not_usable_while_it_is_being_set_up(key):
    assert not is_usable(node("new", taints=[{"key": key, "effect": "NoSchedule"}]), None)
