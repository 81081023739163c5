"""A NodeGroup object: what its operator wrote, and what Drover keeps beside it."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta
from enum import StrEnum

from drover.model.autoscaling.status import AutoscalerStatus, Menu
from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.objects import KubeObject, Labels
from drover.model.common.enums import Cloud, GroupKind
from drover.model.common.marks import CLOUD_POOL, GROUP
from drover.model.common.record_base import StoredModel, StoredValue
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
    """How many machines a purchase is to have in each zone. Where a cloud has no zones, these are regions."""

    preferred: dict[str, int] = {}  # as far as the cloud can be told, and has stock
    needed: dict[str, int] = {}  # because pods have their disks there. Without them the purchase has failed


class TemporaryCapacity(StoredModel):
    """What a turn buys is for its operation's own use, and is given back if that is terminated."""

    earlier: list[str]  # fingerprints of the ids of the machines that were there before
    fills_vacancies: bool = False
    serve_within: timedelta | None = None  # if set, those that are in service by then stay


class SurplusRecord(StoredModel):
    """Machines that the periodic clean-up is to give back."""

    key: str
    machines: list[str]  # fingerprints of their provider ids
    reason: str
    due: datetime
    down_to: int = 0  # the group does not go below this size for it
    unless_serving: bool = False  # those that are in service before it is due stay
    workflow_id: str = ""  # of the latest operation that was started for it
    told: list[str] = []  # the codes of the refusals that people have been told of


class RetainedMarks(StoredModel):
    """A copy of the marks that keep a machine, for the case that its Node is deleted."""

    provider_id: str  # in lower case
    machine: str = ""  # its id, if the cloud has given it. Some clouds give a provider id to another machine later
    node: str
    node_uid: str
    protected: bool = False
    local_data: list[WrittenPath] = []


class ResizeLock(StoredModel):
    """The one operation that may change the pool's size now."""

    operation: Operation
    target: int
    abandoned: bool = False  # by its operation, which could not withdraw its requests
    replaced: list[Operation] = []  # those that it took over from, which may still be winding down
    zones: ZoneTargets | None = None
    loan: TemporaryCapacity | None = None


class GroupPhase(StrEnum):
    ACTIVE = "active"
    HIBERNATING = "hibernating"
    HIBERNATED = "hibernated"
    WAKING = "waking"
    DELETING = "deleting"
    DELETED = "deleted"


class Hibernation(StoredModel):
    """From the start of a `hibernate` to the end of a `wake`. Each job that it suspended has a mark of its own."""

    since: datetime
    size: int  # that `wake` restores
    zones: dict[str, int] = {}  # how many machines it had in each
    disks: dict[str, str] = {}  # for each machine whose pods had zonal disks: one such volume's name, and its zone
    operation: Operation | None = None  # that is hibernating or waking the group now
    job_kinds: list[SuspendableKind] = []  # among which there are such jobs
    waking: bool = False
    settled: bool = False  # a `hibernate` has ended with it hibernated, and only `wake` undoes that


class Deletion(StoredModel):
    operation: Operation
    since: datetime
    committed: bool = False  # the cloud may have been told to remove the pool, so there is no way back
    deleted_at: datetime | None = None


class PoolRecord(StoredModel):
    """A pool in which the group does not buy: one whose nodes are being replaced, or one that is being made."""

    pool: PoolSpec
    applied: GroupSpec  # the manifest that it stands for
    node_selector: dict[str, str]
    taints: list[Taint] = []
    deleting: bool = False  # the cloud may have been told to, so the group cannot go back to it

    def selects(self, labels: Labels) -> bool:
        marked = {**self.node_selector, CLOUD_POOL: self.pool.labels.get(CLOUD_POOL)}
        return all(labels.get(key) == value for key, value in marked.items())


class RolloutRecord(StoredModel):
    """From a change that needs other nodes until the group has one pool again. Machines are by id."""

    operation: Operation | None = None  # that is replacing nodes now
    successors: dict[str, str] = {}  # while both exist, the two count as one, and the first is the one to go
    vacancies: list[str] = []  # released, or about to be, before a successor could be bought
    unproven: list[str] = []  # successors that have not been seen to pass their checks
    failed: list[str] = []  # those of them that were given up on
    deletable_pools: list[str] = []  # the adopted pools whose deletion someone has permitted, by name


class GroupStatus(RecordWithHistory):
    applied: GroupSpec | None = None  # as `apply` last accepted it; None for an object made with kubectl
    complete: bool = False  # its pool exists, and has reached its minimum once
    provider: Cloud | None = None
    pool: PoolSpec | None = None  # in which it buys
    other_pools: list[PoolRecord] = []
    replacement: RolloutRecord | None = None
    node_selector: dict[str, str] = {}
    taints: list[Taint] = []  # of its new nodes, the cloud's own included
    price_note: str = ""
    sizing: ResizeLock | None = None
    surplus: list[SurplusRecord] = []
    kept_machines: dict[str, RetainedMarks] = {}  # by the fingerprint of the provider id
    last_target_at: datetime | None = None  # when the newest `scale` was asked for: an older one comes too late
    intent: Intent | None = None
    menu: Menu | None = None  # of a GPU pool, which has no pool of its own
    autoscaler: AutoscalerStatus = AutoscalerStatus()
    hibernation: Hibernation | None = None
    deletion: Deletion | None = None

    def is_locked_by(self, operation: Operation) -> bool:
        """At the group's size."""
        return self.sizing is not None and self.sizing.operation.key == operation.key

    @property
    def rollout_operation(self) -> Operation | None:
        return self.replacement.operation if self.replacement else None

    @property
    def deletable_pools(self) -> list[str]:
        """The adopted pools that the group is leaving, and that it may delete once they are empty."""
        permitted = self.replacement.deletable_pools if self.replacement else []
        return [other.pool.name for other in self.other_pools if other.pool.name in permitted]

    def end_rollout(self) -> None:
        """Its record stays for as long as there is something to finish."""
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
        """The operation that is deleting, hibernating or waking the group now."""
        if self.deletion:
            return None if self.deletion.deleted_at else self.deletion.operation
        return self.hibernation.operation if self.hibernation else None


@dataclass(frozen=True, slots=True, kw_only=True)
class Group(KubeObject):
    spec: GroupSpec
    status: GroupStatus = field(default_factory=GroupStatus)
    unreadable: str = ""  # what is wrong with it; its kind and its selector still hold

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
        """The size below which no release takes it."""
        return self.spec.min_nodes if self.status.phase in (GroupPhase.ACTIVE, GroupPhase.WAKING) else 0

    @property
    def deleted(self) -> bool:
        """It is only listed for a while longer: it has no nodes and no pool, and its name is free."""
        return self.status.deletion is not None and self.status.deletion.deleted_at is not None

    @property
    def pools(self) -> list[PoolSpec]:
        """The one in which it buys first. Another may not exist in the cloud yet, or any more."""
        return [*filter(None, [self.status.pool]), *(each.pool for each in self.status.other_pools)]

    def pool_for_labels(self, labels: Labels) -> PoolSpec | None:
        """The pool of one of its nodes."""
        return next((each.pool for each in self.status.other_pools if each.selects(labels)), self.status.pool)

    def selects(self, labels: Labels) -> bool:
        if self.deleted:
            return False
        if all(labels.get(key) == value for key, value in self.selector.items()):
            return True
        return bool(others := self.status.other_pools) and any(each.selects(labels) for each in others)
