"""Kubernetes objects, reduced to the fields that Drover's decisions use."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drover.model.cluster.devices import Device, GpuShare, PodResourceClaim
from drover.model.common.marks import ARRIVAL, TEMPLATE_HASH
from drover.model.common.temporal_names import TRY_ACCOUNT
from drover.model.drain.pod_marks import (
    CheckpointRequest,
    CutoverMark,
    DetachedMark,
    HandoverMark,
    OperationMark,
    PullMark,
    ReservationMark,
    SurplusMark,
)
from drover.model.drain.pod_preferences import NO_PREFERENCES, PodPreferences
from drover.model.nodes.record import NodeRecord, NodeRef
from drover.model.owners.kinds import UNKNOWN_OWNER, OwnerKind, StopBehaviour
from drover.model.owners.known import PLACED_BY_KUEUE
from drover.model.repair.gpu_reset import ResetPause

Labels = Mapping[str, str]
Resources = Mapping[str, int]  # CPU is in millicores, and the rest are in whole units.
Term = Mapping[str, Any]  # A selector, toleration, taint or constraint, in the API's own form.

# AMD's plugin can name a partition by its mode, as in `amd.com/cpx_nps4`.
_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", *(f"amd.com/{mode}px_" for mode in "sdtqc"))
_NOT_DEVICES = ("nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/gpu.memory")  # These measure part of a GPU.


def gpu_resources(resources: Resources) -> dict[str, int]:
    return {
        name: amount
        for name, amount in resources.items()
        if amount and name.startswith(_GPU_RESOURCES) and not name.startswith(_NOT_DEVICES)
    }


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeObject:
    name: str
    namespace: str = ""
    uid: str
    version: int = 0

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class OwnerRef:
    kind: str
    name: str
    uid: str
    group: str = "apps"
    version: str = ""


@dataclass(frozen=True, slots=True, kw_only=True)
class SchedulingNeeds:
    """A pod's requirements for its node."""

    requests: Resources = field(default_factory=dict)
    node_selector: Labels = field(default_factory=dict)
    node_affinity: Sequence[Term] = ()
    tolerations: Sequence[Term] = ()
    affinity: Sequence[Term] = ()
    anti_affinity: Sequence[Term] = ()
    spread: Sequence[Term] = ()
    host_ports: frozenset[tuple[str, int]] = frozenset()
    volume_claims: Sequence[str] = ()
    device_claims: bool = False  # The pod has DRA claims. A record from an older release has this, but no `claims`.
    claims: Sequence[PodResourceClaim] = ()
    claimed_gpus: int = 0  # The GPUs that its claims hold or, before allocation, request.
    claimed_models: Sequence[str] = ()  # The models of the devices that its claims hold.
    gpu_share: GpuShare | None = None
    runtime_class: str = ""
    scheduler: str = "default-scheduler"
    priority: int = 0
    preempts: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(KubeObject):
    labels: Labels = field(default_factory=dict)
    owner: OwnerRef | None = None
    owner_kind: OwnerKind = UNKNOWN_OWNER  # The pod's entry in the table of owners.
    needs: SchedulingNeeds = SchedulingNeeds()
    devices: Sequence[Device] = ()  # The devices that its claims hold.
    node: str = ""
    nominated_node: str = ""
    created: float = 0
    grace: int = 30  # For a terminating pod, the seconds from the start of its termination to `stop_by`.
    stop_by: float | None = None  # This is set once the pod is terminating.
    finished: bool = False
    succeeded: bool = False
    running: bool = False
    admitted: bool = False  # Its node's kubelet has admitted the pod.
    runs_once: bool = False  # An owner that Drover does not know might not start the pod again.
    busy: str = ""  # Describes the work that the pod's operator is waiting for.
    expendable: bool = False  # Its priority is low enough that any other pod may preempt it.
    shares_mounts: bool = False  # It propagates mounts to the host, as a storage driver does.
    ready_since: float | None = None
    out_of_traffic: bool = False  # The pod is not Ready only because Drover has taken it out of traffic.
    has_readiness_gates: bool = False
    runs_model_server: bool = False  # It runs a model server whose metrics Drover can read.
    mirror: bool = False
    do_not_disrupt: str = ""  # The annotation that forbids disrupting the pod.
    index: str = ""  # Its completion index in an Indexed Job.
    gang: str = ""  # The multi-node job that its labels name.
    gang_size: int = 0  # The size of that job, if an annotation gives it.
    tags: Labels = field(default_factory=dict)  # The annotations and spec facts that the table of owners matches on.
    independent: bool = False  # It does not depend on the other pods of its job.
    preferences: PodPreferences = NO_PREFERENCES
    address: str = ""  # This is set only if Drover has to call the pod.
    images: Sequence[str] = ()
    pull_secrets: Sequence[str] = ()
    pulling: bool = False  # It is an image puller that has neither finished nor failed.
    scratch_volumes: Sequence[str] = ()  # The volumes on disk that are lost with the pod.
    ephemeral_claims: Sequence[str] = ()
    host_paths: Sequence[str] = ()  # The writable host paths that could hold data.
    cache_paths: Sequence[str] = ()  # The host paths that the pod declares to be only caches.
    unschedulable: str = ""  # Why the scheduler cannot place the pod.
    gated: bool = False  # A queue such as Kueue is keeping the pod from the scheduler.
    failing: str = ""  # Why its containers do not start.
    deletion_cost: str | None = None
    detached: DetachedMark | None = None
    reservation: ReservationMark | None = None
    handover: HandoverMark | None = None
    surplus: SurplusMark | None = None
    pull: PullMark | None = None
    checkpoint_request: CheckpointRequest | None = None
    checkpoint_confirmed: str = ""
    cutover: CutoverMark | None = None
    reset_pause: ResetPause | None = None
    validation: OperationMark | None = None  # The operation for which this pod load-tests its node.

    @property
    def live(self) -> bool:
        return not self.finished and self.stop_by is None

    @property
    def has_left_node(self) -> bool:
        """Return whether the pod has finished and its kubelet has nothing left to do for it.

        A kubelet reports the terminal phase of a pod that it has stopped, then unmounts the pod's volumes, and only
        then deletes it with a grace period of 0. After that, only a finalizer can keep the pod in the API.
        """
        return self.finished and (self.stop_by is None or self.grace == 0)

    @property
    def ended_by_itself(self) -> bool:
        """Return whether the pod finished without being deleted. A deleted pod gets a terminal phase too."""
        return self.finished and self.stop_by is None

    @property
    def ready(self) -> bool:
        return self.live and self.ready_since is not None

    @property
    def would_be_ready(self) -> bool:
        """Return whether the pod is Ready, or would be if Drover had not taken it out of traffic."""
        return self.ready or (self.live and self.out_of_traffic)

    @property
    def job_labels(self) -> Labels:
        """Return the labels and tags that identify the pod's job. A tag may be too long to be kept in `labels`."""
        return {**self.labels, **self.tags} if self.tags else self.labels

    @property
    def placed_by_kueue(self) -> bool:
        """Return whether Kueue chose the pod's node, and so will choose its replacement's."""
        return PLACED_BY_KUEUE in self.tags

    @property
    def is_helper(self) -> bool:
        """Return whether the pod only serves its node. So does a test pod that no operation waits to remove."""
        tests_a_new_node = self.validation is not None and self.validation.operation.type in (ARRIVAL, TRY_ACCOUNT)
        return tests_a_new_node or self.owner_kind.departure is StopBehaviour.HELPER

    @property
    def is_per_node(self) -> bool:
        """Return whether an operator runs one such pod per node. A drain never stops it, but waits until it is idle."""
        return self.owner_kind.departure is StopBehaviour.STAYS

    @property
    def hash_label(self) -> str:
        """Return the label whose removal makes the pod's ReplicaSet start a replacement."""
        return self.detached.label if self.detached else self.owner_kind.surge_label or TEMPLATE_HASH

    @property
    def outside_replica_set(self) -> bool:
        return self.detached is not None and self.detached.label not in self.labels

    @property
    def claim_keys(self) -> list[str]:
        """Return the keys of all the pod's PersistentVolumeClaims, including the ephemeral ones."""
        return [f"{self.namespace}/{name}" for name in (*self.needs.volume_claims, *self.ephemeral_claims)]

    @property
    def marks(self) -> list[OperationMark]:
        found = (self.detached, self.reservation, self.handover, self.surplus, self.pull, self.checkpoint_request)
        return [mark for mark in (*found, self.cutover) if mark]

    @property
    def gpus(self) -> int:
        """Count the GPUs that the pod uses in whole or in part. Use `gpu_usage` to add up pods that may share GPUs."""
        needs = self.needs
        shared = needs.gpu_share.cards if needs.gpu_share else 0
        return sum(gpu_resources(needs.requests).values()) + needs.claimed_gpus + shared

    @property
    def uses_gpu(self) -> bool:
        return bool(self.gpus or self.needs.device_claims or self.needs.runtime_class.startswith("nvidia"))

    @property
    def stay_reason(self) -> str:
        """Return why no drain touches the pod, or an empty string."""
        if self.has_left_node:
            return "finished"
        if self.mirror:
            return "mirror pod"
        if self.reset_pause:
            return "Drover's own, for a GPU reset"
        if self.is_per_node and not self.busy:
            return f"{self.owner_kind}, one for each node"
        return "DaemonSet" if self.owner and self.owner.kind == "DaemonSet" else ""


@dataclass(frozen=True, slots=True, kw_only=True)
class Node(KubeObject):
    labels: Labels = field(default_factory=dict)
    created: float = 0
    provider_id: str = ""
    taints: Sequence[Term] = ()
    cordoned: bool = False
    cordon_is_ours: bool = False
    cordoned_at: float = 0  # When the tool that set the cordon last wrote to the Node, unless that is Drover.
    ready: bool = True
    silent: bool = False  # The kubelet has stopped reporting.
    ready_changed: float = 0
    address: str = ""
    health: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # The state and reason of each dimension.
    # For each condition of other monitors: whether it shows a problem (None if it is Unknown), and its message.
    monitor_conditions: Mapping[str, tuple[bool | None, str]] = field(default_factory=dict)
    # For each scheduled-event condition of AKS that is True: when it became True, and its message.
    scheduled_events: Mapping[str, tuple[float, str]] = field(default_factory=dict)
    boot_id: str = ""
    system_uuid: str = ""
    reset_pause: ResetPause | None = None
    keep_marks: Collection[str] = ()  # The marks that stop an autoscaler from removing the node, whoever set them.
    our_keep_marks: Collection[str] = ()
    stands_in_for: str = ""  # While this is set, the node keeps its vetoes, so that it is not removed for being empty.
    cluster_api_machine: str = ""  # namespace/name
    node_claim: str = ""  # The name of the Karpenter NodeClaim that owns it.
    capacity: Resources = field(default_factory=dict)
    allocatable: Resources = field(default_factory=dict)
    devices: Sequence[Device] = ()  # The devices in its ResourceSlices.
    images: frozenset[str] = frozenset()  # The kubelet lists only the largest images.
    conditions: Mapping[str, bool] = field(default_factory=dict)  # Only the conditions that Drover sets.
    record: NodeRecord = field(default_factory=NodeRecord)
    unreadable: str = ""  # The Drover label or annotation that cannot be parsed.

    @property
    def ref(self) -> NodeRef:
        return NodeRef(name=self.name, uid=self.uid, provider_id=self.provider_id)

    @property
    def gpu_devices(self) -> list[Device]:
        """Return the GPUs and GPU partitions that the node offers through DRA."""
        return [device for device in self.devices if device.is_gpu]

    def matches_ref(self, ref: NodeRef) -> bool:
        # A provider id may be set late, but never changes for one machine.
        return self.uid == ref.uid and ref.provider_id in ("", self.provider_id)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobFacts:
    suspended: bool = False
    suspended_by: OperationMark | None = None
    indexed: bool = False
    completed_indexes: str = ""
    evictions_survived: int | None = None  # None means any number.
    managed_by: str = ""  # The controller that decides when the Job is suspended.
    queued: bool = False  # Kueue decides when the Job is suspended.
    per_index: bool = False  # Each index has its own back-off limit.
    has_deadline: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload(KubeObject):
    """A Deployment, ReplicaSet, StatefulSet or Job. If `replicas` is None, only the owner's name is known."""

    kind: str
    owner: OwnerRef | None = None
    replicas: int | None = None  # This is 0 once the workload has finished or is being deleted.
    selector: Term | None = None
    min_ready_seconds: int = 0
    no_surge: str = ""  # Why a Deployment may not run an extra pod.
    max_unavailable: int | None = None
    first_ordinal: int = 0
    pinned_to: str = ""  # The node name in its pod template.
    selected_host: str = ""  # The host name in its pod template's node selector.
    create_failure: str = ""
    job: JobFacts | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


@dataclass(frozen=True, slots=True, kw_only=True)
class DaemonSet(KubeObject):
    pod: Pod  # The pod that its template describes.


@dataclass(frozen=True, slots=True, kw_only=True)
class Pdb(KubeObject):
    selector: Term | None
    # The disruptions that it would allow if all its pods were healthy, or None until its controller has counted them.
    max_disruptions: int | None = None
    allowed: int = 0
    healthy: int = 0
    desired_healthy: int = 0
    sync_error: str = ""  # Why its controller cannot count its pods.
    evicts_unready: bool = False  # An unready pod may be evicted whatever the state of the other pods.


@dataclass(frozen=True, slots=True, kw_only=True)
class Service(KubeObject):
    """A Service, or an InferencePool, which also sends requests to the Ready pods that it selects."""

    selector: Labels
    kind: str = "Service"
    ports: Sequence[int | str] = ()  # The pods' TCP ports, by number or name.
    metrics_ports: Sequence[int | str] = ()  # The ports with "metrics" in their name, which `ports` leaves out.
    has_udp: bool = False
    headless: bool = False
    ignores_readiness: bool = False
    load_balanced: bool = False  # A cloud load balancer sends traffic to it.

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeClaim(KubeObject):
    volume: str = ""
    shareable: bool = False  # Several nodes can mount it at once.
    ephemeral: bool = False  # It belongs to a pod, and is deleted with that pod.
    cache: bool = False  # An annotation says that its data may be lost.


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume(KubeObject):
    node_affinity: Sequence[Term] = ()
    zones: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by node label
    driver: str = ""  # The CSI driver.
    local: bool = False  # Its data is on a node's own disks.
    pinned: bool = False  # It is local, and its affinity names the node.
    path: str = ""  # Its path on that node, unless a CSI driver manages it.
    claim: str = ""  # namespace/name
    retained: bool = False  # Its claim has been deleted, and its data is kept.
    cache: bool = False  # An annotation says that its data may be lost.


@dataclass(frozen=True, slots=True, kw_only=True)
class AttachLimits(KubeObject):
    """A CSINode, which has its node's name."""

    by_driver: Mapping[str, int]  # How many volumes the node can have attached.


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeAttachment(KubeObject):
    node: str
    volume: str


@dataclass(frozen=True, slots=True, kw_only=True)
class Namespace(KubeObject):
    labels: Labels = field(default_factory=dict)
    terminating: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class ResourceQuota(KubeObject):
    left_for_claims: Resources = field(default_factory=dict)  # The unused quota for ResourceClaims and their devices.
