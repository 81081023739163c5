"""The request and result of a group's rolling reboot, and the payloads of its activities."""

from typing import ClassVar

from pydantic import BaseModel

from drover.model.cluster.pod_templates import PodTemplate
from drover.model.common.durations import Duration, format_duration
from drover.model.common.enums import Allow
from drover.model.common.requests import DisruptiveRequest, NotAnOption
from drover.model.common.text import fingerprint, pluralise
from drover.model.groups.payloads import GroupInput
from drover.model.groups.requests import GroupRequest
from drover.model.groups.results import GroupResult
from drover.model.nodes.payloads import MachineInput
from drover.model.nodes.record import NodeRef


class RebootGroupRequest(GroupRequest, DisruptiveRequest):
    example: ClassVar[str] = '{"group": "h100"}'

    run: NotAnOption[PodTemplate | None] = None  # a pod to run on each drained node, before its reboot
    surge: bool | None = None  # None follows the group's setting
    skip_recent: Duration | None = None  # the nodes that Drover has rebooted within this long are left out

    @property
    def options_text(self) -> str:
        run = f" --run {fingerprint(self.run.model_dump_json())}" if self.run else ""
        skip = f" --skip-recent {format_duration(self.skip_recent)}" if self.skip_recent else ""
        return super().options_text + run + skip + {None: "", True: " --surge", False: " --no-surge"}[self.surge]

    @property
    def permissions_used(self) -> list[str]:
        return [*super().permissions_used, "run"] if self.run else super().permissions_used


class RebootPlan(BaseModel):
    count: int
    nodes: list[str]  # the first 200
    at_once: int
    blocked: list[str] = []  # the blockers at which the reboot would stop if nothing changed


class RebootGroupResult(GroupResult):
    rebooted: list[str] = []  # the first 200
    plan: RebootPlan | None = None  # of a dry run

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.nodes if self.plan else ())]


class PlanRebootInput(GroupInput):
    request: RebootGroupRequest


class RebootProgress(BaseModel):
    """The nodes that are done and those that are left, which are carried over a continue-as-new."""

    plan: RebootPlan
    waiting: list[str]  # fingerprints of the remaining nodes' UIDs
    rebooted: list[str] = []  # the first 200
    done: int = 0
    warnings: list[str] = []

    @property
    def summary(self) -> str:
        return f"{self.done} of {pluralise(self.plan.count, 'node')} done."


class RebootWaveInput(GroupInput):
    waiting: list[str]
    allow: list[Allow] = []
    first: bool = False


class RebootWave(BaseModel):
    nodes: list[NodeRef]
    left_out: list[str] = []  # why the remaining nodes are skipped, once no other node is left


class MaintenanceInput(MachineInput):
    template: PodTemplate
    number: int = 0
    waiting_for: str = ""
