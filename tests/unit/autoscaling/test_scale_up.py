"""Tests which nodes the autoscaler provisions for pending pods."""

from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.kube.kinds import DAEMON_SETS
from drover.lab.manifests import workloads
from drover.model.autoscaling.payloads import ProvisionItem
from drover.model.autoscaling.status import AutoscalerStatus, BackOff
from drover.model.clouds.pools import Machine, Pool, machine_key
from drover.model.cluster.objects import JobFacts, OwnerRef, Volume, VolumeClaim, Workload
from drover.model.common import marks
from drover.model.common.errors import Code
from drover.model.drain.plan import Blocker, Headcount
from drover.model.drain.pod_marks import HandoverMark, ReservationMark
from drover.model.groups.status import Deletion, Hibernation, ResizeLock
from drover.model.jobs.job import Job
from drover.model.jobs.moves import JobMove, JobRecord, Rank
from drover.model.nodes.record import Hold, NodeRecord
from drover.plan.autoscaling.backoff import clear_expired_back_off, record_back_off
from drover.plan.autoscaling.node_templates import observe_template
from drover.plan.autoscaling.unrequested_machines import unrequested_machines
from tests.support.fakes.fleet import GPU, OPERATION, ZONE
from tests.support.fakes.groups import (
    GIB,
    NOW,
    at,
    group,
    machine,
    member,
    nodes_to_provision,
    pending,
    plan_scale_up,
    purchase,
    refusal_text,
    running,
    with_autoscaler,
)

G = group()
DEAR = group("dear", machine(price=20))
JOB = "JobSet ns/train"
HOST = marks.HOSTNAME


def apart(key, app="p"):
    return {"anti_affinity": [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}


def spread(key, **more):
    return {"spread": [{"topologyKey": key, "maxSkew": 1, "labelSelector": {"matchLabels": {"app": "p"}}, **more}]}


def paused(of, seconds=60, **fields):
    return with_autoscaler(of, back_offs=[BackOff(group=of.name, until=at(seconds), cause="sold out", **fields)])


@pytest.mark.parametrize(
    ("pods", "nodes"),
    [
        (pending(1), 1),
        (pending(8), 1),
        (pending(9), 2),
        (pending(3, 5), 3),
        (pending(2, 3, "small") + pending(2, 5, "large"), 2),
        (pending(4, 1, requests={"cpu": 32_000}), 4),  # a kubelet keeps some of the 64 for itself
        (pending(4, 0, requests={"memory": 200 * GIB}), 2),
        (pending(111, 0), 2),
        (pending(3, needs={"host_ports": frozenset({("TCP", 80)})}), 3),
    ],
)
def test_an_empty_group_provisions_the_fewest_nodes_that_hold_the_pods(pods, nodes):
    assert nodes_to_provision(G, pods) == {"g": nodes}


def test_free_capacity_is_used_first_unless_its_node_is_unschedulable():
    node = member(G, "n")
    assert plan_scale_up(G, node, running("n", 6), pending(2)).pending_by_node.keys() == {"n"}
    assert nodes_to_provision(G, node, running("n", 6), pending(2)) == {}
    assert nodes_to_provision(G, node, running("n", 6), pending(3)) == {"g": 1}
    for closed in ({"cordoned": True}, {"ready": False}, {"taints": [{"key": "x", "effect": "NoSchedule"}]}):
        assert nodes_to_provision(G, member(G, "n", **closed), pending()) == {"g": 1}, closed
    assert nodes_to_provision(G, node, running("n", stop_by=NOW + 30), pending()) == {}
    for lingering in (NOW + 3600, NOW - 600):
        assert nodes_to_provision(G, node, running("n", stop_by=lingering), pending()) == {"g": 1}
    assert nodes_to_provision(G, node, pending(1, 8, "preempting", nominated_node="n"), pending()) == {"g": 1}


@pytest.mark.parametrize(
    "fields",
    [
        {"gated": True},
        {"unschedulable": ""},
        {"nominated_node": "n"},
        {"needs": {"priority": -100}},
        {"owner": OwnerRef("DaemonSet", "d", "d")},
        {"stop_by": NOW + 5},
        {"handover": HandoverMark(operation=OPERATION, placeholder_uid="x", node="n")},
    ],
    ids=str,
)
def test_some_pending_pods_do_not_cause_a_scale_up(fields):
    assert refusal_text(G, pending(**fields)) == ""


def test_the_placeholder_of_a_drain_and_the_pod_that_it_reserves_for_cause_no_scale_up():
    headcount = Headcount(workload_uid="db", kind="StatefulSet", available=1, bound=1)
    kept = ReservationMark(operation=OPERATION, pod="ns/db-0", uid="old", node="n", headcount=headcount)
    scene = [G, member(G, "n"), Workload(kind="StatefulSet", name="db", namespace="ns", uid="db", replicas=1)]
    owner = OwnerRef("StatefulSet", "db", "db")
    assert nodes_to_provision(*scene, pending(1, 8, "placeholder", reservation=kept)) == {}
    assert nodes_to_provision(*scene, running("n", reservation=kept), pending(1, 8, owner=owner)) == {}
    assert nodes_to_provision(*scene, running("n", reservation=kept), pending(2, 8, owner=owner)) == {"g": 1}
    fenced = member(G, "n", taints=[{"key": f"{marks.FENCE_PREFIX}abc", "effect": "NoSchedule"}])
    assert nodes_to_provision(G, fenced, pending()) == {}


def test_a_job_that_a_drain_moves_causes_no_scale_up_and_its_reserved_nodes_are_not_free_for_others():
    def moving(**fields):
        job, rank = Job(name=JOB, namespace="ns", labels={"app": "rank"}), Rank(uid="r", name="r", node="n", shape=0)
        rank.destination = "n"
        return JobRecord(
            name="j",
            uid="j",
            move=JobMove(mark=OPERATION, driver=None, job=job, since=0, joined_at=0, ranks=[rank], **fields),
        )

    kept = running("n", reservation=ReservationMark(operation=OPERATION, pod="ns/r", uid="r", node="n"))
    scene = [G, member(G, "n"), kept, pending(1, 8, "rank", gang=JOB)]
    assert nodes_to_provision(*scene, moving(phase="starting")) == {}
    assert nodes_to_provision(*scene, moving(phase="starting", short_of_room=True)) == {"g": 1}
    assert nodes_to_provision(G, member(G, "n"), pending(), moving(phase="stopping")) == {}
    assert nodes_to_provision(G, member(G, "n"), pending(), moving(phase="parked")) == {"g": 1}


def test_pods_that_fit_on_a_booting_node_cause_no_further_scale_up():
    for machines in (None, [machine_key("cloud://booting")]):
        booting = with_autoscaler(G, purchases=[purchase(1, machines=machines)])
        assert nodes_to_provision(booting, pending(8)) == {}
        assert nodes_to_provision(booting, pending(9)) == {"g": 1}
    arrived = with_autoscaler(G, purchases=[purchase(1, machines=[machine_key("CLOUD://N")])])
    assert nodes_to_provision(arrived, member(G, "n", age=5), running("n"), pending()) == {"g": 1}
    assert nodes_to_provision(with_autoscaler(DEAR, purchases=[purchase(1, "dear")]), G, pending()) == {}


def test_a_node_request_takes_over_the_machines_that_appeared_after_it_was_planned():
    owner = with_autoscaler(G, purchases=[purchase(1, machines=[machine_key("cloud://bought")])])
    owner = with_autoscaler(owner, given_up=[machine_key("cloud://broken")])
    known = [member(G, "old"), member(G, "recent", age=1)]
    [order] = plan_scale_up(owner, known, pending(9, 8)).requests
    names = ("old", "recent", "bought", "broken", "booting", "just-joined")
    pool = Pool(
        name="g", state="ready", size=6, machines=[Machine(name, name, f"cloud://{name}", "running") for name in names]
    )
    nodes = {node.provider_id: node for node in (*known, member(G, "just-joined", age=0))}
    taken = unrequested_machines(pool, nodes, owner.status.autoscaler, order.lots[0])
    assert [machine.id for machine in taken] == ["booting", "just-joined"]


def test_a_manual_scale_up_counts_as_arriving_capacity_and_is_waited_for():
    scaling = group(status={"sizing": ResizeLock(operation=OPERATION, target=1)})
    assert refusal_text(scaling, DEAR, pending(8)) == refusal_text(scaling, DEAR, pending(16)) == ""


@pytest.mark.parametrize(
    "state",
    [
        {"gpus": 0},
        {"ready": False},
        {"taints": [{"key": "example.com/driver-not-ready", "effect": "NoSchedule"}]},
        {"cordoned": True, "record": NodeRecord(holds=[Hold(kind="checks", operation=OPERATION, since=at(0))])},
    ],
    ids=lambda state: next(iter(state)),
)
def test_a_new_node_that_is_ready_without_its_gpus_counts_as_arriving_until_it_times_out(state):
    young = member(G, "n", age=15 * 60, **state)
    assert refusal_text(G, young, pending(8)) == ""
    assert nodes_to_provision(G, young, pending(9)) == {"g": 1}
    assert nodes_to_provision(G, member(G, "n", age=31 * 60, **state), pending()) == {"g": 1}
    assert nodes_to_provision(with_autoscaler(G, given_up=[machine_key("cloud://n")]), young, pending()) == {"g": 1}


def test_free_capacity_counts_on_a_node_that_is_being_checked_but_not_on_a_broken_one():
    checks = NodeRecord(holds=[Hold(kind="checks", operation=OPERATION, since=at(0))])
    held = member(
        G, "n", age=60, cordoned=True, record=checks, taints=[{"key": marks.CORDON_TAINT, "effect": "NoSchedule"}]
    )
    assert nodes_to_provision(G, held, running("n", 2), pending(6)) == {}
    assert nodes_to_provision(G, held, running("n", 2), pending(7)) == {"g": 1}
    assert nodes_to_provision(G, member(G, "n", age=60, gpus=2), running("n", 2), pending()) == {"g": 1}


@pytest.mark.parametrize(
    ("limit", "words"), [({"maxNodes": 3}, "`maxNodes` is 3"), ({"gpuLimit": 31}, "`gpuLimit` is 31")]
)
def test_a_group_stays_within_its_limits_and_the_remaining_pods_get_a_reason(limit, words):
    small = with_autoscaler(group(**limit), purchases=[purchase(1)])
    scene = [small, member(small, "n"), running("n"), pending(4, 8)]
    [(why, left)] = plan_scale_up(*scene).unschedulable
    assert (nodes_to_provision(*scene), len(left), words in why) == ({"g": 1}, 2, True)
    assert nodes_to_provision(*scene, DEAR) == {"g": 1, "dear": 2}


def test_the_pods_with_the_highest_priority_get_the_available_nodes():
    urgent = pending(1, 1, "urgent", needs={"priority": 10})
    [(_, left)] = plan_scale_up(group(maxNodes=1), pending(1, 8), urgent).unschedulable
    assert [pod.name for pod in left] == ["p-0"]


def test_a_flexible_pod_does_not_take_the_last_node_of_the_only_group_that_fits_another_pod():
    small, pods = (
        group(maxNodes=1),
        [*pending(1, 8), *pending(1, 1, "choosy", needs={"node_selector": {marks.GROUP: "g"}})],
    )
    assert nodes_to_provision(small, DEAR, pods) == {"g": 1, "dear": 1}
    booting = with_autoscaler(small, purchases=[purchase(1)]), with_autoscaler(DEAR, purchases=[purchase(1, "dear")])
    assert refusal_text(*booting, pods) == ""


def test_a_group_below_its_minimum_scales_up_to_it_and_pending_pods_use_those_nodes():
    assert nodes_to_provision(group(minNodes=3), member(G, "n")) == {"g": 2}
    assert nodes_to_provision(group(minNodes=2), pending(16)) == {"g": 2}
    assert nodes_to_provision(with_autoscaler(group(minNodes=2), purchases=[purchase(2)])) == {}
    assert (
        nodes_to_provision(group(minNodes=2, autoscaling=False)) == nodes_to_provision(paused(group(minNodes=2))) == {}
    )


def test_the_cheapest_way_to_hold_the_pods_wins():
    single = group("single", machine(1, 2))
    assert nodes_to_provision(G, DEAR, pending()) == {"g": 1}
    assert nodes_to_provision(G, single, pending(4)) == {"single": 4}
    assert nodes_to_provision(G, single, pending(6)) == {"g": 1}
    assert nodes_to_provision(G, single, pending(17)) == {"g": 2, "single": 1}
    assert nodes_to_provision(G, group("half", machine(4, 7)), pending(5)) == {"g": 1}
    assert nodes_to_provision(G, group("half", machine(4, 5)), pending(8)) == {"g": 1}  # at one price, the fewest nodes
    assert nodes_to_provision(group("unpriced", machine(price=None)), DEAR, pending()) == {"dear": 1}
    assert nodes_to_provision(G, group("paid", machine(price=30), capacityType="Reserved"), pending()) == {"paid": 1}


def test_a_group_that_was_out_of_stock_is_passed_over_for_the_next_cheapest_for_a_while():
    assert nodes_to_provision(paused(G), DEAR, pending()) == {"dear": 1}
    assert nodes_to_provision(paused(G, -1), DEAR, pending()) == {"g": 1}
    assert "g: its last node request failed: sold out." in refusal_text(paused(G), pending())


def test_the_back_off_doubles_with_each_consecutive_failure_up_to_a_limit():
    status, lot, now, pauses = AutoscalerStatus(), ProvisionItem(owner="g", group="g", nodes=1, size=1), at(0), []
    for _ in range(7):
        for _ in range(3):  # these node requests fail together
            record_back_off(status, lot, Blocker(code=Code.OUT_OF_STOCK, cause="none"), at(60) - at(0), now)
        pauses.append((status.back_offs[0].until - now).seconds // 60)
        clear_expired_back_off(status, purchase(1), now)
        now = status.back_offs[0].until
    assert pauses == [1, 2, 4, 8, 16, 32, 32]
    clear_expired_back_off(status, purchase(1), now)
    assert status.back_offs == []


@pytest.mark.parametrize("cloud", ["aws", "azure", "gcp", "lambda"])
def test_a_pod_can_require_a_capacity_type_with_one_label(cloud):
    tolerant = {"tolerations": [{"operator": "Exists"}]}
    groups = [group(kind.lower(), cloud=cloud, capacityType=kind) for kind in ("Spot", "OnDemand", "Reserved")]

    def insisting(kind):
        return pending(needs={"node_selector": {marks.CAPACITY_TYPE: kind}, **tolerant})

    assert nodes_to_provision(groups, insisting("Spot")) == {"spot": 1}
    assert nodes_to_provision(groups, insisting("OnDemand")) == {"reserved": 1}
    assert nodes_to_provision(groups[:2], insisting("OnDemand")) == {"ondemand": 1}
    assert nodes_to_provision(groups[:2], pending(needs=tolerant)) == {"spot": 1}


def test_a_pod_that_fits_no_group_gets_a_reason_for_each_group():
    groups = [G, group("tainted", taints="team=a:NoSchedule"), group("arm", labels={"chip": "arm"})]
    avoiding = {"node_affinity": [{"matchExpressions": [{"key": "chip", "operator": "DoesNotExist"}]}]}
    assert refusal_text(groups, pending(1, 16, needs=avoiding)) == (
        "No autoscaled group can hold it. arm: the pod's node selector or affinity rules it out. "
        "g: the pod asks for 16 nvidia.com/gpu, and a node has 8. tainted: the pod does not tolerate its taint team."
    )
    assert "claim data does not exist" in refusal_text(G, pending(needs={"volume_claims": ["data"]}))
    assert "ResourceClaim" in refusal_text(G, pending(needs={"device_claims": True}))
    assert "scheduler kept the pod off" in refusal_text(with_autoscaler(G, futile={"p-0": at(5)}), pending())
    assert refusal_text(group(autoscaling=False), pending(1, 16)) == ""


def test_daemon_set_pods_use_capacity_on_a_new_node():
    def daemons(**pod_spec):
        manifest = workloads.daemon_set("d", requests={"cpu": "10"}, pod_spec=pod_spec)
        del manifest["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]
        return DAEMON_SETS.decode(manifest | {"metadata": {"name": "d", "namespace": "ns", "uid": "d"}})

    halves = pending(2, requests={"cpu": 30_000})
    assert (
        nodes_to_provision(G, halves)
        == nodes_to_provision(G, halves, daemons(nodeSelector={"other": "nodes"}))
        == {"g": 1}
    )
    assert nodes_to_provision(G, halves, daemons()) == {"g": 2}
    assert "asks for 60 cpu, and a node has 53.77 beside its DaemonSets" in refusal_text(
        G, pending(requests={"cpu": 60_000}), daemons()
    )


def test_the_node_template_is_remembered_at_zero_nodes_until_the_pool_changes():
    node = member(G, "n", labels={"product": "x"})
    node = replace(node, allocatable={**node.allocatable, "cpu": 50_000, "example.com/nic": 4})
    picky = pending(requests={"example.com/nic": 1}, needs={"node_selector": {"product": "x"}})
    seen = {"g": observe_template(G, [node])}
    assert (
        nodes_to_provision(G, picky)
        == nodes_to_provision(with_autoscaler(group(labels={"a": "b"}), likenesses=seen), picky)
        == {}
    )
    assert (
        nodes_to_provision(G, node, running("n"), picky)
        == nodes_to_provision(with_autoscaler(G, likenesses=seen), picky)
        == {"g": 1}
    )
    assert nodes_to_provision(with_autoscaler(G, likenesses=seen), pending(requests={"cpu": 55_000})) == {}
    told = group(autoscaling={"nodeLabels": {"product": "x"}, "nodeResources": {"example.com/nic": 4}})
    assert nodes_to_provision(told, picky) == {"g": 1}
    assert nodes_to_provision(told, member(told, "n", age=60), picky) == {}  # it has yet to get them
    assert nodes_to_provision(G, node, running("n"), pending(needs={"node_selector": {HOST: "n"}})) == {}


def test_a_pod_that_needs_a_zone_gets_a_node_only_where_that_zone_is_guaranteed():
    volume = Volume(name="v", uid="v", zones={ZONE: ["r-b"]})
    claim = VolumeClaim(name="data", namespace="ns", uid="c", volume="v")
    for needs in ({"node_selector": {ZONE: "r-b"}}, {"volume_claims": ["data"]}):
        scene = [volume, claim, pending(needs=needs)]
        assert nodes_to_provision(G, group("b", zones=["r-b"]), *scene) == {"b": 1}
        assert nodes_to_provision(group(zones=["r-a", "r-b"], cloud="gcp"), *scene) == {"g@r-b": 1}
        assert "its cloud chooses a new node's zone" in refusal_text(group(zones=["r-a", "r-b"]), *scene)
    assert nodes_to_provision(group(zones=["1"], cloud="azure"), pending(needs={"node_selector": {ZONE: "r-1"}})) == {
        "g": 1
    }


def test_inter_pod_scheduling_rules_apply_to_new_nodes():
    wide, node = group(zones=["r-a", "r-b"]), member(G, "n")
    assert nodes_to_provision(G, pending(3, needs=apart(HOST))) == {"g": 3}
    assert nodes_to_provision(wide, pending(3, needs=apart(ZONE))) == {"g": 2}
    assert nodes_to_provision(G, pending(1, 2, "q"), pending(needs=apart(HOST, "q"))) == {"g": 2}
    assert nodes_to_provision(G, node, running("n", 1, needs=apart(HOST)), pending()) == {"g": 1}
    assert nodes_to_provision(G, pending(4, needs=spread(HOST))) == {"g": 1}
    assert nodes_to_provision(G, node, running("n"), pending(4, needs=spread(HOST))) == {"g": 4}
    assert nodes_to_provision(wide, pending(4, needs=spread(ZONE, minDomains=2))) == {"g": 2}
    together = {"affinity": apart(ZONE)["anti_affinity"]}
    assert nodes_to_provision(group(zones=["r-a", "r-b"], cloud="gcp"), pending(2, 8, needs=together)) == {"g@r-a": 2}
    assert "give it a group in that zone" in refusal_text(wide, pending(2, 8, needs=together))


def test_a_multi_node_job_gets_all_its_nodes_or_none():
    ranks = pending(4, 8, "rank", gang=JOB)
    [order] = plan_scale_up(G, ranks).requests
    assert (order.job, order.lots[0].nodes) == (JOB, 4)
    assert "the job needs 4 more nodes, and its `maxNodes` is 3" in refusal_text(group(maxNodes=3), ranks)
    assert nodes_to_provision(group(maxNodes=3), DEAR, ranks) == {"dear": 4}
    assert nodes_to_provision(group(maxNodes=3), ranks, pending(3, 8)) == {"g": 3}  # it keeps nothing from the others
    assert nodes_to_provision(G, member(G, "n"), ranks) == {"g": 3}
    assert not plan_scale_up(group(maxNodes=3), member(G, "n"), ranks).pending_by_node
    assert nodes_to_provision(G, ranks, pending(1, 16, "head", gang=JOB)) == {}
    launcher = pending(1, 0, "launcher", gang=JOB, needs={"node_selector": {marks.GROUP: "cpu"}})
    [order] = plan_scale_up(G, group("cpu", machine(0, 1)), ranks, launcher).requests
    assert {lot.group: lot.nodes for lot in order.lots} == {"g": 4, "cpu": 1}


def test_nodes_are_provisioned_for_a_job_only_once_all_its_pods_exist():
    job = Workload(kind="Job", name="j", namespace="ns", uid="j", replicas=3, job=JobFacts(indexed=True))
    ranks = pending(3, 8, owner=OwnerRef("Job", "j", "j", "batch"), created=NOW)
    assert [order.job for order in plan_scale_up(G, job, ranks).requests] == ["Job ns/j"]
    assert (
        nodes_to_provision(G, job, ranks[:2])
        == nodes_to_provision(G, job, ranks[:2], replace(ranks[2], gated=True))
        == {}
    )
    assert nodes_to_provision(G, pending(2, 8, gang=JOB, created=NOW - 1)) == {}


def test_a_job_that_got_too_few_nodes_leaves_them_to_other_pods():
    short, ranks = paused(G, job=JOB, spare=2), pending(2, 8, "rank", gang=JOB)
    assert nodes_to_provision(short, ranks, pending(3, 8)) == {"g": 2}
    assert nodes_to_provision(short, DEAR, ranks) == {"dear": 2}
    returning = with_autoscaler(short, purchases=[purchase(4, job=JOB, machines=["m"], returning=True)])
    assert nodes_to_provision(returning, DEAR, ranks) == {}


@pytest.mark.parametrize(
    ("status", "words"),
    [
        ({"hibernation": Hibernation(since=at(0), size=2)}, "is hibernated"),
        ({"hibernation": Hibernation(since=at(0), size=2, operation=OPERATION, waking=True)}, "is being woken"),
        ({"deletion": Deletion(operation=OPERATION, since=at(0))}, "is being deleted"),
        ({"complete": False}, "is not finished"),
    ],
)
def test_a_group_that_is_hibernated_or_being_deleted_provisions_nothing(status, words):
    assert words in refusal_text(group(minNodes=1, status=status), pending())


def test_pods_that_a_clouds_own_autoscaler_can_hold_are_left_to_it():
    theirs = group("theirs", machine(price=50), cloud="gcp", autoscaling={"owner": "cloud"}, minNodes=1, maxNodes=2)
    assert refusal_text(theirs, G, pending(16)) == ""
    assert nodes_to_provision(theirs, G, pending(17)) == {"g": 1}
    assert nodes_to_provision(theirs) == {}


groups_ = st.lists(
    st.tuples(st.sampled_from([1, 2, 4, 8]), st.integers(1, 30), st.integers(0, 12), st.booleans()),
    min_size=1,
    max_size=4,
)
work_ = st.lists(
    st.tuples(st.integers(1, 12), st.integers(1, 8), st.sampled_from([0, 9, 25]), st.integers(0, 5)), max_size=6
)


def scene_of(sizes, work):
    groups = [
        group(f"g{number}", machine(gpus, price), maxNodes=most, gpuLimit=40, labels={"fast": fast})
        for number, (gpus, price, most, fast) in enumerate(sizes)
    ]
    kinds = [{"gang": "job"}, {"needs": {"node_selector": {"fast": "true"}}}, {"needs": "apart"}, {}, {}, {}]
    pods = []
    for number, (count, gpus, cpus, kind) in enumerate(work):
        fields = (
            {"gang": f"job {number}"}
            if kind == 0
            else {"needs": apart(HOST, f"w{number}")}
            if kind == 2
            else kinds[kind]
        )
        pods += pending(count, gpus, f"w{number}", {"cpu": 1000 * cpus}, **fields)
    return groups, pods


@given(groups_, work_)
def test_limits_are_respected_jobs_are_placed_whole_and_new_nodes_have_the_needed_gpus(sizes, work):
    groups, pods = scene_of(sizes, work)
    nodes, left = (
        Counter(nodes_to_provision(groups, pods)),
        [pod for _, unplaced in plan_scale_up(groups, pods).unschedulable for pod in unplaced],
    )
    for node_group in groups:
        assert nodes[node_group.name] <= min(node_group.max_nodes, 40 // node_group.status.pool.gpu.count)
    for gang in {pod.gang for pod in left} - {""}:
        assert all(pod in left for pod in pods if pod.gang == gang)
    served = [pod for pod in pods if pod not in left]
    assert sum(pod.needs.requests[GPU] for pod in served) <= sum(
        nodes[node_group.name] * node_group.status.pool.gpu.count for node_group in groups
    )
    assert nodes.total() <= len(served)


@given(groups_, work_)
def test_deciding_again_while_the_nodes_boot_provisions_nothing_more(sizes, work):
    groups, pods = scene_of(sizes, work)
    decision = plan_scale_up(groups, pods)
    lots = [(lot, order.job) for order in decision.requests for lot in order.lots]
    pods = [pod for pod in pods if not any(pod in left for _, left in decision.unschedulable)]
    booting = [
        with_autoscaler(
            node_group,
            purchases=[
                purchase(lot.nodes, node_group.name, job=job) for lot, job in lots if lot.group == node_group.name
            ],
        )
        for node_group in groups
    ]
    assert nodes_to_provision(booting, pods) == {}
