"""Runs `drover apply` as one workflow for each group. None starts until every group's plan has passed."""

from drover.control.changes import WorkflowChange
from drover.control.subject_change import ChangeOutcome, SubjectChange
from drover.manifests.reading import ParsedManifests
from drover.model.common.results import Result
from drover.model.common.temporal_names import APPLY_GROUP
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult
from drover.model.groups.spec import GroupSpec
from drover.plan.groups.validation import cross_plan_blockers


class ApplyChange(WorkflowChange):
    def __init__(self, request: ApplyRequest, specs: dict[str, GroupSpec], manifests: ParsedManifests) -> None:
        super().__init__("apply", APPLY_GROUP, request, ApplyResult)
        self.always_previews = len(specs) > 1
        self._specs = specs
        self._ignored = manifests.ignored
        self._options = manifests.options

    def request_for(self, subject: str) -> ApplyRequest:
        request = super().request_for(subject)
        assert isinstance(request, ApplyRequest)
        return request.model_copy(update={"spec": self._specs[subject], **self._options.get(subject, {})})

    async def perform(self, share: SubjectChange) -> Result:
        result = await super().perform(share)
        return result.model_copy(update={"ignored": self._ignored}) if isinstance(result, ApplyResult) else result

    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return not (isinstance(plan.result, ApplyResult) and plan.result.action is ApplyAction.UNCHANGED)

    def cross_check_plans(self, plans: list[ChangeOutcome]) -> None:
        results = [plan.result for plan in plans if isinstance(plan.result, ApplyResult)]
        found = cross_plan_blockers([result.plan for result in results if result.plan])
        for result in results:
            if result.plan and result.group in found:
                result.plan.blockers.append(found[result.group])
                result.message = result.plan.refusal().cause
