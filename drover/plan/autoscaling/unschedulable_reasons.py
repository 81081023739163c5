"""Why a new node could not hold a pod, in the words of the Event that the pod gets."""

from collections.abc import Mapping, Sequence

from drover.model.cluster.objects import Node
from drover.model.common.marks import GPU_POOL
from drover.plan.autoscaling.pending_pods import PodShape
from drover.plan.autoscaling.supply import NodeSource
from drover.plan.scheduling.device_capacity import needs_devices, why_no_devices
from drover.plan.scheduling.simulator import insufficient_resource
from drover.plan.scheduling.topology_counts import TopologyCounts

_GROUPS_NAMED = 8
_ANY_ZONE = "its cloud chooses a new node's zone, and the pod needs a certain one: give it a group in that zone"
_ONLY_GUESSED = "as far as Drover can tell until the group has had a node, which `drover scale` or `minNodes` gives it"


def reasons_by_scope(shape: PodShape, sources: Sequence[NodeSource], *, of_a_job: bool) -> dict[str, str]:
    """For each group or GPU pool, what stopped the machine that came nearest."""
    misfits = [(*why_no_fit(shape, it, of_a_job=of_a_job), it) for it in sources if not it.incoming]
    nearest = sorted(misfits, key=lambda each: (each[0], each[2].offer.gpus, each[2].offer.price))
    return {source.offer.scope.owner.name: why for _, why, source in nearest}


def describe_unschedulable(job: str, limits: Mapping[str, str], misfits: Mapping[str, str]) -> str:
    """Both are by group. Those whose nodes would fit, and that are only at a limit, come first."""
    ordered = [*sorted(limits.items()), *sorted(each for each in misfits.items() if each[0] not in limits)]
    lines = [f"{name}: {why.rstrip('.')}." for name, why in ordered[:_GROUPS_NAMED]]
    lines += [f"And {len(ordered) - _GROUPS_NAMED} more."] * (len(ordered) > _GROUPS_NAMED)
    whole = f"{job} gets all its nodes or none. " if job else ""
    return f"{whole}No autoscaled group can hold it. {' '.join(lines)}".strip()


def topology_conflict(neighbours: TopologyCounts, node: Node, source: NodeSource | None) -> str:
    if source and not source.has_known_zone and neighbours.has_zone_affinity():
        return _ANY_ZONE
    return neighbours.why_no_fit(node)


def why_no_fit(shape: PodShape, source: NodeSource, *, of_a_job: bool) -> tuple[int, str]:
    """Why no node of the source could hold one such pod, and how near it came."""
    offer, needs = source.offer, shape.pod.needs
    if offer.child_group and not (source.incoming or shape.pod.uses_gpu or of_a_job or GPU_POOL in needs.node_selector):
        return 0, "the pod asks for no GPU"
    if not source.nodes:
        return 0, "its machine type is unknown, and it has no node to go by"
    reasons = [shape.why_node_unsuitable(node) for node in source.nodes]
    if all(reasons):
        return 1, reasons[0]
    if any(reasons):
        by_type = all(any(map(shape.why_node_unsuitable, nodes)) for nodes in offer.nodes.values())
        return 2, "its cloud chooses among machine types, and the pod takes only some" if by_type else _ANY_ZONE
    if short := insufficient_resource(needs.requests, offer.free_capacity):
        asked, has = (_amount(short, max(0, each.get(short, 0))) for each in (needs.requests, offer.free_capacity))
        beside = " beside its DaemonSets" * any(short in pod.needs.requests for pod in offer.daemon_set_pods)
        return 3, f"the pod asks for {asked} {short}, and a node has {has}{beside}"
    for node in source.nodes if needs_devices(offer.fleet, shape.pod) else ():
        if why := why_no_devices(offer.fleet, shape.pod, node, offer.free_capacity, offer.free_devices):
            return 3, why if offer.template or not needs.device_claims else f"{why}, {_ONLY_GUESSED}"
    return 4, "a DaemonSet has the pod's host port" if needs.host_ports & offer.ports else ""


def _amount(resource: str, amount: int) -> str:
    if resource == "cpu":
        return f"{amount / 1000:g}"
    return f"{amount / 2**30:.1f} GiB of" if resource in ("memory", "ephemeral-storage") else str(amount)
