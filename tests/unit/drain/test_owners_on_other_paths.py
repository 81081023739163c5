"""Tests that every runbook that drains or releases a node handles third-party controllers' pods as a drain does."""

from dataclasses import replace
from datetime import UTC, datetime

import pytest

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Volume, VolumeClaim
from drover.model.common import marks, temporal_names
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code
from drover.model.common.payloads import NodeTarget
from drover.model.drain.payloads import DrainInput
from drover.model.drain.plan import Method
from drover.model.jobs.job import Switch
from drover.model.settings.owners import OwnerEntry, build_owner_table
from drover.plan.drain.plan import plan_drain
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.jobs.discovery import job_of
from drover.plan.nodes import local_data
from drover.plan.nodes.preconditions import not_idle_blocker, plan_without_drain
from drover.plan.nodes.release_blockers import release_blocker
from drover.plan.rollout.waves import permanent_drain_blocker
from drover.plan.scaling.hibernation_jobs import plan_suspensions
from tests.support.fakes.fleet import (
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

SOURCE = node("source")
MOUNTER = {"containers": [{"volumeMounts": [{"name": "m", "mountPropagation": "Bidirectional"}]}]}


def release_of_dead_node(*objects, allow=()):
    dead = node("source", ready=False, silent=True)
    target = NodeTarget.model_construct(
        node=dead.ref, operation=OPERATION.model_copy(update={"type": temporal_names.RELEASE_NODE})
    )
    order = DrainInput(
        target=target, attempt="a", policy=Policy.GRACEFUL, allow=list(allow), deadline=datetime.now(UTC)
    )
    return plan_without_drain(Fleet([dead, *objects]), dead, order)


@pytest.mark.parametrize("helper", HELPERS)
def test_a_helper_pod_does_not_block_a_replacement_an_idle_release_or_the_release_of_a_dead_node(helper):
    pod = decoded_pod("helper", gpus=0, **HELPERS[helper])
    assert permanent_drain_blocker(fake_fleet(pod), SOURCE, ()) is None
    assert not_idle_blocker(fake_fleet(pod), SOURCE) is None
    assert blocker_codes(release_of_dead_node(pod)) == []


def test_a_helper_under_a_pdb_keeps_a_machine_that_nobody_drains():
    scene = [decoded_pod("helper", gpus=0, **HELPERS["Longhorn"]), decoded_pdb()]
    assert not_idle_blocker(fake_fleet(*scene), SOURCE).code is Code.NODE_NOT_EMPTY
    assert blocker_codes(release_of_dead_node(*scene)) == [Code.LOCAL_DATA]
    assert blocker_codes(release_of_dead_node(*scene, allow=[Allow.LOCAL_DATA])) == []


def test_a_busy_slinky_daemon_blocks_no_replacement():
    assert permanent_drain_blocker(fake_fleet(slinky_daemon("Mixed")), SOURCE, ()) is None


def test_a_pinned_reader_stops_before_a_storage_daemon_and_both_before_a_helper():
    pods = [
        decoded_pod("reader", gpus=0, affinity=PINNED),
        decoded_pod("daemon", **MOUNTER),
        decoded_pod("helper", **HELPERS["JuiceFS"]),
    ]
    plan = drain_plan(*pods, allow=[Allow.BARE_PODS])
    assert [stopped_pods(next_drain_actions(fake_fleet(*pods[gone:]), plan)) for gone in range(3)] == [
        ["reader"],
        ["daemon"],
        ["helper"],
    ]


def test_a_reservation_pod_with_its_older_name_is_a_helper():
    pod = decoded_pod("reservation", labels={"app": "runai-reservation", "runai-gpu-group": "g"})
    assert methods(drain_plan(pod)) == {"reservation": Method.EVICT}


def test_one_failed_gpu_does_not_end_the_other_jobs_of_a_slurm_worker():
    soperator = decoded_pod(
        "p", "apps.kruise.io/v1beta1 StatefulSet", labels={"slurm.nebius.ai/worker": "true"}, gpus=8
    )
    assert blocker_codes(drain_plan(SPARE, soperator, failed_gpu_pods=["ns/p"])) == [Code.STOP_WOULD_LOSE_WORK]
    assert drain_plan(SPARE, soperator, failed_gpu_pods=["ns/p"], failed_gpu_only=True).moves == []
    slinky = decoded_pod("p", SLINKY, states=["SlurmNodeStateMixed"], gpus=8)
    assert (
        next_drain_actions(fake_fleet(SPARE, slinky), drain_plan(SPARE, slinky, failed_gpu_pods=["ns/p"])).actions == []
    )


@pytest.mark.parametrize(("terms", "waits"), [({}, True), ({"policy": Policy.EVICT}, False), ({"notice": True}, False)])
def test_the_plan_says_whether_it_waits_for_slurm_jobs(terms, waits):
    said = warning_text(drain_plan(SPARE, decoded_pod("slurmd", SLINKY, states=["SlurmNodeStateMixed"]), **terms))
    assert ("the drain waits" in said, "they end with the pod" in said) == (waits, not waits)


@pytest.mark.parametrize(("allow", "expected"), [([], [Code.STOP_WOULD_LOSE_WORK]), ([Allow.LOST_WORK], [])])
def test_what_a_pods_stop_loses_counts_when_it_stops_with_its_job(allow, expected):
    owners = build_owner_table([OwnerEntry(labels={"role": "coordinator"}, stop_loses="its queries")], -10)
    pod = decoded_pod("p", "kubeflow.org/v1 PyTorchJob", labels={"role": "coordinator"}, owners=owners)
    fleet = Fleet([SOURCE, SPARE, pod], owners)
    job = job_of(fleet, pod)
    examined = job.model_copy(update={"switches": [Switch(**dict(job.owner), field=("spec", "suspend"))]})
    terms = PlanInputs(node="source", allow=allow, jobs={job.name: examined})
    (rest,) = plan_suspensions(fleet, ["source"], terms)
    assert (blocker_codes(plan_drain(fleet, terms)), [blocker.code for blocker in rest.blockers]) == (
        expected,
        expected,
    )


def test_a_ray_head_restarts_with_its_ray_job():
    pod = decoded_pod("head", "ray.io/v1 RayCluster", labels={"ray.io/node-type": "head"})
    job = job_of(fake_fleet(pod), pod)
    assert methods(drain_plan(SPARE, pod, jobs={job.name: job})) == {"head": Method.JOB}


def rook(daemon, **labels):
    deployment, replica_set, template = workload_with_pods(
        "Deployment", "ceph", workload={"no_surge": "its strategy is Recreate"}
    )
    spec = {
        "nodeSelector": {} if labels else {marks.HOSTNAME: "source"},
        "volumes": [{"name": "data", "hostPath": {"path": "/var/lib/rook"}}],
        "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
    }
    labels = {**template.labels, "app": f"rook-ceph-{daemon}", **labels}
    return [deployment, replica_set, decoded_pod("ceph", "apps/v1 ReplicaSet ceph-h", labels=labels, **spec)]


@pytest.mark.parametrize(
    ("daemon", "holds_data"), [("osd", True), ("mon", True), ("crashcollector", False), ("exporter", False)]
)
def test_a_rook_node_drains_and_its_data_still_prevents_releasing_the_machine(daemon, holds_data):
    plan = drain_plan(*rook(daemon), decoded_pdb())
    assert (methods(plan), plan.blockers) == ({"ceph": Method.EVICT}, [])
    written = local_data.paths_to_record(fake_fleet(*rook(daemon)), SOURCE)
    drained = replace(SOURCE, record=SOURCE.record.model_copy(update={"local_data": written}))
    assert bool(release_blocker(Fleet([drained]), drained, ())) == holds_data
    assert release_blocker(Fleet([drained]), drained, [Allow.LOCAL_DATA]) is None


def test_a_portable_osd_moves_and_waits_for_rooks_pdb():
    scene = [SPARE, *rook("osd", portable="true"), decoded_pdb()]
    assert methods(drain_plan(*scene)) == {"ceph": Method.PLACEHOLDER}
    assert release_blocker(fake_fleet(*scene), SOURCE, ()) is None


@pytest.mark.parametrize("labels", [{"application": "spilo"}, {"elasticsearch.k8s.elastic.co/cluster-name": "logs"}])
def test_an_operator_may_open_the_pdb_of_a_stateful_set_that_has_another_pod(labels):
    primary, peer = (decoded_pod(name, "apps/v1 StatefulSet", name, labels) for name in ("source", "spare"))
    assert blocker_codes(drain_plan(SPARE, workload("StatefulSet"), primary, decoded_pdb())) == [
        Code.BUDGET_NEVER_ALLOWS
    ]
    plan = drain_plan(SPARE, workload("StatefulSet", replicas=2), primary, peer, decoded_pdb())
    assert (plan.blockers, "until the pod's operator relaxes it" in warning_text(plan)) == ([], True)


def slinky_daemon(*states, **spec):
    labels = {"nodeset.slinky.slurm.net/scaling-mode": "DaemonSet"}
    return decoded_pod("slurmd", SLINKY, labels=labels, states=[f"SlurmNodeState{state}" for state in states], **spec)


def test_a_helper_outlives_the_jobs_of_a_slinky_daemon():
    helper, busy = decoded_pod("helper", **HELPERS["Longhorn"]), slinky_daemon("Mixed", "Drain")
    plan = drain_plan(helper, busy)
    assert stopped_pods(next_drain_actions(fake_fleet(helper, busy), plan)) == []
    assert stopped_pods(next_drain_actions(fake_fleet(helper, slinky_daemon("Idle", "Drain")), plan)) == ["helper"]


def test_a_mount_stays_with_a_busy_slinky_daemon_that_uses_it():
    daemon = slinky_daemon("Mixed", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    claim = VolumeClaim(name="data", namespace="ns", uid="data", volume="s3")
    volume = Volume(name="s3", uid="s3", driver="s3.csi.aws.com")
    assert (
        methods(drain_plan(daemon, decoded_pod("helper", **HELPERS["Mountpoint"]), claim, volume))["helper"]
        is Method.STAYS
    )
