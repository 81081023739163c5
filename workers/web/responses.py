"""The response models that only the API uses. The others are shared with the commands' `--json` output."""

from typing import Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict

from drover.control.operations import OperationView
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.nodes.record import Entry

Returned = TypeVar("Returned", bound=Result)


class Error(BaseModel):
    """An error, with its cause and what to do about it. It may also have `blockers` or `fields`."""

    model_config = ConfigDict(extra="allow")

    code: Code
    cause: str
    way_out: str

    @classmethod
    def of(cls, error: DroverError | None) -> Self | None:
        return cls.model_validate(error.to_json()) if error else None


class Refusal(BaseModel):
    error: Error
    workflow_id: str | None = None  # set if an operation had been started
    link: str | None = None


class NodeHistory(BaseModel):
    node: str
    history: list[Entry]


class Operations(BaseModel):
    operations: list[OperationView]


class Reach(BaseModel):
    cluster: Error | None  # why the cluster is unreachable, if it is
    temporal: Error | None  # why Temporal is unreachable, if it is
    halted: bool | None  # None while the cluster is unreachable


class Changed(BaseModel, Generic[Returned]):
    state: Literal["planned", "under-way", "done"]
    message: str
    workflow_id: str | None
    link: str | None
    result: Returned | None  # None while the operation is running
    refusal: Error | None = None  # in a dry run, the error with which the real run would be refused
    goes_ahead: bool = True  # in a dry run, whether the real run would do anything


class Steered(BaseModel):  # the response to an approval, a denial or a cancel
    workflow_id: str
    message: str
