"""What else wants the room that a move takes or frees."""

from collections import Counter

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.plan.drain.expendable import is_expendable
from drover.plan.scheduling.simulator import SchedulingSimulator, insufficient_resource


def competing_pods(fleet: Fleet, room: SchedulingSimulator, pod: Pod, destination: str) -> list[Pod]:
    """The waiting pods that fit `destination` once the room kept there for `pod` is free. `room` counts it as taken."""
    node = fleet.nodes.get(destination)
    free = room.free_capacity(destination).copy()
    free.update(pod.needs.requests)
    return [
        rival
        for rival in fleet.pending_pods
        if node
        and not rival.marks
        and not room.why_unsuitable(rival, node)
        and not insufficient_resource(rival.needs.requests, free)
        and room.devices.could_compete(rival, pod, node, free)
    ]


def preemption_victim(fleet: Fleet, room: SchedulingSimulator, pod: Pod) -> Pod | None:
    """A running pod that the scheduler could preempt for this pod's successor, if that finds no free room.

    Expendable pods are there to be preempted, so they do not count.
    """
    if not (pod.needs.preempts and (hosts := fleet.nodes_with_pods_below(pod.needs.priority))):
        return None
    for node in (node for node in fleet.nodes if node.name in hosts):
        weaker = [other for other in fleet.active_pods_on(node.name) if other.needs.priority < pod.needs.priority]
        if (
            not weaker
            or room.why_unsuitable(pod, node)
            or not (short := insufficient_resource(pod.needs.requests, room.free_capacity(node.name)))
        ):
            continue
        freed = Counter(room.free_capacity(node.name))
        for other in weaker:
            freed.update(other.needs.requests)
        # The scheduler preempts no pod for its claimed devices.
        if not (insufficient_resource(pod.needs.requests, freed) or room.devices.why_no_fit(pod, node, freed)):
            victims = (other for other in weaker if other.needs.requests.get(short))
            if victim := next((other for other in victims if not is_expendable(fleet, other)), None):
                return victim
    return None
