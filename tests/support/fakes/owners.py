"""Pods of third-party controllers for an in-memory cluster, decoded from what the API would return."""

from drover.kube.decode.pods import decode_pod
from drover.kube.decode.workloads import decode_pdb
from drover.model.cluster.objects import Workload
from drover.model.owners.known import DEFAULT_OWNERS
from drover.plan.drain import actions
from drover.plan.drain.context import RunningDrain
from drover.plan.drain.reconcile import reconcile_drain
from tests.support.fakes.fleet import GPU, NOW, OPERATION, node

SPARE = node("spare")
ON_SOURCE = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["source"]}]}
PINNED = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [ON_SOURCE]}}}
SLINKY = "slinky.slurm.net/v1beta1 NodeSet"
HELPERS = {
    "Longhorn": {"by": "longhorn.io/v1beta2 InstanceManager", "restartPolicy": "Never"},
    "Mountpoint": {"labels": {"s3.csi.aws.com/mountpoint-version": "1"}, "terminationGracePeriodSeconds": 600},
    "JuiceFS": {"labels": {"app.kubernetes.io/name": "juicefs-mount"}},
    "KAI": {
        "labels": {"app": "kai-resource-reservation", "runai-gpu-group": "g"},
        "annotations": {"karpenter.sh/do-not-disrupt": "true"},
    },
}


def decoded_pod(
    name, by="", on="source", labels=None, annotations=None, gpus=1, states=(), owners=DEFAULT_OWNERS, **spec
):
    """Return a pod. `by` is its controller's API version, kind and name. The name defaults to `owner`."""
    meta = {"name": name, "namespace": "ns", "uid": name, "labels": labels or {}, "annotations": annotations or {}}
    if by:
        api_version, kind, owner = [*by.split(), "owner"][:3]
        reference = {"apiVersion": api_version, "kind": kind, "name": owner, "uid": owner, "controller": True}
        meta["ownerReferences"] = [reference]
    container = {"name": "main", "resources": {"requests": {GPU: str(gpus)} if gpus else {}}}
    conditions = [{"type": state, "status": "True"} for state in ("Ready", *states)]
    item = {"metadata": meta, "spec": {"nodeName": on, "containers": [container], **spec}}
    return decode_pod(item | {"status": {"phase": "Running", "conditions": conditions}}, owners)


def workload(kind, name="owner", replicas=1, **fields):
    return Workload(kind=kind, name=name, namespace="ns", uid=name, replicas=replicas, **fields)


def methods(plan):
    return {move.pod.removeprefix("ns/"): move.method for move in plan.pods}


def next_drain_actions(fleet, plan, **drain):
    running = RunningDrain(operation=OPERATION, node="source", moves=plan.moves, jobs=plan.jobs, started=NOW, **drain)
    return reconcile_drain(fleet, running, {}, NOW)


def stopped_pods(progress):
    return [pod.name for action in progress.actions if isinstance(action, actions.Stop) for pod in action.pods]


def decoded_pdb(selector=None, **status):
    meta = {"name": "guard", "namespace": "ns", "uid": "guard", "generation": 1}
    counted = {"observedGeneration": 1, "expectedPods": 1, "currentHealthy": 1, "desiredHealthy": 1}
    return decode_pdb({"metadata": meta, "spec": {"selector": selector or {}}, "status": counted | status})
