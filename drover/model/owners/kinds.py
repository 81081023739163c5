"""What Drover can know of whatever makes a pod, and how it finds the entry for one. The table is `known_owners`."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any

Json = Mapping[str, Any]
Tags = Mapping[str, str]  # a pod's labels, and those of its annotations that the table names
ANY_VALUE = "*"


class StopBehaviour(StrEnum):
    """What becomes of a pod's work when the pod is stopped."""

    REPLACED = "replaced"  # its owner starts another pod, which can run on another node
    NOT_REPLACED = "not-replaced"
    HELPER = "helper"  # it serves the other pods of its node, so it is stopped after them and needs no replacement
    STAYS = "stays"  # its owner runs one on each node, as a DaemonSet does


@dataclass(frozen=True)
class StopCost:
    """What a stop would cost a job beyond the pause."""

    why: str
    fatal: bool  # or else it spends retries


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnerKind:
    """One entry of the table. It is for the pods that meet all the conditions that it states."""

    title: str = ""
    source: str = ""  # the repository and file that its facts were read from

    # Which pods it is for
    group: str = ""  # with `kind`, of the pod's controller
    kind: str = ""
    labels: Tags = field(default_factory=dict)  # the pod has all these labels or annotations; `ANY_VALUE` is any value
    unless: Tags = field(default_factory=dict)  # and none of these

    # Whether its owner replaces it, and whether it may surge
    departure: StopBehaviour | None = None  # None: only a pod with `restartPolicy: Always` is expected to be replaced
    surge_label: str = ""  # its ReplicaSet selects this label, and starts another pod when it is taken off
    max_surge: tuple[str, ...] = ()  # the field of the ReplicaSet's owner that can forbid an extra pod
    relaxes_pdb: bool = False  # its operator relaxes its PodDisruptionBudget, though a built-in controller owns it
    pdb_needs_peer: bool = False  # its operator relaxes its PodDisruptionBudget only if it has another pod

    # What a helper must outlive. It stays if a pod that stays depends on it in one of these ways.
    serves_driver: str = ""  # the CSI driver whose volumes it mounts
    serves_label: str = ""  # the label that it has in common with the pods that it serves
    keeps_data: bool = False  # its host paths hold data, which a drain leaves in place and a release would lose

    # Whether its pods move as one: either all the pods of one owner, or all that agree on a label
    moves_as_one: bool = False
    only_a_part: bool = False  # it moves as one only under another owner that does
    pods_label: str = ""  # how such an owner labels its pods, which tells the autoscaler what belongs together
    pods_title: str = ""  # where several kinds use that label
    indirect_pod_labels: Callable[[Json], dict[str, str]] = lambda _: {}  # the labels of pods that it owns indirectly
    together_by: str = ""
    part_label: str = ""  # a second label, where one name covers several jobs of which only one may be down
    size_annotation: str = ""  # with `part`, the annotation that says how many pods each of those jobs has

    # How it is read and suspended
    plural: str = ""
    versions: tuple[str, ...] = ()
    suspend_field: tuple[str, ...] = ()  # the field that suspends it; with none, its pods are evicted together
    counts_stopped_pods: bool = False  # once resumed, it takes an old pod that is still in the API for a result

    # What a stop costs
    cost: Callable[[Json], StopCost | None] = lambda _: None  # from the owner
    stop_loses: str = ""  # what is lost beyond the pod's own work, which needs a permission
    how_to_avoid_loss: str = ""  # how to avoid that
    spared_by_its_job: bool = False  # it is no loss when the job that owns the pod restarts as one
    busy: Callable[[Json], str] = lambda _: ""  # from the pod: the work that its operator is still letting finish

    # How it ends: the conditions, or the phases, after which its pods are leftovers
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
    """A table of owners, in which the first entry that fits decides."""

    def __init__(self, entries: Iterable[OwnerKind], expendable_priority: int = -10) -> None:
        """A pod of `expendable_priority` or lower has been declared fit to be preempted by any other."""
        self.entries = tuple(entries)
        self.expendable_priority = expendable_priority
        self.tag_names = {key for kind in self.entries for key in (*kind.labels, *kind.unless, kind.together_by) if key}
        self._gangs = [kind for kind in self.entries if kind.together_by]
        of_pods = [kind for kind in self.entries if kind.departure or not kind.together_by]
        # Every pod is looked up at each change, so an entry is first tried by one label that it needs.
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
        """Return the entry for an owner whose pods move as one."""
        found = self._by_owner.get((group, kind))
        return found if found and found.moves_as_one else None

    def kind_for_gang(self, tags: Tags) -> OwnerKind | None:
        """Return the entry for a pod that moves with the others that have its label."""
        return next((kind for kind in self._gangs if kind.together_by in tags and kind.matches(tags)), None)

    def gang_kind_for_labels(self, labels: Tags) -> OwnerKind | None:
        return next((kind for kind in self._gangs if kind.together_by in labels), None)

    def job_from_labels(self, tags: Tags) -> tuple[str, str] | None:
        """Return the title and the name of the owner that has labelled the pod, with no owner read."""
        return next(((title, tags[label]) for label, title in self._titles.items() if label in tags), None)
