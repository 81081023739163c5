"""What the autoscaler stores in a NodeGroup's status. A GPU pool's status has this for all its child groups."""

from datetime import datetime

from pydantic import Field

from drover.model.clouds.hardware import MachineType
from drover.model.cluster.devices import Device
from drover.model.common.record_base import StoredModel
from drover.model.nodes.record import Operation


class ProvisionRecord(StoredModel):
    """An open node request, kept until its nodes are in service so that their pods cause no second request."""

    id: str  # The id of the request's workflow.
    decided_by: Operation
    group: str
    zone: str = ""  # This is empty unless a zone was requested.
    nodes: int
    job: str = ""  # The multi-node job that gets all these nodes or none.
    machines: list[str] | None = None  # Fingerprints of the provider ids, once the cloud has filled the request.
    returning: bool = False  # The request has failed, and is releasing the machines that it got.


class BackOff(StoredModel):
    group: str
    zone: str = ""
    until: datetime
    failures: int = 1  # How many requests have failed in a row.
    cause: str
    job: str = ""  # The job for which the cloud had too few machines.
    spare: int = 0  # How many machines the cloud did have. Other pods may still get that many.


class NodeTemplate(StoredModel):
    """What a group's nodes were observed to be like, for use while the group has none."""

    of: str  # A fingerprint of the pool at that time.
    labels: dict[str, str]
    allocatable: dict[str, int]
    devices: tuple[Device, ...] = ()  # The devices that the nodes offer through DRA.


class Menu(StoredModel):
    """The machine types that a GPU pool can choose."""

    account: str
    region: str
    zones: list[str] = []
    machine_types: list[MachineType]
    name_pattern: str  # The pattern that the cloud requires of a pool's name.
    read_at: datetime


class ConsolidationRecord(StoredModel):
    """The defragmentation that the autoscaler is running. It is recorded before it starts."""

    id: str  # The id of its workflow.
    decided_by: Operation
    group: str
    summary: str
    started_at: datetime
    nodes: list[str] = []  # The underused nodes that it empties and releases.
    for_pods: list[str] = []  # Otherwise, the UIDs of the Pending pods that it makes room for.
    last_resort: bool = False  # No node can be bought for any of those pods.


class UnderusedNode(StoredModel):
    since: datetime
    why: str = ""  # Why the node stays.
    failed: bool = False  # Its last release failed, so other nodes are tried first.


class ConsolidationStatus(StoredModel):
    running: ConsolidationRecord | None = None
    waited: list[str] = []  # The UIDs of the latest pods that have waited for a defragmentation.
    underused: dict[str, UnderusedNode] = {}  # By node name.
    defrag_back_off: BackOff | None = None
    release_back_off: BackOff | None = None


class AutoscalerStatus(StoredModel):
    purchases: list[ProvisionRecord] = []  # The open node requests.
    back_offs: list[BackOff] = []
    arrived_at: datetime | None = None  # When the last request ended.
    given_up: list[str] = []  # The machines that never entered service, named as in `ProvisionRecord.machines`.
    futile: dict[str, datetime] = {}  # Until when to ignore each owner whose pods were not bound to an empty node.
    likenesses: dict[str, NodeTemplate] = {}  # The node template of each group.
    consolidation: ConsolidationStatus = Field(default_factory=ConsolidationStatus)
