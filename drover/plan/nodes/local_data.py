"""Decides which data lives only on one machine. Whatever stops a pod or ends a machine asks this module.

There are two kinds. A local PersistentVolume is tied to its node, so the API shows where it is with or without a pod,
and its pod can run nowhere else. A host path shows only in the spec of a pod that mounts it, so it is recorded on the
Node, and its pod can start on another node without it.
"""

from collections.abc import Collection, Iterator, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, Pod, Volume, VolumeClaim
from drover.model.common import marks
from drover.model.common.enums import Allow
from drover.model.common.errors import Code
from drover.model.common.text import join_some, shorten
from drover.model.drain.plan import Blocker
from drover.model.nodes.local_data import WrittenPath, is_path_under
from drover.plan.drain.methods import is_pinned
from drover.plan.scheduling.predicates import node_matches

_MOST_RECORDED = 50


def pod_data_blockers(fleet: Fleet, pod: Pod) -> Iterator[Blocker]:
    """Yield the refusal to stop a pod that would leave data behind on its node, whether or not that is permitted."""
    places = [f"volume claim {claim.name}" for claim in node_local_claims(fleet, pod)]
    if places:
        outcome = "it waits as Pending until the node returns"
    else:
        outcome = "its replacement starts without that data, which stays on this node"
    written = _written_by(fleet, pod)
    places += [_place(entry) for entry in written]
    if not places:
        return
    way_out = f"Pass --allow local-data to stop it: {outcome}."
    if any(not entry.volume for entry in written):
        annotate = f"kubectl annotate pod -n {pod.namespace} {pod.name} {marks.CACHE}=true"
        way_out += f" If the host path is only a cache, `{annotate}`, or list it in the group's `cachePaths`."
    cause = shorten(f"{pod.key} keeps its data on this node, in {join_some(places)}.", 600)
    yield Blocker(code=Code.LOCAL_DATA, pod=pod.key, cause=cause, way_out=way_out)


def node_data_blocker(fleet: Fleet, node: Node, allow: Collection[Allow], forget: str = "") -> Blocker | None:
    """Return the refusal to terminate a machine that holds data, whether or not a pod is using that data now.

    `forget` is the command that clears its recorded paths, if they are not on a Node.
    """
    if Allow.LOCAL_DATA in allow:
        return None
    written = paths_to_record(fleet, node)
    volumes = _volumes_on(fleet, node)
    places = [*volumes, *(f"{_place(entry)} ({entry.owner})" for entry in written)]
    if not places:
        return None
    cause = f"{node.name} holds the data of {join_some(places)}, which would be lost with its machine."
    way_out = "Move the data, or pass --allow local-data."
    if volumes:
        way_out += f" If a volume is a cache or a shared file system, annotate it with {marks.CACHE}=true."
    if written:
        forget = forget or f"kubectl annotate node {node.name} {marks.LOCAL_DATA}-"
        way_out += f" Once the data is moved and its pod is gone, clear the record with `{forget}`."
        way_out += " If a path is only a cache, list it in the group's `cachePaths`."
    return Blocker(code=Code.LOCAL_DATA, cause=shorten(cause, 600), way_out=way_out)


def node_local_claims(fleet: Fleet, pod: Pod) -> list[VolumeClaim]:
    """Return the pod's claims whose data is in a volume that only its node can mount."""
    return [claim for claim, volume in _local_volumes(fleet, pod) if volume.pinned]


def paths_to_record(fleet: Fleet, node: Node) -> list[WrittenPath]:
    """Return the Node's record as it should be: with what its pods write now, and without what has become a cache."""
    known = (*node.record.local_data, *fleet.unrecorded_paths.get(node.uid, {}).values())
    found = {entry.path: entry for entry in known if _is_still_data(fleet, node, entry)}
    for pod in sorted(fleet.pods.where(node=node.name), key=lambda pod: pod.key):
        for entry in _written_by(fleet, pod):
            found.setdefault(entry.path, entry)
    return list(found.values())[:_MOST_RECORDED]


def track_unrecorded_paths(fleet: Fleet, item: KubeObject) -> None:
    """Remember the paths of a pod that has gone until its Node records them, as it may have lived for only seconds.

    They are then forgotten, so that they do not come back when someone removes the Node's annotation.
    """
    if isinstance(item, Pod) and not fleet.pods.get(item.uid):
        node, written = fleet.nodes.get(item.node), _written_by(fleet, item)
        if node and written and fleet.group_with_pool(node):
            _keep_unrecorded(fleet, node, written)
    elif isinstance(item, Node) and item.uid in fleet.unrecorded_paths:
        if fleet.nodes.get(item.name):
            _keep_unrecorded(fleet, item, [])
        else:
            del fleet.unrecorded_paths[item.uid]


def _keep_unrecorded(fleet: Fleet, node: Node, written: list[WrittenPath]) -> None:
    recorded = {entry.path for entry in node.record.local_data}
    entries = (*fleet.unrecorded_paths.pop(node.uid, {}).values(), *written)
    unrecorded = [entry for entry in entries if entry.path not in recorded and _is_still_data(fleet, node, entry)]
    if unrecorded and len(recorded) < _MOST_RECORDED:
        fleet.unrecorded_paths[node.uid] = {entry.path: entry for entry in unrecorded[:_MOST_RECORDED]}


def _written_by(fleet: Fleet, pod: Pod) -> list[WrittenPath]:
    owner, owner_uid = f"pod {pod.key}", pod.uid
    if pod.owner:
        owner, owner_uid = f"{pod.owner.kind} {pod.namespace}/{pod.owner.name}", pod.owner.uid
    volumes = (volume for _, volume in _local_volumes(fleet, pod) if not volume.pinned)
    found = [WrittenPath(path=volume.path, owner=owner, owner_uid=owner_uid, volume=volume.name) for volume in volumes]
    if pod.host_paths and not _is_disposable(fleet, pod):
        caches = (*pod.cache_paths, *_cache_paths(fleet, fleet.nodes.get(pod.node)))
        paths = (path for path in pod.host_paths if not is_path_under(path, caches))
        found += [WrittenPath(path=path, owner=owner, owner_uid=owner_uid) for path in paths]
    return found


def _is_disposable(fleet: Fleet, pod: Pod) -> bool:
    """A Deployment's pods are interchangeable, and a DaemonSet has one on every node, so neither relies on a path.

    A storage driver's helper pod keeps programs, sockets and a cache there, unless the table of owners says otherwise.
    The pod's own marks are checked first, because its Deployment may have been deleted before it.
    """
    if pod.owner_kind.keeps_data:
        return False
    if pod.validation or pod.detached or pod.is_helper:
        return True
    kind = pod.owner.kind if pod.owner else ""
    if kind == "DaemonSet":
        return True
    if is_pinned(pod):  # that is how a database is run as a Deployment
        return False
    if kind == "ReplicaSet" and marks.TEMPLATE_HASH in pod.labels:
        return True
    workload = fleet.workload_of(pod)
    return workload is not None and workload.kind == "Deployment"


def _is_still_data(fleet: Fleet, node: Node, entry: WrittenPath) -> bool:
    if entry.volume:
        volume = fleet.volumes.get(entry.volume)
        return volume is not None and _holds_data(fleet, node, volume, fleet.volume_claims.get(volume.claim))
    writers = [*fleet.pods.where(owner=entry.owner_uid), *filter(None, [fleet.pods.get(entry.owner_uid)])]
    mounting = [pod for pod in writers if entry.path in pod.host_paths]
    # One replica's cache annotation says nothing about data that another replica left here, unless all agree.
    deciding = [pod for pod in mounting if pod.node == node.name] or mounting
    declared = bool(deciding) and all(is_path_under(entry.path, pod.cache_paths) for pod in deciding)
    return not (declared or is_path_under(entry.path, _cache_paths(fleet, node)))


def _local_volumes(fleet: Fleet, pod: Pod) -> Iterator[tuple[VolumeClaim, Volume]]:
    for claim in fleet.volume_claims_of(pod):
        volume = fleet.volumes.get(claim.volume)
        if volume and volume.local and _holds_data(fleet, fleet.nodes.get(pod.node), volume, claim):
            yield claim, volume


def _volumes_on(fleet: Fleet, node: Node) -> list[str]:
    """Describe the volumes that are tied to the node, and are either claimed or retained after their claim."""
    here = [volume for volume in fleet.volumes if volume.pinned and node_matches(volume.node_affinity, node)]
    claims = {claim.volume: claim for claim in fleet.volume_claims} if here else {}
    return sorted(
        f"volume claim {claims[volume.name].key}" if volume.name in claims else f"retained volume {volume.name}"
        for volume in here
        if _holds_data(fleet, node, volume, claims.get(volume.name))
    )


def _holds_data(fleet: Fleet, node: Node | None, volume: Volume, claim: VolumeClaim | None) -> bool:
    if volume.cache or (volume.path and is_path_under(volume.path, _cache_paths(fleet, node))):
        return False
    return not (claim.cache or claim.ephemeral) if claim else volume.retained


def _cache_paths(fleet: Fleet, node: Node | None) -> Sequence[str]:
    group = fleet.group_of(node) if node else None
    return group.spec.cache_paths if group else ()


def _place(entry: WrittenPath) -> str:
    return f"hostPath volume {entry.volume}" if entry.volume else f"hostPath {entry.path}"
