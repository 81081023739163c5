"""The API's answers that are its own. The rest are the commands'."""

from typing import Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from drover.control.operations import OperationView
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.nodes.record import Entry
from drover.plan.views.nodes import NodeView

Returned = TypeVar("Returned", bound=Result)


class Error(BaseModel):
    """It may also have `blockers`, or `fields`."""

    model_config = ConfigDict(extra="allow")

    code: Code
    cause: str
    way_out: str

    @classmethod
    def of(cls, error: DroverError | None) -> Self | None:
        return cls.model_validate(error.to_json()) if error else None


class Refusal(BaseModel):
    error: Error
    workflow_id: str | None = None  # if an operation had been started
    link: str | None = None


class Nodes(BaseModel):
    nodes: list[NodeView]


class NodeHistory(BaseModel):
    node: str
    history: list[Entry]


class Operations(BaseModel):
    operations: list[OperationView]


class Reach(BaseModel):
    cluster: Error | None  # why it is out of reach
    temporal: Error | None
    halted: bool | None  # None: that cannot be seen


class Changed(BaseModel, Generic[Returned]):
    state: Literal["planned", "under-way", "done"]
    message: str
    workflow_id: str | None
    link: str | None
    result: Returned | None  # None while it is under way
    refusal: Error | None = None  # of a plan: how the real one would be refused
    goes_ahead: bool = True  # of a plan: whether the real one would do anything


class Steered(BaseModel):
    workflow_id: str
    message: str
