"""The filters for a list of nodes."""

from enum import StrEnum
from typing import Annotated, ClassVar

from pydantic import BeforeValidator, Field

from drover.model.common.config_base import any_spelling
from drover.model.common.enums import Stage
from drover.model.common.requests import Request, strip_and_lower
from drover.model.health.results import State
from drover.plan.views.nodes import NodeView

NO_GROUP = "-"
_Lowered = Annotated[str, BeforeValidator(strip_and_lower)]


class Condition(StrEnum):
    """A node's health in one word. The values are ordered from worst to best."""

    FAILED = "failed"
    NOT_READY = "not-ready"
    UNKNOWN = "unknown"
    DEGRADED = "degraded"
    UNCHECKED = "unchecked"
    HEALTHY = "healthy"

    @classmethod
    def of(cls, node: NodeView) -> "Condition":
        if not node.ready and node.health is not State.FAILED:
            return cls.NOT_READY
        return cls.UNCHECKED if node.health in (None, State.SKIPPED) else cls(str(node.health))

    @property
    def is_unhealthy(self) -> bool:
        return self not in (Condition.UNCHECKED, Condition.HEALTHY)


class Use(StrEnum):
    IDLE = "idle"
    IN_USE = "in-use"


class NodeFilter(Request):
    default_field: ClassVar[str] = "search"

    search: Annotated[_Lowered, Field(max_length=200, description="Text in a node's name, reason or workloads")] = ""
    group: Annotated[_Lowered, Field(max_length=63, description=f"`{NO_GROUP}` selects the nodes in no group")] = ""
    stage: Annotated[Stage, any_spelling(Stage)] | None = None
    health: Annotated[Condition, any_spelling(Condition)] | None = None
    gpus: Annotated[Use, any_spelling(Use)] | None = None
    selector: Annotated[str, Field(max_length=2000, description="A label selector, as in kubectl")] = ""

    def matches(self, node: NodeView) -> bool:
        """Apply every filter except the selector, which `ClusterReader.nodes` applies."""
        texts = [node.node, node.reason, *(workload.name for workload in node.workloads)]
        return (
            self.group in ("", node.group or NO_GROUP)
            and self.stage in (None, node.stage)
            and (self.health is None or self.health is Condition.of(node))
            and self.gpus in (None, Use.IDLE if node.idle else Use.IN_USE)
            and (not self.search or any(self.search in text.lower() for text in texts))
        )
