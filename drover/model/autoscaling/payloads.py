"""What the autoscaler's workflows and activities pass each other. Kept in histories: a new field needs a default."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import BaseModel, Field

from drover.model.common.durations import Duration
from drover.model.common.requests import Request
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput
from drover.model.groups.requests import GroupName
from drover.model.groups.spec import GroupSpec
from drover.model.nodes.record import NodeRef

AUTOSCALER_ACTOR = "the autoscaler"  # on whose word its operations act


class ProvisionItem(BaseModel):
    """Nodes of one group."""

    owner: GroupName  # in whose status the purchase is: the group's own, or its GPU pool's
    group: GroupName
    zone: str = ""
    nodes: int
    size: int  # of the group with them, as far as the cluster shows
    counted_since: float = 0  # the decision knew of all nodes that had joined by then,
    counted: list[str] = []  # and of these machines, as in `Purchase`
    spec: GroupSpec | None = None  # of a GPU pool's part that has yet to be made


class ProvisionRequest(Request):
    default_field: ClassVar[str] = "why"
    example: ClassVar[str] = "the autoscaler sends"

    id: str = ""
    temporal: str = ""
    lots: Annotated[list[ProvisionItem], Field(min_length=1)]
    job: str = ""  # the multi-node job that gets them all, or none
    why: str = ""
    timeout: Duration = timedelta(minutes=30)

    @property
    def summary(self) -> str:
        lot = self.lots[0]
        if any(each.spec for each in self.lots):
            return f"Make a group for GPU pool {lot.owner}"
        return f"Buy {pluralise(sum(each.nodes for each in self.lots), 'node')} for group {lot.group}"


class ProvisionInput(GroupInput):
    lot: ProvisionItem
    job: str = ""


class ProvisionSize(BaseModel):
    size: int
    nodes: int  # that it is for, of which some may be booting already
    earlier: list[str]  # as in `Growth`


class ReleaseScope(StrEnum):
    ALL = "all"
    LATE = "late"


class ProvisionUpdateInput(ProvisionInput):
    earlier: list[str] | None = None  # the cloud has done what it could: all other machines are this purchase's
    failure: Blocker | None = None
    unwanted: ReleaseScope | None = None


class ProvisionedMachines(BaseModel):
    """The machines that a purchase has now."""

    machines: list[str] = []  # as in `Purchase`
    nodes: list[NodeRef] = []  # these two only while it gives them back
    strays: list[str] = []  # by id, those without a Node
    size: int = 0  # that the group is to have without the strays
    failures: int = 0  # of the group's purchases, in a row
