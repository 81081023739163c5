"""Finds the pending pods that need a node. Pods with the same requirements form a shape, and are packed together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term, Volume
from drover.plan.drain.methods import multi_node_job_key
from drover.plan.jobs.discovery import pods_of_job
from drover.plan.scheduling.device_capacity import DRA_UNREADABLE, has_unknown_claims, why_claims_are_stuck
from drover.plan.scheduling.predicates import can_access_volume, persistent_taints, pod_selects_node, untolerated_taints

_MIN_PRIORITY = -10  # By cluster-autoscaler's convention, a pod below this priority only uses spare capacity.
_QUIET_SECONDS = 2  # A job that does not state its size counts as complete once no pod has appeared for this long.
_MISSING_RANKS_SECONDS = 30


@dataclass(eq=False)
class PodShape:
    pod: Pod  # Any one of the pods.
    volumes: list[Volume]
    fit_class: int  # Shapes of one class fit the same nodes, if rules about other pods are ignored.
    pods: list[Pod] = field(default_factory=list)

    def why_node_unsuitable(self, node: Node) -> str:
        if not pod_selects_node(self.pod, node):
            return "the pod's node selector or affinity rules it out"
        if taints := untolerated_taints(self.pod, persistent_taints(node)):
            return f"the pod does not tolerate its taint {taints[0]['key']}"
        for volume in self.volumes:
            if not can_access_volume(node, volume):
                return "its nodes cannot reach the pod's volume"
        return ""


@dataclass
class PodDemand:
    """The pods of one shape, or all the pods of a multi-node job, which gets all its nodes or none."""

    shapes: list[PodShape]  # The largest is first.
    job: str = ""


@dataclass
class PendingDemand:
    demands: list[PodDemand] = field(default_factory=list)  # In the order in which they are packed.
    unschedulable: defaultdict[str, list[Pod]] = field(default_factory=lambda: defaultdict(list))  # By reason.


def owner_or_pod_uid(pod: Pod) -> str:
    return pod.owner.uid if pod.owner else pod.uid


def needs_capacity(pod: Pod) -> bool:
    """Return whether a pending pod needs a node. Drover's own, DaemonSet and preempting pods already have one."""
    if not pod.unschedulable or pod.gated or pod.nominated_node or pod.needs.priority < _MIN_PRIORITY:
        return False
    return not (pod.reservation or pod.handover or pod.surplus or pod.validation or pod.stay_reason)


def pod_rules(pod: Pod) -> tuple[Term, ...]:
    return *pod.needs.affinity, *pod.needs.anti_affinity, *pod.needs.spread


def collect_demand(
    fleet: Fleet, pending: list[Pod], repelling: Iterable[Pod], futile: Collection[str], now: float
) -> PendingDemand:
    """Group the pending pods into demands. `repelling` are the running pods that have an anti-affinity."""
    result, grouper = PendingDemand(), _ShapeGrouper(fleet, [*pending, *repelling])
    baselines = (pod.reservation.headcount for pod in fleet.marked_pods if pod.reservation)
    reserved = Counter(baseline.workload_uid for baseline in baselines if baseline)
    moves = (record.move for record in fleet.job_records if record.move and not record.move.short_of_room)
    moving = {pod.uid for move in moves for pod in pods_of_job(fleet, move.job)}  # A drain reserves their capacity.
    jobs: dict[tuple[str, str], str] = {}
    by_job: defaultdict[str, list[Pod]] = defaultdict(list)
    awaiting_scheduler: set[str] = set()
    for pod in pending:
        owner = owner_or_pod_uid(pod)
        if (owner, pod.gang) not in jobs:
            jobs[owner, pod.gang] = multi_node_job_key(fleet, pod)
        job = jobs[owner, pod.gang]
        if pod.uid in moving or not needs_capacity(pod):
            if job and (pod.gated or not pod.unschedulable):
                awaiting_scheduler.add(job)
        elif reserved and (workload := fleet.workload_of(pod)) and reserved[workload.uid] > 0:
            reserved[workload.uid] -= 1  # A drain is about to give this pod a placeholder's capacity.
        elif why := _why_no_node_helps(fleet, pod, futile):
            result.unschedulable[why].append(pod)
        else:
            by_job[job].append(pod)
    for job, pods in by_job.items():
        if not job:
            result.demands += [PodDemand([shape]) for shape in grouper.shapes(pods)]
        elif job not in awaiting_scheduler and _has_all_pods(fleet, pods, now):
            result.demands.append(PodDemand(sorted(grouper.shapes(pods), key=_packing_order), job))
    result.demands.sort(key=lambda demand: (_packing_order(demand.shapes[0]), demand.job))
    return result


class _ShapeGrouper:
    def __init__(self, fleet: Fleet, pods: Iterable[Pod]) -> None:
        self._fleet = fleet
        self._fit_classes: dict[Hashable, int] = {}
        self._selected_keys = sorted({key for pod in pods for term in pod_rules(pod) for key in _keys_read_by(term)})

    def shapes(self, pods: Iterable[Pod]) -> list[PodShape]:
        shapes: dict[Hashable, PodShape] = {}
        last: dict[str, PodShape] = {}  # By owner, because comparing with a sibling is quicker than building a key.
        for pod in pods:
            shape = last.get(owner := owner_or_pod_uid(pod))
            if not (shape and shape.pod.needs == pod.needs and self._labels(shape.pod) == self._labels(pod)):
                needs, volumes = pod.needs, self._fleet.volumes_of(pod) if pod.needs.volume_claims else []
                places = [(volume.zones, volume.node_affinity) for volume in volumes]
                placement = repr((needs.requests, needs.node_selector, needs.node_affinity, needs.tolerations, places))
                devices = needs.gpu_share, *((pod.namespace, claim) for claim in needs.claims)
                fit_key = placement, needs.host_ports, pod.uses_gpu, devices
                fit_class = self._fit_classes.setdefault(fit_key, len(self._fit_classes))
                rules = repr((needs.affinity, needs.anti_affinity, needs.spread))
                key = fit_class, rules, needs.priority, self._labels(pod)
                shape = last[owner] = shapes.get(key) or shapes.setdefault(key, PodShape(pod, volumes, fit_class))
            shape.pods.append(pod)
        for shape in shapes.values():
            shape.pods.sort(key=lambda pod: (pod.created, pod.name))
            shape.pod = shape.pods[0]
        return list(shapes.values())

    def _labels(self, pod: Pod) -> Hashable:
        """Return only the labels that some pod's rules read."""
        return (pod.namespace, *map(pod.labels.get, self._selected_keys)) if self._selected_keys else ()


def _keys_read_by(term: Term) -> list[str]:
    selector = term.get("labelSelector") or {}
    keys = [*(selector.get("matchLabels") or ()), *(rule["key"] for rule in selector.get("matchExpressions") or ())]
    return ["", *keys, *(term.get("matchLabelKeys") or ()), *(term.get("mismatchLabelKeys") or ())]


def _packing_order(shape: PodShape) -> tuple[object, ...]:
    """Order by priority and then size. A pod with an affinity comes after the pods that it may need to follow."""
    pod, requests = shape.pod, shape.pod.needs.requests
    size = -pod.gpus, -requests.get("memory", 0), -requests.get("cpu", 0)
    return -pod.needs.priority, bool(pod.needs.affinity), size, pod.created, pod.key


def _has_all_pods(fleet: Fleet, pods: list[Pod], now: float) -> bool:
    """Return whether the job's controller has created all its pods, or has had long enough to do so."""
    age = now - max(pod.created for pod in pods)
    jobs = [fleet.workloads.get(uid) for uid in {owner_or_pod_uid(pod) for pod in pods}]
    if any(job and sum(pod.live for pod in fleet.pods.where(owner=job.uid)) < (job.replicas or 0) for job in jobs):
        return age >= _MISSING_RANKS_SECONDS
    size_is_known = len(jobs) == 1 and jobs[0] and not jobs[0].owner and not pods[0].gang
    return age >= (0 if size_is_known else _QUIET_SECONDS)


def _why_no_node_helps(fleet: Fleet, pod: Pod, futile: Collection[str]) -> str:
    if has_unknown_claims(fleet, pod):
        return f"It has a ResourceClaim, and {DRA_UNREADABLE}."
    if stuck := why_claims_are_stuck(fleet, pod):
        return f"{stuck[0].upper()}{stuck[1:]}."
    for name in pod.needs.volume_claims:
        if not fleet.volume_claims.get(f"{pod.namespace}/{name}"):
            return f"Its volume claim {name} does not exist."
    if owner_or_pod_uid(pod) in futile:
        return "The scheduler kept the pod off an empty node that seemed to fit, so no node is bought for it for now."
    return ""
