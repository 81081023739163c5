"""What the defragmentation planner moves, what it leaves alone, and what it says about it."""

import random
from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.kube.decode.devices import decode_resource_slice
from drover.model.cluster.devices import GPU_GROUP
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import JobFacts, OwnerRef, Pdb, Pod, Volume, VolumeClaim
from drover.model.common import marks
from drover.model.common.enums import GroupKind
from drover.model.defrag.plan import MAX_PODS_SHOWN, Goal
from drover.model.nodes.record import Claim, NodeRecord
from drover.plan.defrag import problem, simulation
from drover.plan.defrag.inputs import DefragInputs
from drover.plan.defrag.plan import plan_defrag
from drover.plan.drain.plan_inputs import PlanInputs
from tests.support.fakes import devices
from tests.support.fakes.fleet import NOW, OPERATION, ZONE, group, member, node, pod, workload_with_pods

CLAIMED = NodeRecord(claim=Claim(operation=OPERATION, since=datetime.now(UTC), policy="graceful"))
SPARE = {"key": "spare", "effect": "NoSchedule"}


def server(name, *on, kind="Deployment", **fields):
    return workload_with_pods(kind, name, on, **fields)


def fixed(on, gpus=1):
    """Return a pod that no permission in these tests lets move."""
    return pod(f"fixed-{on}", on, gpus)


def waiting(name="big", gpus=8, **fields):
    return pod(name, "", gpus, **{"unschedulable": "no room", "ready_since": None} | fields)


def asking(objects, **requests):
    """Add requests to the pods among the objects."""

    def with_requests(one):
        return replace(one, needs=replace(one.needs, requests={**one.needs.requests, **requests}))

    return [with_requests(one) if isinstance(one, Pod) else one for one in objects]


def plan_for(*objects, nodes="ab", **inputs):
    fleet = Fleet([*map(node, nodes), *objects])
    return plan_defrag(fleet, DefragInputs(**{"drain": PlanInputs(node="", now=NOW)} | inputs))


def moves(plan):
    return [(move.uid, move.destination) for move in plan.moves]


def placed(plan):
    return {placement.uid: placement.node for placement in plan.placements}


def codes(plan):
    return [blocker.code for blocker in plan.unmet]


def test_the_plan_shows_the_move_and_the_packing_before_and_after():
    plan = plan_for(*server("llm", "a"), fixed("b", 2), waiting())
    assert (moves(plan), placed(plan), plan.is_complete, plan.unmet) == ([("llm-0", "b")], {"big": "a"}, True, [])
    assert (plan.moves[0].source, plan.moves[0].method, plan.moves[0].allowed) == ("a", "label", [])
    shown = [[[(one.pod, one.role) for one in pods] for pods in (at.before, at.after)] for at in plan.packing]
    assert shown == [
        [[("ns/llm-0", "moves")], [("ns/big", "pending")]],
        [[("ns/fixed-b", "stays")], [("ns/fixed-b", "stays"), ("ns/llm-0", "moves")]],
    ]


def test_a_crowded_node_is_drawn_in_few_pieces_with_all_its_gpus():
    plan = plan_for(node("a", 56), node("b", 56), *server("llm", *"a" * 30), fixed("b"), waiting(gpus=56))
    before = plan.packing[0].before
    assert len(before) <= MAX_PODS_SHOWN
    assert sum(one.gpus for one in before) == 30


def test_a_move_can_itself_need_room():
    pods = [*server("four", "a", gpus=4), *server("two", "b", gpus=2), fixed("b", 4), fixed("c", 6)]
    assert moves(plan_for(*pods, waiting(), nodes="abc")) == [("two-0", "c"), ("four-0", "b")]


def test_among_equally_few_moves_the_smallest_pod_moves():
    plan = plan_for(*server("four", "a", gpus=4), *server("one", "b"), fixed("c"), waiting(), nodes="abc")
    assert [move.uid for move in plan.moves] == ["one-0"]


def test_a_pod_without_a_gpu_moves_if_it_has_the_cpu_that_is_needed():
    pods = [*asking(server("web", "a", gpus=0), cpu=40_000), fixed("b"), *asking([waiting()], cpu=32_000)]
    assert moves(plan_for(*pods)) == [("web-0", "b")]


LOCAL = [
    VolumeClaim(name="data", namespace="ns", uid="c", volume="v"),
    Volume(name="v", uid="v", local=True, pinned=True),
]
NEVER = Pdb(name="p", namespace="ns", uid="p", selector={"matchLabels": {"app": "x"}}, max_disruptions=0)


@pytest.mark.parametrize(
    ("objects", "code", "allow"),
    [
        (server("x", "a", kind="StatefulSet"), "NeedsDowntime", ["downtime"]),
        (server("x", "a", workload={"no_surge": "its strategy is Recreate"}), "NeedsDowntime", ["downtime"]),
        (server("x", "a", kind="Job", workload={"job": JobFacts()}), "NeedsDowntime", ["downtime"]),
        (server("x", "a", expendable=True), "NeedsDowntime", ["downtime"]),
        (server("x", "a", do_not_disrupt="do-not-disrupt"), "DoNotDisrupt", ["do-not-disrupt"]),
        ([pod("x-0", "a")], "BarePod", ["downtime", "bare-pods"]),
        ([*server("x", "a", kind="StatefulSet"), NEVER], "BudgetNeverAllows", ["downtime", "budget-override"]),
    ],
)
def test_a_pod_moves_only_with_the_permissions_that_it_needs(objects, code, allow):
    others = [fixed("b"), replace(fixed("b"), name="kept", uid="kept", do_not_disrupt="yes", mirror=True), waiting()]
    refused = plan_for(*objects, *others)
    assert not refused.moves
    assert (code, "ns/x-0") in [(blocker.code, blocker.pod) for blocker in refused.unmet]
    assert [(move.uid, move.allowed) for move in plan_for(*objects, *others, allow=allow).moves] == [("x-0", allow)]


def test_no_permission_leaves_a_replacement_pending():
    allow = ["downtime", "local-data", "no-room"]
    tied = plan_for(*server("x", "a", needs={"volume_claims": ["data"]}), *LOCAL, fixed("b"), waiting(), allow=allow)
    assert not tied.moves
    assert "LocalData" in codes(tied)
    assert not plan_for(
        *server("x", "a", gpus=4), fixed("b", 5), fixed("c", 5), waiting(), nodes="abc", allow=allow
    ).moves


def test_a_pod_that_has_just_moved_stays():
    plan = plan_for(*server("x", "a"), fixed("b"), waiting(), pinned=["x-0"])
    assert not plan.moves
    assert "JustMoved" in codes(plan)


def of_kind(kind):
    found = group()
    return replace(found, spec=found.spec.model_copy(update={"kind": GroupKind(kind)}))


@pytest.mark.parametrize(
    ("objects", "inputs"),
    [
        ([node("a", record=NodeRecord(protected=True))], {}),
        ([node("a", cordoned=True)], {}),
        ([node("a", ready=False)], {}),
        ([node("a", record=CLAIMED)], {}),
        ([node("b", cordoned=True)], {}),
        ([node("b", record=CLAIMED)], {}),
        ([node("b", taints=[SPARE])], {}),
        ([member("a"), of_kind("managed")], {}),
        ([member("a"), of_kind("monitoring-only")], {}),
        ([member("b"), of_kind("monitoring-only")], {}),
        ([member("b"), group()], {"groups": ["g"]}),
        ([], {"untouched": ["a"]}),
        ([], {"untouched": ["b"]}),
        ([], {"closed": ["b"]}),
        ([], {"max_moves": 0}),
    ],
)
@pytest.mark.parametrize("goal", [{}, {"goal": Goal.FREE, "free": 1}, {"goal": Goal.EMPTY, "candidates": ["a"]}])
def test_nodes_that_must_be_left_alone(objects, inputs, goal):
    pods = [*server("x", "a"), fixed("b"), waiting()]
    assert moves(plan_for(*pods, **goal)) == [("x-0", "b")]
    assert not plan_for(*objects, *pods, **goal, **inputs).moves


def test_room_that_another_drain_needs_is_not_used():
    pods = [
        *server("x", "a", gpus=2),
        fixed("b", 4),
        *server("y", "c", gpus=4),
        fixed("d", 7),
        fixed("e", 7),
        waiting(),
    ]
    assert moves(plan_for(*pods, nodes="abcde", untouched=["c"])) == [("x-0", "b")]
    assert not plan_for(*pods, nodes="abcde", drain=PlanInputs(node="", ahead=["c"])).moves


def test_a_replacement_stays_in_its_group_if_it_can():
    objects = [group(), member("a"), member("b"), *server("x", "a"), fixed("b"), fixed("c", 7), waiting()]
    assert moves(plan_for(*objects, nodes="c", groups=["g"])) == [("x-0", "b")]


def test_a_terminating_pod_makes_room_for_a_pending_pod_but_not_yet_for_a_move():
    ending = pod("ending", "b", 7, stop_by=NOW)
    assert placed(plan := plan_for(*server("x", "a"), ending, waiting())) == {"big": "b"}
    assert not plan.moves
    assert not plan_for(*server("x", "a", gpus=2), ending, fixed("b"), waiting()).moves


def apart(app, key=marks.HOSTNAME):
    return {"anti_affinity": [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}]}


def test_anti_affinity_counts_the_replacements_of_the_same_plan():
    pods = [*server("x", "a", "b", needs=apart("x")), fixed("c", 5), fixed("d"), waiting(), waiting("other")]
    assert sorted(move.destination for move in plan_for(*pods, nodes="abcd").moves) == ["c", "d"]
    assert plan_for(*pods[:-3], *pods[-2:], fixed("d", 8), nodes="abcd").achieved <= 1


def test_a_replacement_must_obey_its_rules_while_the_old_pod_runs():
    pods = [*server("x", "a", needs=apart("x", ZONE)), fixed("b"), waiting()]
    assert not plan_for(*pods).moves
    assert moves(plan_for(*pods, node("b", zone="other"))) == [("x-0", "b")]


def test_two_pods_with_one_host_port_go_to_different_nodes():
    port = {"host_ports": frozenset({("TCP", 80)})}
    pods = [*server("x", "a", "b", needs=port), fixed("c", 5), fixed("d")]
    plan = plan_for(*pods, nodes="abcd", goal=Goal.FREE, free=2)
    assert sorted(move.destination for move in plan.moves) == ["c", "d"]


@pytest.mark.parametrize(
    "fields",
    [{"unschedulable": ""}, {"gated": True}, {"nominated_node": "b"}, {"gpus": 0}, {"needs": {"priority": -11}}],
)
def test_no_room_is_made_for_a_pod_that_is_not_waiting_for_gpus(fields):
    plan = plan_for(*server("x", "a"), fixed("b"), waiting(**fields))
    assert (plan.moves, plan.wanted, plan.unmet) == ([], 0, [])


@pytest.mark.parametrize(
    ("fields", "why"),
    [
        ({"gpus": 9}, "even if that node were empty"),
        ({"needs": {"node_selector": {"gpu": "other"}}}, "even if that node were empty"),
        ({"needs": {"volume_claims": ["missing"]}}, "missing does not exist"),
    ],
)
def test_a_pod_that_no_move_can_help_is_reported(fields, why):
    plan = plan_for(*server("x", "a"), fixed("b"), waiting(**fields))
    assert not plan.moves
    assert why in plan.unmet[0].cause


def test_room_goes_by_priority_then_age_and_then_to_whatever_still_fits():
    pods = [*server("x", "a"), fixed("b", 4), waiting("old", created=1), waiting("new", created=2)]
    assert placed(plan_for(*pods, waiting("small", 3, created=3))) == {"old": "a", "small": "b"}
    assert placed(plan_for(*pods, waiting("urgent", created=3, needs={"priority": 1}))) == {"urgent": "a"}
    assert placed(plan_for(*pods, pending=["new"])) == {"new": "a"}


def test_a_pod_that_arrives_later_does_not_take_the_room_that_was_promised():
    pods = [*server("x", "a"), fixed("b"), waiting()]
    urgent = waiting("urgent", needs={"priority": 1})
    assert placed(plan_for(*pods, urgent, previous=plan_for(*pods))) == {"big": "a"}


def test_a_multi_node_job_gets_room_for_all_its_pods_or_none():
    pods = [*server("x", "a", "b"), fixed("c")]
    ranks = [waiting(f"rank-{number}", gang="JobSet ns/train") for number in range(3)]
    assert plan_for(*pods, *ranks[:2], nodes="abc").achieved == 2
    stuck = waiting("stuck", gang="JobSet ns/train", needs={"volume_claims": ["missing"]})
    assert not plan_for(*pods, ranks[0], stuck, nodes="abc").moves
    refused = plan_for(*pods, fixed("d"), *ranks, nodes="abcd")
    assert (refused.moves, refused.achieved, refused.unmet[0].workload) == ([], 0, "JobSet ns/train")


def test_a_running_multi_node_job_restarts_at_most_once_and_only_if_that_disrupts_the_fewest_pods():
    job = server("train", "a", "b", kind="Job", workload={"job": JobFacts(indexed=True)})
    plan = plan_for(*job, fixed("c"), waiting(), waiting("other"), nodes="abc", allow=["downtime"])
    assert [move.method for move in plan.moves] == ["job"]
    plan = plan_for(*job, *server("x", "c", gpus=4), waiting(), nodes="abc", allow=["downtime"])
    assert [move.uid for move in plan.moves] == ["x-0"]


@pytest.mark.parametrize("goal", [{"goal": Goal.FREE, "free": 2}, {}])
def test_a_job_leaves_as_many_nodes_in_its_one_restart_as_the_node_budget_allows(goal):
    job = server("train", "a", "b", kind="Job", workload={"job": JobFacts(indexed=True)})
    objects, inputs = [*job, fixed("c"), waiting(), waiting("other")], {"nodes": "abc", "allow": ["downtime"], **goal}
    plan = plan_for(*objects, **inputs, slots={"": 2})
    assert (sorted(moves(plan)), plan.is_complete) == ([("train-0", "c"), ("train-1", "c")], True)
    refused = plan_for(*objects, **inputs, slots={"": 1})
    assert (refused.achieved, codes(refused)[-1]) == (1, "BudgetTooSmall")


def test_one_restart_of_a_job_counts_once_for_all_the_nodes_that_it_frees():
    job = server("train", "a", "b", kind="Job", workload={"job": JobFacts(indexed=True)})
    objects = [*job, *server("x", "c"), *server("y", "d", "d"), fixed("e")]
    plan = plan_for(*objects, nodes="abcde", allow=["downtime"], goal=Goal.FREE, free=2, slots={"": 2})
    assert plan.freed_nodes == ["a", "b"]


def test_no_rank_waits_for_room_that_another_move_makes():
    job = server("train", "a", "b", kind="Job", gpus=4, workload={"job": JobFacts(indexed=True)})
    objects = [*job, fixed("c", 4), fixed("d", 4), *server("x", "d"), fixed("e", 7)]
    plan = plan_for(*objects, nodes="abcde", allow=["downtime"], goal=Goal.FREE, free=2, slots={"": 2})
    assert plan.achieved == 1


def test_a_job_whose_pods_must_share_a_zone_gets_the_zone_that_needs_the_fewest_moves():
    near = {"affinity": [{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "train"}}}]}
    ranks = [waiting(f"rank-{n}", gang="JobSet ns/train", labels={"app": "train"}, needs=near) for n in range(2)]
    zones = {"a": "short", "b": "short", "c": "dear", "d": "dear", "e": "cheap", "f": "cheap", "z": "other"}
    objects = [*(node(name, zone=zone) for name, zone in zones.items()), fixed("b", 8), fixed("z"), *ranks]
    objects += [*server("x", "c", *"ddddd"), *server("y", *"eeff")]
    plan = plan_for(*objects, nodes="")
    assert (sorted(placed(plan).values()), len(plan.moves)) == (["e", "f"], 4)
    assert f"limits it to one {ZONE}" in plan_for(*objects, nodes="", untouched=["c", "e"]).unmet[0].cause


def spread(app, key=ZONE, skew=2):
    return {"spread": [{"topologyKey": key, "maxSkew": skew, "labelSelector": {"matchLabels": {"app": app}}}]}


def test_a_deployment_with_many_replicas_and_a_spread_rule_does_not_use_up_the_search():
    names = [f"n{number}" for number in range(600)]
    objects = [node(name, zone="xyz"[number % 3]) for number, name in enumerate(names)]
    plan = plan_for(*objects, *server("x", *names, needs=spread("x")), nodes="", goal=Goal.FREE, free=300)
    assert (plan.achieved, len(plan.moves)) == (300, 300)


@pytest.mark.parametrize("seed", range(12))
def test_following_the_changes_gives_the_plan_that_reading_every_peer_does(seed, monkeypatch):
    rng, names = random.Random(seed), "abcdefghi"
    objects = [node(name, zone=rng.choice("xyz")) for name in names]
    near = {"affinity": apart("w", ZONE)["anti_affinity"]}
    rules = {"w": spread("w", skew=1), "x": apart("x"), "y": spread("y", marks.HOSTNAME, 1), "z": near}
    for app, needs in rules.items():
        objects += server(app, *rng.sample(names, 4), kind=rng.choice(("Deployment", "StatefulSet")), needs=needs)
    inputs = {"nodes": "", "goal": Goal.FREE, "free": 4, "allow": ["downtime"]}
    expected = plan_for(*objects, **inputs)
    monkeypatch.setattr(simulation, "_MANY_PEERS", 0)
    assert moves(plan_for(*objects, **inputs)) == moves(expected) != []


def test_a_search_that_was_cut_short_does_not_claim_that_pods_do_not_fit():
    plan = plan_for(*server("x", "a", "b"), fixed("c"), nodes="abc", goal=Goal.FREE, free=2, max_moves=1)
    assert ["more may be possible" in blocker.cause for blocker in plan.unmet] == [True]


def test_the_pods_of_a_suspended_job_move_together():
    job = server("batch", "a", "a", kind="Job", gpus=2, workload={"job": JobFacts()})
    plan = plan_for(*job, fixed("b", 4), waiting(gpus=6), allow=["downtime"])
    assert sorted(moves(plan)) == [("batch-0", "b"), ("batch-1", "b")]


def test_free_means_no_gpu_pod_and_empty_means_no_pod_that_a_drain_would_move():
    daemon = pod("agent", "a", 0, owner=OwnerRef("DaemonSet", "agent", "agent"))
    pods = [*server("x", "a"), *server("web", "a", gpus=0), daemon, fixed("b")]
    assert moves(plan_for(*pods, goal=Goal.FREE, free=1)) == [("x-0", "b")]
    emptied = plan_for(*pods, goal=Goal.EMPTY, candidates=["a", "b"])
    assert (moves(emptied), emptied.freed_nodes) == ([("x-0", "b"), ("web-0", "b")], ["a"])


def test_a_free_node_counts_and_is_not_filled():
    pods = [*server("x", "a", "b", gpus=5)]
    assert (plan := plan_for(*pods, nodes="abc", goal=Goal.FREE, free=1)).is_complete
    assert not plan.moves
    plan = plan_for(*pods, nodes="abc", goal=Goal.FREE, free=2)
    assert (plan.moves, plan.free_nodes, plan.unmet[0].cause) == ([], ["c"], "Only 1 of 2 nodes can be freed.")


def test_consolidation_empties_as_many_nodes_as_it_may():
    pods = [*server("big", "a", gpus=5), *server("x", "b", "b", "c", "c"), fixed("d", 7)]
    inputs = {"nodes": "abcd", "goal": Goal.EMPTY, "candidates": ["a", "b", "c"]}
    assert plan_for(*pods, **inputs).achieved == 2
    assert len(plan_for(*pods, **inputs, at_most=1).moves) == 1


def test_mig_slices_of_another_size_make_no_room():
    def sliced(name):
        resources = {"nvidia.com/mig-1g.10gb": 4, "nvidia.com/mig-3g.40gb": 2, "pods": 110}
        return replace(node(name), capacity=resources, allocatable=resources)

    small = asking(server("small", "a", "b", gpus=0), **{"nvidia.com/mig-1g.10gb": 1})
    large = asking([*server("large", "a", gpus=0), fixed("b", 0)], **{"nvidia.com/mig-3g.40gb": 1})
    wanted = asking([waiting(gpus=0)], **{"nvidia.com/mig-3g.40gb": 2})
    assert moves(plan_for(sliced("a"), sliced("b"), *small, *large, *wanted)) == [("large-0", "b")]


def claiming(name, on, held, template="one"):
    """Return a Deployment's pod that holds the devices through a claim from the template."""
    fields = devices.claim_fields(template)
    return [*server(name, on, **fields), devices.claim(f"{name}-gpu", on, held, [f"{name}-0"])]


def test_claimed_devices_are_freed_and_taken():
    objects = [*devices.CLASSES, devices.template("one"), devices.template("all", 4)]
    objects += [*devices.dra_node("a", 4), *devices.dra_node("b", 4), *devices.dra_node("c", 4)]
    objects += [*claiming("x", "a", [0]), *claiming("y", "a", [1]), waiting(**devices.claim_fields("all"))]
    objects += [*devices.pod_with_claim("p", "b", [0, 1, 2]), *devices.pod_with_claim("q", "c", [0, 1, 2])]
    plan = plan_for(*objects, nodes="")
    assert (sorted(move.destination for move in plan.moves), placed(plan)) == (["b", "c"], {"big": "a"})
    assert not plan_for(*objects, *devices.pod_with_claim("r", "c", [3]), nodes="").moves


def partitionable(name):
    """Return a node with one GPU, which it offers both whole and as two MIG partitions."""
    manifest = devices.slice_manifest(name, 1, "dra-mig")
    manifest["spec"]["devices"] += devices.slice_manifest(name, 1)["spec"]["devices"]
    manifest["spec"]["sharedCounters"] = [{"name": "card", "counters": {"memory": {"value": "80Gi"}}}]
    for device, memory in zip(manifest["spec"]["devices"], ("40Gi", "40Gi", "80Gi"), strict=True):
        device["consumesCounters"] = [{"counterSet": "card", "counters": {"memory": {"value": memory}}}]
    return [devices.dra_node(name)[0], decode_resource_slice(manifest)]


def test_a_partition_moves_so_that_a_whole_gpu_can_be_claimed():
    objects = [*devices.CLASSES, devices.template("whole"), devices.template("half", 1, "mig.nvidia.com")]
    objects += [*partitionable("a"), *partitionable("b"), waiting(**devices.claim_fields("whole"))]
    half = objects[-2].devices["b"][0].name
    objects += [*claiming("x", "a", [half], "half"), *devices.pod_with_claim("p", "b", [half])]
    plan = plan_for(*objects, nodes="")
    assert (moves(plan), placed(plan)) == ([("x-0", "b")], {"big": "a"})


def test_pods_that_need_cpu_as_well_as_gpus_share_the_effort(monkeypatch):
    monkeypatch.setattr(problem, "_EFFORT", 100_000)
    names = [f"n{number}" for number in range(150)]
    pods = [one for name in names for one in asking(server(name, name, name), cpu=20_000)]
    pods += [asking([waiting(f"big-{number}", 4)], cpu=50_000 + number)[0] for number in range(30)]
    plan = plan_for(*pods, nodes=names)
    assert (plan.achieved, len(plan.moves)) == (30, 60)


def test_a_node_is_not_free_if_a_pod_that_no_drain_moves_has_a_gpu():
    plan = plan_for(pod("static", "a", mirror=True), fixed("b"), goal=Goal.FREE, free=1)
    assert (plan.free_nodes, plan.unmet[1].pod) == ([], "ns/static")


def test_a_node_is_not_free_if_another_drain_needs_it():
    objects = [node("c", record=CLAIMED), *server("x", "c", gpus=8), fixed("b")]
    plan = plan_for(*objects, goal=Goal.FREE, free=1)
    assert (plan.free_nodes, plan.unmet[1].cause) == ([], "a has room that is kept for ns/x-0.")


@pytest.mark.parametrize("fields", [{"cordoned": True}, {"record": NodeRecord(protected=True)}])
def test_a_job_does_not_restart_if_another_of_its_nodes_must_be_left_alone(fields):
    job = server("train", "a", "b", kind="Job", workload={"job": JobFacts(indexed=True)})
    assert not plan_for(*job, node("b", **fields), fixed("c"), waiting(), nodes="ac", allow=["downtime"]).moves


def test_a_fraction_of_a_gpu_moves_to_make_room_for_a_larger_one():
    objects = [node("a", 1), node("b", 1), *devices.shared_card("g", "a"), *devices.shared_card("h", "b", 0.5)]
    objects += server("x", "a", labels={GPU_GROUP: "g"}, **devices.gpu_share_fields(0.5))
    plan = plan_for(*objects, waiting(**devices.gpu_share_fields(0.75)), nodes="")
    assert (moves(plan), placed(plan)) == ([("x-0", "b")], {"big": "a"})
