"""The activity payloads of a delete, a hibernation and a wake. Histories store them: a new field needs a default."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel, Field

from drover.model.common.enums import Allow, Policy
from drover.model.common.payloads import OperationContext
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import HIBERNATE_GROUPS, WAKE_GROUPS
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.status import GroupRef
from drover.model.nodes.record import Operation
from drover.model.scaling.lifecycle_results import Vacancy
from drover.model.scaling.payloads import ScaleDownProgress


class Transition(StrEnum):
    DELETE = "delete"
    HIBERNATE = "hibernate"
    WAKE = "wake"


def _implied_by(operation: Operation) -> Transition:
    """Return the transition for an input from 0.1.0, which does not state one."""
    return {HIBERNATE_GROUPS: Transition.HIBERNATE, WAKE_GROUPS: Transition.WAKE}.get(operation.type, Transition.DELETE)


class FindGroupsInput(BaseModel):
    groups: list[str]  # if empty, every group that can make the transition
    operation: Operation
    asks: list[str] = []  # the permissions that the request uses
    transition: Transition = Field(default_factory=lambda fields: _implied_by(fields["operation"]))


class TargetGroups(OperationContext):
    """The groups that an operation acts on. Payloads store this in a field named `errand`."""

    groups: list[GroupRef]
    passed_over: list[str] = []  # why groups were left out of a request for all groups

    def target_for(self, name: str) -> GroupTarget:
        ref = next(group for group in self.groups if group.name == name)
        return GroupTarget(operation=self.operation, reason=self.reason, by=self.by, group=ref)


class ScaleToZeroInput(BaseModel):
    errand: TargetGroups  # The groups to act on. The name is stored.
    transition: Transition = Field(default_factory=lambda fields: _implied_by(fields["errand"].operation))
    policy: Policy = Policy.GRACEFUL
    allow: list[Allow] = []
    urgent: bool = False
    failed: list[str] = []  # machines that could not be released
    ending: list[str] = []  # released machines, which the cloud may still list


class DeleteInput(ScaleToZeroInput):
    forget: bool = False
    delete_adopted_pool: bool = False


class SuspendJobsResult(BaseModel):
    warnings: list[str] = []
    finishing: list[str] = []  # status lines for the first of the jobs that are left to finish
    their_nodes: list[str] = []  # the nodes of those jobs, which are not released yet


class RemovePoolsInput(BaseModel):
    order: ScaleToZeroInput  # The scale to zero's input. The name is stored.
    delete_adopted_pool: bool = True  # an input from before this field existed was checked only by its plan
    deadline: datetime


class EndPhaseInput(BaseModel):
    errand: TargetGroups  # The groups to act on. The name is stored.
    failure: str = ""  # why the operation stopped early


class ScaleToZeroProgress(BaseModel):
    """What a delete or a hibernation has done so far, which is carried over a continue-as-new."""

    errand: TargetGroups  # The groups to act on. The name is stored.
    begun: bool = False
    warnings: list[str] = []
    shrunk: dict[str, ScaleDownProgress] = {}  # each group's scale-down, by name

    def of(self, group: str) -> ScaleDownProgress:
        return self.shrunk.get(group, ScaleDownProgress())

    def blockers(self, *plans: Vacancy) -> list[Blocker]:
        """Return why those groups still have nodes that should have been released."""
        return [why for plan in plans if plan.blocked for why in (*self.of(plan.group).refusals, *plan.blockers)]

    @property
    def total(self) -> ScaleDownProgress:
        released = [name for group in self.shrunk.values() for name in group.released][:MAX_LISTED_IN_RESULT]
        return ScaleDownProgress(count=sum(group.count for group in self.shrunk.values()), released=released)
