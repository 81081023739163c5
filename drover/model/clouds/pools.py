"""A cloud's pool of machines: what Drover asks for, and what the cloud says that it has."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from enum import StrEnum

from drover.model.autoscaling.spec import Scaler
from drover.model.clouds.hardware import Gpu, MachineType
from drover.model.common.enums import Capacity
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import GROUP, START_UP_TAINT
from drover.model.common.record_base import StoredModel
from drover.model.common.text import fingerprint
from drover.model.groups.spec import GroupSpec, Taint


class CloudErrorKind(StrEnum):
    """Why a cloud did not do as asked, as far as the caller acts on it."""

    RETRY = "retry"  # throttled, busy or out of reach
    QUOTA = "quota"
    OUT_OF_STOCK = "out-of-stock"
    NOT_ALLOWED = "not-allowed"  # credentials, permissions or policy
    GONE = "gone"
    INVALID = "invalid"

    @property
    def code(self) -> Code:
        return _CODES[self]


_CODES = {
    CloudErrorKind.RETRY: Code.CLOUD_UNAVAILABLE,
    CloudErrorKind.QUOTA: Code.OUT_OF_QUOTA,
    CloudErrorKind.OUT_OF_STOCK: Code.OUT_OF_STOCK,
    CloudErrorKind.NOT_ALLOWED: Code.CLOUD_NOT_ALLOWED,
    CloudErrorKind.GONE: Code.CLOUD_GONE,
    CloudErrorKind.INVALID: Code.CLOUD_REFUSED,
}


class CloudError(DroverError):
    """A failed cloud call, whose message holds no secret. It `may_have_succeeded` after a lost reply or a 5xx."""

    def __init__(
        self,
        outcome: CloudErrorKind,
        cause: str,
        way_out: str = "",
        *,
        may_have_succeeded: bool = False,
        retry_after: float = 0,
    ) -> None:
        super().__init__(outcome.code, cause, way_out, transient=outcome is CloudErrorKind.RETRY)
        self.outcome = outcome
        self.may_have_succeeded = may_have_succeeded
        self.retry_after = retry_after


def without_start_up_taint(taints: Iterable[Taint]) -> list[Taint]:
    """Without the start-up taint, which no node has while it is in service."""
    return [taint for taint in taints if taint.key != START_UP_TAINT["key"]]


class Outdated(StoredModel):
    """What earlier manifests gave a pool. Only these are taken away, so whatever someone else has added stays."""

    labels: list[str] = []
    taints: list[Taint] = []
    tags: list[str] = []
    autoscaler: bool = False  # the cloud's own


class PoolSpec(StoredModel):
    """A manifest with every choice made. All that is not here is read from `spec`."""

    name: str
    account: str
    region: str
    zones: list[str] = []
    machine_types: list[MachineType] = []  # cheapest first; all have the same GPUs
    max_nodes: int
    labels: dict[str, str] = {}  # the manifest's and Drover's own
    spec: GroupSpec
    kubernetes_version: str = ""  # that it was made with
    outdated: Outdated | None = None  # until a change in place has reached the cloud and every node
    template_tags: dict[str, str] | None = None  # that its machines are born with, once the manifest's have changed

    @property
    def group(self) -> str:
        return self.labels.get(GROUP, self.name)

    @property
    def location(self) -> str:
        zones = [zone if zone.startswith(self.region) else f"{self.region}-{zone}" for zone in self.zones]
        return f"{', '.join(zones) or self.region}, on account {self.account}"

    @property
    def gpu(self) -> Gpu | None:
        return self.machine_types[0].gpu if self.machine_types else None

    @property
    def gpus_per_node(self) -> int:
        return self.gpu.count if self.gpu else 0

    @property
    def initial_taints(self) -> list[Taint]:
        """Those that its nodes register with: the manifest's, and the start-up taint."""
        return [*without_start_up_taint(self.spec.taints), Taint.model_validate(START_UP_TAINT)]

    @property
    def cloud_autoscaler_bounds(self) -> tuple[int, int] | None:
        """For the cloud's own autoscaler, if the manifest gives it the size."""
        if self.spec.scaler is not Scaler.CLOUD:
            return None
        return self.spec.min_nodes, self.spec.cap_by_gpu_limit(self.max_nodes, self.gpus_per_node)

    @property
    def sets_autoscaler(self) -> bool:
        """One that someone else has turned on is left as it is."""
        return bool(self.cloud_autoscaler_bounds or (self.outdated and self.outdated.autoscaler))

    def merged_labels(self, present: Mapping[str, str]) -> dict[str, str]:
        gone = self.outdated.labels if self.outdated else ()
        return {key: value for key, value in present.items() if key not in gone} | self.labels

    def merged_taints(self, present: Iterable[Taint]) -> list[Taint]:
        """Kubernetes knows a taint by its key and its effect. Those that stay keep their order."""
        gone = {(each.key, each.effect) for each in (self.outdated.taints if self.outdated else ())}
        wanted = {(each.key, each.effect): each for each in self.spec.taints}
        had = {(each.key, each.effect): each for each in present}
        return list(({key: each for key, each in had.items() if key in wanted or key not in gone} | wanted).values())

    def merged_tags(self, present: Mapping[str, str]) -> dict[str, str]:
        gone = {*(self.outdated.tags if self.outdated else ()), *(self.template_tags or ())}
        return {key: value for key, value in present.items() if key not in gone} | self.spec.tags


class MachineState(StrEnum):
    BOOTING = "booting"
    RUNNING = "running"
    STOPPING = "stopping"
    STOPPED = "stopped"  # the cloud confirms that it has no power
    TERMINATING = "terminating"


@dataclass(frozen=True)
class Machine:
    """One that exists. A request that the cloud has not filled is not a machine."""

    id: str  # never given to another machine
    name: str  # what the cloud's calls name it by
    provider_id: str  # as its Node has it, letter case aside
    state: MachineState
    zone: str = ""
    machine_type: str = ""
    has_reliable_provider_id: bool = True  # whether its Node, if it has one, is sure to have that provider id


def machine_key(provider_id: str) -> str:
    return fingerprint(provider_id.lower())


@dataclass(frozen=True)
class ProvisionFailure:
    """Why a request that the cloud accepted is not being filled."""

    outcome: CloudErrorKind
    cause: str
    at: datetime | None = None  # None where the cloud reports only present failures
    place: str = ""  # one of the pool's `places`, if the cloud says which


@dataclass(frozen=True)
class CloudHazard:
    """A feature of the cloud that is on, and can take a node without a graceful drain."""

    feature: str  # autoRepair, autoUpgrade, zoneRebalancing
    cause: str
    way_out: str


class PoolState(StrEnum):
    CREATING = "creating"
    READY = "ready"
    BUSY = "busy"  # with a long operation
    FAILED = "failed"  # its creation did
    DELETING = "deleting"


@dataclass(frozen=True, kw_only=True)
class Pool:
    name: str
    state: PoolState
    size: int  # its machines, terminating ones aside, and the requests not yet filled
    machines: list[Machine] = field(default_factory=list)
    failures: list[ProvisionFailure] = field(default_factory=list)
    machine_types: list[str] = field(default_factory=list)
    zones: list[str] = field(default_factory=list)
    capacity: Capacity = Capacity.ON_DEMAND
    max_nodes: int | None = None  # the cloud's own bound, if it keeps one
    labels: Mapping[str, str] = field(default_factory=dict)  # that it was told to give its nodes
    selector: Mapping[str, str] = field(default_factory=dict)  # node labels that only this pool's nodes have
    taints: list[Taint] = field(default_factory=list)  # those that the cloud adds too, but not the start-up taint
    autoscaler: str = ""  # another that owns its size, in words
    autoscaler_discoverable: bool = False  # by a cluster-autoscaler, if the cluster runs one
    why_irreplaceable: str = ""  # why the cloud would not let it be emptied and deleted, with the way out
    hazards: list[CloudHazard] = field(default_factory=list)
    cloud_facts: Mapping[str, str] = field(default_factory=dict)  # its provider's own

    @property
    def live(self) -> list[Machine]:
        return [machine for machine in self.machines if machine.state is not MachineState.TERMINATING]

    def find_machine(self, provider_id: str) -> Machine | None:
        return next((each for each in self.machines if each.provider_id.lower() == provider_id.lower()), None)


@dataclass(frozen=True)
class Quota:
    name: str  # as the cloud's console has it, with its code
    unit: str  # vCPUs, GPUs
    limit: float
    used: float
    per_machine: float
    way_out: str  # where to ask for more


@dataclass(frozen=True)
class HostedCluster:
    """The cluster, as the cloud that runs its control plane sees it."""

    zones: list[str]
    address: str  # its API server's host name


@dataclass(frozen=True)
class CloudGpuSoftware:
    """What the cloud puts on a new GPU node, with `driver.owner: cloud`."""

    driver: bool
    device_plugin: bool


@dataclass(frozen=True, kw_only=True)
class CloudTraits:
    """How a cloud differs. Plans go by it, and the docs' table is made from it."""

    title: str  # AWS
    service: str  # EKS; nothing where the cloud runs no Kubernetes and has no pools
    name_pattern: str
    name_rule: str  # the pattern, in words
    capacity_types: tuple[Capacity, ...]
    many_machine_types: bool
    has_zones: bool
    reads_quota: bool
    repeats_are_safe: bool  # whether it takes a token with a reboot and a release
    version_skew: int = 3  # by how many minor versions a new pool may be behind the control plane
    can_retag_machines: bool = True  # a machine that is running
    one_machine_per_call: bool = False  # one machine a call
    retries_unfilled: bool = True  # to fill a request for which it had no stock
    unavoidable_hazard: str = ""  # a way of taking a node that cannot be turned off, in words
    # Manifest fields, as in `disk.type` or `zoneRebalancing`, that it has no use for; each with why.
    unsupported_fields: Mapping[str, str] = field(default_factory=dict)
