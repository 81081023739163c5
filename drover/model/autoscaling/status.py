"""What the autoscaler keeps in a NodeGroup's status. That of a GPU pool has it for all the pool's groups."""

from datetime import datetime

from drover.model.clouds.hardware import MachineType
from drover.model.cluster.devices import Device
from drover.model.common.record_base import StoredModel
from drover.model.nodes.record import Operation


class ProvisionRecord(StoredModel):
    """Nodes that are on their way, from the decision until they serve. Pods that they will hold buy nothing more."""

    id: str  # of its workflow
    decided_by: Operation
    group: str
    zone: str = ""  # if one was asked for
    nodes: int
    job: str = ""  # the multi-node job that gets them all, or none
    machines: list[str] | None = None  # fingerprints of their provider ids, once the cloud has filled it
    returning: bool = False  # it has failed, and gives back what it got


class BackOff(StoredModel):
    """After a purchase that failed."""

    group: str
    zone: str = ""
    until: datetime
    failures: int = 1  # in a row
    cause: str
    job: str = ""  # for which the cloud had too few
    spare: int = 0  # how many it did have, which others may still buy


class NodeTemplate(StoredModel):
    """What a group's nodes were seen to be, for when it has none."""

    of: str  # a fingerprint of the pool as it was then
    labels: dict[str, str]
    allocatable: dict[str, int]
    devices: tuple[Device, ...] = ()  # that they offer through DRA


class Menu(StoredModel):
    """What a GPU pool chooses among."""

    account: str
    region: str
    zones: list[str] = []
    machine_types: list[MachineType]
    name_pattern: str  # that the cloud's pools must have
    read_at: datetime


class AutoscalerStatus(StoredModel):
    purchases: list[ProvisionRecord] = []
    back_offs: list[BackOff] = []
    arrived_at: datetime | None = None  # when the last purchase ended
    given_up: list[str] = []  # machines that never came, as in `ProvisionRecord.machines`
    futile: dict[str, datetime] = {}  # until when, by kind of pod: those that the scheduler kept off an empty node
    likenesses: dict[str, NodeTemplate] = {}  # by group
