"""Extends the scheduling simulator to a series of drains, in which a pod that has left frees its capacity."""

from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from typing import Self

from drover.model.cluster.devices import gpu_groups
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.plan.autoscaling.pending_pods import pod_rules
from drover.plan.defrag.census import Census
from drover.plan.defrag.effort import Effort
from drover.plan.drain.plan import book_drains_ahead
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.scheduling.device_capacity import needs_devices
from drover.plan.scheduling.simulator import SchedulingSimulator, without_hash
from drover.plan.scheduling.topology import NodePredicate, PlacedPod

_MANY_PEERS = 100
_READING_A_POD = 3


class MoveSimulator(SchedulingSimulator):
    def __init__(self, fleet: Fleet, drains: PlanInputs, effort: Effort) -> None:
        """Start with the capacity that is left once the drains of `drains.ahead` have what they need."""
        super().__init__(fleet, closed=set(drains.ahead))
        self._booked = list(self._arriving)  # the moves that were under way before any was planned
        self._replacements: dict[str, PlacedPod] = {}  # by the UID of the pod that each replaces
        self._effort = effort
        self._added: list[PlacedPod] = []  # These two only grow. A pod whose labels change is in both.
        self._removed: list[PlacedPod] = []
        self._censuses: dict[str, tuple[Census, int, int]] = {}  # with how much of those two lists each has counted
        book_drains_ahead(fleet, drains, self)

    def arrivals_by_node(self) -> dict[str, list[Pod]]:
        found: dict[str, list[Pod]] = {}
        for pod, node in self._arriving:
            found.setdefault(node.name, []).append(pod)
        return found

    def fork(self) -> Self:
        """Return a copy that can be changed without changing this simulator."""
        forked = copy(self)
        forked._changed, forked._free = dict(self._changed), dict(self._free)
        forked._arriving, forked._replacements = list(self._arriving), dict(self._replacements)
        forked._added, forked._removed, forked._censuses = list(self._added), list(self._removed), dict(self._censuses)
        forked.devices = self.devices.fork()
        return forked

    def fits(self, pod: Pod, node: Node, *, surge: bool) -> bool:
        """Return whether the pod fits without preempting another."""
        return bool(self._find(pod, surge=surge, only=node.name).nodes)

    def topology_rules(self, pod: Pod, *, surge: bool) -> list[NodePredicate]:
        return [rule for _, rule in self._rules(pod, surge=surge)]

    def has_devices(self, pod: Pod, node: Node) -> bool:
        return not self.devices.why_no_fit(pod, node, self.free_capacity(node.name))

    def place(self, pod: Pod, node: str, *, surge: bool) -> None:
        self._own_capacity(node)
        self._removed += self._as_placed(pod)
        super().place(pod, node, surge=surge)
        self._added += [*self._as_placed(pod), self._arriving[-1]]
        self._replacements[pod.uid] = self._arriving[-1]

    def remove(self, pods: Sequence[Pod], node: Node) -> None:
        """Free what the pods use on their node."""
        free = self._own_capacity(node.name)
        for pod in pods:
            self._removed += self._as_placed(pod)
            self._changed[pod.uid] = None
            free.update(pod.needs.requests)
        if uids := [pod.uid for pod in pods if needs_devices(self._fleet, pod)]:
            arrived = [pod for pod, target in self._arriving if target.name == node.name]
            self.devices.release(uids, node, arrived)
            if not any(pod.needs.gpu_share for pod in arrived):
                self.remove(self._unused_reservations(pods, node), node)

    def _unused_reservations(self, gone: Sequence[Pod], node: Node) -> list[Pod]:
        """Return the pods with which KAI reserves the GPUs that these pods were the last to share. KAI deletes them."""
        groups = {group for pod in gone if pod.needs.gpu_share for group in gpu_groups(pod.labels)}
        running = [pod for pod in self._fleet.active_pods_on(node.name) if self._changed.get(pod.uid, pod)]
        groups -= {group for pod in running if pod.needs.gpu_share for group in gpu_groups(pod.labels)}
        return [pod for pod in running if groups & gpu_groups(pod.labels)]

    def _rules(self, pod: Pod, *, surge: bool) -> list[tuple[str, NodePredicate]]:
        """Follow the changes for a pod that has many peers, instead of reading all of them for each move."""
        key = repr((pod.namespace, pod.labels, pod.needs)) if pod_rules(pod) else ""
        if key in self._censuses:
            census, added, removed = self._censuses[key]
            changes = self._added[added:], self._removed[removed:]
            census, read = census.after(*changes), sum(map(len, changes))
        else:
            related = self._fleet.topology_related_pods(pod)
            if (read := len(related)) < _MANY_PEERS or not key:
                self._effort.spent += _READING_A_POD * read
                return super()._rules(pod, surge=surge)
            domains = [self._domains_of(pod, constraint) for constraint in pod.needs.spread]
            census = Census.of(self._fleet, pod, domains, list(self._placed_pods(related, self._changed)))
        self._censuses[key] = census, len(self._added), len(self._removed)
        self._effort.spent += (
            _READING_A_POD * read + (sum(map(len, census.counts)) + sum(map(len, census.domains))) // 10
        )
        staying = [(without_hash(pod), node) for _, node in self._as_placed(pod)] if surge else []
        return [("other pods", rule) for rule in census.after(staying, self._as_placed(pod)).rules()]

    def _as_placed(self, pod: Pod) -> list[PlacedPod]:
        """Return the pod as it now counts for the rules of other pods, which is not at all once it has left."""
        found = self._changed.get(pod.uid, self._fleet.pods.get(pod.uid))
        node = self._fleet.nodes.get(found.node) if found and not found.finished else None
        return [(found, node)] if found and node else []

    def _own_capacity(self, node: str) -> Counter[str]:
        """Stop sharing the node's free capacity with other forks, so that it can be changed."""
        self._free[node] = self.free_capacity(node).copy()
        return self._free[node]

    def _arrivals_among(self, related: Sequence[Pod]) -> Iterable[PlacedPod]:
        """Leave out the replacements of unrelated pods, because a plan may have placed thousands."""
        replacements = (self._replacements[pod.uid] for pod in related if pod.uid in self._replacements)
        return [*self._booked, *replacements]
