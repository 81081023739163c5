"""The parts from which the checker's tests put made-up histories together."""

import json

from drover.lab import lab_marks
from drover.lab.clouds.models import LedgerAction
from drover.lab.kube import objects
from drover.lab.manifests import nodes, workloads
from drover.model.common import marks
from drover.model.cutover.results import UNREADY_REASON
from tests.support.planted.history import FakeHistory, annotated, merged, operation_mark, owned_by

IN_REPLICA_SET = owned_by("ReplicaSet", "llm-1")
CORDONED, UNCORDONED = ({"spec": {"unschedulable": value}} for value in (True, None))
DETACHED = merged(owned_by("Deployment", "llm", controller=False), annotated({marks.DETACHED: operation_mark("one")}))


def deploy(history, *pods, replicas=None, ready=True, **spec):
    """Add a Deployment whose pods a graceful drain has detached."""
    history.add(workloads.deployment("llm", replicas or len(pods), spec))
    history.add({"kind": "ReplicaSet", "metadata": {"name": "llm-1"}, "spec": {}}, owned_by("Deployment", "llm"))
    for name in pods:
        history.pod(name, IN_REPLICA_SET, ready=ready)
    history.now += 100
    history.claim()
    for name in pods:
        history.drover_edits(name, DETACHED)


def claim_chosen(history, *pods, workflow="AssistDrain"):
    """An operation claims `source` to move only these pods. Only a defragmentation takes a slot."""
    if workflow != "AssistDrain":
        history.add(history.slots("one"))
    claim = {"operation": {"run_id": "one", "type": workflow}, "policy": "graceful", "only": pods}
    history.drover_edits("source", annotated({marks.CLAIM: claim}))


def database(history, **options):
    history.add(workloads.stateful_set("db"))
    history.pod("db-0", owned_by("StatefulSet", "db"), gpus=8, **options)


def placeholder(history, on="spare", pod="db-0"):
    history.pod("room", on=on, gpus=8, labels={marks.PLACEHOLDER: pod}, namespace="gpu-drover")


def stage(name):
    return {"metadata": {"labels": {marks.STAGE: name}}}


def given_gpus(gpus):
    """Return the options for a pod to which its kubelet has given these GPUs."""
    return {"annotations": {lab_marks.GIVEN_GPUS: gpus}}


def fail_gpu(history, fault):
    history.edit("source", annotated({lab_marks.FAULTS: fault}))


def group(**fields):
    return {"kind": "NodeGroup", "metadata": {"name": "g"}, "spec": {}, **fields}


def _intent(history, deed, token, run):
    return {
        **operation_mark(run),
        "deed": deed,
        "token": token,
        "attempt": token,
        "sent_at": objects.timestamp(history.now),
    }


def record_intent(history, deed, token="t", run="one"):
    intent = _intent(history, deed, token, run) | {"machine": {"id": "i-1"}}
    history.drover_edits("source", annotated({marks.INTENT: intent}))


def release(history, allow=()):
    """An operation claims `source`, commits to its release, and has the cloud end its machine."""
    history.drover_edits("source", annotated({marks.CLAIM: None}))
    history.claim(allow=allow)
    record_intent(history, "release")
    history.record_cloud_action(LedgerAction.RELEASE)


def start_resize(history, target, pool="pool"):
    """Make a group whose pool an operation is taking to that size."""
    history.drover_adds(group(status={"pool": {"name": pool}, "sizing": {**operation_mark("one"), "target": target}}))


def record_provision_intent(history, size, token="t", run="one"):
    history.drover_edits("g", {"status": {"intent": _intent(history, "buy", token, run) | {"expected_size": size}}})


def end_resize(history):
    history.drover_edits("g", {"status": {"sizing": None, "intent": None}})


OUT_OF_TRAFFIC = {"status": {"conditions": [{"type": "Ready", "status": "False", "reason": UNREADY_REASON}]}}


def serving_history(*, sibling_ready=True, requests=0, policy="graceful"):
    history = FakeHistory()
    history.add(workloads.service("front", {"app": "db"}))
    history.add(workloads.stateful_set("db", 2))
    options = {"labels": {"app": "db"}, "annotations": {lab_marks.REQUESTS: str(requests)}}
    history.pod("db-0", owned_by("StatefulSet", "db"), **options)
    history.pod("db-1", owned_by("StatefulSet", "db"), on="spare", ready=sibling_ready, **options)
    history.pod("room", on="spare", labels={marks.PLACEHOLDER: "db-0"}, namespace="gpu-drover")
    history.now += 100
    history.claim(policy)
    return history


MOVE = {"job": {"name": "job"}, "mark": {"run_id": "move"}, "driver": {"run_id": "one"}, "leaving": ["source"]}
STOPPING = {"phase": "stopping", "ranks": [{"uid": "rank-0"}, {"uid": "rank-1"}]}
RECORD = {"kind": "ConfigMap", "metadata": {"name": "record", "labels": {marks.JOB_MOVE: "x"}}}


def job_move_history(
    *,
    claim=True,
    allow=(),
    room=True,
    fence=True,
    commit=True,
    spare_pods=None,
    fault=None,
    stricken=(),
    pod_options=None,
    before_stop=lambda history: None,
    **move,
):
    history = FakeHistory()
    history.add(nodes.node("peer"))
    history.add(workloads.stateful_set("job"))
    for name, node in (("rank-0", "source"), ("rank-1", "peer")):
        history.pod(
            name, owned_by("StatefulSet", "job"), on=node, labels={"app": "job"}, **given_gpus("0"), **pod_options or {}
        )
    fail_gpu(history, fault)
    if spare_pods is not None:
        history.add(workloads.pdb("job"), {"status": {"disruptionsAllowed": spare_pods}})
    if claim:
        history.claim(allow=allow, stricken=stricken)
    before_stop(history)
    if room:
        history.pod("room", on="spare", labels={marks.PLACEHOLDER: "rank-0"}, namespace="gpu-drover")
    history.add(merged(RECORD, {"data": {"move": json.dumps(MOVE)}}))
    if commit:
        history.drover_edits("record", {"data": {"move": json.dumps(MOVE | STOPPING | move)}})
    if fence:
        history.drover_edits("peer", annotated({f"{marks.FENCE_PREFIX}x": MOVE["mark"]}))
    history.evict("rank-0")
    history.evict("rank-1")
    return history
