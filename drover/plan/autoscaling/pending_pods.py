"""Which pending pods want a node. Those that ask the same of one are a shape, and are planned for together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term, Volume
from drover.plan.drain.methods import multi_node_job_key
from drover.plan.jobs.discovery import pods_of_job
from drover.plan.scheduling.device_capacity import DRA_UNREADABLE, has_unknown_claims, why_claims_are_stuck
from drover.plan.scheduling.predicates import can_access_volume, persistent_taints, pod_selects_node, untolerated_taints

_LEAST_PRIORITY = -10  # below it, by cluster-autoscaler's convention, a pod only uses room that is spare
_RANKS_COME_WITHIN = 2  # seconds of each other, where the job does not say how many it has
_RANKS_ARE_AWAITED = 30


@dataclass(eq=False)
class PodShape:
    pod: Pod  # any one of them
    volumes: list[Volume]
    fit_class: int  # the same for shapes that fit the same nodes, other pods aside
    pods: list[Pod] = field(default_factory=list)

    def why_node_unsuitable(self, node: Node) -> str:
        if not pod_selects_node(self.pod, node):
            return "the pod's node selector or affinity rules it out"
        if taints := untolerated_taints(self.pod, persistent_taints(node)):
            return f"the pod does not tolerate its taint {taints[0]['key']}"
        for volume in self.volumes:
            if not can_access_volume(node, volume):
                return "it is out of reach of the pod's volume"
        return ""


@dataclass
class PodDemand:
    """The pods of one shape; or those of a multi-node job, which get all their nodes or none."""

    shapes: list[PodShape]  # the largest first
    job: str = ""


@dataclass
class PendingDemand:
    demands: list[PodDemand] = field(default_factory=list)  # in the order in which they are served
    unschedulable: defaultdict[str, list[Pod]] = field(default_factory=lambda: defaultdict(list))  # by why


def owner_or_pod_uid(pod: Pod) -> str:
    return pod.owner.uid if pod.owner else pod.uid


def needs_capacity(pod: Pod) -> bool:
    """For a pending pod. Drover's own, a DaemonSet's and a preempting one each have their node already."""
    if not pod.unschedulable or pod.gated or pod.nominated_node or pod.needs.priority < _LEAST_PRIORITY:
        return False
    return not (pod.reservation or pod.handover or pod.surplus or pod.validation or pod.stay_reason)


def collect_demand(
    fleet: Fleet, pending: list[Pod], repelling: Iterable[Pod], futile: Collection[str], now: float
) -> PendingDemand:
    """`repelling` are the running pods that have an anti-affinity."""
    wants, shaping = PendingDemand(), _Shaping(fleet, [*pending, *repelling])
    kept = (pod.reservation.headcount for pod in fleet.marked_pods if pod.reservation)
    reserved = Counter(headcount.workload_uid for headcount in kept if headcount)
    moves = (each.move for each in fleet.job_records if each.move and not each.move.short_of_room)
    moving = {pod.uid for move in moves for pod in pods_of_job(fleet, move.job)}  # whose room a drain keeps
    jobs: dict[tuple[str, str], str] = {}
    by_job: defaultdict[str, list[Pod]] = defaultdict(list)
    unjudged: set[str] = set()
    for pod in pending:
        source = owner_or_pod_uid(pod)
        if (source, pod.gang) not in jobs:
            jobs[source, pod.gang] = multi_node_job_key(fleet, pod)
        job = jobs[source, pod.gang]
        if pod.uid in moving or not needs_capacity(pod):
            if job and (pod.gated or not pod.unschedulable):
                unjudged.add(job)
        elif reserved and (workload := fleet.workload_of(pod)) and reserved[workload.uid] > 0:
            reserved[workload.uid] -= 1  # a drain is about to hand it a placeholder's room
        elif why := _why_hopeless(fleet, pod, source in futile):
            wants.unschedulable[why].append(pod)
        else:
            by_job[job].append(pod)
    for job, pods in by_job.items():
        if not job:
            wants.demands += [PodDemand([shape]) for shape in shaping.shapes(pods)]
        elif job not in unjudged and _is_whole(fleet, pods, now):
            wants.demands.append(PodDemand(sorted(shaping.shapes(pods), key=_rank), job))
    wants.demands.sort(key=lambda demand: (_rank(demand.shapes[0]), demand.job))
    return wants


class _Shaping:
    def __init__(self, fleet: Fleet, pods: Iterable[Pod]) -> None:
        self._fleet = fleet
        self._kinds: dict[Hashable, int] = {}
        needs = (pod.needs for pod in pods)
        terms = (
            term for it in needs for terms in (it.affinity, it.anti_affinity, it.spread) if terms for term in terms
        )
        self._telling = sorted({key for term in terms for key in _keys_read_by(term)})

    def shapes(self, pods: Iterable[Pod]) -> list[PodShape]:
        shapes: dict[Hashable, PodShape] = {}
        last: dict[str, PodShape] = {}  # by origin: comparing with a sibling is quicker than making a key
        for pod in pods:
            shape = last.get(owner_or_pod_uid(pod))
            if not (shape and shape.pod.needs == pod.needs and self._labels(shape.pod) == self._labels(pod)):
                needs, volumes = pod.needs, self._fleet.volumes_of(pod) if pod.needs.volume_claims else []
                places = [(volume.zones, volume.node_affinity) for volume in volumes]
                asks = repr((needs.requests, needs.node_selector, needs.node_affinity, needs.tolerations, places))
                devices = needs.gpu_share, *((pod.namespace, claim) for claim in needs.claims)
                kind = self._kinds.setdefault((asks, needs.host_ports, pod.uses_gpu, devices), len(self._kinds))
                rules = repr((needs.affinity, needs.anti_affinity, needs.spread))
                key = kind, rules, needs.priority, self._labels(pod)
                shape = last[owner_or_pod_uid(pod)] = shapes.get(key) or shapes.setdefault(
                    key, PodShape(pod, volumes, kind)
                )
            shape.pods.append(pod)
        for shape in shapes.values():
            shape.pods.sort(key=lambda pod: (pod.created, pod.name))
            shape.pod = shape.pods[0]
        return list(shapes.values())

    def _labels(self, pod: Pod) -> Hashable:
        """As far as any pod's rules read them."""
        return (pod.namespace, *map(pod.labels.get, self._telling)) if self._telling else ()


def _keys_read_by(term: Term) -> list[str]:
    selector = term.get("labelSelector") or {}
    keys = [*(selector.get("matchLabels") or ()), *(each["key"] for each in selector.get("matchExpressions") or ())]
    return ["", *keys, *(term.get("matchLabelKeys") or ()), *(term.get("mismatchLabelKeys") or ())]


def _rank(shape: PodShape) -> tuple[object, ...]:
    """A pod that follows another's place comes after it."""
    pod, requests = shape.pod, shape.pod.needs.requests
    size = -pod.gpus, -requests.get("memory", 0), -requests.get("cpu", 0)
    return -pod.needs.priority, bool(pod.needs.affinity), size, pod.created, pod.key


def _is_whole(fleet: Fleet, pods: list[Pod], now: float) -> bool:
    """Whether its controller has made all its pods."""
    age = now - max(pod.created for pod in pods)
    jobs = [fleet.workloads.get(uid) for uid in {owner_or_pod_uid(pod) for pod in pods}]
    lacking = any(
        job and sum(each.live for each in fleet.pods.where(owner=job.uid)) < (job.replicas or 0) for job in jobs
    )
    counted = len(jobs) == 1 and jobs[0] and not jobs[0].owner and not pods[0].gang
    return age >= (_RANKS_ARE_AWAITED if lacking else 0 if counted else _RANKS_COME_WITHIN)


def _why_hopeless(fleet: Fleet, pod: Pod, futile: bool) -> str:
    if has_unknown_claims(fleet, pod):
        return f"It has a ResourceClaim, and {DRA_UNREADABLE}."
    if stuck := why_claims_are_stuck(fleet, pod):
        return f"{stuck[0].upper()}{stuck[1:]}."
    for name in pod.needs.volume_claims:
        if not fleet.volume_claims.get(f"{pod.namespace}/{name}"):
            return f"Its volume claim {name} does not exist."
    if futile:
        return "The scheduler kept it off an empty node that seemed to fit it, so none is bought for it for a while."
    return ""
