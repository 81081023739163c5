"""Pod affinity, anti-affinity and spread for one shape, kept up to date as its pods are placed."""

from collections import Counter
from collections.abc import Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.plan.scheduling.topology import (
    PlacedPod,
    affinity_rule,
    anti_affinity_rule,
    matches_pod_affinity,
    spread_domains,
    term_matches_labels,
    term_selects_pod,
)


class TopologyCounts:
    def __init__(
        self, fleet: Fleet, pod: Pod, others: Sequence[PlacedPod], domains: Sequence[Mapping[str, str]]
    ) -> None:
        """`domains` has, for each of its spread constraints, those of the nodes that count."""
        self._fleet, self._pod = fleet, pod
        self._avoids = anti_affinity_rule(fleet, pod, others)
        self._follows = affinity_rule(fleet, pod, others)
        self._founds = bool(pod.needs.affinity) and not any(
            matches_pod_affinity(fleet, pod, other) for other, _ in others
        )
        self._apart = [
            term["topologyKey"] for term in pod.needs.anti_affinity if term_selects_pod(fleet, term, pod, pod)
        ]
        self._taken: set[tuple[str, str]] = set()
        self._spreads = [_Spread(pod, *each, others) for each in zip(pod.needs.spread, domains, strict=True)]

    @property
    def has_self_anti_affinity(self) -> bool:
        return bool(self._apart)

    @property
    def spread_minimum(self) -> int:
        """When it rises, a node that was ruled out may no longer be."""
        return sum(spread.least for spread in self._spreads)

    def why_no_fit(self, node: Node) -> str:
        if not self._avoids(node) or any((key, node.labels.get(key)) in self._taken for key in self._apart):
            return "the pod's anti-affinity rules it out"
        if not self._follows(node):
            return "the pod's affinity to other pods rules it out"
        barring = next((spread.key for spread in self._spreads if not spread.allows(node)), "")
        return barring and f"the pod's spread over {barring} rules it out"

    def has_zone_affinity(self) -> bool:
        return any(term["topologyKey"].endswith("zone") for term in self._pod.needs.affinity)

    def add(self, node: Node) -> None:
        self._taken.update((key, node.labels[key]) for key in self._apart if key in node.labels)
        if self._founds:
            self._follows, self._founds = affinity_rule(self._fleet, self._pod, [(self._pod, node)]), False
        for spread in self._spreads:
            spread.add(node)


class _Spread:
    def __init__(self, pod: Pod, constraint: Term, domains: Mapping[str, str], others: Sequence[PlacedPod]) -> None:
        self.key: str = constraint["topologyKey"]
        self._constraint = constraint
        self._itself = term_matches_labels(constraint, pod, pod)
        self._pods = dict.fromkeys(domains.values(), 0)
        for other, node in others:
            if other.live and other.namespace == pod.namespace and term_matches_labels(constraint, pod, other):
                for domain in spread_domains(pod, constraint, [node]).values():
                    self._pods[domain] = self._pods.get(domain, 0) + 1
        self._levels = Counter(self._pods.values())  # how many domains have each number of pods

    @property
    def least(self) -> int:
        return min(self._levels) if len(self._pods) >= self._constraint.get("minDomains", 1) else 0

    def allows(self, node: Node) -> bool:
        if self.key not in node.labels:
            return False
        there = self._pods.get(node.labels[self.key], 0)
        return bool(there + self._itself - min(there, self.least) <= self._constraint["maxSkew"])

    def add(self, node: Node) -> None:
        domain = node.labels[self.key]
        if (before := self._pods.get(domain)) is not None:
            self._levels -= Counter({before: 1})
        self._pods[domain] = (before or 0) + self._itself
        self._levels[self._pods[domain]] += 1
