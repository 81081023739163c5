"""Tests how a drain handles the pods of third-party controllers."""

import re
from dataclasses import replace

import pytest
import yaml
from pydantic import ValidationError

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import JobFacts, OwnerRef, Pdb, Service, Volume, VolumeClaim
from drover.model.common import marks
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.drain.plan import Method
from drover.model.drain.pod_marks import OperationMark
from drover.model.owners.known import DEFAULT_OWNERS, KUEUE_POD_GROUP
from drover.model.owners.stop_costs import ray_job_cost, volcano_job_cost
from drover.model.settings.owners import OwnerEntry, build_owner_table
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import job_of, ranks_of
from drover.plan.jobs.siblings import unready_siblings
from drover.plan.rollout.waves import permanent_drain_blocker
from tests.support.fakes.fleet import (
    NOW,
    OPERATION,
    blocker_codes,
    drain_plan,
    fake_fleet,
    node,
    warning_text,
    workload_with_pods,
)
from tests.support.fakes.owners import (
    HELPERS,
    PINNED,
    SLINKY,
    SPARE,
    decoded_pdb,
    decoded_pod,
    methods,
    next_drain_actions,
    stopped_pods,
    workload,
)

SERVING = {KUEUE_POD_GROUP: "set", "kueue.x-k8s.io/pod-group-serving": "true"}
BY_TOPOLOGY = {"kueue.x-k8s.io/podset-unconstrained-topology": "true"}
ROLLOUT_HASH = "rollouts-pod-template-hash"


def test_the_pod_that_tests_a_new_node_blocks_neither_its_drain_nor_its_replacement():
    pod = replace(
        decoded_pod("validation"),
        validation=OperationMark(operation=OPERATION.model_copy(update={"type": marks.ARRIVAL})),
    )
    assert methods(drain_plan(pod)) == {"validation": Method.EVICT}
    assert permanent_drain_blocker(fake_fleet(pod), node("source"), []) is None


def test_every_entry_names_its_source():
    assert [str(kind) for kind in DEFAULT_OWNERS.entries if not kind.source] == []


@pytest.mark.parametrize(
    ("policies", "task", "cost"),
    [
        ([], {}, None),
        ([{"event": "PodPending", "action": "AbortJob", "timeout": "1h"}], {}, None),
        ([{"event": "PodEvicted", "action": "RestartJob"}], {}, "retry"),
        ([{"event": "PodFailed", "action": "RestartJob"}], {}, "retry"),
        ([{"events": ["PodFailed"], "action": "TerminateJob"}], {}, "fatal"),
        ([{"exitCode": 143, "action": "AbortJob"}], {}, "fatal"),
        ([{"exitCode": 137, "action": "RestartJob"}], {}, "retry"),
        ([], {"policies": [{"event": "TaskCompleted", "action": "CompleteJob"}]}, "fatal"),
        ([{"event": "*", "action": "AbortJob"}], {"policies": [{"event": "*", "action": "RestartJob"}]}, "retry"),
        ([{"event": "PodFailed", "action": "RestartPod"}], {"replicas": 2}, "retry"),
        ([{"event": "PodFailed", "action": "RestartPod"}], {"replicas": 3}, "fatal"),
    ],
)
def test_a_volcano_job_is_assessed_for_every_event_that_a_stop_can_raise(policies, task, cost):
    found = volcano_job_cost({"spec": {"policies": policies, "tasks": [{"replicas": 1, **task}]}})
    assert (found and ("fatal" if found.fatal else "retry")) == cost


@pytest.mark.parametrize(("mode", "ends"), [("K8sJobMode", False), ("HTTPMode", False), ("InteractiveMode", True)])
def test_a_ray_job_that_would_not_be_submitted_again_would_fail(mode, ends):
    cost = ray_job_cost({"spec": {"shutdownAfterJobFinishes": True, "submissionMode": mode}})
    assert bool(cost and cost.fatal) == ends


def replicas(annotations, **spec):
    nodes = ("source", "b", "c")
    pods = [
        decoded_pod(f"owner-{n}", "apps/v1 StatefulSet", on, annotations=annotations, **spec)
        for n, on in enumerate(nodes)
    ]
    return [node("b"), node("c"), workload("StatefulSet", replicas=3), *pods]


def test_a_stateful_set_under_kueue_moves_pod_by_pod():
    plan = drain_plan(*replicas(SERVING))
    assert (methods(plan), plan.jobs) == ({"owner-0": Method.PLACEHOLDER}, [])


def test_a_pod_group_that_does_not_serve_still_moves_as_one():
    assert methods(drain_plan(*replicas({KUEUE_POD_GROUP: "set"}))) == {"owner-0": Method.JOB}


def test_a_stateful_set_that_kueue_placed_by_topology_restarts_as_a_whole_and_only_by_permission():
    scene = replicas(SERVING | BY_TOPOLOGY, nodeSelector={marks.HOSTNAME: "source"})
    assert blocker_codes(drain_plan(*scene)) == [Code.STOP_WOULD_LOSE_WORK]
    assert methods(drain_plan(*scene, allow=[Allow.LOST_WORK])) == {"owner-0": Method.JOB}


@pytest.mark.parametrize("tags", [BY_TOPOLOGY, {"kueue.x-k8s.io/managed": "true"}], ids=["marked", "only queued"])
@pytest.mark.parametrize(("own_choice", "method"), [("", Method.LABEL), ("source", Method.BLOCKED)])
def test_the_host_that_kueue_injected_is_ignored_and_that_of_the_template_is_not(tags, own_choice, method):
    deployment, replica_set, template = workload_with_pods("Deployment", "llm", workload={"selected_host": own_choice})
    pod = decoded_pod(
        "llm", "apps/v1 ReplicaSet llm-h", "source", template.labels, tags, nodeSelector={marks.HOSTNAME: "source"}
    )
    assert methods(drain_plan(SPARE, deployment, replica_set, pod)) == {"llm": method}


@pytest.mark.parametrize(
    ("by", "labels", "annotations", "blocks"),
    [
        ("ray.io/v1 RayCluster", {"ray.io/node-type": "head"}, {"ray.io/ft-enabled": "false"}, True),
        ("ray.io/v1 RayCluster", {"ray.io/node-type": "head"}, {"ray.io/ft-enabled": "true"}, False),
        ("ray.io/v1 RayCluster", {"ray.io/node-type": "worker"}, {}, False),
        ("ray.io/v1 RayCluster", {"ray.io/worker-group-replica-name": "tpu-x"}, {}, True),
        ("apps.kruise.io/v1beta1 StatefulSet", {"slurm.nebius.ai/worker": "true"}, {}, True),
    ],
)
def test_a_pod_whose_stop_loses_other_work_moves_only_by_permission(by, labels, annotations, blocks):
    pod, no_job = (
        decoded_pod("p", by, "source", labels, annotations, restartPolicy="Never"),
        {"RayCluster ns/owner": None},
    )
    assert blocker_codes(drain_plan(SPARE, pod, jobs=no_job)) == ([Code.STOP_WOULD_LOSE_WORK] if blocks else [])
    assert methods(drain_plan(SPARE, pod, jobs=no_job, allow=[Allow.LOST_WORK])) == {"p": Method.PLACEHOLDER}


@pytest.mark.parametrize(
    ("states", "waits"),
    [(["Allocated", "Drain"], "is running Slurm jobs"), (["Idle"], "can still be given"), (["Idle", "Drain"], "")],
)
def test_a_slinky_daemon_is_left_to_its_operator_and_the_drain_waits_for_its_jobs(states, waits):
    labels, states = {"nodeset.slinky.slurm.net/scaling-mode": "DaemonSet"}, [f"SlurmNodeState{s}" for s in states]
    pod = decoded_pod("slurmd", SLINKY, labels=labels, states=states, affinity=PINNED)
    plan = drain_plan(pod)
    progress = next_drain_actions(fake_fleet(pod), plan)
    assert (methods(plan), plan.blockers, progress.actions, progress.unplanned_pods) == (
        {"slurmd": Method.STAYS},
        [],
        [],
        [],
    )
    assert [waits in wait.message for wait in progress.waits] == ([True] if waits else [])


def test_a_slinky_replica_is_not_moved_while_it_runs_jobs():
    pod = decoded_pod("slurmd", SLINKY, states=["SlurmNodeStateMixed"])
    progress = next_drain_actions(fake_fleet(SPARE, pod), drain_plan(SPARE, pod))
    assert (progress.actions, [wait.message for wait in progress.waits]) == ([], ["ns/slurmd is running Slurm jobs"])


def test_a_grove_scaling_groups_replica_moves_as_one_and_without_the_rest_of_its_base_gang():
    def member(name, index=None, **more):
        group = {"grove.io/podcliquescalinggroup": "decode", "grove.io/podcliquescalinggroup-replica-index": index}
        labels = {"grove.io/podgang": "base", **(group if index else {}), **more}
        return decoded_pod(name, "grove.io/v1alpha1 PodClique", name, labels)

    pods = [member("a", "0"), member("b", "0"), member("c", "1"), member("leader"), member("worker")]
    pods += [replace(member("d", "1"), ready_since=None), member("front", **{"nvidia.com/dynamo-component-type": "x"})]
    fleet = Fleet(pods)

    def moves_with(pod):
        return (job := job_of(fleet, pod)) and [rank.name for rank in ranks_of(fleet, job)]

    assert list(map(moves_with, (pods[0], pods[3], pods[-1]))) == [["a", "b"], ["leader", "worker"], None]
    assert unready_siblings(fleet, job_of(fleet, pods[0])) == ["group 1"]


def test_the_pods_of_a_native_pod_group_move_as_one():
    pods = [
        decoded_pod(name, "apps/v1 StatefulSet", name, schedulingGroup={"podGroupName": "g"})
        for name in ("source", "b")
    ]
    plan = drain_plan(SPARE, node("b"), workload("StatefulSet", replicas=2), *pods)
    assert [(job.name, job.nodes) for job in plan.jobs] == [("PodGroup ns/g", ["b", "source"])]


def test_the_pods_of_a_job_that_has_ended_are_evicted_without_reserving_capacity():
    pod = decoded_pod("worker", "kubeflow.org/v2beta1 MPIJob", restartPolicy="Never")
    job = job_of(fake_fleet(pod), pod)
    plan = drain_plan(pod, jobs={job.name: job.model_copy(update={"ended": True})})
    assert (methods(plan), plan.blockers, plan.warnings) == ({"worker": Method.EVICT}, [], [])


@pytest.mark.parametrize("helper", HELPERS)
@pytest.mark.parametrize("how", ["graceful", "evict", "notice"])
def test_a_helper_pod_needs_no_permission_and_stops_after_pods_that_need_one(helper, how):
    served, helping = decoded_pod("reader"), decoded_pod("helper", gpus=0, **HELPERS[helper])
    policy = Policy.EVICT if how == "evict" else Policy.GRACEFUL
    plan = drain_plan(served, helping, allow=[Allow.BARE_PODS], policy=policy, notice=how == "notice")
    drain = {"graceful": how != "evict", "termination_time": NOW + 20 if how == "notice" else None}

    assert (plan.blockers, drain_plan(helping).blockers) == ([], [])
    assert stopped_pods(next_drain_actions(fake_fleet(served, helping), plan, **drain)) == ["reader"]
    assert stopped_pods(next_drain_actions(fake_fleet(replace(served, stop_by=NOW + 9), helping), plan, **drain)) == []
    assert stopped_pods(next_drain_actions(fake_fleet(helping), plan, **drain)) == ["helper"]


@pytest.mark.parametrize(
    "shape",
    [{"affinity": PINNED}, {"containers": [{"volumeMounts": [{"name": "m", "mountPropagation": "Bidirectional"}]}]}],
    ids=["pinned", "shares mounts"],
)
def test_an_unknown_pod_that_may_serve_its_node_goes_after_the_others_that_need_a_permission(shape):
    pods = [decoded_pod("reader"), decoded_pod("daemon", gpus=0, **shape)]
    assert stopped_pods(next_drain_actions(fake_fleet(*pods), drain_plan(*pods, allow=[Allow.BARE_PODS]))) == ["reader"]


@pytest.mark.parametrize(
    ("helper", "label"), [("Mountpoint", "other"), ("KAI", "runai-gpu-group"), ("KAI", "runai-gpu-group/g")]
)
def test_a_helper_stays_with_a_daemon_sets_pod_that_depends_on_it(helper, label):
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]
    daemon = decoded_pod("daemon", "apps/v1 DaemonSet", labels={label: "g"}, volumes=volumes)
    claim = VolumeClaim(name="data", namespace="ns", uid="data", volume="s3")
    scene = [
        daemon,
        decoded_pod("helper", **HELPERS[helper]),
        claim,
        Volume(name="s3", uid="s3", driver="s3.csi.aws.com"),
    ]
    assert (methods(drain_plan(*scene))["helper"], fake_fleet(*scene).pods_to_drain("source")) == (Method.STAYS, [])


@pytest.mark.parametrize(
    ("spec", "code", "method"),
    [
        ({"restartPolicy": "Never"}, Code.BARE_POD, Method.PLACEHOLDER),
        ({"restartPolicy": "OnFailure"}, Code.BARE_POD, Method.PLACEHOLDER),
        ({"affinity": PINNED}, Code.NO_ROOM, Method.EVICT),
    ],
)
def test_the_owner_entry_that_a_refusal_suggests_resolves_the_refusal(spec, code, method):
    (blocker,) = drain_plan(SPARE, decoded_pod("p", "example.com/v2 Thing", **spec)).blockers
    entry = OwnerEntry.model_validate(yaml.safe_load(re.search(r"`(\{.*\})`", blocker.way_out)[1]))
    owners = build_owner_table([entry], -10)
    fleet = Fleet([node("source"), SPARE, decoded_pod("p", "example.com/v2 Thing", owners=owners, **spec)], owners)
    assert (blocker.code, methods(plan_drain(fleet, PlanInputs(node="source")))) == (code, {"p": method})


@pytest.mark.parametrize(
    ("entry", "method"),
    [
        ({"labels": {"ring": "*"}, "pods": "stays"}, Method.STAYS),
        ({"labels": {"ring": "a"}, "pods": "NotReplaced"}, Method.BLOCKED),
        ({"labels": {"ring": "b"}, "pods": "stays"}, Method.PLACEHOLDER),
        ({"labels": {"ring": "a"}, "stop_loses": "its queries"}, Method.BLOCKED),
        ({"together_by": "ring"}, Method.JOB),
        ({"apiVersion": "example.com/v1", "kind": "Thing", "plural": "things", "suspend": "spec.paused"}, Method.JOB),
    ],
)
def test_a_users_entry_decides_how_its_pods_move(entry, method):
    owners = build_owner_table([OwnerEntry.model_validate(entry)], -10)
    pod = decoded_pod("p", "example.com/v1 Thing", labels={"ring": "a"}, owners=owners)
    assert methods(plan_drain(Fleet([node("source"), SPARE, pod], owners), PlanInputs(node="source"))) == {"p": method}


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        ({"pods": "helper"}, "say which pods"),
        ({"kind": "Thing"}, "go together"),
        ({"api_version": "example.com", "kind": "Thing"}, "a group and a version"),
        ({"api_version": "example.com/v1", "kind": "Thing", "suspend": "spec.suspend"}, "needs `plural`"),
        ({"labels": {"a": "b"}, "plural": "things"}, "`plural` needs"),
    ],
)
def test_an_entry_that_could_not_work_is_refused(entry, cause):
    with pytest.raises(ValidationError, match=cause):
        OwnerEntry.model_validate(entry)


def rollout():
    labels = {"app": "llm", ROLLOUT_HASH: "h"}
    above = OwnerRef("Rollout", "llm", "llm", "argoproj.io", "v1alpha1")
    replica_set = workload("ReplicaSet", owner=above, selector={"matchLabels": labels})
    return [
        SPARE,
        replica_set,
        decoded_pod("llm", "apps/v1 ReplicaSet", labels=labels),
        decoded_pdb({"matchLabels": {"app": "llm"}}),
    ]


def test_the_only_pod_of_an_argo_rollout_is_replaced_first_under_its_pdb():
    plan = drain_plan(*rollout())
    (detach,) = next_drain_actions(fake_fleet(*rollout()), plan).actions
    assert (detach.mark.label, detach.mark.template_hash, detach.mark.owner_uid) == (ROLLOUT_HASH, "h", "llm")
    assert "lets a pod go once its replacement is Ready" in plan.budgets[0]


def test_an_argo_rollout_does_not_surge_where_a_deployment_would_not():
    service = Service(name="active", namespace="ns", uid="active", selector={ROLLOUT_HASH: "h"})
    for plan in (drain_plan(*rollout(), service), drain_plan(*rollout(), no_surge={"owner": "its maxSurge is 0"})):
        assert blocker_codes(plan) == [Code.BUDGET_NEVER_ALLOWS]


def test_the_plan_says_that_an_operators_pdb_allows_nothing():
    plan = drain_plan(SPARE, decoded_pod("db", "example.com/v1 Database"), decoded_pdb())
    assert plan.blockers == []
    assert "ns/guard allows 0 disruptions now (it needs 1 healthy pod and has 1)" in warning_text(plan)
    assert "until the pod's operator relaxes it" in warning_text(plan)


def test_a_pdb_that_its_operator_is_known_never_to_relax_blocks_at_once():
    only, peer = (decoded_pod(name, "postgresql.cnpg.io/v1 Cluster", name) for name in ("source", "spare"))
    assert blocker_codes(drain_plan(SPARE, only, decoded_pdb())) == [Code.BUDGET_NEVER_ALLOWS]
    assert blocker_codes(drain_plan(SPARE, only, peer, decoded_pdb())) == []


def test_a_pdb_that_cannot_count_an_operators_pods_blocks_at_once():
    message = "things.example.com does not implement the scale subresource"
    failed = {"type": "DisruptionAllowed", "status": "False", "reason": "SyncFailed", "message": message}
    (blocker,) = drain_plan(SPARE, decoded_pod("p", "example.com/v1 Thing"), decoded_pdb(conditions=[failed])).blockers
    assert (blocker.code, message in blocker.cause) == (Code.BUDGET_NEVER_ALLOWS, True)


@pytest.mark.parametrize(
    ("state", "line", "warning"),
    [
        ({"allowed": 2, "healthy": 3, "desired_healthy": 1}, "which is enough", ""),
        ({"allowed": 1, "healthy": 3, "desired_healthy": 2}, "its 2 pods here stop one after another", ""),
        ({"allowed": 0, "healthy": 2, "desired_healthy": 2}, "", "until more of its pods are healthy"),
    ],
)
def test_the_plan_says_what_each_pdb_will_do(state, line, warning):
    guard = Pdb(name="guard", namespace="ns", uid="guard", selector={}, max_disruptions=1, **state)
    plan = drain_plan(SPARE, guard, *workload_with_pods("StatefulSet", "db", ["source", "source", "spare"]))
    assert [line in said for said in plan.budgets] == ([True] if line else [])
    assert warning in warning_text(plan) if warning else "PodDisruptionBudget" not in warning_text(plan)


LOW = {"priority": -10}


def balloon(on="spare", **fields):
    return workload_with_pods("Deployment", "balloon", [on], gpus=8, expendable=True, needs=LOW, **fields)


@pytest.mark.parametrize(("priority", "expendable"), [(-9, False), (-10, True), (-1000, True)])
def test_a_pod_at_or_below_the_priority_cutoff_is_expendable(priority, expendable):
    assert decoded_pod("p", priority=priority).expendable == expendable


def test_a_balloon_pod_on_the_drained_node_needs_no_capacity_elsewhere():
    assert methods(drain_plan(*balloon("source"))) == {"balloon-0": Method.EVICT}


@pytest.mark.parametrize(("kind", "method"), [("Deployment", Method.LABEL), ("StatefulSet", Method.PLACEHOLDER)])
def test_the_capacity_of_a_balloon_pod_is_used_only_as_a_last_resort(kind, method):
    scene = [SPARE, *balloon(), *workload_with_pods(kind, "llm", gpus=8)]
    plan = drain_plan(*scene)
    assert [(move.method, move.destination) for move in plan.pods] == [(method, "spare")]
    assert "expendable pods give up: ns/balloon-0" in warning_text(plan)
    assert drain_plan(*scene, node("vacant")).pods[0].destination == "vacant"


def test_a_balloon_pod_is_evicted_for_a_placeholder_that_needs_its_capacity():
    scene = [SPARE, *balloon(), *workload_with_pods("StatefulSet", "db", gpus=8)]
    plan = drain_plan(*scene)
    (reserve,) = next_drain_actions(fake_fleet(*scene), plan).actions
    placeholder = replace(decoded_pod("room", on="", gpus=8), reservation=reserve.mark, unschedulable="no GPU is free")
    assert stopped_pods(next_drain_actions(fake_fleet(*scene, placeholder), plan)) == ["balloon-0"]


def test_the_capacity_of_one_balloon_pod_is_not_counted_twice():
    source = node("source", gpus=16)
    assert blocker_codes(
        drain_plan(source, SPARE, *balloon(), *workload_with_pods("Deployment", "llm", ["source"] * 2, gpus=8))
    ) == [Code.NO_ROOM]


@pytest.mark.parametrize(
    "scene",
    [
        balloon(do_not_disrupt="marked"),
        [*balloon(), decoded_pdb({"matchLabels": {"app": "balloon"}})],
        [*balloon(), Service(name="s", namespace="ns", uid="s", selector={"app": "balloon"})],
        [decoded_pod("bare", on="spare", gpus=8, priority=-10)],
        workload_with_pods(
            "Job", "once", ["spare"], {"job": JobFacts(evictions_survived=0)}, gpus=8, expendable=True, needs=LOW
        ),
    ],
    ids=["marked", "under a budget", "serving", "bare", "no retry left"],
)
def test_a_low_priority_alone_does_not_make_a_pod_expendable(scene):
    assert blocker_codes(drain_plan(SPARE, *scene, *workload_with_pods("Deployment", "llm", gpus=8))) == [Code.NO_ROOM]
