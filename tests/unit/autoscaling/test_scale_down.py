"""Tests which idle nodes the autoscaler releases."""

from dataclasses import replace

import pytest

from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.budgets.rules import BudgetRules
from drover.model.clouds.pools import machine_key
from drover.model.cluster.objects import OwnerRef, VolumeAttachment
from drover.model.common import marks
from drover.model.groups.status import Deletion, Hibernation, ResizeLock, RolloutRecord
from drover.model.nodes.record import Claim, Hold, NodeRecord, NodeRef, Surge
from drover.plan.autoscaling.scale_down import IdlePlanInputs, plan_idle_nodes
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.nodes.preconditions import not_idle_blocker
from tests.support.fakes.fleet import OPERATION
from tests.support.fakes.groups import (
    NOW,
    at,
    fleet_of,
    group,
    member,
    pending,
    plan_scale_up,
    purchase,
    running,
    with_autoscaler,
)

G = group()
ROOMY = BudgetRules(max_disrupted="100%", max_out_of_service="100%")
DAEMON = OwnerRef("DaemonSet", "d", "d")
CLAIM = Claim(operation=OPERATION, since=at(0), policy="graceful")


def idle(name="n", seconds=600, record=None, **fields):
    return member(G, name, record=NodeRecord(idle_since=at(-seconds), **record or {}), **fields)


def looked_at(*objects, budget=ROOMY, times=None, **terms):
    fleet = fleet_of(*objects)
    return plan_idle_nodes(
        fleet, autoscaling_scopes(fleet, AutoscalingTimes(**times or {})), IdlePlanInputs(at(0), budget, **terms)
    )


def released(*objects, **terms):
    return [release.node.name for release in looked_at(*objects, **terms).releases]


def test_a_node_is_marked_once_when_it_falls_idle_and_once_when_it_has_work_again():
    fresh = member(G, "n")
    assert looked_at(G, fresh).newly_idle == looked_at(G, fresh, running("n", 0, owner=DAEMON)).newly_idle == [fresh]
    assert looked_at(G, idle(seconds=5)) == looked_at(G, fresh, running("n", 0)) == looked_at(G)
    assert (
        looked_at(G, idle(), running("n", 0)).no_longer_idle
        == looked_at(group(autoscaling=False), idle()).no_longer_idle
        == [idle()]
    )
    assert looked_at(group(cloud="gcp", autoscaling={"owner": "cloud"}), fresh).newly_idle == []


def test_a_node_is_released_after_ten_minutes_or_as_the_settings_or_its_group_say():
    assert (released(G, idle(seconds=599)), released(G, idle())) == ([], ["n"])
    assert released(G, idle(seconds=60), times={"idle_after": "1m"}) == ["n"]
    assert released(group(autoscaling={"idleAfter": "1h"}), idle(), times={"idle_after": "1m"}) == []
    assert released(G, idle(), running("n", finished=True, created=NOW - 30)) == []


def test_an_idle_node_with_local_data_stays_and_a_notification_is_sent():
    finished = running("n", finished=True, created=NOW - 9000, host_paths=["/mnt/results"])
    plan = looked_at(G, idle(), finished)
    assert (plan.releases, [(due.node.name, why.code) for due, why in plan.kept_for_local_data]) == (
        [],
        [("n", "LocalData")],
    )
    assert released(group(cachePaths=["/mnt"]), idle(), finished) == ["n"]


def test_the_group_keeps_its_minimum_and_releases_broken_nodes_first():
    nodes = [idle("a", 700), idle("b", 900), idle("broken", gpus=0)]
    assert released(group(minNodes=1), nodes) == ["broken", "b"]
    assert released(group(minNodes=1), nodes, starting={"a"}) == ["broken"]


@pytest.mark.parametrize(
    "scene",
    [
        [idle(record={"protected": True})],
        [idle(cordoned=True)],
        [idle(cordoned=True, record={"holds": [Hold(kind="pause", operation=OPERATION, since=at(0))]})],
        [idle(record={"claim": CLAIM})],
        [idle(record={"fences": [OPERATION.model_copy(update={"type": "DefragGroup"})]})],
        [idle(keep_marks=marks.SCALE_DOWN_VETOES[:1])],
        [idle(gpus=0, age=900)],
        [idle(), VolumeAttachment(name="a", uid="a", node="n", volume="v")],
        [idle(), running("n", 0, owner=DAEMON, labels={"app.kubernetes.io/name": "gpu-drover"})],
        [idle(), member(G, "x", record=NodeRecord(claim=CLAIM)), running("x")],
        [idle(), member(G, "x", record=NodeRecord(surge=Surge(node=NodeRef(name="n", uid="n"), group="g", at=at(0))))],
        [idle(), group("watched", autoscaling=None, kind="monitoring-only", nodeSelector={marks.HOSTNAME: "n"})],
    ],
)
def test_an_idle_node_that_is_still_needed_stays(scene):
    assert released(G, scene) == []


@pytest.mark.parametrize(
    "status",
    [
        {"hibernation": Hibernation(since=at(0), size=1)},
        {"deletion": Deletion(operation=OPERATION, since=at(0))},
        {"replacement": RolloutRecord(operation=OPERATION)},
        {"sizing": ResizeLock(operation=OPERATION, target=2)},
    ],
    ids=lambda status: next(iter(status)),
)
def test_nothing_is_released_while_another_operation_is_changing_the_group(status):
    assert released(group(status=status), idle()) == []


def test_an_idle_node_waits_for_the_other_nodes_of_its_node_request():
    assert released(with_autoscaler(G, purchases=[purchase(2, machines=[machine_key("cloud://n"), "m"])]), idle()) == []


def test_releases_respect_the_node_budget_and_the_window():
    nodes = [idle(f"n{number}") for number in range(20)]
    assert len(released(G, nodes, budget=BudgetRules())) == 2
    assert len(released(G, nodes, budget=BudgetRules(), starting={"n7"})) == 1
    assert len(released(group(budget={"maxOutOfService": 3}), nodes, member(G, "out", cordoned=True))) == 2
    hour = at(0).hour
    for start, open_ in ((hour, 20), (hour + 2, 0)):
        window = {"start": f"{start % 24}:00", "end": f"{(start + 1) % 24}:00"}
        assert len(released(group(budget={"windows": [window]}), nodes)) == open_


def test_a_failed_release_backs_off_and_does_not_block_the_next_node():
    attempts = [looked_at(G, idle(seconds=600 + 60 * minutes)).releases[0].attempt for minutes in range(1440)]
    assert (attempts[:5], len(set(attempts))) == ([0, 1, 2, 2, 3], 29)
    assert released(G, idle("a"), idle("b"), budget=BudgetRules(), tried={("a", 0)}) == ["b"]


def test_a_node_is_kept_for_a_pod_that_fits_it_until_the_scheduler_has_clearly_rejected_the_pod():
    [old], [new] = pending(created=NOW - 700), pending(name="new")
    for scene, pod, futile in [
        (G, old, {"g": {old.uid}}),
        (G, new, {}),
        (with_autoscaler(G, arrived_at=at(-5)), old, {}),
    ]:
        plan = looked_at(scene, idle(), counted_on={"n": [pod]})
        assert (plan.releases, plan.futile) == ([], futile)


def test_the_release_of_an_idle_node_names_any_pods_that_it_finds_there():
    node, pod = idle(), running("n", name="worker")
    assert not_idle_blocker(fleet_of(node), node) is None
    assert "ns/worker-0" in not_idle_blocker(fleet_of(node, pod), node).cause
    refusal = not_idle_blocker(fleet_of(node, replace(pod, labels={"app.kubernetes.io/name": "temporal"})), node)
    assert (refusal.code, refusal.pod) == ("WorkerStranded", "ns/worker-0")


def test_a_drain_keeps_one_healthy_idle_node_for_each_of_its_pods_and_no_more():
    draining = [member(G, "x", record=NodeRecord(claim=CLAIM), cordoned=True), running("x", 1)]
    nodes = [idle("a", 900), idle("b", 800), idle("c", 700), idle("broken", gpus=0)]
    assert released(G, draining, nodes) == ["broken", "b", "c"]
    assert released(G, draining, running("x", 1, name="second"), nodes) == ["broken", "c"]


def test_the_idle_time_of_a_woken_groups_nodes_begins_when_it_is_awake():
    waking = group(status={"hibernation": Hibernation(since=at(-9999), size=2, operation=OPERATION, waking=True)})
    assert (looked_at(waking, member(G, "n")).newly_idle, looked_at(waking, idle()).no_longer_idle) == ([], [idle()])


def test_a_node_that_never_finishes_its_setup_is_not_provisioned_again():
    pods = pending(1, 8, created=NOW - 7200)
    scene = [G, idle(age=700, taints=[{"key": "example.com/setup", "effect": "NoSchedule"}]), pods]
    plan = looked_at(*scene, counted_on=plan_scale_up(*scene).pending_by_node)
    assert (plan.releases, plan.futile) == ([], {"g": {pods[0].uid}})
