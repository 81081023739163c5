"""Evaluates selectors, node affinity, tolerations and volume limits by Kubernetes' rules."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from drover.model.cluster.fleet import Fleet, may_select
from drover.model.cluster.objects import Labels, Node, Pdb, Pod, Term, Volume
from drover.model.common.marks import CORDON_TAINT, DRAINING_TAINT, FENCE_PREFIX, UNREADY_TAINTS

TAINTS_WHILE_DRAINING: list[Term] = [{"key": key, "effect": "NoSchedule"} for key in (CORDON_TAINT, DRAINING_TAINT)]


def selector_matches(selector: Term | None, labels: Labels) -> bool:
    """Return whether the labels match. A missing selector matches nothing, and an empty one matches everything."""
    if selector is None:
        return False
    return has_labels(labels, selector.get("matchLabels") or {}) and _meets(selector.get("matchExpressions"), labels)


def has_labels(labels: Labels, wanted: Labels) -> bool:
    return all(labels.get(key) == value for key, value in wanted.items())


def node_matches(terms: Sequence[Term], node: Node) -> bool:
    """Return whether the node matches any of the terms. If there are no terms, every node matches."""
    return not terms or any(
        (term.get("matchExpressions") or term.get("matchFields"))
        and _meets(term.get("matchExpressions"), node.labels)
        and _meets(term.get("matchFields"), {"metadata.name": node.name})
        for term in terms
    )


def pod_selects_node(pod: Pod, node: Node) -> bool:
    return has_labels(node.labels, pod.needs.node_selector) and node_matches(pod.needs.node_affinity, node)


def can_access_volume(node: Node, volume: Volume) -> bool:
    in_zone = all(node.labels[key] in zones for key, zones in volume.zones.items() if key in node.labels)
    return in_zone and node_matches(volume.node_affinity, node)


def driver_at_attach_limit(fleet: Fleet, pod: Pod, node: Node, others: Sequence[Pod]) -> str:
    """Return a CSI driver that could not attach the pod's volumes to the node beside those of the `others`."""
    if not (limits := fleet.attach_limits.get(node.name)):
        return ""

    def volumes(pods: Sequence[Pod]) -> set[tuple[str, str]]:
        claims = filter(None, (fleet.volume_claims.get(key) for user in pods for key in user.claim_keys))
        return {(volume.driver, volume.name) for claim in claims if (volume := fleet.volumes.get(claim.volume))}

    attached = volumes(others)
    added = volumes([pod]) - attached
    total = Counter(driver for driver, _ in attached | added)
    return next((driver for driver, _ in sorted(added) if total[driver] > limits.by_driver.get(driver, math.inf)), "")


def persistent_taints(node: Node) -> list[Term]:
    """Return the node's taints, without short-lived fences and the built-in taints that lag behind its state."""
    transient = (FENCE_PREFIX, *(UNREADY_TAINTS if node.ready else ()), *(() if node.cordoned else (CORDON_TAINT,)))
    return [taint for taint in node.taints if not taint["key"].startswith(transient)]


def untolerated_taints(pod: Pod, taints: Iterable[Term]) -> list[Term]:
    tolerations = pod.needs.tolerations
    return [taint for taint in taints if taint["effect"] != "PreferNoSchedule" and not tolerates(tolerations, taint)]


def tolerates_drain(pod: Pod) -> bool:
    return not untolerated_taints(pod, TAINTS_WHILE_DRAINING)


def pdbs_of(fleet: Fleet, pod: Pod) -> list[Pdb]:
    pdbs = (pdb for pdb in may_select(fleet.pdbs, pod) if selector_matches(pdb.selector, pod.labels))
    return sorted(pdbs, key=lambda pdb: pdb.name)


def tolerates(tolerations: Iterable[Term], taint: Term) -> bool:
    return any(
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (toleration.get("operator") == "Exists" or toleration.get("value", "") == taint.get("value", ""))
        for toleration in tolerations
    )


def _meets(expressions: Iterable[Term] | None, labels: Labels) -> bool:
    return all(_holds(expression, labels.get(expression["key"])) for expression in expressions or ())


def _holds(expression: Term, value: str | None) -> bool:
    values = expression.get("values") or []
    match expression["operator"]:
        case "In":
            return value in values
        case "NotIn":
            return value not in values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
        case operator:
            try:
                difference = int(value or "") - int(values[0])
            except (ValueError, IndexError):
                return False
            return difference > 0 if operator == "Gt" else difference < 0
