"""Finds expendable pods, which have a low priority and hold spare capacity until another pod needs it."""

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.drain.pod_preferences import NO_PREFERENCES
from drover.plan.cutover.endpoints import services_selecting
from drover.plan.drain.methods import eviction_fails_job, may_serve_its_node, runs_drover, will_be_replaced
from drover.plan.jobs.discovery import job_of
from drover.plan.nodes import local_data
from drover.plan.scheduling.predicates import pdbs_of


def is_expendable(fleet: Fleet, pod: Pod) -> bool:
    """Tell whether the pod may simply be evicted. A low priority is not enough if anything says that it matters."""
    if not pod.expendable or pod.stay_reason or pod.marks or not will_be_replaced(fleet, pod):
        return False
    asks_to_stay = pod.do_not_disrupt or pod.preferences != NO_PREFERENCES or pod.busy or pod.owner_kind.stop_loses
    is_needed = may_serve_its_node(pod) or runs_drover(pod, "") or job_of(fleet, pod)
    is_guarded = services_selecting(fleet, pod) or pdbs_of(fleet, pod) or any(local_data.pod_data_blockers(fleet, pod))
    workload = fleet.workload_of(pod)
    is_last_try = workload is not None and eviction_fails_job(fleet, pod, workload)
    return not (is_last_try or asks_to_stay or is_needed or is_guarded)


def preemptible_nodes(fleet: Fleet, pod: Pod) -> set[str]:
    """Return the nodes that may have expendable pods which this pod could displace."""
    cut_off = fleet.owners.expendable_priority
    return fleet.nodes_with_pods_below(cut_off + 1) if pod.needs.preempts and pod.needs.priority > cut_off else set()


def expendable_pods_on(fleet: Fleet, node: str) -> list[Pod]:
    """Return the node's expendable pods in eviction order: those that are already stopping, then by priority."""
    pods = (pod for pod in fleet.active_pods_on(node) if is_expendable(fleet, pod))
    return sorted(pods, key=lambda pod: (pod.live, pod.needs.priority, pod.key))
