"""Explains why no new node could hold a pod, for the Event that the pod gets."""

from collections.abc import Mapping, Sequence
from enum import IntEnum
from typing import NamedTuple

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

_Check = IntEnum("_Check", "GROUP PLACEMENT CLOUD_CHOICE RESOURCES PORTS")  # The checks, in the order they are made.


class Misfit(NamedTuple):
    check: _Check  # The later the check that failed, the nearer the node came to fitting.
    why: str  # This is empty if the pod fits.


def reasons_by_scope(shape: PodShape, sources: Sequence[NodeSource], *, of_a_job: bool) -> dict[str, str]:
    """Return, for each group or GPU pool, why the pod does not fit the machine that came nearest."""
    misfits = {source: find_misfit(shape, source, of_a_job=of_a_job) for source in sources if not source.incoming}
    nearest_last = sorted(misfits, key=lambda source: (misfits[source].check, source.offer.gpus, source.offer.price))
    return {source.offer.scope.owner.name: misfits[source].why for source in nearest_last}


def describe_unschedulable(job: str, limits: Mapping[str, str], misfits: Mapping[str, str]) -> str:
    """Join each group's reason. The groups whose nodes would fit, and that are only at a limit, come first."""
    ordered = [*sorted(limits.items()), *sorted((name, why) for name, why in misfits.items() if name not in limits)]
    lines = [f"{name}: {why.rstrip('.')}." for name, why in ordered[:_GROUPS_NAMED]]
    lines += [f"And {len(ordered) - _GROUPS_NAMED} more."] if len(ordered) > _GROUPS_NAMED else []
    prefix = f"{job} gets all its nodes or none. " if job else ""
    return f"{prefix}No autoscaled group can hold it. {' '.join(lines)}".strip()


def topology_conflict(topology: TopologyCounts, node: Node, source: NodeSource | None) -> str:
    if source and not source.has_known_zone and topology.has_zone_affinity():
        return _ANY_ZONE
    return topology.why_no_fit(node)


def find_misfit(shape: PodShape, source: NodeSource, *, of_a_job: bool) -> Misfit:
    offer, needs = source.offer, shape.pod.needs
    if offer.child_group and not (source.incoming or shape.pod.uses_gpu or of_a_job or GPU_POOL in needs.node_selector):
        return Misfit(_Check.GROUP, "the pod asks for no GPU")
    if not source.nodes:
        return Misfit(_Check.GROUP, "its machine type is unknown, and it has no node to learn from")
    reasons = [shape.why_node_unsuitable(node) for node in source.nodes]
    if all(reasons):
        return Misfit(_Check.PLACEMENT, reasons[0])
    if any(reasons):
        by_type = all(any(map(shape.why_node_unsuitable, nodes)) for nodes in offer.nodes.values())
        why = "its cloud chooses among machine types, and the pod takes only some" if by_type else _ANY_ZONE
        return Misfit(_Check.CLOUD_CHOICE, why)
    if short := insufficient_resource(needs.requests, offer.free_capacity):
        wanted, has = _amount(short, needs.requests), _amount(short, offer.free_capacity)
        beside = " beside its DaemonSets" if any(short in pod.needs.requests for pod in offer.daemon_set_pods) else ""
        return Misfit(_Check.RESOURCES, f"the pod asks for {wanted} {short}, and a node has {has}{beside}")
    for node in source.nodes if needs_devices(offer.fleet, shape.pod) else ():
        if why := why_no_devices(offer.fleet, shape.pod, node, offer.free_capacity, offer.free_devices):
            certain = offer.template or not needs.device_claims
            return Misfit(_Check.RESOURCES, why if certain else f"{why}, {_ONLY_GUESSED}")
    return Misfit(_Check.PORTS, "a DaemonSet has the pod's host port" if needs.host_ports & offer.ports else "")


def _amount(resource: str, amounts: Mapping[str, int]) -> str:
    amount = max(0, amounts.get(resource, 0))
    if resource == "cpu":
        return f"{amount / 1000:g}"
    return f"{amount / 2**30:.1f} GiB of" if resource in ("memory", "ephemeral-storage") else str(amount)
