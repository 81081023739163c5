"""The scale runbook's request."""

from datetime import timedelta
from typing import Annotated, ClassVar

from pydantic import Field

from drover.model.clouds.common import Region
from drover.model.common.durations import Duration
from drover.model.common.requests import DisruptiveRequest, NotAnOption
from drover.model.common.text import fingerprint
from drover.model.groups.requests import GroupRequest
from drover.model.groups.spec import NodeCount, Text


class ScaleRequest(GroupRequest, DisruptiveRequest):
    example: ClassVar[str] = '{"group": "h100", "count": 4}'

    count: NodeCount
    region: Region | None = None
    only: Annotated[list[Text], Field(max_length=100)] = []  # if given, none is bought and only these are released
    idle_only: NotAnOption[bool] = False  # no node that runs workload pods is released
    timeout: Duration = timedelta(minutes=45)

    @property
    def key(self) -> str:
        return f"{self.group}-to-{self.count}"

    @property
    def options_text(self) -> str:
        only = f" only {fingerprint(','.join(sorted(self.only)))}" if self.only else ""
        return super().options_text + (f" --region {self.region}" if self.region else "") + only
