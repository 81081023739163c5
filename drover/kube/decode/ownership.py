"""Reads the labels, annotations and fields by which the table of owners classifies a pod."""

from drover.kube.client import Json
from drover.kube.decode.meta import controller_of
from drover.model.common import marks
from drover.model.owners.kinds import OwnerTable, Tags
from drover.model.owners.known import KUEUE_POD_GROUP, KUEUE_QUEUE_NAME, NATIVE_POD_GROUP, PLACED_BY_KUEUE

_TOPOLOGY_LEVELS = tuple(f"kueue.x-k8s.io/podset-{name}-topology" for name in ("required", "preferred"))
_TOPOLOGY_MARKS = (
    *_TOPOLOGY_LEVELS,
    *(f"kueue.x-k8s.io/{name}" for name in ("podset-unconstrained-topology", "podset-slice-required-topology", "tas")),
)


def read_tags(item: Json, owners: OwnerTable) -> dict[str, str]:
    """Return the annotations that the table uses, plus synthetic tags for the fields of the spec that it uses."""
    annotations, spec = item["metadata"].get("annotations", {}), item["spec"]
    # Kueue reads its annotation before its label. No other annotation may hide a label.
    hidden = item["metadata"].get("labels", {}).keys() - {KUEUE_POD_GROUP}
    tags = {key: annotations[key] for key in owners.tag_names & annotations.keys() if key not in hidden}
    if name := (spec.get("schedulingGroup") or {}).get("podGroupName"):
        tags[NATIVE_POD_GROUP] = name
    if _is_placed_by_kueue(item):
        tags[PLACED_BY_KUEUE] = "true"
    return tags


def own_node_selector(item: Json, tags: Tags) -> dict[str, str]:
    """Return the pod's node selector, without the node or topology domain that Kueue has chosen for this pod."""
    selector: dict[str, str] = item["spec"].get("nodeSelector", {})
    if PLACED_BY_KUEUE not in tags:
        return selector
    chosen = {marks.HOSTNAME, *map(item["metadata"].get("annotations", {}).get, _TOPOLOGY_LEVELS)}
    return {key: value for key, value in selector.items() if key not in chosen}


def read_gang(meta: Json, tags: Tags, owners: OwnerTable) -> tuple[str, int]:
    """Return the multi-node job that the pod's labels name, if any, and its size where an annotation gives that."""
    kind = owners.kind_for_gang(tags)
    stated = meta.get("annotations", {}).get(kind.size_annotation, "") if kind else ""
    size = int(stated) if stated.isdecimal() and len(stated) < 10 else 0
    if size == 1:
        return "", size
    if named := owners.job_from_labels(tags):
        return f"{named[0]} {meta['namespace']}/{named[1]}", size
    if kind:
        return f"{kind} {meta['namespace']}/{tags[kind.together_by]} {tags.get(kind.part_label, '')}".rstrip(), size
    return "", size


def _is_placed_by_kueue(item: Json) -> bool:
    """Whether Kueue chose the pod's node. For a Deployment's pod the queue decides; its template is checked later."""
    if not (selector := item["spec"].get("nodeSelector")):
        return False
    tags = {**item["metadata"].get("labels", {}), **item["metadata"].get("annotations", {})}
    if not tags.keys().isdisjoint(_TOPOLOGY_MARKS):
        return True
    owner = controller_of(item)
    is_replica = KUEUE_POD_GROUP not in tags and (owner is None or owner.kind == "ReplicaSet")
    return marks.HOSTNAME in selector and is_replica and (KUEUE_QUEUE_NAME in tags or "kueue.x-k8s.io/managed" in tags)
