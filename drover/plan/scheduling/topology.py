"""The rules that depend on where other pods are: affinity, anti-affinity and spread."""

from collections import Counter
from collections.abc import Callable, Iterable

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Term
from drover.plan.scheduling.predicates import pod_selects_node, selector_matches, untolerated_taints

PlacedPod = tuple[Pod, Node]
NodePredicate = Callable[[Node], bool]


def anti_affinity_rule(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> NodePredicate:
    """It works both ways: the pod avoids some pods, and some pods keep it away."""
    barred: set[tuple[str, str]] = set()
    for other, node in others:
        for owner, target in ((pod, other), (other, pod)):
            for term in owner.needs.anti_affinity:
                if term["topologyKey"] in node.labels and term_selects_pod(fleet, term, owner, target):
                    barred.add((term["topologyKey"], node.labels[term["topologyKey"]]))
    return lambda node: not barred or barred.isdisjoint(node.labels.items())


def matches_pod_affinity(fleet: Fleet, pod: Pod, other: Pod) -> bool:
    return all(term_selects_pod(fleet, term, pod, other) for term in pod.needs.affinity)


def affinity_rule(fleet: Fleet, pod: Pod, others: Iterable[PlacedPod]) -> NodePredicate:
    keys = [term["topologyKey"] for term in pod.needs.affinity]
    nodes = [node for other, node in others if matches_pod_affinity(fleet, pod, other)]
    wanted = {(key, node.labels[key]) for node in nodes for key in keys if key in node.labels}
    first_of_its_kind = not wanted and matches_pod_affinity(fleet, pod, pod)
    return lambda node: all(
        key in node.labels and (first_of_its_kind or (key, node.labels[key]) in wanted) for key in keys
    )


def spread_domains(pod: Pod, constraint: Term, nodes: Iterable[Node]) -> dict[str, str]:
    """Of the nodes that count for the constraint, by name."""
    return {node.name: node.labels[constraint["topologyKey"]] for node in nodes if _is_domain(pod, constraint, node)}


def spread_rule(pod: Pod, constraint: Term, counted: dict[str, str], others: Iterable[PlacedPod]) -> NodePredicate:
    key = constraint["topologyKey"]
    pods = Counter(dict.fromkeys(counted.values(), 0))
    for other, node in others:
        if (
            node.name in counted
            and other.live
            and other.namespace == pod.namespace
            and term_matches_labels(constraint, pod, other)
        ):
            pods[counted[node.name]] += 1
    least = min(pods.values()) if len(pods) >= constraint.get("minDomains", 1) else 0
    itself = term_matches_labels(constraint, pod, pod)
    return lambda node: key in node.labels and pods[node.labels[key]] + itself - least <= constraint["maxSkew"]


def _is_domain(pod: Pod, constraint: Term, node: Node) -> bool:
    """By default a cordoned node's zone still counts, which can leave a pod nowhere to go."""
    return (
        all(each["topologyKey"] in node.labels for each in pod.needs.spread)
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
