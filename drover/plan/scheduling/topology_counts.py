"""Tracks affinity, anti-affinity and topology spread for one shape of pod, as the autoscaler places its pods."""

from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.plan.scheduling import topology
from drover.plan.scheduling.topology import PlacedPod, matches_pod_affinity, spread_domains, term_selects_pod


class TopologyCounts:
    def __init__(self, fleet: Fleet, pod: Pod, others: Sequence[PlacedPod], domains: Sequence[Mapping[str, str]]):
        """Take in `domains` the result of `spread_domains` for each of the pod's spread constraints."""
        self._fleet, self._pod, needs = fleet, pod, pod.needs
        self._anti_affinity = topology.anti_affinity_rule(fleet, pod, others)
        self._affinity = topology.affinity_rule(fleet, pod, others)
        self._is_first = bool(needs.affinity) and not any(matches_pod_affinity(fleet, pod, peer) for peer, _ in others)
        self._apart = [term["topologyKey"] for term in needs.anti_affinity if term_selects_pod(fleet, term, pod, pod)]
        self._taken: set[tuple[str, str]] = set()
        self._spreads = []
        for constraint, known in zip(needs.spread, domains, strict=True):
            peers = topology.spread_peers(pod, constraint, others)  # These include planned nodes, which `known` lacks.
            occupied = [domain for node in peers for domain in spread_domains(pod, constraint, [node]).values()]
            self._spreads.append(topology.SpreadCounts(pod, constraint, known.values(), occupied))

    @property
    def has_self_anti_affinity(self) -> bool:
        return bool(self._apart)

    @property
    def spread_minimum(self) -> int:
        """Return a number that rises whenever a node that the spread ruled out may have become allowed."""
        return sum(spread.minimum for spread in self._spreads)

    def why_no_fit(self, node: Node) -> str:
        if not self._anti_affinity(node) or any((key, node.labels.get(key)) in self._taken for key in self._apart):
            return "the pod's anti-affinity rules it out"
        if not self._affinity(node):
            return "the pod's affinity to other pods rules it out"
        violated = next((spread.key for spread in self._spreads if not spread.allows(node)), "")
        return violated and f"the pod's spread over {violated} rules it out"

    def has_zone_affinity(self) -> bool:
        return any(term["topologyKey"].endswith("zone") for term in self._pod.needs.affinity)

    def add(self, node: Node) -> None:
        self._taken.update((key, node.labels[key]) for key in self._apart if key in node.labels)
        if self._is_first:
            self._affinity, self._is_first = topology.affinity_rule(self._fleet, self._pod, [(self._pod, node)]), False
        for spread in self._spreads:
            spread.add(node)
