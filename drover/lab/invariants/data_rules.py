"""Invariant I11: without permission, data that is only on one machine is neither destroyed nor left behind by its pod.

The checker finds the data from pods and volumes. It never reads Drover's record on the Node, but notices its removal.
"""

from collections.abc import Iterable, Iterator
from pathlib import PurePosixPath

from drover.kube.client import Json
from drover.lab.clouds.models import LedgerAction, LedgerEntry
from drover.lab.invariants import cluster_state
from drover.lab.invariants.cluster_state import ClusterState, claim_on, is_drover_pod, is_live, run_id
from drover.lab.invariants.evidence import ChangeStep, ObjectChange, Violation
from drover.lab.invariants.machine_rules import release_attempt
from drover.lab.invariants.notices import is_notice_due
from drover.lab.kube import objects
from drover.model.common import marks
from drover.model.common.enums import Allow

_NON_FILE_TYPES = ("Socket", "CharDevice", "BlockDevice")
_SYSTEM_PATHS = (
    *("/dev", "/sys", "/proc", "/run", "/var/run", "/etc", "/boot", "/var/log", "/bin", "/sbin", "/lib", "/lib64"),
    *("/usr/bin", "/usr/lib", "/usr/local/nvidia", "/home/kubernetes/bin", "/var/lib/kubelet", "/var/lib/containerd"),
)
_NODE_KEY_SUFFIXES = ("/hostname", "/node", "/nodename")  # how the topology keys of node-local storage end


def check_pod_stop(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check a pod that stops alone. `check_job_move` checks the pods that stop with their job."""
    if step.write and step.write.removes and not state.job_move_of(step.before):
        yield from _check_stop(state, step.before, step.write.done_at)


def check_job_suspension(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Skip a Job that a hibernation suspends: it claims no node, and is checked when the machines are released."""
    suspends = step.after["spec"].get("suspend") and not step.before["spec"].get("suspend")
    if step.write and suspends and marks.HIBERNATED not in objects.annotations(step.after):
        for pod in state.live_pods_of(step.before):
            if not state.job_move_of(pod):
                yield from _check_stop(state, pod, step.write.done_at)


def check_job_move(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    """Check the ranks that leave their nodes. The other ranks keep their capacity, and so their data."""
    if not (step.write and (move := cluster_state.newly_committed_move(step))):
        return
    ranks = list(filter(is_live, state.ranks_of(move)))
    drivers = (node for node in state.all("nodes") if run_id(claim_on(node)) == move["driver"]["run_id"])
    if ranks and not (any(map(_is_permitted, drivers)) or is_notice_due(state, ranks, step.write.done_at)):
        for pod in ranks:
            if objects.node_of(pod) in move.get("leaving", ()):
                yield from _check_stop(state, pod, step.write.done_at)


def check_node_change(state: ClusterState, step: ChangeStep) -> Iterator[Violation]:
    node, name = step.after, objects.name(step.after)
    had_record, has_record = (marks.LOCAL_DATA in objects.annotations(item) for item in (step.before, node))
    if had_record and not has_record and not step.write:  # A person removes the record once the data has been moved.
        writers = state.writers[objects.uid(node)]
        for gone in [key for key, pod in writers.items() if not _is_present(state, pod)]:
            del writers[gone]
    if release_attempt(node) not in ("", release_attempt(step.before)):
        state.data_at_release[_provider_id(node)] = [] if _is_permitted(node) else _data_on(state, node)
    if step.write and _is_out_of_service(node) and not _is_out_of_service(step.before) and not _is_permitted(node):
        for pod in filter(is_live, state.pods_on(name)):
            if data := _data_of(state, pod, node):
                yield Violation("I11", f"{objects.full_name(pod)} was freed from dead {name}, away from {data[0]}")


def note_data(state: ClusterState, change: ObjectChange) -> None:
    """Remember each pod that has run with a volume, because what it wrote to its node outlasts it."""
    item = change.item
    if change.resource == "pods" and item["spec"].get("volumes") and _has_started(item):
        if node := state.node_of(item):
            # A pod that is bound to a name may have run on an earlier machine of that name.
            ran_on = state.machine_of_pod.setdefault(objects.uid(item), objects.uid(node))
            state.writers[ran_on][objects.full_name(item)] = item
    elif change.resource == "nodes" and change.deleted:
        state.data_at_release.setdefault(_provider_id(item), _data_on(state, item))


def check_ledger(entries: Iterable[LedgerEntry], state: ClusterState) -> Iterator[Violation]:
    """Check each released machine by its data when the release was committed, or else when its node was last seen."""
    nodes = {_provider_id(node): node for node in state.all("nodes")}
    for entry in entries:
        if entry.deed in (LedgerAction.RELEASE, LedgerAction.CLOUD_SCALE_IN):
            machine = entry.provider_id.lower()
            data = state.data_at_release.get(machine)
            if data is None and machine in nodes:
                data = _data_on(state, nodes[machine])
            if data:
                yield Violation("I11", f"machine {entry.machine} was ended with {data[0]}, without local-data", entry)


def _check_stop(state: ClusterState, pod: Json, now: float) -> Iterator[Violation]:
    node = state.node_of(pod)
    if node is None or not _has_started(pod) or _is_permitted(node) or is_notice_due(state, [pod], now):
        return
    if data := _data_of(state, pod, node):
        yield Violation("I11", f"{objects.full_name(pod)} was stopped and parted from {data[0]}, without local-data")


def _data_on(state: ClusterState, node: Json) -> list[str]:
    """Describe the node's data. A newer pod of the same name may have declared the older pod's data a cache."""
    writers = [state.get("pods", name) or pod for name, pod in state.writers[objects.uid(node)].items()]
    tied = (volume for volume in state.all("persistentvolumes") if _is_tied_to(volume, node))
    return [
        *(place for pod in writers for place in _data_of(state, pod, node, with_tied_volumes=False)),
        *(_describe_volume(volume) for volume in tied if _holds_data(state, volume, node)),
    ]


def _data_of(state: ClusterState, pod: Json, node: Json, *, with_tied_volumes: bool = True) -> list[str]:
    def is_local(volume: Json) -> bool:
        is_bare_host_path = "hostPath" in volume["spec"] and not objects.node_affinity_terms(volume)
        return is_bare_host_path or (with_tied_volumes and _is_tied_to(volume, node))

    local = filter(is_local, state.volumes_of(pod))
    places = [_describe_volume(volume) for volume in local if _holds_data(state, volume, node)]
    if not _is_interchangeable(pod):
        declared = objects.annotations(pod).get(marks.CACHE, "").strip()
        caches = ["/"] if declared.lower() == "true" else [path.strip() for path in declared.split(",")]
        caches += _cache_paths(state, node)
        places += [f"the data in hostPath {path}" for path in _written_paths(pod) if not _is_under(path, caches)]
    return places


def _written_paths(pod: Json) -> Iterator[str]:
    spec = pod["spec"]
    host_paths = {volume["name"]: volume["hostPath"] for volume in spec.get("volumes") or () if "hostPath" in volume}
    for container in (*spec["containers"], *(spec.get("initContainers") or ())):
        for mount in container.get("volumeMounts") or ():
            source = host_paths.get(mount["name"])
            if not source or source.get("type") in _NON_FILE_TYPES:
                continue
            path = str(PurePosixPath(source["path"], mount.get("subPath", "")))
            is_written = not mount.get("readOnly") and mount.get("mountPropagation") != "Bidirectional"
            if is_written and path != "/" and not path.endswith(".sock") and not _is_under(path, _SYSTEM_PATHS):
                yield path


def _holds_data(state: ClusterState, volume: Json, node: Json) -> bool:
    spec = volume["spec"]
    path = (spec.get("local") or spec.get("hostPath") or {}).get("path")
    if _is_a_cache(volume) or (path and _is_under(path, _cache_paths(state, node))):
        return False
    for claim in state.all("persistentvolumeclaims"):
        if claim["spec"].get("volumeName") == objects.name(volume):
            ends_with_its_pod = (objects.controller(claim) or {}).get("kind") == "Pod"
            return not (_is_a_cache(claim) or ends_with_its_pod)
    return (volume.get("status", {}).get("phase"), spec.get("persistentVolumeReclaimPolicy")) == ("Released", "Retain")


def _is_tied_to(volume: Json, node: Json) -> bool:
    on_a_disk = "local" in volume["spec"] or "hostPath" in volume["spec"]
    for term in objects.node_affinity_terms(volume):
        rules, fields = term.get("matchExpressions") or [], term.get("matchFields") or []
        is_local = on_a_disk or fields or any(rule["key"].endswith(_NODE_KEY_SUFFIXES) for rule in rules)
        is_named = all(objects.name(node) in field["values"] for field in fields)
        if is_local and is_named and objects.selects({"matchExpressions": rules}, node):
            return True
    return False


def _describe_volume(volume: Json) -> str:
    return f"the data in volume {objects.name(volume)}"


def _is_interchangeable(pod: Json) -> bool:
    """Go by the pod's own metadata, because its ReplicaSet may be gone by the time that the pod is checked."""
    kinds = {owner["kind"] for owner in objects.owners(pod)}
    of_a_deployment = "Deployment" in kinds or ("ReplicaSet" in kinds and marks.TEMPLATE_HASH in objects.labels(pod))
    return of_a_deployment or "DaemonSet" in kinds or is_drover_pod(pod)


def _cache_paths(state: ClusterState, node: Json) -> list[str]:
    return [path for group in state.groups_of(node) for path in group.get("spec", {}).get("cachePaths") or ()]


def _is_a_cache(item: Json) -> bool:
    return objects.annotations(item).get(marks.CACHE, "").strip().lower() == "true"


def _is_under(path: str, roots: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(root) for root in roots if root.startswith("/"))


def _is_permitted(node: Json) -> bool:
    return Allow.LOCAL_DATA in claim_on(node).get("allow", ())


def _has_started(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") not in (None, "Pending")


def _is_present(state: ClusterState, pod: Json) -> bool:
    present = state.get("pods", objects.full_name(pod))
    return present is not None and objects.uid(present) == objects.uid(pod)


def _is_out_of_service(node: Json) -> bool:
    return marks.OUT_OF_SERVICE_TAINT["key"] in objects.taint_keys(node)


def _provider_id(node: Json) -> str:
    return str(node["spec"].get("providerID", "")).lower()
