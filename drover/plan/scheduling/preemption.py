"""Finds the pods that compete with a move for capacity, and those that its replacement could preempt."""

from collections import Counter

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.plan.drain.expendable import is_expendable
from drover.plan.scheduling.simulator import SchedulingSimulator, insufficient_resource


def competing_pods(fleet: Fleet, simulator: SchedulingSimulator, pod: Pod, destination: str) -> list[Pod]:
    """Return the pending pods that would fit `destination` if the capacity reserved there for `pod` were released."""
    node = fleet.nodes.get(destination)
    free = simulator.free_capacity(destination).copy()
    free.update(pod.needs.requests)
    return [
        other
        for other in fleet.pending_pods
        if node
        and not other.marks
        and not simulator.why_unsuitable(other, node)
        and not insufficient_resource(other.needs.requests, free)
        and simulator.devices.could_compete(other, pod, node, free)
    ]


def preemption_victim(fleet: Fleet, simulator: SchedulingSimulator, pod: Pod) -> Pod | None:
    """Return a running pod that the scheduler could preempt if this pod's replacement finds no free capacity.

    Expendable pods are there to be preempted, so they do not count.
    """
    if not (pod.needs.preempts and (hosts := fleet.nodes_with_pods_below(pod.needs.priority))):
        return None
    for node in (node for node in fleet.nodes if node.name in hosts):
        lower = [other for other in fleet.active_pods_on(node.name) if other.needs.priority < pod.needs.priority]
        if not lower or simulator.why_unsuitable(pod, node):
            continue
        freed = Counter(simulator.free_capacity(node.name))
        if not (short := insufficient_resource(pod.needs.requests, freed)):
            continue
        for other in lower:
            freed.update(other.needs.requests)
        # The scheduler preempts no pod for its claimed devices.
        if not (insufficient_resource(pod.needs.requests, freed) or simulator.devices.why_no_fit(pod, node, freed)):
            holders = (other for other in lower if other.needs.requests.get(short))
            if preempted := next((other for other in holders if not is_expendable(fleet, other)), None):
                return preempted
    return None
