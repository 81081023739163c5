"""The scheduling rules that depend on where other pods are: affinity, anti-affinity and topology spread."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Set

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.plan.scheduling.predicates import pod_selects_node, selector_matches, untolerated_taints

PlacedPod = tuple[Pod, Node]
Domain = tuple[str, str]  # a node's label and its value
NodePredicate = Callable[[Node], bool]


def anti_affinity_rule(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> NodePredicate:
    """Return the test for anti-affinity in both directions: the pod's against other pods, and theirs against it."""
    return outside(set(barred_domains(fleet, pod, others)))


def barred_domains(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> Iterator[Domain]:
    for other, node in others:
        for owner, target in ((pod, other), (other, pod)):
            for term in owner.needs.anti_affinity:
                if term["topologyKey"] in node.labels and term_selects_pod(fleet, term, owner, target):
                    yield term["topologyKey"], node.labels[term["topologyKey"]]


def outside(barred: Set[Domain]) -> NodePredicate:
    return lambda node: not barred or barred.isdisjoint(node.labels.items())


def matches_pod_affinity(fleet: Fleet, pod: Pod, other: Pod) -> bool:
    return all(term_selects_pod(fleet, term, pod, other) for term in pod.needs.affinity)


def affinity_rule(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> NodePredicate:
    return inside(fleet, pod, set(wanted_domains(fleet, pod, others)))


def wanted_domains(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> list[Domain]:
    keys = [term["topologyKey"] for term in pod.needs.affinity]
    nodes = [node for other, node in others if matches_pod_affinity(fleet, pod, other)] if keys else []
    return [(key, node.labels[key]) for node in nodes for key in keys if key in node.labels]


def inside(fleet: Fleet, pod: Pod, wanted: Set[Domain]) -> NodePredicate:
    keys = [term["topologyKey"] for term in pod.needs.affinity]
    is_first = not wanted and matches_pod_affinity(fleet, pod, pod)  # The first pod of its kind may go anywhere.
    return lambda node: all(key in node.labels and (is_first or (key, node.labels[key]) in wanted) for key in keys)


def spread_domains(pod: Pod, constraint: Term, nodes: Iterable[Node]) -> dict[str, str]:
    """Return the topology domain of each node that counts for the constraint, by node name."""
    return {node.name: node.labels[constraint["topologyKey"]] for node in nodes if _is_domain(pod, constraint, node)}


def spread_peers(pod: Pod, constraint: Term, others: Iterable[PlacedPod]) -> list[Node]:
    """Return the node of each pod that the constraint counts."""
    peers = ((other, node) for other, node in others if other.live and other.namespace == pod.namespace)
    return [node for other, node in peers if term_matches_labels(constraint, pod, other)]


def spread_rule(pod: Pod, constraint: Term, domains: dict[str, str], others: Iterable[PlacedPod]) -> NodePredicate:
    return SpreadCounts(pod, constraint, domains.values(), occupied_domains(pod, constraint, domains, others)).allows


def occupied_domains(pod: Pod, constraint: Term, domains: dict[str, str], others: Iterable[PlacedPod]) -> list[str]:
    return [domains[node.name] for node in spread_peers(pod, constraint, others) if node.name in domains]


class SpreadCounts:
    """The number of pods in each domain of one spread constraint. `occupied` names a domain once for each pod."""

    def __init__(self, pod: Pod, constraint: Term, domains: Iterable[str], occupied: Iterable[str]) -> None:
        self.key: str = constraint["topologyKey"]
        self._constraint = constraint
        self._matches_itself = term_matches_labels(constraint, pod, pod)
        self._pods = dict.fromkeys(domains, 0) | Counter(occupied)
        self._levels = Counter(self._pods.values())  # How many domains have each number of pods.

    @property
    def minimum(self) -> int:
        return min(self._levels) if len(self._pods) >= self._constraint.get("minDomains", 1) else 0

    def allows(self, node: Node) -> bool:
        if self.key not in node.labels:
            return False
        count = self._pods.get(node.labels[self.key], 0)  # A planned node may be in a domain that is new.
        return bool(count + self._matches_itself - min(count, self.minimum) <= self._constraint["maxSkew"])

    def add(self, node: Node) -> None:
        domain = node.labels[self.key]
        if (before := self._pods.get(domain)) is not None:
            self._levels -= Counter({before: 1})
        self._pods[domain] = (before or 0) + self._matches_itself
        self._levels[self._pods[domain]] += 1


def _is_domain(pod: Pod, constraint: Term, node: Node) -> bool:
    """Return whether the node counts. By default a cordoned node does, which can leave a pod nowhere to go."""
    return (
        all(term["topologyKey"] in node.labels for term in pod.needs.spread)
        and (constraint.get("nodeAffinityPolicy") == "Ignore" or pod_selects_node(pod, node))
        and (constraint.get("nodeTaintsPolicy") != "Honor" or not untolerated_taints(pod, node.taints))
    )


def term_selects_pod(fleet: Fleet, term: Term, owner: Pod, target: Pod) -> bool:
    listed, selector = term.get("namespaces") or [], term.get("namespaceSelector")
    if not listed and selector is None:
        listed = [owner.namespace]
    namespace = fleet.namespaces.get(target.namespace)
    in_scope = target.namespace in listed or selector_matches(selector, namespace.labels if namespace else {})
    return in_scope and term_matches_labels(term, owner, target)


def term_matches_labels(term: Term, owner: Pod, target: Pod) -> bool:
    def shares(key: str) -> bool:
        return owner.labels[key] == target.labels.get(key)

    return (
        selector_matches(term.get("labelSelector"), target.labels)
        and all(shares(key) for key in term.get("matchLabelKeys") or () if key in owner.labels)
        and not any(shares(key) for key in term.get("mismatchLabelKeys") or () if key in owner.labels)
    )
