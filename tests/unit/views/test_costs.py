"""Tests how the price of nodes is divided among workloads."""

from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.hardware import MachineType
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import OwnerRef, SchedulingNeeds
from drover.model.common import marks
from drover.model.drain.pod_marks import ReservationMark
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group
from drover.plan.views.costs import calculate_costs
from starters._output.costs import format_bill, format_hourly_cost, percent
from tests.support.fakes.fleet import BIG, GPU, group, member, node, pod, workload_with_pods

PLAIN = MachineType(name="plain", cpus=4, memory_gib=16, on_demand_price=1)


def asking(name, on, requests):
    return replace(pod(name, on), needs=SchedulingNeeds(requests=requests))


def spenders(*objects):
    bill = calculate_costs(Fleet(objects)).total
    return {f"{workload.kind} {workload.name}": workload.hourly_cost for workload in bill.workloads} | {
        "idle": bill.idle_hourly_cost
    }


def test_a_gpu_node_is_shared_by_gpus_and_the_rest_is_idle():
    work = [*workload_with_pods("Deployment", "chat", on=("a", "b")), pod("train", "a", gpus=4, namespace="research")]
    free = [pod("sidecar", "a", gpus=0), pod("done", "b", finished=True), pod("pending", "")]
    bill = calculate_costs(Fleet([group(), member("a"), member("b"), *work, *free])).groups["g"]
    assert (bill.hourly_cost, bill.idle_hourly_cost, bill.idle_share) == (160, 100, 0.625)
    assert [(namespace.namespace, namespace.gpus, namespace.hourly_cost) for namespace in bill.namespaces] == [
        ("research", 4, 40),
        ("ns", 2, 20),
    ]
    assert [(workload.kind, workload.name, workload.pods) for workload in bill.workloads] == [
        ("Pod", "train", 1),
        ("Deployment", "chat", 2),
    ]
    assert format_bill(bill) == "$160.00, of which $100.00 (62%) is idle"


def test_a_node_without_gpus_is_shared_by_cpu_and_memory():
    room = {"cpu": 4000, "memory": 1000}
    plain = replace(member("a"), capacity=room, allocatable=room)
    assert spenders(group(types=[PLAIN]), plain, asking("db", "a", {"cpu": 1000, "memory": 750})) == {
        "Pod db": 0.5,
        "idle": 0.5,
    }


def test_mig_devices_count_by_their_slices():
    room = {"nvidia.com/mig-3g.40gb": 1, "nvidia.com/mig-1g.10gb": 4, GPU: 1}
    sliced = replace(member("a"), capacity=room)
    found = spenders(group(), sliced, asking("p", "a", {"nvidia.com/mig-3g.40gb": 1}))
    assert found["Pod p"] == pytest.approx(80 * 3 / 14)


def test_pods_that_name_no_number_of_gpus_share_what_is_left():
    claims = [pod(name, "a", gpus=0, needs={"device_claims": True}) for name in "xy"]
    exporter = pod("dcgm", "a", gpus=0, needs={"runtime_class": "nvidia"}, owner=OwnerRef("DaemonSet", "dcgm", "d"))
    found = spenders(group(), member("a"), pod("p", "a", gpus=2), *claims, exporter)
    assert found == {"Pod p": 20, "Pod x": 30, "Pod y": 30, "idle": 0}


def test_a_node_whose_gpus_are_not_up_yet_and_a_placeholder_are_idle():
    booting = member("a", gpus=0)
    placeholder = pod("kept", "b", gpus=8, reservation=ReservationMark.model_construct())
    assert spenders(group(), booting, member("b"), asking("agent", "a", {"cpu": 500}), placeholder) == {"idle": 160}


def test_a_job_is_billed_to_its_owner():
    runs = [
        workload_with_pods("Job", name, on=["a"], workload={"owner": OwnerRef("CronJob", "nightly", "c")})
        for name in "xy"
    ]
    assert spenders(group(), member("a"), *runs[0], *runs[1]) == {"CronJob nightly": 20, "idle": 60}


def test_each_node_has_the_price_of_its_own_type_and_capacity():
    mixed = group(types=[BIG, BIG.model_copy(update={"name": "bigger", "spot_price": 40})], capacity_type="Spot")
    nodes = [member(name, labels={marks.INSTANCE_TYPE: name}) for name in ("big", "bigger")]
    assert calculate_costs(Fleet([mixed, *nodes])).groups["g"].hourly_cost == 72


def test_an_unknown_price_is_not_zero():
    reserved = group("kept", capacity_type="Reserved")
    work = workload_with_pods("Deployment", "chat", on=("a", "b"), gpus=2)
    costs = calculate_costs(Fleet([group(), reserved, member("a"), member("b", of="kept"), node("loose"), *work]))
    kept, total = costs.groups["kept"], costs.total
    assert (kept.hourly_cost, kept.idle_hourly_cost, kept.idle_share, format_hourly_cost(kept)) == (
        None,
        None,
        0.75,
        "-",
    )
    assert (total.hourly_cost, total.known_hourly_cost, total.unpriced_nodes) == (None, 80, 2)
    [chat] = total.workloads
    assert (chat.hourly_cost, format_hourly_cost(chat), chat.gpus) == (None, "$20.00+", 4)
    assert format_bill(total).endswith("(75%) is idle; and 2 nodes of unknown price")


def test_a_node_is_on_the_bill_of_its_pool_and_an_empty_pool_costs_nothing():
    fence = Group(name="fence", uid="f", spec=GroupSpec(kind="monitoring-only", node_selector={"x": "y"}))
    costs = calculate_costs(Fleet([group(), group("empty"), fence, member("a", labels={"x": "y"})]))
    assert {name: bill.hourly_cost for name, bill in costs.groups.items()} == {"g": 80, "empty": 0, "fence": None}
    assert (costs.total.hourly_cost, costs.groups["empty"].idle_share) == (80, None)


def test_rounding_hides_neither_the_first_nor_the_last_idle_gpu():
    assert [percent(share) for share in (None, 0, 0.001, 0.999, 1)] == ["-", "0%", "1%", "99%", "100%"]


@given(
    st.lists(st.tuples(st.sampled_from(["g", "plain", "kept", "none"]), st.integers(0, 8)), max_size=6),
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 9), st.integers(0, 99_000), st.sampled_from("xyz"))),
)
def test_the_costs_of_the_parts_add_up_to_the_total(nodes, pods):
    groups = [group(), group("plain", [PLAIN]), group("kept", capacity_type="Reserved")]
    members = [member(f"n{number}", of, gpus=gpus) for number, (of, gpus) in enumerate(nodes)]
    work = [
        replace(asking(f"p{number}", f"n{on}", {GPU: gpus, "cpu": cpu}), namespace=namespace)
        for number, (on, gpus, cpu, namespace) in enumerate(pods)
    ]
    costs = calculate_costs(Fleet([*groups, *members, *work]))
    assert costs.total.known_hourly_cost == sum({"g": 80, "plain": 1}.get(of, 0) for of, _ in nodes)
    for bill in (costs.total, *costs.groups.values()):
        assert 0 <= (bill.idle_share or 0) <= 1
        for parts in (bill.namespaces, bill.workloads):
            used = sum(part.known_hourly_cost for part in parts)
            assert used + bill.known_idle_hourly_cost == pytest.approx(bill.known_hourly_cost, abs=1e-3)
