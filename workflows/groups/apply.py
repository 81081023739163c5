"""Makes or changes a node group as its manifest says; or refuses it with every reason, before anything is done."""

from typing import Any

from temporalio import workflow

from activities.groups.apply import ApplyActivities
from activities.groups.update_in_place import UpdateInPlaceActivities
from activities.recovery.restore_group import RestoreGroupActivities
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import APPLY_GROUP
from drover.model.groups.payloads import ApplyPlanInput, GroupHistoryInput, GroupInput, PlanGroupInput, PoolChangeInput
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult, GroupPlan
from drover.model.rollout.replace_payloads import RolloutProgress
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from workflows.common.calls import raise_if_cancelled, run_activity, run_shielded
from workflows.common.continue_as_new import parse_run_input
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook
from workflows.rollout.replace import Rollout
from workflows.scaling.scale_up import ScaleUp


@workflow.defn(name=APPLY_GROUP)
class ApplyGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> ApplyResult:
        with self.report_failures():
            request, progress = parse_run_input(ApplyRequest, RolloutProgress, arguments)
            self._request = request
            self._target = await self.find_group(request, f"Apply group {request.group}")
            act = Rollout(self, request, progress).run if progress else self._apply
            return await self.preview_or_run(request, self._target, self._preview, act)

    async def _plan(self) -> GroupPlan:
        self.set_status("Planning")
        request = self._request
        proposal = PlanGroupInput(target=self._target, spec=request.spec, allow=request.allow)
        proposal.initial_nodes, proposal.assumed = request.initial_nodes, request.assumed
        proposal.delete_adopted_pool = request.delete_adopted_pool
        return await run_activity(
            ApplyActivities.plan_group, proposal, "Check the manifest against the cluster and the cloud"
        )

    async def _preview(self) -> ApplyResult:
        return ApplyResult.preview(await self._plan())

    async def _apply(self) -> ApplyResult:
        plan, growth = await self._plan(), ScaleUpProgress()
        if plan.blockers:
            raise plan.refusal()
        if plan.spec:
            self._request = self._request.model_copy(update={"spec": plan.spec})
        if plan.takes_back:
            return await self._take_back(plan)
        if plan.roll:
            return await Rollout(self, self._request, RolloutProgress(target=self._target, changes=plan.changes)).run(
                plan
            )
        if plan.action is not ApplyAction.UNCHANGED:
            raise_if_cancelled()
            application = ApplyPlanInput(target=self._target, spec=self._request.spec, plan=plan)
            self._target.group = await run_shielded(ApplyActivities.record_group, application, "Record the NodeGroup")
        if plan.creates_pool:
            growth = await self._build(plan)
        if plan.pool and plan.pool.outdated:
            await self._update()
        message = ApplyResult.describe_plan(plan, "is")
        return ApplyResult(
            group=plan.group,
            action=plan.action,
            message=message,
            size=plan.nodes,
            changes=plan.changes,
            bought=growth.bought,
            warnings=plan.warnings,
        )

    async def _take_back(self, plan: GroupPlan) -> ApplyResult:
        """The group is recorded as it was, and the manifest is then applied to that."""
        proposal = PlanGroupInput(target=self._target, spec=self._request.spec)
        await run_activity(RestoreGroupActivities.take_back_group, proposal, "Record the NodeGroup as it was")
        result = await self._apply()
        message, warnings = ApplyResult.describe_restore(plan, "took", result.message), plan.warnings + result.warnings
        return result.model_copy(
            update={"action": plan.action, "message": message, "warnings": list(dict.fromkeys(warnings))}
        )

    async def _update(self) -> None:
        self.set_status("Changing the pool and its nodes in place", ["the cloud reports the pool ready"])
        building = PoolChangeInput(target=self._target, deadline=workflow.now() + self._request.timeout)
        try:
            await run_activity(
                UpdateInPlaceActivities.update_in_place, building, "Change the pool and its nodes in place"
            )
        except DroverError as error:
            error.way_out = f"{error.way_out} The change is recorded: apply it again, or the old manifest.".strip()
            raise

    async def _build(self, plan: GroupPlan) -> ScaleUpProgress:
        target, deadline = self._target, self.start_deadline(self._request.timeout)
        async with rollback_on_failure(self._undo):
            self.set_status("Creating the pool", ["the cloud reports it ready, usually within minutes"])
            await self.run_when_not_halted(
                target,
                lambda: run_activity(
                    ApplyActivities.create_pool, PoolChangeInput(target=target, deadline=deadline()), "Create the pool"
                ),
            )
            first_nodes = ScaleUpInput.to_size(target, plan.nodes, deadline(), new_pool=True)
            growth = (
                await ScaleUp(self, first_nodes, deadline() - workflow.now()).run() if plan.nodes else ScaleUpProgress()
            )
            await run_shielded(ApplyActivities.complete_group, GroupInput(target=target), "Mark the group complete")
        return growth

    async def _undo(self, why: str) -> str:
        self.set_status("Undoing")
        note = GroupHistoryInput(target=self._target, action="left-incomplete", detail=why)
        try:
            return await run_shielded(ApplyActivities.undo_group, note, "Delete the pool, unless it has machines")
        except DroverError as error:
            return f"The undo failed too, and the group stays incomplete: {error.cause}"
