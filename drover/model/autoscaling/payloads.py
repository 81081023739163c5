"""The autoscaler's workflow and activity payloads. They are stored in histories, so a new field needs a default."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any, ClassVar

from pydantic import BaseModel, Field

from drover.model.common.durations import Duration
from drover.model.common.requests import Request
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput
from drover.model.groups.requests import GroupName
from drover.model.groups.spec import GroupSpec
from drover.model.nodes.record import NodeRef

AUTOSCALER_ACTOR = "the autoscaler"  # The `by` of every operation that the autoscaler starts.
CONSOLIDATE_FIRST = {"consolidate": True}  # The input of a decision while some group consolidates.


class ProvisionItem(BaseModel):
    owner: GroupName  # The group whose status records the request: this group, or its GPU pool.
    group: GroupName
    zone: str = ""
    nodes: int
    size: int  # The group's size with these nodes, as far as the cluster shows.
    counted_since: float = 0  # The decision counted every node that had joined by this time.
    counted: list[str] = []  # It also counted these machines, named as in `ProvisionRecord.machines`.
    spec: GroupSpec | None = None  # This is set for a GPU pool's child group that has yet to be created.


class ProvisionRequest(Request):
    default_field: ClassVar[str] = "why"
    example: ClassVar[str] = "the autoscaler sends"

    id: str = ""
    temporal: str = ""
    lots: Annotated[list[ProvisionItem], Field(min_length=1)]  # The request's items. The name is stored.
    job: str = ""  # The multi-node job that gets all these nodes or none.
    why: str = ""
    timeout: Duration = timedelta(minutes=30)

    @property
    def summary(self) -> str:
        first = self.lots[0]
        if any(item.spec for item in self.lots):
            return f"Create a group for GPU pool {first.owner}"
        return f"Buy {pluralise(sum(item.nodes for item in self.lots), 'node')} for group {first.group}"


class ConsolidationStart(BaseModel):
    """A defragmentation that has been recorded, and is to be started."""

    id: str
    request: dict[str, Any]
    summary: str


class ProvisionInput(GroupInput):
    lot: ProvisionItem  # The request's item. The name is stored.
    job: str = ""


class ProvisionSize(BaseModel):
    size: int
    nodes: int  # The number of nodes for this request. Some of them may be booting already.
    earlier: list[str]  # Fingerprints of the ids of the machines that are not this request's. The name is stored.


class ReleaseScope(StrEnum):
    ALL = "all"
    LATE = "late"  # Only the machines that have not entered service.


class ProvisionUpdateInput(ProvisionInput):
    """Refreshes a request's list of machines. Each optional field adds one effect, and they can be combined."""

    earlier: list[str] | None = None  # Other requests' machines, once the cloud has finished. The name is stored.
    failure: Blocker | None = None  # Record this failure, and start a back-off.
    unwanted: ReleaseScope | None = None  # Mark these machines for release, and list them in the result.


class ProvisionedMachines(BaseModel):
    machines: list[str] = []  # The request's machines, named as in `ProvisionRecord.machines`.
    nodes: list[NodeRef] = []  # The unwanted machines that have a Node.
    strays: list[str] = []  # The ids of the unwanted machines that have no Node. The name is stored.
    size: int = 0  # The size that the group will have without the `strays`.
    failures: int = 0  # How many of the group's requests have failed in a row.
