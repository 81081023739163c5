"""A NodeGroup object: the spec that its operator wrote, and the status that Drover keeps."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from drover.model.autoscaling.status import AutoscalerStatus, Menu
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.gpu_labels import last_value
from drover.model.cluster.objects import KubeObject, Labels, Node
from drover.model.common.enums import Cloud, GroupKind
from drover.model.common.marks import CLOUD_POOL, GROUP
from drover.model.common.record_base import StoredModel, StoredValue
from drover.model.defrag.recent_moves import RecentMoves
from drover.model.groups.spec import GroupSpec, Taint
from drover.model.jobs.job import SuspendableKind
from drover.model.nodes.local_data import WrittenPath
from drover.model.nodes.record import Intent, Operation, RecordWithHistory

API_GROUP = "gpu-drover.io"
API_VERSION = f"{API_GROUP}/v1alpha1"
KIND = "NodeGroup"


class GroupRef(StoredValue, frozen=True):
    name: str
    uid: str = ""


class ZoneTargets(StoredModel):
    """How many new machines a scale-up wants in each zone, or in each region where a cloud has no zones."""

    preferred: dict[str, int] = {}  # These are met only if the cloud can be given a zone and has capacity there.
    needed: dict[str, int] = {}  # Pods have disks in these zones, so the scale-up fails without them.


class TemporaryCapacity(StoredModel):
    """Marks a resize whose new machines are for the operation's own use, and are released if it is terminated."""

    earlier: list[str]  # Fingerprints of the ids of the machines that existed before. The name is stored.
    like: str = ""  # The provider id of a node that the new machines stand in for.
    fills_vacancies: bool = False  # The machines replace nodes that a rollout has already released.
    serve_within: timedelta | None = None  # If set, machines that enter service within this time are kept.


class SurplusRecord(StoredModel):
    """Machines that the periodic clean-up must release."""

    key: str
    machines: list[str]  # Fingerprints of their provider ids.
    reason: str
    due: datetime
    down_to: int = 0  # The release does not take the group below this size.
    unless_serving: bool = False  # Machines that enter service before `due` are kept.
    workflow_id: str = ""  # The latest operation that was started to release them.
    told: list[str] = []  # The codes of the refusals that people have been notified of.


class RetainedMarks(StoredModel):
    """A copy of the marks that protect a machine from release, in case its Node is deleted."""

    provider_id: str  # In lower case.
    machine: str = ""  # The machine's id, if known. Some clouds reuse a provider id for another machine.
    node: str
    node_uid: str
    protected: bool = False
    local_data: list[WrittenPath] = []


class ResizeLock(StoredModel):
    """The one operation that may change the pool's size now."""

    operation: Operation
    target: int
    abandoned: bool = False  # The operation ended without being able to withdraw its requests.
    replaced: list[Operation] = []  # The operations that this one superseded, which may still be stopping.
    zones: ZoneTargets | None = None
    loan: TemporaryCapacity | None = None  # Set if the new machines are temporary.


class GroupPhase(StrEnum):
    ACTIVE = "active"
    HIBERNATING = "hibernating"
    HIBERNATED = "hibernated"
    WAKING = "waking"
    DELETING = "deleting"
    DELETED = "deleted"


class Hibernation(StoredModel):
    """Kept from the start of a `hibernate` to the end of a `wake`. Each suspended job has its own mark."""

    since: datetime
    size: int  # The size that `wake` restores.
    zones: dict[str, int] = {}  # How many machines the group had in each zone.
    disks: dict[str, str] = {}  # For each machine whose pods had zonal disks, one such volume's name and its zone.
    operation: Operation | None = None  # The operation that is hibernating or waking the group now.
    job_kinds: list[SuspendableKind] = []  # The kinds of the suspended jobs.
    waking: bool = False
    settled: bool = False  # A `hibernate` has completed, and only `wake` undoes it.


class Deletion(StoredModel):
    operation: Operation
    since: datetime
    committed: bool = False  # The cloud may have been told to delete the pool, so the deletion cannot be undone.
    deleted_at: datetime | None = None


class PoolRecord(StoredModel):
    """A pool other than the group's current one: its nodes are being replaced, or it is still being created."""

    pool: PoolSpec
    applied: GroupSpec  # The manifest that the pool was built for.
    node_selector: dict[str, str]
    taints: list[Taint] = []
    deleting: bool = False  # The cloud may have been told to delete the pool, so the group cannot roll back to it.

    def selects(self, labels: Labels) -> bool:
        marked = {**self.node_selector, CLOUD_POOL: self.pool.labels.get(CLOUD_POOL)}
        return all(labels.get(key) == value for key, value in marked.items())


class RolloutRecord(StoredModel):
    """Kept from a change that needs new nodes until the group has one pool again. It names machines by id."""

    operation: Operation | None = None  # The operation that is replacing nodes now.
    # Each old machine's replacement. The two count as one, and the old one goes first. The name is stored.
    successors: dict[str, str] = {}
    vacancies: list[str] = []  # Machines that are, or will be, released with no replacement yet. The name is stored.
    unproven: list[str] = []  # Replacements that have not yet been seen to pass their checks.
    failed: list[str] = []  # Replacements that the rollout stopped waiting for.
    deletable_pools: list[str] = []  # The names of the adopted pools whose deletion someone has permitted.


class GroupStatus(RecordWithHistory):
    applied: GroupSpec | None = None  # The spec that `apply` last accepted. An object made with kubectl has none.
    complete: bool = False  # The pool exists, and has reached its minimum size once.
    provider: Cloud | None = None
    pool: PoolSpec | None = None  # The current pool, in which new nodes are provisioned.
    other_pools: list[PoolRecord] = []
    replacement: RolloutRecord | None = None
    node_selector: dict[str, str] = {}
    taints: list[Taint] = []  # The taints of new nodes, including those that the cloud adds.
    price_note: str = ""
    sizing: ResizeLock | None = None  # The resize lock. The name is stored.
    surplus: list[SurplusRecord] = []
    repair_holds: list[Operation] = []  # The reboots for which the cloud's own health check may be suspended.
    kept_machines: dict[str, RetainedMarks] = {}  # The key is the fingerprint of the provider id.
    last_target_at: datetime | None = None  # When the newest `scale` was requested. An older request is refused.
    intent: Intent | None = None
    menu: Menu | None = None  # The machine types of a GPU pool, which has no cloud pool of its own. The name is stored.
    autoscaler: AutoscalerStatus = AutoscalerStatus()
    recent_moves: list[RecentMoves] = []
    hibernation: Hibernation | None = None
    deletion: Deletion | None = None
    trial: Operation | None = None  # The trial that created the group, which must not outlast it.

    def is_locked_by(self, operation: Operation) -> bool:
        return self.sizing is not None and self.sizing.operation.key == operation.key

    @property
    def rollout_operation(self) -> Operation | None:
        return self.replacement.operation if self.replacement else None

    @property
    def deletable_pools(self) -> list[str]:
        """Return the adopted pools that the group is leaving and may delete once they are empty."""
        permitted = self.replacement.deletable_pools if self.replacement else []
        return [other.pool.name for other in self.other_pools if other.pool.name in permitted]

    def end_rollout(self) -> None:
        """End the rollout, but keep its record for as long as there is something to finish."""
        if self.replacement and (self.other_pools or self.replacement.vacancies or self.replacement.failed):
            self.replacement.operation = None
        else:
            self.replacement = None

    @property
    def phase(self) -> GroupPhase:
        if self.deletion:
            return GroupPhase.DELETED if self.deletion.deleted_at else GroupPhase.DELETING
        if not self.hibernation:
            return GroupPhase.ACTIVE
        if not self.hibernation.operation:
            return GroupPhase.HIBERNATED
        return GroupPhase.WAKING if self.hibernation.waking else GroupPhase.HIBERNATING

    @property
    def phase_owner(self) -> Operation | None:
        """Return the operation that is deleting, hibernating or waking the group now."""
        if self.deletion:
            return None if self.deletion.deleted_at else self.deletion.operation
        return self.hibernation.operation if self.hibernation else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(KubeObject):
    spec: GroupSpec
    status: GroupStatus = field(default_factory=GroupStatus)
    unreadable: str = ""  # Why the object could not be parsed. Its kind and selector are still valid.

    @property
    def ref(self) -> GroupRef:
        return GroupRef(name=self.name, uid=self.uid)

    @property
    def kind(self) -> GroupKind:
        return self.spec.kind

    @property
    def selector(self) -> Labels:
        return self.spec.node_selector or self.status.node_selector or {GROUP: self.name}

    @property
    def max_nodes(self) -> int | None:
        default = self.status.pool.max_nodes if self.status.pool else None
        return default if self.spec.max_nodes is None else self.spec.max_nodes

    @property
    def effective_min_nodes(self) -> int:
        """Return the size below which no release may take the group."""
        return self.spec.min_nodes if self.status.phase in (GroupPhase.ACTIVE, GroupPhase.WAKING) else 0

    @property
    def deleted(self) -> bool:
        """Return whether the group only remains listed for a while: it has no nodes or pool, and its name is free."""
        return self.status.deletion is not None and self.status.deletion.deleted_at is not None

    @property
    def pools(self) -> list[PoolSpec]:
        """Return the current pool, then the others. The others may not exist in the cloud yet, or any more."""
        return [*filter(None, [self.status.pool]), *(other.pool for other in self.status.other_pools)]

    def pool_for_labels(self, labels: Labels) -> PoolSpec | None:
        """Return the pool of the group's node that has these labels."""
        return next((other.pool for other in self.status.other_pools if other.selects(labels)), self.status.pool)

    def nodes_in_pools(self, nodes: Iterable[Node], pools: Iterable[PoolSpec]) -> list[Node]:
        names, members = {pool.name for pool in pools}, (node for node in nodes if self.selects(node.labels))
        found = [node for node in members if (pool := self.pool_for_labels(node.labels)) and pool.name in names]
        return sorted(found, key=lambda node: node.name)

    def selects(self, labels: Labels) -> bool:
        if self.deleted:
            return False
        if all(last_value(labels, key) == value for key, value in self.selector.items()):
            return True
        return bool(others := self.status.other_pools) and any(other.selects(labels) for other in others)
