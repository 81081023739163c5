"""Kubernetes objects, cut down to the fields that Drover decides by."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from drover.model.cluster.devices import Device, GpuShare, PodResourceClaim
from drover.model.common.marks import ARRIVAL, TEMPLATE_HASH
from drover.model.drain.plan import (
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
Resources = Mapping[str, int]  # CPU in millicores, the rest in whole units
Term = Mapping[str, Any]  # a selector, toleration, taint or constraint, as the API writes it

# AMD's plugin can name a partition by its mode, as in `amd.com/cpx_nps4`.
_GPU_RESOURCES = ("nvidia.com/gpu", "nvidia.com/mig-", "amd.com/gpu", *(f"amd.com/{mode}px_" for mode in "sdtqc"))
_NOT_DEVICES = ("nvidia.com/gpumem", "nvidia.com/gpucores", "nvidia.com/gpu.memory")  # They measure a part of one.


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
    """What a pod asks of a node."""

    requests: Resources = field(default_factory=dict)
    node_selector: Labels = field(default_factory=dict)
    node_affinity: Sequence[Term] = ()
    tolerations: Sequence[Term] = ()
    affinity: Sequence[Term] = ()
    anti_affinity: Sequence[Term] = ()
    spread: Sequence[Term] = ()
    host_ports: frozenset[tuple[str, int]] = frozenset()
    volume_claims: Sequence[str] = ()
    device_claims: bool = False  # whether it has any `claims`, which a record from an older release does not list
    claims: Sequence[PodResourceClaim] = ()
    claimed_gpus: int = 0  # that its claims hold, or else ask for
    claimed_models: Sequence[str] = ()  # of the devices that its claims hold
    gpu_share: GpuShare | None = None
    runtime_class: str = ""
    scheduler: str = "default-scheduler"
    priority: int = 0
    preempts: bool = True


@dataclass(frozen=True, slots=True, kw_only=True)
class Pod(KubeObject):
    labels: Labels = field(default_factory=dict)
    owner: OwnerRef | None = None
    owner_kind: OwnerKind = UNKNOWN_OWNER  # its entry in the table of owners
    needs: SchedulingNeeds = SchedulingNeeds()
    devices: Sequence[Device] = ()  # that its claims hold
    node: str = ""
    nominated_node: str = ""
    created: float = 0
    grace: int = 30  # once it is terminating, the seconds from the start of that to `stop_by`
    stop_by: float | None = None  # set once it is terminating
    finished: bool = False
    succeeded: bool = False
    running: bool = False
    admitted: bool = False  # by its node's kubelet
    runs_once: bool = False  # an owner that Drover does not know may not start it again
    busy: str = ""  # the work that its operator is letting finish
    expendable: bool = False  # by its priority
    shares_mounts: bool = False  # with the host, as a storage driver does
    ready_since: float | None = None
    out_of_traffic: bool = False  # it is not Ready only because Drover says so
    has_readiness_gates: bool = False
    runs_model_server: bool = False  # one whose metrics Drover knows
    mirror: bool = False
    do_not_disrupt: str = ""  # the annotation that says so
    index: str = ""  # in an Indexed Job
    gang: str = ""  # the multi-node job that its labels name
    gang_size: int = 0  # where its annotations say
    tags: Labels = field(default_factory=dict)  # what the table of owners asks of its annotations and its spec
    independent: bool = False  # of the other pods of its job
    preferences: PodPreferences = NO_PREFERENCES
    address: str = ""  # only where it is to be called
    images: Sequence[str] = ()
    pull_secrets: Sequence[str] = ()
    pulling: bool = False  # a puller that has yet to get an image, or to fail
    scratch_volumes: Sequence[str] = ()  # on disk, and lost with the pod
    ephemeral_claims: Sequence[str] = ()
    host_paths: Sequence[str] = ()  # mounted writable, and able to hold data
    cache_paths: Sequence[str] = ()  # the host paths under which it says that it keeps only caches
    unschedulable: str = ""  # the scheduler's reason
    gated: bool = False  # a queue such as Kueue keeps it from the scheduler
    failing: str = ""  # why its containers do not come up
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
    validation: OperationMark | None = None  # of the operation for which it loads its node

    @property
    def live(self) -> bool:
        return not self.finished and self.stop_by is None

    @property
    def has_left_node(self) -> bool:
        """Whether it has finished and its kubelet has nothing left to do for it.

        A kubelet reports the terminal phase of a pod that it has stopped, then unmounts the pod's volumes, and only
        then deletes it with a grace period of 0. After that, only a finalizer can keep the pod in the API.
        """
        return self.finished and (self.stop_by is None or self.grace == 0)

    @property
    def ended_by_itself(self) -> bool:
        """Whether it has finished and nobody has deleted it. A pod that is stopped gets a terminal phase too."""
        return self.finished and self.stop_by is None

    @property
    def ready(self) -> bool:
        return self.live and self.ready_since is not None

    @property
    def would_be_ready(self) -> bool:
        """It is Ready, or would be but for its cutover."""
        return self.ready or (self.live and self.out_of_traffic)

    @property
    def job_labels(self) -> Labels:
        """Its job is known by these. The tags stay out of `labels`, as they may be too long for one."""
        return {**self.labels, **self.tags} if self.tags else self.labels

    @property
    def placed_by_kueue(self) -> bool:
        """Whether Kueue has chosen its node, and will choose its successor's."""
        return PLACED_BY_KUEUE in self.tags

    @property
    def is_helper(self) -> bool:
        """The pod by which workers test a new node is one too: no operation would remove it for a drain."""
        tests_an_arrival = self.validation is not None and self.validation.operation.type == ARRIVAL
        return tests_an_arrival or self.owner_kind.departure is StopBehaviour.HELPER

    @property
    def is_per_node(self) -> bool:
        """Whether an operator runs one such pod on each node. No drain stops it, but it stays only once it is idle."""
        return self.owner_kind.departure is StopBehaviour.STAYS

    @property
    def hash_label(self) -> str:
        """The label without which its ReplicaSet starts a replacement."""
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
        """How many GPU devices it has a part of. The `gpu_usage` module adds up pods that may share them."""
        needs = self.needs
        shared = needs.gpu_share.cards if needs.gpu_share else 0
        return sum(gpu_resources(needs.requests).values()) + needs.claimed_gpus + shared

    @property
    def uses_gpu(self) -> bool:
        return bool(self.gpus or self.needs.device_claims or self.needs.runtime_class.startswith("nvidia"))

    @property
    def stay_reason(self) -> str:
        """Why no drain touches it, or nothing."""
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
    ready: bool = True
    silent: bool = False  # its kubelet has stopped reporting
    ready_changed: float = 0
    address: str = ""
    health: Mapping[str, tuple[str, str]] = field(default_factory=dict)  # by dimension: its state, and why
    # Other agents' conditions: whether each shows a problem (None: it is Unknown), and what it says.
    monitor_conditions: Mapping[str, tuple[bool | None, str]] = field(default_factory=dict)
    # AKS's conditions that are True: since when, and what each says.
    scheduled_events: Mapping[str, tuple[float, str]] = field(default_factory=dict)
    boot_id: str = ""
    reset_pause: ResetPause | None = None
    keep_marks: Collection[str] = ()  # whoever set them
    our_keep_marks: Collection[str] = ()
    cluster_api_machine: str = ""  # namespace/name
    capacity: Resources = field(default_factory=dict)
    allocatable: Resources = field(default_factory=dict)
    devices: Sequence[Device] = ()  # in its ResourceSlices
    images: frozenset[str] = frozenset()  # the largest that it has
    conditions: Mapping[str, bool] = field(default_factory=dict)  # Drover's own
    record: NodeRecord = field(default_factory=NodeRecord)
    unreadable: str = ""  # the label or annotation of ours that someone has damaged

    @property
    def ref(self) -> NodeRef:
        return NodeRef(name=self.name, uid=self.uid, provider_id=self.provider_id)

    @property
    def gpu_devices(self) -> list[Device]:
        """The GPUs, or the partitions of them, that it offers through DRA."""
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
    evictions_survived: int | None = None  # None: any number
    managed_by: str = ""  # the controller that decides when it is suspended
    queued: bool = False  # Kueue does
    per_index: bool = False  # each index has its own back-off
    has_deadline: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class Workload(KubeObject):
    """A Deployment, ReplicaSet, StatefulSet or Job; or, with no `replicas`, an owner that we know only by name."""

    kind: str
    owner: OwnerRef | None = None
    replicas: int | None = None  # 0 once it is being deleted, or has finished
    selector: Term | None = None
    min_ready_seconds: int = 0
    no_surge: str = ""  # why a Deployment may not run an extra pod
    max_unavailable: int | None = None  # how many of its pods may be down together
    first_ordinal: int = 0
    pinned_to: str = ""  # a node named in its template
    selected_host: str = ""  # in its template's node selector
    create_failure: str = ""
    job: JobFacts | None = None

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


@dataclass(frozen=True, slots=True, kw_only=True)
class DaemonSet(KubeObject):
    pod: Pod  # as its template describes it


@dataclass(frozen=True, slots=True, kw_only=True)
class Pdb(KubeObject):
    selector: Term | None
    # How many pods it would let go if all were healthy; None until its controller has counted.
    max_disruptions: int | None = None
    allowed: int = 0
    healthy: int = 0
    desired_healthy: int = 0
    sync_error: str = ""  # why its controller cannot count its pods
    evicts_unready: bool = False  # whatever the state of its other pods


@dataclass(frozen=True, slots=True, kw_only=True)
class Service(KubeObject):
    """A Service, or an InferencePool, which also sends requests to the Ready pods that it selects."""

    selector: Labels
    kind: str = "Service"
    ports: Sequence[int | str] = ()  # the pods' TCP ports, by number or name
    metrics_ports: Sequence[int | str] = ()  # those that are named for metrics, and are left out of `ports`
    has_udp: bool = False
    headless: bool = False
    ignores_readiness: bool = False
    load_balanced: bool = False  # by a cloud

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True, slots=True, kw_only=True)
class VolumeClaim(KubeObject):
    volume: str = ""
    shareable: bool = False  # between nodes
    ephemeral: bool = False  # it belongs to a pod, and is deleted with it
    cache: bool = False  # its annotation says that its data may be lost


@dataclass(frozen=True, slots=True, kw_only=True)
class Volume(KubeObject):
    node_affinity: Sequence[Term] = ()
    zones: Mapping[str, Sequence[str]] = field(default_factory=dict)  # by node label
    driver: str = ""  # of CSI
    local: bool = False  # its data is on a node's own disks
    pinned: bool = False  # it is local, and its affinity says on which node
    path: str = ""  # on that node, unless a CSI driver keeps it
    claim: str = ""  # namespace/name
    retained: bool = False  # its claim has been deleted, and its data is kept
    cache: bool = False  # its annotation says that its data may be lost


@dataclass(frozen=True, slots=True, kw_only=True)
class AttachLimits(KubeObject):
    """A CSINode, which has its node's name."""

    by_driver: Mapping[str, int]  # how many volumes the node can have attached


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
    left_for_claims: Resources = field(default_factory=dict)  # of its limits on ResourceClaims and their devices
