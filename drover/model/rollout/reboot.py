"""What a group's rolling reboot takes and returns, and what it passes its activities."""

from typing import ClassVar

from pydantic import BaseModel

from drover.model.cluster.pod_templates import PodTemplate
from drover.model.common.durations import Duration, format_duration
from drover.model.common.enums import Allow
from drover.model.common.requests import DisruptiveRequest
from drover.model.common.text import fingerprint
from drover.model.groups.payloads import GroupInput
from drover.model.groups.requests import GroupRequest
from drover.model.groups.results import GroupResult
from drover.model.nodes.payloads import MachineInput
from drover.model.nodes.record import NodeRef


class RebootGroupRequest(GroupRequest, DisruptiveRequest):
    example: ClassVar[str] = '{"group": "h100"}'

    run: PodTemplate | None = None  # on each empty node, before its reboot
    surge: bool | None = None  # None: as the group says
    skip_recent: Duration | None = None  # the nodes that Drover has rebooted within this long are left out

    @property
    def options_text(self) -> str:
        run = f" --run {fingerprint(self.run.model_dump_json())}" if self.run else ""
        skip = f" --skip-recent {format_duration(self.skip_recent)}" if self.skip_recent else ""
        return super().options_text + run + skip + {None: "", True: " --surge", False: " --no-surge"}[self.surge]

    @property
    def permissions_used(self) -> list[str]:
        return [*super().permissions_used, *["run"] * bool(self.run)]


class RebootPlan(BaseModel):
    count: int
    nodes: list[str]  # the first 200
    at_once: int
    blocked: list[str] = []  # where it would stop, as things are


class RebootGroupResult(GroupResult):
    rebooted: list[str] = []  # the first 200
    plan: RebootPlan | None = None  # of a dry run

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.nodes if self.plan else ())]


class PlanRebootInput(GroupInput):
    request: RebootGroupRequest


class RebootProgress(BaseModel):
    """The nodes that are yet to be rebooted. It goes from run to run."""

    plan: RebootPlan
    waiting: list[str]  # fingerprints of their UIDs
    rebooted: list[str] = []  # the first 200
    done: int = 0
    warnings: list[str] = []


class RebootWaveInput(GroupInput):
    waiting: list[str]
    allow: list[Allow] = []
    first: bool = False


class RebootWave(BaseModel):
    nodes: list[NodeRef]
    left_out: list[str] = []  # why, once there are no others


class MaintenanceInput(MachineInput):
    template: PodTemplate
    number: int = 0
    waiting_for: str = ""
