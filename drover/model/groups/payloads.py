"""What the group runbooks and their activities pass each other. Kept in histories: a new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Allow
from drover.model.common.payloads import OperationContext
from drover.model.groups.results import GroupPlan
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import GroupRef
from drover.model.nodes.record import Operation


class GroupTarget(OperationContext):
    group: GroupRef


class FindGroupInput(BaseModel):
    group: str
    operation: Operation
    asks: list[str] = []
    patient: bool = False


class GroupInput(BaseModel):
    target: GroupTarget


class PlanGroupInput(GroupInput):
    spec: GroupSpec
    allow: list[Allow] = []
    delete_adopted_pool: bool = False
    initial_nodes: int | None = None  # this and the next as in `ApplyRequest`
    assumed: list[list[str]] = []


class ApplyPlanInput(PlanGroupInput):
    plan: GroupPlan


class PoolChangeInput(GroupInput):
    deadline: datetime


class GroupHistoryInput(GroupInput):
    action: str
    key: str = ""  # default: the action
    left_open: bool = False  # a request, which the periodic clean-up is to withdraw
    detail: str = ""
    by: str | None = None
