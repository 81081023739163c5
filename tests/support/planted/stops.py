"""I1 and I2: pods and jobs that are stopped wrongly."""

from drover.lab.invariants.evidence import AuditedWrite
from drover.lab.manifests import workloads
from drover.model.common import marks
from tests.support.planted import plants
from tests.support.planted.history import annotated, operation_mark, owned_by
from tests.support.planted.scenarios import IN_REPLICA_SET, database, deploy, given_gpus, job_move_history, placeholder


@plants("I1", "but no operation had claimed source")
def a_pod_is_stopped_without_a_claim(history):
    database(history)
    history.evict("db-0")


@plants("I1", "but it was on no node")
def a_pending_pod_is_stopped(history):
    database(history, on="")
    history.evict("db-0")


def _evict(history, *patches):
    history.pod("victim", *patches)
    history.claim()
    history.evict("victim")


@plants("I1", "but it is a DaemonSet's")
def a_daemon_is_stopped(history):
    _evict(history, owned_by("DaemonSet", "plugin"))


@plants("I1", "but it is a mirror pod")
def a_mirror_pod_is_stopped(history):
    _evict(history, annotated({"kubernetes.io/config.mirror": "hash"}))


@plants("I1", "but it had finished")
def a_finished_pod_is_stopped(history):
    _evict(history, {"status": {"phase": "Succeeded"}})


@plants("I1", "which may depend on it, was still on its node")
def a_mount_pod_is_stopped_before_its_reader(history):
    history.pod("reader")
    _evict(history, {"metadata": {"labels": {"s3.csi.aws.com/mountpoint-version": "1"}}})


@plants("I1", "but no operation had claimed source")
def an_expendable_pod_is_stopped_where_no_placeholder_needs_its_room(history):
    database(history)
    history.edit("db-0", {"spec": {"priority": -10}})
    history.evict("db-0")


@plants("I1", "but no placeholder reserved capacity for it")
def a_pod_of_low_priority_that_serves_is_taken_for_expendable(history):
    database(history)
    history.edit("db-0", {"spec": {"priority": -10}})
    history.add(workloads.service("db", {"app": "db-0"}))
    history.claim()
    history.evict("db-0")


@plants("I1", "but nothing would replace it")
def a_bare_pod_is_stopped(history):
    _evict(history)


@plants("I1", "but no placeholder reserved capacity for it")
def a_pod_on_a_healthy_gpu_is_called_stricken(history):
    database(history, **given_gpus("0"))
    history.claim(stricken=["work/db-0"])
    history.evict("db-0")


@plants("I1", "had 1 other pods available and needed 2, having lost one")
def a_pod_is_stopped_just_after_its_sibling_was_lost(history):
    history.pod("sibling", IN_REPLICA_SET, on="spare")
    deploy(history, "old", replicas=2)
    history.pod("new", IN_REPLICA_SET, on="spare")
    history.remove("sibling")
    history.evict("old")


@plants("I1", "was deleted, not evicted")
def a_pod_is_deleted(history):
    database(history)
    history.claim("evict")
    history.delete("db-0")


@plants("I1", "was preempted during the graceful drain of source")
def a_pod_is_preempted(history):
    history.pod("victim", on="spare")
    history.claim()
    preempted = {"type": "DisruptionTarget", "reason": "PreemptionByScheduler"}
    history.edit("victim", {"status": {"conditions": [preempted]}})


def _train(history):
    history.add(workloads.job("train"))
    history.pod("rank", owned_by("Job", "train"))


@plants("I1", "was hibernated, though none of its nodes was to go")
def a_job_elsewhere_is_hibernated(history):
    _train(history)
    history.drover_edits("train", annotated({marks.HIBERNATED: operation_mark("one")}), {"spec": {"suspend": True}})


@plants("I1", "suspending Job work/train bypassed PDB guard")
def a_job_is_suspended_past_its_budget(history):
    _train(history)
    history.add(workloads.pdb("guard", "rank"))
    history.claim()
    placeholder(history, pod="rank")
    history.drover_edits("train", {"spec": {"suspend": True}})


@plants("I1", "had claimed none of its nodes")
def a_job_is_moved_without_a_claim(_history):
    return job_move_history(claim=False)


@plants("I1", "was stopped with no capacity reserved for work/rank-0")
def a_job_is_moved_without_room(_history):
    return job_move_history(room=False)


@plants("I1", "was stopped, but not to leave source")
def a_job_is_moved_off_another_node(_history):
    return job_move_history(leaving=["elsewhere"])


@plants("I1", "stopping job bypassed PDB job")
def a_job_is_moved_past_its_budget(_history):
    return job_move_history(spare_pods=1)


@plants("I1", "no fence kept the capacity of work/rank-1")
def a_job_is_moved_without_a_fence(_history):
    return job_move_history(fence=False)


@plants("I1", "writes to what only its owner may change")
def a_deployment_is_scaled(history):
    history.writes.append(AuditedWrite("patch", "deployments", "scale", body={}))


@plants("I2", "has no UID precondition")
def a_pod_is_deleted_by_name(history):
    history.writes.append(AuditedWrite("delete", "pods"))


@plants("I2", "carries neither a UID nor a resourceVersion")
def a_node_is_patched_by_name(history):
    history.writes.append(AuditedWrite("patch", "nodes", body={}))
