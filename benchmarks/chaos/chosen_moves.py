"""Counts the pods that assisted drains and defragmentations moved, from the checker's evidence. It does no I/O."""

from collections import Counter
from collections.abc import Iterable

from benchmarks.chaos.scenario import AUTOSCALED
from drover.kube.client import Json
from drover.lab.invariants.cluster_state import claim_on, is_assisting
from drover.lab.invariants.evidence import AuditedWrite, ObjectChange
from drover.lab.kube import objects


def evictions_of_chosen_pods(changes: Iterable[ObjectChange], writes: Iterable[AuditedWrite]) -> Counter[str]:
    """Count Drover's evictions of chosen pods, by the type of the workflow that had claimed each pod's node.

    Only the autoscaler defragments the autoscaled group, so those evictions count as consolidation.
    """
    evicted = {write.required_uid for write in writes if write.evicts and write.took_effect}
    claims: dict[str, Json] = {}
    counts: Counter[str] = Counter()
    for change in sorted(changes, key=lambda change: objects.version(change.item)):
        item = change.item
        if change.resource == "nodes":
            claims[objects.name(item)] = claim_on(item)
        elif objects.uid(item) in evicted and (change.deleted or objects.terminating(item)):
            evicted.remove(objects.uid(item))
            if objects.uid(item) in ((claim := claims.get(objects.node_of(item), {})).get("only") or ()):
                consolidates = objects.labels(item).get("app") == AUTOSCALED and not is_assisting(claim)
                counts["consolidation" if consolidates else claim["operation"]["type"]] += 1
    return counts
