"""Which pending pods want a node. Those that ask the same of one are a shape, and are planned for together."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable
from dataclasses import dataclass, field

from drover.model.cluster.objects import Node, Pod, Term, Volume
from drover.model.cluster.snapshot import Fleet
from drover.plan.drain.methods import job_to_be
from drover.plan.jobs.discovery import members
from drover.plan.scheduling.device_capacity import UNREADABLE, has_unknown_claims, why_claims_are_stuck
from drover.plan.scheduling.predicates import lasting_taints, reaches, untolerated, wants_node

_LEAST_PRIORITY = -10  # below it, by cluster-autoscaler's convention, a pod only uses room that is spare
_RANKS_COME_WITHIN = 2  # seconds of each other, where the job does not say how many it has
_RANKS_ARE_AWAITED = 30


@dataclass(eq=False)
class Shape:
    pod: Pod  # any one of them
    volumes: list[Volume]
    kind: int  # the same for shapes that fit the same nodes, other pods aside
    pods: list[Pod] = field(default_factory=list)

    def repelled_by(self, node: Node) -> str:
        if not wants_node(self.pod, node):
            return "the pod's node selector or affinity rules it out"
        if taints := untolerated(self.pod, lasting_taints(node)):
            return f"the pod does not tolerate its taint {taints[0]['key']}"
        for volume in self.volumes:
            if not reaches(node, volume):
                return "it is out of reach of the pod's volume"
        return ""


@dataclass
class Demand:
    """The pods of one shape; or those of a multi-node job, which get all their nodes or none."""

    shapes: list[Shape]  # the largest first
    job: str = ""


@dataclass
class Wants:
    demands: list[Demand] = field(default_factory=list)  # in the order in which they are served
    hopeless: defaultdict[str, list[Pod]] = field(default_factory=lambda: defaultdict(list))  # by why


def origin(pod: Pod) -> str:
    return pod.owner.uid if pod.owner else pod.uid


def awaits_room(pod: Pod) -> bool:
    """For a pending pod. Drover's own, a DaemonSet's and a preempting one each have their node already."""
    if not pod.unschedulable or pod.gated or pod.nominated_node or pod.needs.priority < _LEAST_PRIORITY:
        return False
    return not (pod.reservation or pod.handover or pod.surplus or pod.validation or pod.stays)


def wants_of(fleet: Fleet, pending: list[Pod], repelling: Iterable[Pod], futile: Collection[str], now: float) -> Wants:
    """`repelling` are the running pods that have an anti-affinity."""
    wants, shaping = Wants(), _Shaping(fleet, [*pending, *repelling])
    kept = (pod.reservation.headcount for pod in fleet.marked_pods if pod.reservation)
    reserved = Counter(headcount.workload_uid for headcount in kept if headcount)
    moves = (each.move for each in fleet.job_records if each.move and not each.move.short_of_room)
    moving = {pod.uid for move in moves for pod in members(fleet, move.job)}  # whose room a drain keeps
    jobs: dict[tuple[str, str], str] = {}
    by_job: defaultdict[str, list[Pod]] = defaultdict(list)
    unjudged: set[str] = set()
    for pod in pending:
        source = origin(pod)
        if (source, pod.gang) not in jobs:
            jobs[source, pod.gang] = job_to_be(fleet, pod)
        job = jobs[source, pod.gang]
        if pod.uid in moving or not awaits_room(pod):
            if job and (pod.gated or not pod.unschedulable):
                unjudged.add(job)
        elif reserved and (workload := fleet.workload_of(pod)) and reserved[workload.uid] > 0:
            reserved[workload.uid] -= 1  # a drain is about to hand it a placeholder's room
        elif why := _why_hopeless(fleet, pod, source in futile):
            wants.hopeless[why].append(pod)
        else:
            by_job[job].append(pod)
    for job, pods in by_job.items():
        if not job:
            wants.demands += [Demand([shape]) for shape in shaping.shapes(pods)]
        elif job not in unjudged and _is_whole(fleet, pods, now):
            wants.demands.append(Demand(sorted(shaping.shapes(pods), key=_rank), job))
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

    def shapes(self, pods: Iterable[Pod]) -> list[Shape]:
        shapes: dict[Hashable, Shape] = {}
        last: dict[str, Shape] = {}  # by origin: comparing with a sibling is quicker than making a key
        for pod in pods:
            shape = last.get(origin(pod))
            if not (shape and shape.pod.needs == pod.needs and self._labels(shape.pod) == self._labels(pod)):
                needs, volumes = pod.needs, self._fleet.volumes_of(pod) if pod.needs.volume_claims else []
                places = [(volume.zones, volume.node_affinity) for volume in volumes]
                asks = repr((needs.requests, needs.node_selector, needs.node_affinity, needs.tolerations, places))
                devices = needs.gpu_share, *((pod.namespace, claim) for claim in needs.claims)
                kind = self._kinds.setdefault((asks, needs.host_ports, pod.uses_gpu, devices), len(self._kinds))
                rules = repr((needs.affinity, needs.anti_affinity, needs.spread))
                key = kind, rules, needs.priority, self._labels(pod)
                shape = last[origin(pod)] = shapes.get(key) or shapes.setdefault(key, Shape(pod, volumes, kind))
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


def _rank(shape: Shape) -> tuple[object, ...]:
    """A pod that follows another's place comes after it."""
    pod, requests = shape.pod, shape.pod.needs.requests
    size = -pod.gpus, -requests.get("memory", 0), -requests.get("cpu", 0)
    return -pod.needs.priority, bool(pod.needs.affinity), size, pod.created, pod.key


def _is_whole(fleet: Fleet, pods: list[Pod], now: float) -> bool:
    """Whether its controller has made all its pods."""
    age = now - max(pod.created for pod in pods)
    jobs = [fleet.workloads.get(uid) for uid in {origin(pod) for pod in pods}]
    lacking = any(
        job and sum(each.live for each in fleet.pods.where(owner=job.uid)) < (job.replicas or 0) for job in jobs
    )
    counted = len(jobs) == 1 and jobs[0] and not jobs[0].owner and not pods[0].gang
    return age >= (_RANKS_ARE_AWAITED if lacking else 0 if counted else _RANKS_COME_WITHIN)


def _why_hopeless(fleet: Fleet, pod: Pod, futile: bool) -> str:
    if has_unknown_claims(fleet, pod):
        return f"It has a ResourceClaim, and {UNREADABLE}."
    if stuck := why_claims_are_stuck(fleet, pod):
        return f"{stuck[0].upper()}{stuck[1:]}."
    for name in pod.needs.volume_claims:
        if not fleet.claims.get(f"{pod.namespace}/{name}"):
            return f"Its volume claim {name} does not exist."
    if futile:
        return "The scheduler kept it off an empty node that seemed to fit it, so none is bought for it for a while."
    return ""
