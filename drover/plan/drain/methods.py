"""Facts about a pod and its owner that decide how it can move, whatever capacity is free."""

from drover.model.cluster.fleet import Fleet, may_select
from drover.model.cluster.objects import Pod, Term, Workload
from drover.model.common.marks import HOSTNAME
from drover.model.owners.kinds import StopBehaviour
from drover.plan.scheduling.predicates import has_labels, pdbs_of, selector_matches

_RUNS_DROVER = {"gpu-drover", "temporal"}


def why_no_surge(fleet: Fleet, pod: Pod, workload: Workload) -> str:
    """Say why the replacement cannot start beside the old pod, or return "" if it can."""
    is_rollout = workload.kind == "ReplicaSet" and workload.owner and (pod.owner_kind.surge_label or pod.detached)
    if (workload.kind != "Deployment" and not is_rollout) or workload.replicas is None:
        return f"a {workload.kind} cannot run an extra pod"
    if workload.no_surge:
        return workload.no_surge
    if exclusive := [claim.name for claim in fleet.volume_claims_of(pod) if not claim.shareable]:
        return f"volume claim {exclusive[0]} is ReadWriteOnce"
    if ties := fleet.dra.node_bound_claims(pod):
        return f"ResourceClaim {ties[0].name} is allocated on this node"
    if pod.outside_replica_set:
        return ""
    label = pod.hash_label
    detached = {key: value for key, value in pod.labels.items() if key != label}
    for service in may_select(fleet.services, pod):
        if label in service.selector and has_labels(pod.labels, service.selector):
            return f"Service {service.name} selects {label}"
    for pdb in pdbs_of(fleet, pod):
        if not selector_matches(pdb.selector, detached):
            return f"PodDisruptionBudget {pdb.name} selects {label}"
    for other in may_select(fleet.workloads, pod):
        if selector_matches(other.selector, detached):
            return f"ReplicaSet {other.name} would adopt it"
    return ""


def will_be_replaced(fleet: Fleet, pod: Pod) -> bool:
    """Tell whether the pod's owner is known, or can be expected, to start another once it has been stopped."""
    if (owner := fleet.workload_of(pod)) is None:
        return False
    if pod.owner_kind.departure:
        return pod.owner_kind.departure is StopBehaviour.REPLACED
    return owner.replicas is not None or not pod.runs_once


def is_pinned(pod: Pod) -> bool:
    """Tell whether the pod's own selector or affinity admits only one node."""

    def names_one_node(term: Term) -> bool:
        rules = (*(term.get("matchFields") or ()), *(term.get("matchExpressions") or ()))
        by_name = (rule for rule in rules if rule["key"] in ("metadata.name", HOSTNAME) and rule["operator"] == "In")
        return any(len(rule["values"]) == 1 for rule in by_name)

    terms = pod.needs.node_affinity
    return HOSTNAME in pod.needs.node_selector or (len(terms) == 1 and names_one_node(terms[0]))


def may_serve_its_node(pod: Pod) -> bool:
    """Tell whether the node's other pods may depend on the pod. Storage and network daemons are tied to their node."""
    return pod.is_helper or pod.shares_mounts or (is_pinned(pod) and not pod.uses_gpu)


def multi_node_job_key(fleet: Fleet, pod: Pod) -> str:
    """Return a key that all the pods of one multi-node job share, even unscheduled ones, or "" for any other pod."""
    if pod.gang or pod.independent:
        return pod.gang
    workload = fleet.workload_of(pod)
    for owner in (pod.owner, workload.owner if workload else None):
        if owner and fleet.owners.kind_for_job(owner.group, owner.kind):
            return f"{owner.kind} {pod.namespace}/{owner.name}"
    return str(workload) if workload and workload.job and workload.job.indexed else ""


def spans_nodes(fleet: Fleet, job: Workload) -> bool:
    return len({pod.node for pod in fleet.pods_of(job.uid) if pod.live and pod.node}) > 1


def eviction_fails_job(fleet: Fleet, pod: Pod, workload: Workload) -> bool:
    if not workload.job or workload.job.evictions_survived is None:
        return False
    # Terminating pods are failures that the Job may not have counted yet.
    peers = [peer for peer in fleet.pods_of(workload.uid) if not peer.ended_by_itself]
    lost = [peer for peer in peers if peer.node == pod.node or not peer.live]
    return len(lost) > workload.job.evictions_survived


def stops_by_suspending(fleet: Fleet, pod: Pod, workload: Workload | None) -> bool:
    """Tell whether to suspend the pod's Job. That uses no retry or back-off, but stops all its pods and skips PDBs."""
    if not (workload and (job := workload.job)) or job.managed_by or job.queued or spans_nodes(fleet, workload):
        return False
    return job.indexed or eviction_fails_job(fleet, pod, workload) or not pdbs_of(fleet, pod)


def runs_drover(pod: Pod, own_pod: str) -> bool:
    """Tell whether the pod is a Drover worker, or part of the Temporal server that Drover needs."""
    return pod.key == own_pod or pod.labels.get("app.kubernetes.io/name") in _RUNS_DROVER
