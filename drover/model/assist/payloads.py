"""The request of `AssistDrain`, and the inputs of its activities."""

from typing import Annotated, ClassVar

from pydantic import BaseModel, Field

from drover.model.assist.evictions import MAX_ASKED_PODS
from drover.model.common.durations import Duration
from drover.model.common.payloads import NodeInput
from drover.model.common.requests import NodeRequest, NotAnOption
from drover.model.common.results import NodeResult
from drover.model.settings.assist import AssistSettings

_Moment = Annotated[float, Field(ge=0, lt=1e11)]  # in seconds since the epoch


class Ask(BaseModel, extra="forbid"):
    """An eviction that a server has seen."""

    uid: Annotated[str, Field(max_length=100)]
    caller: Annotated[str, Field(max_length=20)] = ""
    cordoned: bool = False
    first_at: _Moment
    last_at: _Moment
    queued_at: _Moment | None = None  # when it began to wait for another pod's move, if it did

    def ends_at(self, limit: float) -> float:
        return (self.queued_at or self.first_at) + limit


class AssistRequest(NodeRequest):
    """The workflow's input, and also that of its signal `evictions`."""

    example: ClassVar[str] = '{"node": "gpu-3"}'

    limit: Duration = AssistSettings().limit
    asks: NotAnOption[Annotated[list[Ask], Field(max_length=MAX_ASKED_PODS)]] = []

    @property
    def is_unattended(self) -> bool:
        return True


class RecordEvictionsInput(NodeInput):
    request: AssistRequest


class AssistEnd(BaseModel):
    node: NodeResult | None = None  # unless it has been deleted
    has_more_pods: bool = False  # which were asked for meanwhile
