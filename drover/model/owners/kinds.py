"""Defines an entry in the table of pod owners, and how a pod's entry is found. The entries are in `known.py`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Json = Mapping[str, Any]
Tags = Mapping[str, str]  # A pod's labels, plus those of its annotations that the table names.
ANY_VALUE = "*"


class StopBehaviour(StrEnum):
    """What becomes of a pod's work when the pod is stopped."""

    REPLACED = "replaced"  # Its owner starts another pod, which can run on another node.
    NOT_REPLACED = "not-replaced"
    HELPER = "helper"  # It serves the other pods of its node, so it is stopped after them and needs no replacement.
    STAYS = "stays"  # Its owner runs one pod on each node, as a DaemonSet does.


@dataclass(frozen=True)
class StopCost:
    """What a stop would cost a job beyond the pause."""

    why: str
    fatal: bool  # True if the job would fail, and False if it would only use up retries.


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnerKind:
    """An entry in the table of owners. It applies to the pods that meet all of its conditions."""

    title: str = ""
    source: str = ""  # The repository and file that the entry's facts come from.

    # Which pods the entry applies to
    group: str = ""  # The API group and kind of the pod's controller.
    kind: str = ""
    labels: Tags = field(default_factory=dict)  # The pod has all these labels or annotations. See also `ANY_VALUE`.
    unless: Tags = field(default_factory=dict)  # The pod has none of these.

    # Whether the owner replaces the pod, and whether it may surge
    departure: StopBehaviour | None = None  # If None, only a pod with `restartPolicy: Always` counts as replaced.
    surge_label: str = ""  # The ReplicaSet selects this label, and starts another pod when it is removed.
    max_surge: tuple[str, ...] = ()  # The field of the ReplicaSet's owner that can forbid an extra pod.
    relaxes_pdb: bool = False  # An operator relaxes the pod's PDB, although a built-in controller owns the pod.
    pdb_needs_peer: bool = False  # The operator relaxes the PDB only if the workload has another pod.

    # What depends on a helper pod. The helper stays on its node if a pod that stays depends on it.
    serves_driver: str = ""  # The CSI driver whose volumes the helper mounts.
    serves_label: str = ""  # The label that the helper shares with the pods that it serves.
    keeps_data: bool = False  # Its host paths hold data, which a drain leaves in place and a release would lose.

    # Whether pods move together: either all the pods of one owner, or all with the same value of `together_by`
    moves_as_one: bool = False
    only_a_part: bool = False  # Its pods move together only if it belongs to another owner whose pods do.
    pods_label: str = ""  # The label that the owner puts on its pods, by which the autoscaler groups them.
    pods_title: str = ""  # The title to show if several kinds use that label.
    indirect_pod_labels: Callable[[Json], dict[str, str]] = lambda _: {}  # The labels of pods that it owns indirectly.
    together_by: str = ""
    part_label: str = ""  # A second label, for a name that covers several jobs of which only one may be down.
    size_annotation: str = ""  # With `part_label`, the annotation that gives the number of pods in each of those jobs.

    # How the owner is read and suspended
    plural: str = ""
    versions: tuple[str, ...] = ()
    suspend_field: tuple[str, ...] = ()  # Without a suspend field, the owner's pods are evicted together.
    counts_stopped_pods: bool = False  # Once resumed, the owner treats an old pod that is still in the API as a result.

    # What a stop costs
    cost: Callable[[Json], StopCost | None] = lambda _: None  # This is given the owner's object.
    stop_loses: str = ""  # What is lost beyond the pod's own work. Such a stop needs explicit permission.
    how_to_avoid_loss: str = ""
    spared_by_its_job: bool = False  # Nothing extra is lost if the job that owns the pod restarts as a whole.
    busy: Callable[[Json], str] = lambda _: ""  # Given the pod, this describes the work that its operator waits for.

    # The conditions or phases that mean that the owner has ended, so that its pods are leftovers
    end_states: tuple[str, ...] = ("Complete", "Completed", "Succeeded", "Failed", "FailureTarget")
    phase_field: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.title or self.kind

    def matches(self, tags: Tags) -> bool:
        wanted = all(_has(tags, key, value) for key, value in self.labels.items())
        return wanted and not self.excludes(tags) and (not self.together_by or bool(tags.get(self.together_by)))

    def excludes(self, tags: Tags) -> bool:
        return any(_has(tags, key, value) for key, value in self.unless.items())


UNKNOWN_OWNER = OwnerKind()


def _has(tags: Tags, key: str, value: str) -> bool:
    return key in tags and (value == ANY_VALUE or tags[key].lower() == value.lower())


def value_at_path(item: Json, path: Iterable[str]) -> Any:
    """Return the value at a path such as `("spec", "suspend")`, or None."""
    value: Any = item
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


class OwnerTable:
    """A table of owners, in which the first matching entry applies."""

    def __init__(self, entries: Iterable[OwnerKind], expendable_priority: int = -10) -> None:
        """Index the entries. Any pod may preempt a pod whose priority is `expendable_priority` or lower."""
        self.entries = tuple(entries)
        self.expendable_priority = expendable_priority
        self.tag_names = {key for kind in self.entries for key in (*kind.labels, *kind.unless, kind.together_by) if key}
        self._gangs = [kind for kind in self.entries if kind.together_by]
        of_pods = [kind for kind in self.entries if kind.departure or not kind.together_by]
        # Every pod is looked up on each change, so one required label of each entry serves as a quick filter.
        self._of_pods = [(next(iter(kind.labels), ""), kind) for kind in of_pods if kind.kind or kind.labels]
        self._by_owner = {(kind.group, kind.kind): kind for kind in reversed(self.entries) if kind.plural}
        self._titles = {kind.pods_label: kind.pods_title or str(kind) for kind in self.entries if kind.pods_label}

    def kind_for_pod(self, owner: tuple[str, str] | None, tags: Tags) -> OwnerKind:
        """Return the entry for a pod, given the API group and the kind of its controller."""
        for label, kind in self._of_pods:
            if ((kind.group, kind.kind) == owner if kind.kind else label in tags) and kind.matches(tags):
                return kind
        return UNKNOWN_OWNER

    def kind_for_job(self, group: str, kind: str) -> OwnerKind | None:
        """Return the entry for an owner whose pods move together."""
        found = self._by_owner.get((group, kind))
        return found if found and found.moves_as_one else None

    def kind_for_gang(self, tags: Tags) -> OwnerKind | None:
        """Return the entry for a pod that moves with the others that have its label."""
        return next((kind for kind in self._gangs if kind.together_by in tags and kind.matches(tags)), None)

    def gang_kind_for_labels(self, labels: Tags) -> OwnerKind | None:
        return next((kind for kind in self._gangs if kind.together_by in labels), None)

    def job_from_labels(self, tags: Tags) -> tuple[str, str] | None:
        """Return the title and name of the pod's owner from the pod's labels alone, without reading the owner."""
        return next(((title, tags[label]) for label, title in self._titles.items() if label in tags), None)
