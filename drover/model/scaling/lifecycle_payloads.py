"""What a delete, a hibernation or a waking and its activities pass each other. A new field needs a default."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Allow, Policy
from drover.model.common.payloads import OperationContext
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.status import GroupRef
from drover.model.nodes.record import Operation
from drover.model.scaling.payloads import ScaleDownProgress


class FindGroupsInput(BaseModel):
    groups: list[str]  # none: all that the operation suits
    operation: Operation
    asks: list[str] = []


class TargetGroups(OperationContext):
    groups: list[GroupRef]
    passed_over: list[str] = []  # why, of groups that "all" does not take in

    def target_for(self, name: str) -> GroupTarget:
        ref = next(each for each in self.groups if each.name == name)
        return GroupTarget(operation=self.operation, reason=self.reason, by=self.by, group=ref)


class ScaleToZeroInput(BaseModel):
    errand: TargetGroups
    policy: Policy = Policy.GRACEFUL
    allow: list[Allow] = []
    urgent: bool = False
    failed: list[str] = []  # machines that could not be released
    ending: list[str] = []  # released ones, which the cloud may still list


class DeleteInput(ScaleToZeroInput):
    forget: bool = False
    delete_adopted_pool: bool = False


class SuspendJobsResult(BaseModel):
    """How a round of suspending jobs went."""

    warnings: list[str] = []
    finishing: list[str] = []  # in words, the first of the jobs that are left to finish
    their_nodes: list[str] = []  # which stay for now


class RemovePoolsInput(BaseModel):
    order: ScaleToZeroInput
    delete_adopted_pool: bool = True  # a step from before this field was judged by its plan alone
    deadline: datetime


class EndPhaseInput(BaseModel):
    errand: TargetGroups
    failure: str = ""  # why it did not do all that it was to


class ScaleToZeroProgress(BaseModel):
    """How far an operation has come, which it takes into its next run."""

    errand: TargetGroups
    begun: bool = False
    warnings: list[str] = []
    shrunk: dict[str, ScaleDownProgress] = {}  # by group
