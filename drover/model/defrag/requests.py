"""The requests of a defragmentation, and of the drains that it starts."""

from typing import Annotated, ClassVar, Self

from pydantic import Field, model_validator

from drover.model.common.enums import Allow
from drover.model.common.requests import MAX_NODES, DisruptiveRequest, NodeName, NotAnOption, list_of_choices
from drover.model.common.text import fingerprint
from drover.model.defrag.plan import DOWNTIME, MAX_MOVES, MAX_PLACEMENTS, Goal, Permission
from drover.model.drain.requests import DrainRequest
from drover.model.groups.requests import GroupName

ALL_GROUPS = "all groups"
_Uid = Annotated[str, Field(max_length=100)]
_Nodes = Annotated[list[NodeName], Field(max_length=MAX_NODES)]


class DefragRequest(DisruptiveRequest):
    """With `automatic`, no pod moves that a defragmentation has moved within the last hour."""

    default_field: ClassVar[str] = "group"
    example: ClassVar[str] = '{"group": "h100"}, {"group": "h100", "free": 2} or {}'

    group: GroupName | None = None  # None covers every node that may be drained
    free: Annotated[int, Field(ge=1, le=MAX_NODES)] | None = None  # None makes room for the Pending pods instead
    allow: Annotated[list[Permission], list_of_choices(DOWNTIME, *Allow)] = []  # type: ignore[assignment]
    # The autoscaler sets the remaining fields.
    pending: NotAnOption[Annotated[list[_Uid], Field(max_length=MAX_PLACEMENTS)] | None] = None  # the only pods to help
    empty: NotAnOption[_Nodes] = []  # empty as many of these nodes as possible, and release each one that is empty
    at_most: NotAnOption[Annotated[int, Field(ge=1)] | None] = None  # the most nodes of `empty` to release
    closed: NotAnOption[_Nodes] = []  # nodes that must not receive a moved pod

    @model_validator(mode="after")
    def _require_one_goal(self) -> Self:
        if sum((self.free is not None, self.pending is not None, bool(self.empty))) > 1:
            raise ValueError("`free`, `pending` and `empty` are different goals: choose one")
        return self

    @property
    def goal(self) -> Goal:
        return Goal.EMPTY if self.empty else Goal.PENDING if self.free is None else Goal.FREE

    @property
    def subject(self) -> str:
        return self.group or ALL_GROUPS

    @property
    def key(self) -> str:
        return self.group or "all.groups"  # A group's name has no dot, so this key cannot be one.

    @property
    def options_text(self) -> str:
        free = f"--free {self.free} " if self.free else ""
        chosen = self.model_dump_json(include={"pending", "empty"}) if self.pending or self.empty else ""
        automatic = f" for the autoscaler ({fingerprint(chosen)})" if chosen else ""
        return f"{free}{super().options_text}{automatic}"


class DefragNodeRequest(DrainRequest):
    """Moves some of one node's pods. The defragmentation that starts it has fenced the nodes that they must avoid."""

    waves: Annotated[dict[_Uid, int], Field(min_length=1, max_length=MAX_MOVES)]  # by pod UID; the lowest goes first
    may_restart: Annotated[list[_Uid], Field(max_length=MAX_MOVES)] = []  # the pods that need not move by `label`
