"""The requests of the runbooks that delete, hibernate and wake groups."""

from datetime import timedelta
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from drover.model.common.config_base import ONE_OR_MORE
from drover.model.common.durations import Duration, format_duration
from drover.model.common.enums import Allow, Policy
from drover.model.common.requests import DisruptiveRequest, NotAnOption, OperationRequest
from drover.model.common.text import fingerprint, join_some
from drover.model.drain.requests import DrainPolicy
from drover.model.groups.requests import GroupName, GroupRequest

MAX_GROUPS = 100


class GroupsRequest(OperationRequest):
    """A request for one group, several groups or all groups."""

    default_field: ClassVar[str] = "group"
    example: ClassVar[str] = '{"groups": ["h100", "l4"]} or {"all": true}'

    group: GroupName | None = None
    groups: NotAnOption[Annotated[list[GroupName], Field(max_length=MAX_GROUPS), ONE_OR_MORE]] = []
    all: NotAnOption[bool] = False

    @model_validator(mode="after")
    def _require_names_or_all(self) -> Self:
        if self.all == bool(self.names):
            raise ValueError("Name some groups, or ask for all" + (", but not both" if self.all else ""))
        return self

    @property
    def names(self) -> list[str]:
        return sorted({*self.groups, *filter(None, [self.group])})

    @property
    def subject(self) -> str:
        return join_some(self.names) or "all groups"

    @property
    def key(self) -> str:
        first, *others = self.names or ["all.groups"]  # A group's name has no dot, so this key cannot be one.
        return f"{first}.{fingerprint(','.join(others))}" if others else first


class ScaleToZeroRequest(DisruptiveRequest):
    policy: DrainPolicy = Policy.GRACEFUL
    timeout: Duration = timedelta(minutes=45)
    automatic: NotAnOption[Literal[False]] = False  # a whole group would exceed any out-of-service limit

    @property
    def options_text(self) -> str:
        return f"--policy {self.policy} {super().options_text}"

    @property
    def drain_permissions(self) -> list[Allow]:
        return self.allow

    @property
    def permissions_used(self) -> list[str]:
        return list(self.drain_permissions)


class DeleteRequest(GroupRequest, ScaleToZeroRequest):
    example: ClassVar[str] = '{"group": "h100"}'

    forget: bool = False  # Drover stops managing the group, and leaves its nodes and its pool as they are
    delete_adopted_pool: bool = False

    @model_validator(mode="after")
    def _require_one_option(self) -> Self:
        if self.forget and self.delete_adopted_pool:
            raise ValueError("`forget` keeps the pool and `delete_adopted_pool` deletes it: choose one")
        return self

    @property
    def options_text(self) -> str:
        forget = " --forget" if self.forget else ""
        return super().options_text + forget + (" --delete-adopted-pool" if self.delete_adopted_pool else "")


class HibernateRequest(GroupsRequest, ScaleToZeroRequest):
    @property
    def drain_permissions(self) -> list[Allow]:
        """Also allow stopping a pod that fits nowhere else, because it can wait until the group wakes."""
        return sorted({*self.allow, Allow.NO_ROOM}) if self.policy is Policy.GRACEFUL else self.allow


class WakeRequest(GroupsRequest):
    timeout: Duration = timedelta(minutes=45)
    accept_fewer: bool = False  # a group that cannot get all its nodes back wakes with those that it gets

    @property
    def options_text(self) -> str:
        return f"--timeout {format_duration(self.timeout)}" + (" --accept-fewer" if self.accept_fewer else "")
