"""Counts the pods that one pod's affinity and spread rules concern, so that a move need only correct the counts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.plan.scheduling import topology
from drover.plan.scheduling.topology import NodePredicate, PlacedPod


@dataclass(frozen=True)
class Census:
    """It holds for every pod with the same namespace, labels and scheduling rules as `pod`."""

    fleet: Fleet
    pod: Pod
    domains: Sequence[dict[str, str]]  # for each spread constraint, by node
    counts: Sequence[Counter[Any]]  # pods by domain: for anti-affinity, for affinity, and for each spread constraint

    @classmethod
    def of(cls, fleet: Fleet, pod: Pod, domains: Sequence[dict[str, str]], others: Sequence[PlacedPod]) -> Self:
        return cls(fleet, pod, domains, [Counter() for _ in range(2 + len(domains))]).after(others, ())

    def after(self, added: Sequence[PlacedPod], removed: Sequence[PlacedPod]) -> Self:
        counts = []
        for before, more, fewer in zip(self.counts, self._find(added), self._find(removed), strict=True):
            counts.append(count := before.copy())
            count.update(more)
            for domain in fewer:
                count[domain] -= 1
                if not count[domain]:
                    del count[domain]
        return replace(self, counts=counts)

    def _find(self, others: Sequence[PlacedPod]) -> list[Iterable[Any]]:
        fleet, pod = self.fleet, self.pod
        spreads = zip(pod.needs.spread, self.domains, strict=True)
        occupied = (topology.occupied_domains(pod, constraint, domains, others) for constraint, domains in spreads)
        return [topology.barred_domains(fleet, pod, others), topology.wanted_domains(fleet, pod, others), *occupied]

    def rules(self) -> list[NodePredicate]:
        barred, wanted, *occupied = self.counts
        rules = [topology.outside(barred.keys()), topology.inside(self.fleet, self.pod, wanted.keys())]
        for constraint, domains, count in zip(self.pod.needs.spread, self.domains, occupied, strict=True):
            rules.append(topology.SpreadCounts(self.pod, constraint, domains.values(), count).allows)
        return rules
