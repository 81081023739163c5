"""Tests which machines are released when a group is deleted or hibernated, and what the plan says about their pods."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.clouds.pools import Machine, MachineState, Pool, PoolSpec, PoolState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import JobFacts, Pdb
from drover.model.common import marks, temporal_names
from drover.model.common.enums import Allow, Policy, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.drain.pod_preferences import PodPreferences
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import Group, GroupStatus, Hibernation, PoolRecord, RolloutRecord
from drover.model.nodes.record import Claim, Hold, HoldKind, NodeRecord, Operation, Recall
from drover.model.scaling.lifecycle_payloads import ScaleToZeroInput, TargetGroups
from drover.model.scaling.lifecycle_requests import DeleteRequest, HibernateRequest, WakeRequest
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.lifecycle import why_not_hibernate, with_child_groups
from drover.plan.scaling.hibernation import hibernation_warnings, size_to_restore, waking_sizes
from drover.plan.scaling.hibernation_jobs import finish_wait, plan_suspensions
from drover.plan.scaling.scale_to_zero import ScaleToZeroPlanner
from tests.support.fakes.fleet import OPERATION, node, pod, workload_with_pods

NOW = datetime(2026, 1, 1, tzinfo=UTC)
H100 = Gpu(vendor="nvidia", model="H100", count=8)
BIG = MachineType(name="big", gpu=H100, cpus=64, memory_gib=1, on_demand_price=50)
SPEC = PoolSpec(name="g", account="a", region="r", max_nodes=9, machine_types=[BIG], spec=GroupSpec())
GROUP = Group(name="g", uid="g", spec=GroupSpec(), status=GroupStatus(pool=SPEC, complete=True))
DELETE, HIBERNATE = temporal_names.DELETE_GROUP, temporal_names.HIBERNATE_GROUPS
PROTECTED = NodeRecord(protected=True)
TEMPORAL = {"app.kubernetes.io/name": "temporal", "app.kubernetes.io/instance": "t"}


def member(name, **fields):
    return node(name, labels={marks.GROUP: "g"}, provider_id=f"cloud://{name}", **fields)


def pool(*names, name="g", unfilled=0):
    machines = [
        Machine(machine_name, machine_name, f"cloud://{machine_name}", MachineState.RUNNING) for machine_name in names
    ]
    return Pool(name=name, state=PoolState.READY, size=len(names) + unfilled, machines=machines)


def surveyed(runbook, *objects, pools=None, group=GROUP, failed=(), **terms):
    fleet = Fleet([group, *objects])
    pools = pools or [pool(*(member.name for member in fleet.nodes_in_group("g")))]
    terms = {"allow": [Allow.NO_ROOM] * (runbook == HIBERNATE)} | terms
    operation = Operation(type=runbook, workflow_id="it", run_id="9")
    request = ScaleToZeroInput(errand=TargetGroups(operation=operation, groups=[]), failed=failed)
    survey = ScaleToZeroPlanner(fleet, request, PlanInputs(node="", **terms), "drover")
    list(survey.evaluate([(group, pools)]))
    return survey.plan


def going(plan):
    return sorted(victim.machine for victim in plan.groups[0].release)


def codes(blockers):
    return sorted(blocker.code for blocker in blockers)


def fates(plan):
    return {interruption.workload.rpartition("/")[2]: interruption.fate.label for interruption in plan.interrupted}


def test_a_protected_node_blocks_a_delete_and_only_stays_in_a_hibernation():
    nodes = member("a", record=PROTECTED), member("b")
    assert codes(surveyed(DELETE, *nodes).blockers) == [Code.RELEASE_PROTECTED]
    plan = surveyed(HIBERNATE, *nodes)
    assert (going(plan), plan.blockers, codes(plan.groups[0].spared)) == (["b"], [], [Code.RELEASE_PROTECTED])
    assert plan.release_summary == "release 1 machine, for $50.00 an hour less"


def test_a_node_under_repair_and_a_machine_that_never_joined_go_too():
    recalled = NodeRecord(stage=Stage.REPAIRING, recall=Recall(operation=OPERATION, since=NOW, stage_since=NOW))
    plan = surveyed(DELETE, member("a", record=recalled), pools=[pool("a", "lost", unfilled=2)])
    assert {release.machine: release.why for release in plan.groups[0].release} == {
        "a": "it is under repair",
        "lost": "it has not joined",
    }
    assert plan.groups[0].unfilled == 2


def test_a_machine_without_a_node_stays_while_a_node_has_no_machine():
    plan = surveyed(DELETE, member("misnamed", record=PROTECTED), pools=[pool("lost")])
    assert (going(plan), codes(plan.blockers)) == ([], [Code.NO_MACHINE, Code.RELEASE_PROTECTED])
    assert "misnamed" in plan.warnings[0]


def test_both_pools_of_a_replacement_scale_to_zero_and_a_new_node_is_not_counted_twice():
    other = PoolRecord(pool=SPEC.model_copy(update={"name": "old"}), applied=GroupSpec(), node_selector={"x": "y"})
    status = GROUP.status.model_copy(
        update={"other_pools": [other], "replacement": RolloutRecord(successors={"b": "a"})}
    )
    group, pools = replace(GROUP, status=status), [pool("a", "booting"), pool("b", "c", name="old")]
    plan = surveyed(DELETE, *map(member, "abc"), pools=pools, group=group)
    assert (going(plan), plan.groups[0].pools) == (["a", "b", "booting", "c"], ["g", "old"])
    assert size_to_restore(Fleet(), group, pools) == 3


def test_capacity_elsewhere_is_counted_once_and_never_within_the_group():
    work = [
        *workload_with_pods("Deployment", "x", on=["a"], gpus=6),
        *workload_with_pods("Deployment", "y", on=["b"], gpus=6),
    ]
    objects = member("a"), member("b"), member("empty"), node("outside"), *work
    assert codes(surveyed(DELETE, *objects).blockers) == [Code.NO_ROOM]
    assert fates(surveyed(HIBERNATE, *objects)) == {"x": "moves", "y": "stops"}


def test_a_bare_pod_keeps_its_node_unless_it_may_end():
    objects = member("a"), member("b"), pod("notebook", "a")
    plan = surveyed(HIBERNATE, *objects)
    assert (going(plan), codes(plan.blockers), fates(plan)) == (["b"], [Code.BARE_POD], {})
    for terms in ({"allow": [Allow.BARE_PODS]}, {"policy": Policy.EVICT}):
        assert fates(surveyed(HIBERNATE, *objects, **terms)) == {"notebook": "ends for good"}


def test_a_hibernation_spares_drover_temporal_their_database_and_one_dns():
    dns = workload_with_pods(
        "Deployment", "dns", on=["c", "d"], gpus=0, labels={"k8s-app": "kube-dns"}, namespace="kube-system"
    )
    database = workload_with_pods("StatefulSet", "db", on=["b"], gpus=0, labels={"app.kubernetes.io/instance": "t"})
    others = [*map(member, "abcde"), *dns, *database, *workload_with_pods("Deployment", "web", on=["e"], gpus=0)]
    plan = surveyed(
        HIBERNATE, *others, *workload_with_pods("Deployment", "temporal", on=["a"], gpus=0, labels=TEMPORAL)
    )
    assert [spared.pod for spared in plan.groups[0].spared] == ["ns/temporal-0", "ns/db-0", "kube-system/dns-0"]
    assert going(plan) == ["d", "e"]
    assert going(surveyed(HIBERNATE, *others)) == list("abcde")  # with Drover outside the cluster
    assert going(surveyed(HIBERNATE, *others, own_pod="ns/web-0")) == ["a", "b", "d"]


@pytest.mark.parametrize("terms", [{"allow": list(Allow)}, {"policy": Policy.EVICT}])
def test_no_permission_lets_a_delete_strand_the_temporal_database(terms):
    temporal = workload_with_pods("Deployment", "temporal", on=["outside"], gpus=0, labels=TEMPORAL)
    pinned = {"node_selector": {marks.GROUP: "g"}}
    database = workload_with_pods(
        "StatefulSet", "db", on=["a"], gpus=0, labels={"app.kubernetes.io/instance": "t"}, needs=pinned
    )
    [blocker] = surveyed(DELETE, member("a"), node("outside"), *temporal, *database, **terms).blockers
    assert (blocker.code, blocker.pod) == (Code.WORKER_STRANDED, "ns/db-0")


@given(st.lists(st.sampled_from(["empty", "busy", "bare", "protected", "failed", "stray"]), max_size=8), st.booleans())
def test_every_machine_goes_or_is_accounted_for(kinds, hibernating):
    names, objects = {f"n{number}": kind for number, kind in enumerate(kinds)}, []
    for name, kind in names.items():
        objects += [member(name, record=NodeRecord(protected=kind == "protected"))] * (kind != "stray")
        objects += [pod(name, name)] * (kind == "bare") + workload_with_pods("Deployment", name, on=[name]) * (
            kind == "busy"
        )
    failed = [name for name, kind in names.items() if kind == "failed"]
    plan = surveyed(HIBERNATE if hibernating else DELETE, *objects, pools=[pool(*names)], failed=failed)
    [vacancy], may_go = plan.groups, ("empty", "stray", *["busy"] * hibernating)
    assert going(plan) == [name for name, kind in names.items() if kind in may_go]
    assert vacancy.going + vacancy.blocked + len(vacancy.spared) == vacancy.size == len(kinds)


def test_a_large_group_is_named_a_batch_at_a_time():
    plan = surveyed(DELETE, *(member(f"n{number}", record=NodeRecord(protected=number < 90)) for number in range(300)))
    [vacancy] = plan.groups
    assert (vacancy.going, len(vacancy.release), vacancy.blocked, len(vacancy.blockers)) == (210, 100, 90, 50)


def test_the_remembered_size_includes_open_requests_and_excludes_nodes_being_released():
    claim = Claim(operation=OPERATION.model_copy(update={"type": "ReleaseNode"}), since=NOW, policy=Policy.GRACEFUL)
    fleet = Fleet([member("a", record=NodeRecord(claim=claim)), member("b")])
    assert size_to_restore(fleet, GROUP, [pool("a", "b", unfilled=3)]) == 4


@pytest.mark.parametrize(
    ("bounds", "size"), [({}, 5), ({"max_nodes": 3}, 3), ({"min_nodes": 7}, 7), ({"gpu_limit": 20}, 2)]
)
def test_a_group_wakes_within_the_bounds_that_it_has_by_then(bounds, size):
    status = GroupStatus(pool=SPEC, hibernation=Hibernation(since=NOW, size=5))
    asleep = replace(GROUP, spec=GroupSpec(**bounds), status=status)
    assert (waking_sizes(Fleet([asleep]), [asleep]), asleep.effective_min_nodes) == ({"g": size}, 0)


def test_a_hibernation_warns_of_stock_reservations_and_other_groups_autoscaling():
    eager = Group(name="eager", uid="e", spec=GroupSpec(autoscaling=True))
    plan = surveyed(HIBERNATE, member("a"), *workload_with_pods("Deployment", "web", on=["a"]))
    stock, buying = hibernation_warnings(Fleet([GROUP, eager]), [GROUP], plan)
    assert (stock.endswith("in stock on waking: g."), buying.endswith("that wait: eager.")) == (True, True)
    reserved = GroupStatus(pool=SPEC.model_copy(update={"spec": GroupSpec(capacity_type="Reserved")}))
    [billed] = hibernation_warnings(Fleet(), [replace(GROUP, status=reserved)], plan)
    assert "billed whether or not" in billed


def test_a_gpu_pool_comes_before_its_child_groups_and_not_every_group_can_hibernate():
    part, whole = replace(GROUP, name="a", spec=GroupSpec(part_of="z")), replace(GROUP, name="z")
    assert [node_group.name for node_group in with_child_groups(Fleet([GROUP, part, whole]), [whole])] == ["z", "a"]
    unfit = [{"spec": GroupSpec(kind="managed")}, {"status": GroupStatus()}, {"status": GroupStatus(pool=SPEC)}]
    refusals = [why_not_hibernate(replace(GROUP, **fields)).code for fields in unfit]
    assert (refusals, why_not_hibernate(GROUP)) == ([Code.KIND_FORBIDS, Code.NO_CLOUD, Code.GROUP_BUSY], None)


@pytest.mark.parametrize("given", ["H100", {"group": "h100"}, {"groups": "h100, H100"}, {"Groups": ["h100"]}])
def test_one_group_can_be_named_in_any_way(given):
    assert (WakeRequest.parse(given).names, WakeRequest.parse(given).key) == (["h100"], "h100")


def test_the_same_groups_in_any_order_are_one_operation():
    keys = [HibernateRequest.parse({"groups": names}).key for names in ("a,b", "b,a", "a,c", "a", "all")]
    assert (keys[0], len({*keys, HibernateRequest.parse({"all": True}).key})) == (keys[1], 5)


@pytest.mark.parametrize(
    ("kind", "given", "words"),
    [
        (WakeRequest, {}, "Name some groups"),
        (WakeRequest, {"groups": []}, "Name some groups"),
        (WakeRequest, {"all": True, "group": "a"}, "not both"),
        (WakeRequest, {"groups": ["a/b"]}, "a group's name"),
        (HibernateRequest, {"groups": [f"g{number}" for number in range(101)]}, "100"),
        (HibernateRequest, {"all": True, "policy": "wait"}, "'graceful' or 'evict'"),
        (HibernateRequest, {"all": True, "automatic": True}, "automatic"),
        (DeleteRequest, {"all": True}, "group"),
    ],
)
def test_bad_input_is_named(kind, given, words):
    with pytest.raises(DroverError) as raised:
        kind.parse(given)
    assert (raised.value.code, words in raised.value.cause) == (Code.BAD_INPUT, True), raised.value


def training(*on, name="train", **pod_fields):
    facts = JobFacts(indexed=True, evictions_survived=0)
    return workload_with_pods("Job", name, on=on, gpus=4, workload={"job": facts}, **pod_fields)


def test_a_job_is_suspended_as_a_whole_and_leaves_the_free_capacity_to_others():
    objects = member("a"), member("kept", record=PROTECTED), node("outside", gpus=4), *training("a", "kept")
    plan = surveyed(HIBERNATE, *objects, *workload_with_pods("Deployment", "web", on=["a"], gpus=4))
    assert (fates(plan), plan.suspends) == ({"train": "is suspended", "web": "moves"}, 1)
    assert (plan.interrupted[0].pods, plan.interrupted[0].gpus) == (2, 8)
    assert "unsaved work is lost: Job ns/train." in plan.warnings[0]


@pytest.mark.parametrize(
    ("seconds_later", "terms", "waits"), [(599, {}, True), (601, {}, False), (1, {"policy": Policy.EVICT}, False)]
)
def test_the_time_for_a_job_to_finish_starts_when_its_nodes_were_held(seconds_later, terms, waits):
    held = NodeRecord(holds=[Hold(kind=HoldKind.DRAIN, operation=OPERATION, since=NOW, provisional=True)])
    fleet = Fleet([member("a", record=held), *training("a", preferences=PodPreferences(finish_seconds=600))])
    terms = PlanInputs(node="", **terms)
    [rest] = plan_suspensions(fleet, ["a"], terms)
    assert bool(finish_wait(fleet, rest, OPERATION, terms, NOW.timestamp() + seconds_later)) == waits


def test_a_job_that_can_keep_running_is_not_suspended():
    queue = workload_with_pods("Job", "queue", on=["a", "kept"], workload={"job": JobFacts()})
    plan = surveyed(HIBERNATE, member("a"), member("kept", record=PROTECTED), *queue, *training("kept"))
    assert (fates(plan), plan.suspends) == ({"queue": "moves"}, 0)


def test_a_job_that_asks_to_stay_keeps_all_its_nodes():
    objects = member("a"), member("b"), *training("a", "b", do_not_disrupt="karpenter.sh/do-not-disrupt=true")
    plan = surveyed(HIBERNATE, *objects)
    assert (going(plan), plan.suspends, set(codes(plan.blockers))) == ([], 0, {Code.DO_NOT_DISRUPT})
    assert surveyed(HIBERNATE, *objects, allow=[Allow.DO_NOT_DISRUPT]).suspends == 1


def test_several_suspensions_together_do_not_bypass_a_pdb():
    budget = Pdb(name="all", namespace="ns", uid="b", selector={}, max_disruptions=1, allowed=1)
    objects = member("a"), member("b"), budget, *training("a", name="x"), *training("b", name="y")
    plan = surveyed(HIBERNATE, *objects)
    assert (going(plan), fates(plan), codes(plan.blockers)) == (["a"], {"x": "is suspended"}, [Code.BUDGET_REFUSED])
    assert surveyed(HIBERNATE, *objects, allow=[Allow.BUDGET_OVERRIDE]).suspends == 2


def test_a_delete_restarts_a_job_once_and_counts_its_capacity_once():
    objects = member("a"), member("b"), *training("a", "b")
    [moved] = surveyed(DELETE, *objects, node("outside")).interrupted
    assert (moved.fate, moved.pods) == ("restarts", 2)
    assert set(codes(surveyed(DELETE, *objects, node("outside", gpus=4)).blockers)) == {Code.NO_ROOM}
