"""Tests drain plans for pods that claim their devices (DRA) or use a fraction of a GPU (KAI)."""

from dataclasses import replace

import pytest

from drover.kube.drain.placeholder_claims import placeholder_claim_manifests
from drover.kube.drain.placeholders import placeholder_manifest
from drover.model.cluster.dra import ResourceSlice
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import OwnerRef, Pdb
from drover.model.common.errors import Code
from drover.model.drain.plan import Method
from drover.model.drain.pod_marks import ReservationMark
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scheduling.simulator import SchedulingSimulator
from tests.support.fakes.devices import (
    CLASSES,
    claim,
    claim_fields,
    dra_node,
    gpu_share_fields,
    pod_with_claim,
    request,
    shared_card,
    template,
)
from tests.support.fakes.fleet import GPU, NOW, OPERATION, blocker_codes, node, pod, warning_text, workload_with_pods


def fleet_of(*objects):
    return Fleet([*CLASSES, *dra_node("source"), *objects])


def plan_of(*objects, **terms):
    return plan_drain(fleet_of(*objects), PlanInputs(node="source", now=NOW, **terms))


def from_template(kind, count=4, replicas=1, **options):
    held = [claim(f"made-{n}", "source", range(n * count, (n + 1) * count), [f"app-{n}"]) for n in range(replicas)]
    return [
        template("t", count, **options),
        *workload_with_pods(kind, "app", on=["source"] * replicas, **claim_fields("t")),
        *held,
    ]


def sharing_a_claim(kind="Deployment", cpu=0):
    *owners, first, second = workload_with_pods(kind, "app", on=["source"] * 2, **claim_fields(named="c"))
    pods = [replace(user, needs=replace(user.needs, requests={"pods": 1, "cpu": cpu})) for user in (first, second)]
    return [*owners, *pods, claim("c", "source", range(4), ["app-0", "app-1"])]


def moves(plan):
    return [(move.method, move.destination) for move in plan.pods]


@pytest.mark.parametrize(("kind", "method"), [("Deployment", Method.LABEL), ("StatefulSet", Method.PLACEHOLDER)])
def test_a_pod_goes_where_its_claim_can_be_allocated(kind, method):
    others = [node("plugin"), *dra_node("busy"), *pod_with_claim("other", "busy", range(5))]
    plan = plan_of(*from_template(kind), *others, *dra_node("free"))
    assert (moves(plan), plan.pods[0].gpus, "DRA" in warning_text(plan)) == ([(method, "free")], 4, False)
    (refusal,) = plan_of(*from_template(kind), *others).blockers
    assert refusal.code is Code.NO_ROOM
    assert "1 node: no device that its claim selects; 1 node: too few free devices for its claim" in refusal.cause


def test_no_free_device_is_counted_twice():
    assert blocker_codes(plan_of(*from_template("Deployment", replicas=2), *dra_node("spare", cards=7))) == [
        Code.NO_ROOM
    ]
    ahead = [*dra_node("ahead"), *workload_with_pods("Deployment", "first", on=["ahead"], **claim_fields("t"))]
    objects = [*from_template("Deployment"), *ahead, *dra_node("spare", cards=7)]
    assert (blocker_codes(plan_of(*objects)), blocker_codes(plan_of(*objects, ahead=("ahead",)))) == (
        [],
        [Code.NO_ROOM],
    )


def test_the_devices_of_a_pod_that_has_gone_are_free_before_its_claim_says_so():
    stale = claim("stale", "spare", range(8), ["gone"])
    assert blocker_codes(plan_of(*from_template("Deployment"), *dra_node("spare"), stale)) == []
    set_aside = claim("set-aside", "spare", range(8))
    assert blocker_codes(plan_of(*from_template("Deployment"), *dra_node("spare"), set_aside)) == [Code.NO_ROOM]


def test_the_devices_of_a_placeholder_are_free_only_for_its_own_pod():
    mark = ReservationMark(operation=OPERATION, pod="ns/app-0", uid="app-0", node="spare")
    placeholder, held = pod_with_claim("room", "spare", range(4))
    fleet = fleet_of(*from_template("StatefulSet"), *dra_node("spare", 4), replace(placeholder, reservation=mark), held)
    moving = fleet.pods.get("app-0")
    assert SchedulingSimulator(fleet, ["source"]).find_nodes(moving, surge=False).nodes == []
    assert SchedulingSimulator(fleet, ["source"], ignoring="room").find_nodes(moving, surge=False).nodes == ["spare"]
    assert SchedulingSimulator(fleet, ["source"], job=OPERATION).find_nodes(moving, surge=False).nodes == ["spare"]


def test_a_deleted_template_leaves_no_free_capacity():
    _, *without_template = from_template("Deployment")
    assert "ResourceClaimTemplate t does not exist" in plan_of(*without_template, *dra_node("spare")).blockers[0].cause


def test_pods_that_share_a_claim_stop_together_and_go_to_one_node():
    small = [
        *dra_node("small", cards=4),
        replace(pod("big", "small"), needs=replace(pod("").needs, requests={"cpu": 20_000})),
    ]
    plan = plan_of(*sharing_a_claim(cpu=30_000), *small, *dra_node("spare", cards=5))
    assert moves(plan) == [(Method.PLACEHOLDER, "spare")] * 2
    assert "shares a ResourceClaim with ns/app-1: none of them can start again until all have stopped" in warning_text(
        plan
    )
    assert (
        "not enough capacity for all the pods that share"
        in plan_of(*sharing_a_claim(cpu=30_000), *small).blockers[0].cause
    )


def test_a_shared_claim_blocks_where_one_of_its_pods_would_stay():
    budget = Pdb(name="app", namespace="ns", uid="b", selector={"matchLabels": {"app": "app"}}, max_disruptions=1)
    assert set(blocker_codes(plan_of(*sharing_a_claim(), *dra_node("spare"), budget))) == {Code.BUDGET_NEVER_ALLOWS}
    assert blocker_codes(plan_of(*sharing_a_claim(), *dra_node("spare"), replace(budget, max_disruptions=2))) == []
    daemon = pod("mps", owner=OwnerRef("DaemonSet", "mps", "mps"), **claim_fields(named="c"))
    with_daemon = claim("c", "source", range(4), ["app-0", "app-1", "mps"])
    plan = plan_of(*sharing_a_claim(), daemon, with_daemon, *dra_node("spare"))
    assert "it shares a ResourceClaim with ns/mps, which stays on source" in plan.blockers[0].cause


def test_a_claim_that_many_nodes_reach_stays_allocated_and_limits_the_nodes():
    in_zone_b = [{"matchExpressions": [{"key": "topology.kubernetes.io/zone", "operator": "In", "values": ["b"]}]}]
    attached = replace(claim("c", "fabric", [0], ["app-0"]), node="", node_terms=in_zone_b)
    plan = plan_of(
        *workload_with_pods("Deployment", "app", **claim_fields(named="c")), attached, node("a"), node("b", zone="b")
    )
    assert moves(plan) == [(Method.LABEL, "b")]


def test_a_selector_that_cannot_be_evaluated_uses_the_current_model_of_the_pod_and_warns():
    app = from_template("StatefulSet", cel="!isIP(device.driver)")
    plan = plan_of(*app, *dra_node("spare"))
    assert moves(plan) == [(Method.PLACEHOLDER, "spare")]
    assert "stops only once the scheduler has found it devices" in warning_text(plan)
    other, published = dra_node("other")
    smaller = [replace(device, capacity={"gpu.nvidia.com/memory": 1}) for device in published.devices["other"]]
    assert "cannot evaluate" in plan_of(*app, other, replace(published, devices={"other": smaller})).blockers[0].cause


@pytest.mark.parametrize(("kind", "blocked"), [("Deployment", False), ("StatefulSet", True)])
def test_without_the_dra_api_only_a_pod_that_is_replaced_first_moves(kind, blocked):
    fleet = fleet_of(*from_template(kind), *dra_node("spare"))
    fleet.dra.unreadable.add(ResourceSlice)
    plan = plan_drain(fleet, PlanInputs(node="source", now=NOW))
    assert bool(plan.blockers) is blocked
    assert "cannot read" in (plan.blockers[0].cause if blocked else warning_text(plan))


def test_an_extended_resource_that_a_device_class_backs_draws_on_the_same_devices():
    backing = replace(CLASSES[0], extended_resource=GPU)
    objects = [backing, *workload_with_pods("Deployment", "app", gpus=4), *dra_node("spare")]
    assert moves(plan_of(*objects)) == [(Method.LABEL, "spare")]
    assert blocker_codes(plan_of(*objects, *pod_with_claim("other", "spare", range(5)))) == [Code.NO_ROOM]


def test_a_placeholder_asks_for_what_its_pod_claims_and_the_pods_sharing_a_claim_get_one():
    requests = [request("gpu", 2), request("monitor", adminAccess=True)]
    constraints = [
        {"matchAttribute": "a/b", "requests": ["gpu", "monitor"]},
        {"matchAttribute": "a/c", "requests": ["monitor"]},
    ]

    def claims(fleet):
        marks = [ReservationMark(operation=OPERATION, pod=user.key, uid=user.uid, node="spare") for user in fleet.pods]
        return [
            found
            for mark in marks
            for found in placeholder_claim_manifests(fleet, fleet.pods.get(mark.uid), mark, 0).values()
        ]

    first, second = claims(fleet_of(*from_template("StatefulSet", 2, 2, requests=requests, constraints=constraints)))
    assert first["spec"]["devices"] == {
        "requests": requests[:1],
        "constraints": [constraints[0] | {"requests": ["gpu"]}],
    }
    assert first["metadata"] != second["metadata"]
    first, second = claims(fleet_of(*sharing_a_claim()))
    assert first == second


def test_fractions_fill_shared_gpus_and_then_take_whole_ones():
    spare = [node("spare", gpus=2), *shared_card("card", "spare", 0.5)]
    for replicas, blockers in (3, []), (4, [Code.NO_ROOM]):
        assert (
            blocker_codes(
                plan_of(
                    *workload_with_pods("Deployment", "app", on=["source"] * replicas, **gpu_share_fields(0.5)), *spare
                )
            )
            == blockers
        )
    assert blocker_codes(
        plan_of(*workload_with_pods("Deployment", "app", **gpu_share_fields(0.5)), node("cpu", gpus=0))
    ) == [Code.NO_ROOM]


def test_a_gpu_memory_request_is_a_fraction_of_the_size_of_the_gpus_on_the_node():
    cards = [node(name, labels={f"{GPU}.memory": mib}) for name, mib in (("a-small", "16384"), ("large", "81559"))]
    assert moves(plan_of(*workload_with_pods("Deployment", "app", **gpu_share_fields(memory_mib=20_000)), *cards)) == [
        (Method.LABEL, "large")
    ]


def test_the_placeholder_for_a_fraction_keeps_a_whole_gpu():
    app = workload_with_pods("StatefulSet", "app", **gpu_share_fields(0.25))
    plan = plan_of(*app, node("spare", gpus=1))
    assert (moves(plan), plan.pods[0].gpus) == ([(Method.PLACEHOLDER, "spare")], 1)
    assert "a whole GPU is reserved" in warning_text(plan)
    assert blocker_codes(plan_of(*app, node("spare", gpus=1), *shared_card("card", "spare", 0.25))) == [Code.NO_ROOM]
    mark = ReservationMark(operation=OPERATION, pod="ns/app-0", uid="app-0", node="spare")
    assert placeholder_manifest(app[-1], mark, 0, "pause", {})["spec"]["containers"][0]["resources"]["limits"] == {
        GPU: "1"
    }
