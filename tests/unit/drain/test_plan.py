from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drover.model.cluster.objects import AttachLimits, JobFacts, Namespace, OwnerRef, Pdb, Volume, VolumeClaim, Workload
from drover.model.common import marks
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.drain.plan import Method
from tests.support.fakes.fleet import ZONE, blocker_codes, drain_plan, node, pod, warning_text, workload_with_pods

SPARE = node("spare")
SELECTS_APP = {"matchLabels": {"app": "app"}}


def claim(volume, shareable=False):
    return [VolumeClaim(name="data", namespace="ns", uid="c", volume=volume.name, shareable=shareable), volume]


def budget(slack, name="budget"):
    return Pdb(name=name, namespace="ns", uid=name, selector=SELECTS_APP, max_disruptions=slack)


@pytest.mark.parametrize(
    ("objects", "method"),
    [
        (workload_with_pods("Deployment", "app"), Method.LABEL),
        (workload_with_pods("Deployment", "app", workload={"no_surge": "Recreate"}), Method.PLACEHOLDER),
        (workload_with_pods("StatefulSet", "app"), Method.PLACEHOLDER),
        (workload_with_pods("ReplicaSet", "app"), Method.PLACEHOLDER),
        ([pod("app", owner=OwnerRef("Cluster", "db", "db", "postgresql.cnpg.io"))], Method.PLACEHOLDER),
        ([pod("app", owner=OwnerRef("StatefulSet", "db", "db", "apps.kruise.io"))], Method.PLACEHOLDER),
        ([pod("app", owner=OwnerRef("DaemonSet", "plugin", "plugin"))], Method.STAYS),
        ([pod("app", mirror=True)], Method.STAYS),
        ([pod("app", finished=True)], Method.STAYS),
        ([pod("app", stop_by=1)], Method.LEAVING),
        ([pod("app"), Namespace(name="ns", uid="ns", terminating=True)], Method.LEAVING),
        (workload_with_pods("Deployment", "app", workload={"replicas": 0}), Method.LEAVING),
        ([pod("app")], Method.BLOCKED),
        ([pod("app", owner=OwnerRef("ReplicaSet", "deleted", "deleted"))], Method.BLOCKED),
    ],
)
def test_the_owner_of_a_pod_decides_how_it_is_moved(objects, method):
    assert [move.method for move in drain_plan(SPARE, *objects).pods] == [method]


def test_the_evict_policy_does_not_wait_for_the_last_workers_of_a_job_to_finish():
    job = workload_with_pods("Job", "app", workload={"replicas": 0, "job": JobFacts()})
    assert [drain_plan(*job, policy=policy).pods[0].method for policy in (Policy.GRACEFUL, Policy.EVICT)] == [
        Method.LEAVING,
        Method.EVICT,
    ]


@pytest.mark.parametrize(("shareable", "method"), [(True, Method.LABEL), (False, Method.PLACEHOLDER)])
def test_only_a_volume_that_two_nodes_can_mount_allows_a_second_copy(shareable, method):
    app = workload_with_pods("Deployment", "app", needs={"volume_claims": ["data"]})
    assert drain_plan(SPARE, *app, *claim(Volume(name="v", uid="v"), shareable)).pods[0].method is method


def test_two_copies_can_overlap_unless_a_volume_keeps_them_apart():
    def recreated(**needs):
        return workload_with_pods("Deployment", "app", workload={"no_surge": "Recreate"}, needs=needs)

    assert "overlap" in warning_text(drain_plan(SPARE, *recreated()))
    assert "overlap" not in warning_text(
        drain_plan(SPARE, *recreated(volume_claims=["data"]), *claim(Volume(name="v", uid="v")))
    )


def test_a_replica_set_that_would_adopt_the_detached_pod_rules_out_the_label_method():
    greedy = Workload(kind="ReplicaSet", name="greedy", namespace="ns", uid="greedy", replicas=0, selector=SELECTS_APP)
    assert (
        drain_plan(SPARE, greedy, *workload_with_pods("Deployment", "app")).pods[0].why
        == "ReplicaSet greedy would adopt it"
    )


def test_a_zone_label_on_a_volume_limits_the_destination():
    volume = Volume(name="v", uid="v", zones={ZONE: ["b", "c"]})
    app = workload_with_pods("StatefulSet", "app", needs={"volume_claims": ["data"]})
    assert drain_plan(SPARE, node("there", zone="c"), *app, *claim(volume)).pods[0].destination == "there"


def test_a_job_that_eviction_would_fail_and_that_another_controller_suspends_blocks():
    job = workload_with_pods("Job", "app", workload={"job": JobFacts(evictions_survived=0, managed_by="Kueue")})
    assert blocker_codes(drain_plan(SPARE, *job)) == [Code.JOB_WOULD_FAIL]


def test_a_job_under_a_pdb_is_evicted_if_it_has_retries_left():
    job = workload_with_pods("Job", "app", workload={"job": JobFacts(evictions_survived=1)})
    assert not drain_plan(SPARE, *job, budget(slack=1)).pods[0].suspend


def test_a_stopped_pod_that_its_job_may_not_have_counted_yet_has_spent_a_retry():
    *job, failed = workload_with_pods("Job", "app", ["source"] * 2, workload={"job": JobFacts(evictions_survived=1)})
    counted, uncounted = replace(failed, finished=True), replace(failed, finished=True, stop_by=1000, grace=0)

    def is_suspended(peer):
        return next(move.suspend for move in drain_plan(SPARE, *job, peer, budget(slack=1)).pods if move.uid == "app-0")

    assert (is_suspended(counted), is_suspended(uncounted)) == (False, True)


def test_a_pdb_must_be_able_to_let_all_pods_of_a_suspended_job_go_together():
    job = workload_with_pods("Job", "app", ["source"] * 2, workload={"job": JobFacts(evictions_survived=0)})
    assert blocker_codes(drain_plan(SPARE, *job, budget(slack=1))) == [Code.BUDGET_NEVER_ALLOWS] * 2
    assert blocker_codes(drain_plan(SPARE, *job, budget(slack=2))) == []


@pytest.mark.parametrize(
    ("slack", "policy", "blocked"),
    [(0, Policy.GRACEFUL, False), (-1, Policy.GRACEFUL, True), (0, Policy.EVICT, True), (None, Policy.EVICT, False)],
)
def test_a_replacement_adds_one_to_the_most_that_a_pdb_can_allow(slack, policy, blocked):
    plan = drain_plan(SPARE, *workload_with_pods("Deployment", "app"), budget(slack), policy=policy)
    assert blocker_codes(plan) == [Code.BUDGET_NEVER_ALLOWS] * blocked


def test_the_no_room_permission_does_not_override_a_pdb():
    assert blocker_codes(drain_plan(*workload_with_pods("Deployment", "app"), budget(0), allow=[Allow.NO_ROOM])) == [
        Code.BUDGET_NEVER_ALLOWS
    ]


@pytest.mark.parametrize(
    ("unfit", "why"),
    [
        (node("spare", cordoned=True), "cordoned"),
        (node("spare", ready=False), "not Ready"),
        (node("spare", taints=[{"key": "team", "effect": "NoExecute"}]), "taint team"),
        (node("spare", gpus=0), "too little free nvidia.com/gpu"),
    ],
)
def test_a_pod_that_fits_nowhere_gets_the_reason(unfit, why):
    assert f"1 node: {why}" in drain_plan(unfit, *workload_with_pods("Deployment", "app")).blockers[0].cause


def test_a_terminating_pod_still_uses_capacity_and_a_finished_one_does_not():
    app = workload_with_pods("Deployment", "app")
    assert blocker_codes(drain_plan(SPARE, pod("old", "spare", 8, stop_by=1), *app)) == [Code.NO_ROOM]
    assert blocker_codes(drain_plan(SPARE, pod("old", "spare", 8, finished=True), *app)) == []


def test_capacity_promised_to_a_preempting_pod_is_not_free():
    assert blocker_codes(
        drain_plan(SPARE, pod("next", "", 8, nominated_node="spare"), *workload_with_pods("Deployment", "app"))
    ) == [Code.NO_ROOM]


def test_two_pods_with_one_host_port_need_two_nodes():
    port = {"host_ports": frozenset({("TCP", 80)})}
    assert blocker_codes(
        drain_plan(
            SPARE,
            *workload_with_pods("Deployment", "a", needs=port),
            *workload_with_pods("Deployment", "b", needs=port),
        )
    ) == [Code.NO_ROOM]


def test_the_anti_affinity_of_another_pod_applies_only_to_the_namespaces_that_it_names():
    def hermit(**scope):
        return pod(
            "hermit",
            "spare",
            namespace="other",
            needs={"anti_affinity": [{"topologyKey": ZONE, "labelSelector": SELECTS_APP, **scope}]},
        )

    app = workload_with_pods("Deployment", "app")
    assert blocker_codes(drain_plan(SPARE, hermit(), *app)) == []
    assert blocker_codes(drain_plan(SPARE, hermit(namespaces=["ns"]), *app)) == [Code.NO_ROOM]
    assert blocker_codes(drain_plan(SPARE, hermit(namespaceSelector={}), *app)) == [Code.NO_ROOM]


def test_a_pod_follows_the_pod_that_it_has_affinity_for():
    near = {"affinity": [{"topologyKey": ZONE, "labelSelector": {"matchLabels": {"app": "cache"}}}]}
    plan = drain_plan(
        SPARE,
        node("far", zone="b"),
        pod("cache", "far", 0, labels={"app": "cache"}),
        *workload_with_pods("Deployment", "app", needs=near),
    )
    assert plan.pods[0].destination == "far"


def test_a_claim_that_drover_cannot_read_cannot_be_reserved_or_guaranteed():
    claims = {"device_claims": True}
    assert blocker_codes(drain_plan(SPARE, *workload_with_pods("StatefulSet", "app", gpus=0, needs=claims))) == [
        Code.NO_ROOM
    ]
    assert "its replacement may not fit" in warning_text(
        drain_plan(SPARE, *workload_with_pods("Deployment", "app", gpus=0, needs=claims))
    )


def test_a_daemon_set_that_holds_a_gpu_is_named():
    exporter = pod("dcgm", gpus=0, needs={"runtime_class": "nvidia"}, owner=OwnerRef("DaemonSet", "dcgm", "dcgm"))
    assert warning_text(drain_plan(exporter)) == "stays, and holds a GPU"


def test_the_plan_says_when_no_order_of_steps_is_safe():
    urgent = workload_with_pods("StatefulSet", "app", gpus=8, needs={"priority": 10})
    scene = [SPARE, node("busy"), pod("stranger", "busy", 8), *urgent]
    assert "its reserved capacity is freed just before it stops" in warning_text(drain_plan(*scene))
    assert "no order of steps is safe: its replacement may preempt one, such as ns/stranger" in warning_text(
        drain_plan(*scene, pod("waiting", "", 8))
    )


def test_the_plan_says_when_a_waiting_pod_would_pass_the_fence():
    waiting = pod("waiting", "", 8, needs={"tolerations": [{"operator": "Exists"}]})
    assert "tolerates every taint" in warning_text(
        drain_plan(SPARE, waiting, *workload_with_pods("StatefulSet", "app", gpus=8))
    )


def test_a_template_that_names_the_node_blocks():
    assert blocker_codes(
        drain_plan(SPARE, *workload_with_pods("Deployment", "app", workload={"pinned_to": "source"}))
    ) == [Code.POD_RETURNED]


def test_an_earlier_drain_has_priority_for_free_capacity():
    scene = [
        SPARE,
        node("other"),
        *workload_with_pods("Deployment", "theirs", ["other"], gpus=8),
        *workload_with_pods("Deployment", "app", gpus=8),
    ]
    assert blocker_codes(drain_plan(*scene)) == []
    assert blocker_codes(drain_plan(*scene, ahead=["other"])) == [Code.NO_ROOM]


def test_a_node_that_another_drain_counts_on_is_not_taken_from_it():
    [blocker] = drain_plan(
        node("other"), *workload_with_pods("Deployment", "theirs", ["other"]), ahead=["other"]
    ).blockers
    assert "The drain of other counts on this node's free capacity for ns/theirs-0" in blocker.cause


def test_a_stopping_pod_of_an_earlier_drain_still_needs_its_capacity():
    stopping = workload_with_pods("StatefulSet", "theirs", ["other"], gpus=8, stop_by=600)
    assert blocker_codes(
        drain_plan(SPARE, node("other"), *stopping, *workload_with_pods("Deployment", "app"), ahead=["other"])
    ) == [Code.NO_ROOM]


def test_a_run_once_pod_of_an_unknown_owner_is_treated_as_a_bare_pod():
    step = pod("step", owner=OwnerRef("Workflow", "etl", "etl", "argoproj.io"), runs_once=True)
    assert blocker_codes(drain_plan(SPARE, step)) == [Code.BARE_POD]


def test_a_pdb_that_an_operator_manages_is_waited_for_until_the_deadline():
    primary = pod("db", labels={"app": "app"}, owner=OwnerRef("Cluster", "db", "db", "postgresql.cnpg.io"))
    assert blocker_codes(drain_plan(SPARE, primary, budget(slack=0))) == []


def test_the_plan_says_which_workloads_will_be_offline():
    assert "offline" in warning_text(drain_plan(SPARE, *workload_with_pods("StatefulSet", "app")))
    assert "offline" not in warning_text(
        drain_plan(SPARE, *workload_with_pods("StatefulSet", "app", ["source", "spare"]))
    )


fleets = st.tuples(
    st.lists(st.integers(0, 8), max_size=5),
    st.lists(st.tuples(st.sampled_from(["Deployment", "StatefulSet"]), st.integers(0, 8)), max_size=8),
)


def _scene(fleet):
    free, work = fleet
    nodes = [node(f"n{number}", gpus) for number, gpus in enumerate(free)]
    return [
        *nodes,
        *(
            item
            for number, (kind, gpus) in enumerate(work)
            for item in workload_with_pods(kind, f"w{number}", gpus=gpus)
        ),
    ]


@given(fleets)
def test_no_node_is_promised_more_gpus_than_it_has_and_no_pod_that_fits_is_refused(fleet):
    plan = drain_plan(*_scene(fleet))
    left = Counter({f"n{number}": gpus for number, gpus in enumerate(fleet[0])})
    for move in plan.pods:
        if move.destination:
            left[move.destination] -= move.gpus
    assert min(left.values(), default=0) >= 0
    assert all(move.gpus > max(left.values(), default=-1) for move in plan.pods if not move.destination)
    assert len(plan.pods) == len(fleet[1])
    assert [blocker.pod for blocker in plan.blockers] == [
        move.pod for move in plan.pods if move.method is Method.BLOCKED
    ]


@given(fleets, st.randoms(use_true_random=False))
def test_the_plan_does_not_depend_on_the_order_in_which_objects_were_seen(fleet, random):
    objects = _scene(fleet)
    expected = drain_plan(*objects)
    random.shuffle(objects)
    assert drain_plan(*objects) == expected


@pytest.mark.parametrize("key", [*marks.UNREADY_TAINTS, marks.CORDON_TAINT])
def test_a_taint_that_kubernetes_is_about_to_remove_does_not_exclude_a_node(key):
    just_back = node("other", taints=[{"key": key, "effect": "NoSchedule"}])
    assert [move.destination for move in drain_plan(just_back, *workload_with_pods("Deployment", "llm")).moves] == [
        "other"
    ]


@pytest.mark.parametrize(("limit", "blocked"), [(3, []), (2, [Code.NO_ROOM])])
def test_a_node_that_can_attach_no_more_volumes_has_no_free_capacity(limit, blocked):
    scene = [node("spare"), AttachLimits(name="spare", uid="spare", by_driver={"ebs": limit})]
    for name, on in (("a", "source"), ("b", "source"), ("c", "spare")):
        scene += [
            Volume(name=name, uid=name, driver="ebs"),
            VolumeClaim(name=name, namespace="ns", uid=name, volume=name),
        ]
        scene += workload_with_pods("StatefulSet", name, [on], needs={"volume_claims": [name]})
    assert blocker_codes(drain_plan(*scene)) == blocked


def test_free_gpus_on_two_nodes_do_not_add_up_for_one_pod():
    half_full = [node("a"), node("b"), pod("on-a", "a", 4), pod("on-b", "b", 4)]
    [blocker] = drain_plan(*half_full, *workload_with_pods("Deployment", "app", gpus=8)).blockers
    assert (blocker.code, "2 nodes: too little free nvidia.com/gpu" in blocker.cause) == (Code.NO_ROOM, True)


def test_a_high_priority_pod_needs_free_capacity_and_is_not_planned_to_preempt():
    urgent = workload_with_pods("Deployment", "app", needs={"priority": 1000})
    [blocker] = drain_plan(SPARE, pod("ordinary", "spare", 8), *urgent).blockers
    assert (blocker.code, "too little free nvidia.com/gpu" in blocker.cause) == (Code.NO_ROOM, True)


def test_host_anti_affinity_blocks_a_drain_when_every_other_node_has_a_replica():
    apart = {"anti_affinity": [{"topologyKey": marks.HOSTNAME, "labelSelector": SELECTS_APP}]}
    app = workload_with_pods("Deployment", "app", ["source", "a", "b"], needs=apart)
    [blocker] = drain_plan(node("a"), node("b"), *app).blockers
    assert (blocker.code, "2 nodes: pod anti-affinity" in blocker.cause) == (Code.NO_ROOM, True)


def test_a_drain_of_chosen_pods_is_not_blocked_by_the_pods_that_stay():
    *owners, chosen = workload_with_pods("Deployment", "app")

    plan = drain_plan(*owners, chosen, pod("bare"), SPARE, only=[chosen.uid])

    assert [(move.pod, move.method) for move in plan.pods] == [("ns/app-0", Method.LABEL), ("ns/bare", Method.STAYS)]
    assert not plan.blockers


def test_a_drain_that_has_booked_for_chosen_pods_takes_no_capacity_for_the_pods_that_stay():
    leaving = workload_with_pods("Deployment", "small", ["other"])
    staying = workload_with_pods("Deployment", "large", ["other"], gpus=7)
    scene = [node("other"), node("spare"), *leaving, *staying, *workload_with_pods("Deployment", "app", gpus=2)]

    assert drain_plan(*scene, ahead=["other"]).blockers
    assert not drain_plan(*scene, ahead=["other"], only_ahead={"other": ["small-0"]}).blockers
