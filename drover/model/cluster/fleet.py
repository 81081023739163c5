"""A view of one cluster, indexed for the questions that a drain asks."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from drover.model.cluster import dra, objects
from drover.model.cluster.objects import KubeObject, Labels, Node, Pod, Service, Term, Volume, VolumeClaim, Workload
from drover.model.cluster.table import Index, Item, ObjectTable
from drover.model.common.enums import GroupKind
from drover.model.groups.status import Group
from drover.model.jobs.moves import JobRecord
from drover.model.nodes.local_data import WrittenPath
from drover.model.owners.kinds import OwnerTable
from drover.model.owners.known import DEFAULT_OWNERS

_KINDS = list(GroupKind)
BUILT_IN_CONTROLLERS = {("apps", "Deployment"), ("apps", "ReplicaSet"), ("apps", "StatefulSet"), ("batch", "Job")}


def _owner_uid(pod: Pod) -> str | None:
    if pod.detached:
        return pod.detached.headcount.workload_uid
    return pod.owner.uid if pod.owner else None


def _label_pairs(labels: Labels) -> set[str]:
    return {f"{key}={value}" for key, value in labels.items()}


def _index_label(term: Term) -> str:
    return _required_label(term.get("labelSelector"))


def _required_label(selector: Term | None) -> str:
    """Return a `key=value` label that all the selected pods have, or an empty string."""
    selector = selector or {}
    rules = selector.get("matchExpressions") or ()
    exact = [rule for rule in rules if rule["operator"] == "In" and len(rule["values"]) == 1]
    pairs = _label_pairs(selector.get("matchLabels") or {rule["key"]: rule["values"][0] for rule in exact[:1]})
    return min(pairs, default="")


def _selects_key(item: KubeObject, selector: Term | None) -> str:
    return f"{item.namespace} {_required_label(selector)}"


def may_select(table: ObjectTable[Item], pod: Pod) -> list[Item]:
    """Return at least the table's objects whose selectors match the pod, without reading its whole namespace."""
    labels = ("", *sorted(_label_pairs(pod.labels)))
    return [item for label in labels for item in table.where(selects=f"{pod.namespace} {label}")]


class Fleet:
    def __init__(self, items: Iterable[KubeObject] = (), owners: OwnerTable = DEFAULT_OWNERS) -> None:
        self.owners = owners
        self.tables: dict[type[KubeObject], ObjectTable[Any]] = {}
        self.nodes = self._add_table(
            Node,
            fenced=lambda node: "" if node.record.fences else None,
            asked=lambda node: {entry.pod for entry in node.record.evictions},
        )
        self.pods = self._add_table(
            Pod,
            by_uid=True,
            node=lambda pod: pod.node,
            owner=_owner_uid,
            priority=lambda pod: str(pod.needs.priority),
            claims=dra.claim_index_keys,
            marked=lambda pod: "" if pod.marks else None,
            label=lambda pod: _label_pairs(pod.job_labels),
            repels=lambda pod: {_index_label(term) for term in pod.needs.anti_affinity},
        )
        self.workloads = self._add_table(
            Workload,
            by_uid=True,
            owner=lambda workload: workload.owner.uid if workload.owner else None,
            selects=lambda owner: _selects_key(owner, owner.selector) if owner.kind == "ReplicaSet" else None,
            suspended=lambda workload: "" if workload.job and workload.job.suspended_by else None,
        )
        self.daemon_sets = self._add_table(objects.DaemonSet)
        self.pdbs = self._add_table(objects.Pdb, selects=lambda pdb: _selects_key(pdb, pdb.selector))
        self.services = self._add_table(Service, selects=lambda one: _selects_key(one, {"matchLabels": one.selector}))
        self.inference_pools = ObjectTable[Service]()  # Few clusters have this CRD, so each graceful drain reads it.
        self.volume_claims = self._add_table(VolumeClaim)
        self.volumes = self._add_table(Volume)
        self.attachments = self._add_table(objects.VolumeAttachment, node=lambda attachment: attachment.node)
        self.attach_limits = self._add_table(objects.AttachLimits)
        self.namespaces = self._add_table(objects.Namespace)
        self.quotas = self._add_table(objects.ResourceQuota)
        self.groups = self._add_table(Group)
        self.job_records = self._add_table(JobRecord)
        self.dra = dra.DraState(self.nodes, self.pods)
        self.tables |= {
            dra.ResourceClaim: self.dra.claims,
            dra.ClaimTemplate: self.dra.templates,
            dra.ResourceSlice: self.dra.slices,
            dra.DeviceClass: self.dra.classes,
        }
        # The host paths that departed pods wrote, by Node UID and path. They stay until the Node's record has them.
        self.unrecorded_paths: dict[str, dict[str, WrittenPath]] = {}
        self._group_names: dict[str, tuple[Labels, str]] = {}  # Caches each node's labels and its group's name.
        self._group_rules: object = None
        for item in items:
            self.tables[type(item)].put(item)

    def _add_table(self, kind: type[Item], *, by_uid: bool = False, **indexes: Index[Item]) -> ObjectTable[Item]:
        self.tables[kind] = ObjectTable(by_uid=by_uid, **indexes)
        return self.tables[kind]

    @property
    def marked_pods(self) -> list[Pod]:
        return self.pods.where(marked="")

    @property
    def pending_pods(self) -> list[Pod]:
        return [pod for pod in self.pods.where(node="") if pod.live]

    @property
    def suspended_jobs(self) -> list[Workload]:
        """Return the Jobs that Drover has suspended."""
        return self.workloads.where(suspended="")

    @property
    def fenced_nodes(self) -> list[Node]:
        return self.nodes.where(fenced="")

    @contextmanager
    def with_simulated_node(self, node: Node) -> Iterator[None]:
        """Add a node that does not exist yet, for planning. The fleet is shared, so do not await inside the block."""
        self.nodes.put(node)
        try:
            yield
        finally:
            self.nodes.remove(node.key)

    def with_group(self, group: Group) -> "Fleet":
        """Return a copy with a group that does not exist yet, for planning. The copy shares every other table."""
        fleet = copy(self)
        fleet.groups = ObjectTable[Group]()
        for known in (*self.groups, group):
            fleet.groups.put(known)
        return fleet

    def nodes_by_provider_id(self) -> dict[str, Node]:
        """Index the nodes by lower-case provider id, because Azure varies the case of an id."""
        return {node.provider_id.lower(): node for node in self.nodes if node.provider_id}

    def groups_of(self, node: Node) -> list[Group]:
        """Return the groups that select the node. Its own comes first: the strictest kind, then a group with a pool."""
        found = [group for group in self.groups if group.selects(node.labels)]
        return sorted(found, key=lambda group: (_KINDS.index(group.kind), bool(group.status.pool), group.name))[::-1]

    def group_of(self, node: Node) -> Group | None:
        return next(iter(self.groups_of(node)), None)

    def group_with_pool(self, node: Node) -> Group | None:
        """Return the group whose pool has the node's machine, although the node may belong to a stricter group."""
        return next((group for group in self.groups_of(node) if group.status.pool), None)

    def group_kind_of(self, node: Node) -> GroupKind:
        group = self.group_of(node)
        return group.kind if group else GroupKind.CUSTOMER

    def group_name(self, node: Node) -> str:
        group = self.group_of(node)
        return group.name if group else ""

    def nodes_in_group(self, group: str) -> list[Node]:
        """Return the group's nodes, or for "" the nodes of no group. Membership is cached between calls."""
        rules = [
            (other.name, other.deleted, other.kind, other.selector, bool(other.status.pool), other.status.other_pools)
            for other in self.groups
        ]
        known = self._group_names if rules == self._group_rules else {}
        self._group_names, self._group_rules = {}, rules
        for node in self.nodes:
            cached = known.get(node.name)
            if not cached or cached[0] is not node.labels:
                cached = node.labels, self.group_name(node)
            self._group_names[node.name] = cached
        return [node for node in self.nodes if self._group_names[node.name][1] == group]

    def nodes_with_pods_below(self, priority: int) -> set[str]:
        lower = (level for level in self.pods.index_values("priority") if int(level) < priority)
        return {pod.node for level in lower for pod in self.pods.where(priority=level)}

    def active_pods_on(self, node: str) -> list[Pod]:
        """Return the pods that use the node's capacity."""
        return [pod for pod in self.pods.where(node=node) if not pod.finished]

    def topology_related_pods(self, pod: Pod) -> list[Pod]:
        """Return at least the pods that this pod's affinity and spread select, and those whose anti-affinity does."""
        labels = {_index_label(term) for term in (*pod.needs.affinity, *pod.needs.anti_affinity, *pod.needs.spread)}
        if "" in labels:
            return list(self.pods)
        named = (other for label in labels for other in self.pods.where(label=label))
        repelling = (other for label in {"", *_label_pairs(pod.labels)} for other in self.pods.where(repels=label))
        return list({other.uid: other for other in (*named, *repelling)}.values())

    def pods_to_drain(self, node: str) -> list[Pod]:
        """Return the pods that must be gone before the node counts as drained."""
        pods = (pod for pod in self.pods.where(node=node) if not self.why_pod_stays(pod))
        return sorted(pods, key=lambda pod: pod.key)

    def why_pod_stays(self, pod: Pod) -> str:
        """Return why no drain stops the pod, or "". A helper pod stays while a pod that stays depends on it."""
        if pod.stay_reason or not pod.is_helper:
            return pod.stay_reason
        staying = (other for other in self.active_pods_on(pod.node) if other.stay_reason or other.is_per_node)
        return next((f"{other.key} stays, and depends on it" for other in staying if self._serves(pod, other)), "")

    def _serves(self, helper: Pod, pod: Pod) -> bool:
        driver, label = helper.owner_kind.serves_driver, helper.owner_kind.serves_label
        mounts = bool(driver) and any(volume.driver == driver for volume in self.volumes_of(pod))
        # KAI labels a pod that shares several cards once for each, as `LABEL/GROUP`.
        shared = {value for key, value in pod.labels.items() if key.partition("/")[0] == label}
        return mounts or helper.labels.get(label) in shared

    def requested_on(self, node: str) -> Counter[str]:
        used: Counter[str] = Counter()
        for pod in self.active_pods_on(node):
            used.update(pod.needs.requests)
        return used

    def workload_of(self, pod: Pod) -> Workload | None:
        """Return the workload that would replace the pod, such as its Deployment, or None for a bare pod."""
        workload = self.workloads.get(_owner_uid(pod) or "")
        if workload and workload.kind == "ReplicaSet" and workload.owner:
            return self.workloads.get(workload.owner.uid) or workload
        if workload or not pod.owner or (pod.owner.group, pod.owner.kind) in BUILT_IN_CONTROLLERS:
            return workload
        return Workload(kind=pod.owner.kind, namespace=pod.namespace, name=pod.owner.name, uid=pod.owner.uid)

    def pods_of(self, workload_uid: str) -> list[Pod]:
        owners = [workload_uid, *(child.uid for child in self.workloads.where(owner=workload_uid))]
        return [pod for owner in owners for pod in self.pods.where(owner=owner)]

    def volume_claims_of(self, pod: Pod) -> list[VolumeClaim]:
        keys = (f"{pod.namespace}/{name}" for name in pod.needs.volume_claims)
        return [claim for key in keys if (claim := self.volume_claims.get(key))]

    def volumes_of(self, pod: Pod) -> list[Volume]:
        return [volume for claim in self.volume_claims_of(pod) if (volume := self.volumes.get(claim.volume))]

    def volumes_to_detach(self, node: str) -> list[str]:
        """Return the volumes that must detach before the node counts as drained."""
        staying = (pod for pod in self.active_pods_on(node) if pod.stay_reason)
        in_use = {claim.volume for pod in staying for key in pod.claim_keys if (claim := self.volume_claims.get(key))}
        return sorted({attachment.volume for attachment in self.attachments.where(node=node)} - in_use)

    def describe_undrained(self, node: str) -> list[str]:
        pods = [f"pod {pod.key}" for pod in self.pods_to_drain(node)]
        return pods + [f"volume {volume}" for volume in self.volumes_to_detach(node)]
