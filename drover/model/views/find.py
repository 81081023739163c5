"""The input and result of the workflow that resolves node names and selectors."""

from typing import Annotated, ClassVar, Self

from pydantic import BaseModel, Field, model_validator

from drover.model.common.enums import Stage, StageMove
from drover.model.common.requests import MAX_NODES, NodeName, Request
from drover.model.drain.plan import Blocker
from drover.model.nodes.record import Operation


class FindRequest(Request):
    default_field: ClassVar[str] = "selector"
    example: ClassVar[str] = '{"nodes": ["gpu-3"]} or {"selector": "pool=h100"}'

    nodes: Annotated[list[NodeName], Field(max_length=MAX_NODES)] = []
    selector: Annotated[str, Field(max_length=2000)] = ""
    move: StageMove | None = None

    @model_validator(mode="after")
    def _names_something(self) -> Self:
        if not self.nodes and not self.selector.strip():
            raise ValueError("Name a node, or give a selector")
        return self


class FoundNode(BaseModel):
    node: str
    stage: Stage = Stage.PRODUCTION
    running_recall: Operation | None = None
    refusal: Blocker | None = None  # why the requested stage move is not allowed
    revision: str = ""  # the revision that a request to the node's recall is checked against


class FoundNodes(BaseModel):
    nodes: list[FoundNode]
