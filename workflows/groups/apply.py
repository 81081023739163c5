"""Makes or changes a node group as its manifest says; or refuses it with every reason, before anything is done."""

from typing import Any

from temporalio import workflow

from activities.groups.apply import Applying
from activities.groups.update_in_place import Updating
from activities.recovery.restore_group import TakingBack
from drover.model.common.errors import DroverError
from drover.model.common.temporal_names import APPLY_GROUP
from drover.model.groups.payloads import Application, Building, GroupNote, GroupStep, Proposal
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import ApplyAction, ApplyResult, GroupPlan
from drover.model.rollout.replace_payloads import Progress
from drover.model.scaling.payloads import Growth, GrowthRound
from workflows.common.calls import closing_step, step, stop_if_cancelled
from workflows.common.continue_as_new import read_input
from workflows.common.rollback import undoing
from workflows.common.runbook import Runbook
from workflows.rollout.replace import Replacement
from workflows.scaling.scale_up import Buying


@workflow.defn(name=APPLY_GROUP)
class ApplyGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> ApplyResult:
        with self.reporting_failure():
            request, progress = read_input(ApplyRequest, Progress, arguments)
            self._request = request
            self._target = await self.find_group(request, f"Apply group {request.group}")
            act = Replacement(self, request, progress).run if progress else self._apply
            return await self.conduct(request, self._target, self._preview, act)

    async def _plan(self) -> GroupPlan:
        self.say("Planning")
        request = self._request
        proposal = Proposal(target=self._target, spec=request.spec, allow=request.allow)
        proposal.initial_nodes, proposal.assumed = request.initial_nodes, request.assumed
        proposal.delete_adopted_pool = request.delete_adopted_pool
        return await step(Applying.plan_group, proposal, "Check the manifest against the cluster and the cloud")

    async def _preview(self) -> ApplyResult:
        return ApplyResult.preview(await self._plan())

    async def _apply(self) -> ApplyResult:
        plan, growth = await self._plan(), Growth()
        if plan.blockers:
            raise plan.refusal()
        if plan.spec:
            self._request = self._request.model_copy(update={"spec": plan.spec})
        if plan.takes_back:
            return await self._take_back(plan)
        if plan.roll:
            return await Replacement(self, self._request, Progress(target=self._target, changes=plan.changes)).run(plan)
        if plan.action is not ApplyAction.UNCHANGED:
            stop_if_cancelled()
            application = Application(target=self._target, spec=self._request.spec, plan=plan)
            self._target.group = await closing_step(Applying.record_group, application, "Record the NodeGroup")
        if plan.builds:
            growth = await self._build(plan)
        if plan.pool and plan.pool.outdated:
            await self._update()
        message = ApplyResult.words(plan, "is")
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
        proposal = Proposal(target=self._target, spec=self._request.spec)
        await step(TakingBack.take_back_group, proposal, "Record the NodeGroup as it was")
        result = await self._apply()
        message, warnings = ApplyResult.after_taking_back(plan, "took", result.message), plan.warnings + result.warnings
        return result.model_copy(
            update={"action": plan.action, "message": message, "warnings": list(dict.fromkeys(warnings))}
        )

    async def _update(self) -> None:
        self.say("Changing the pool and its nodes in place", ["the cloud reports the pool ready"])
        building = Building(target=self._target, deadline=workflow.now() + self._request.timeout)
        try:
            await step(Updating.update_in_place, building, "Change the pool and its nodes in place")
        except DroverError as error:
            error.way_out = f"{error.way_out} The change is recorded: apply it again, or the old manifest.".strip()
            raise

    async def _build(self, plan: GroupPlan) -> Growth:
        target, deadline = self._target, self.deadline(self._request.timeout)
        async with undoing(self._undo):
            self.say("Creating the pool", ["the cloud reports it ready, usually within minutes"])
            await self.unless_halted(
                target,
                lambda: step(Applying.create_pool, Building(target=target, deadline=deadline()), "Create the pool"),
            )
            first_nodes = GrowthRound(target=target, size=plan.nodes, deadline=deadline(), growth=Growth(earlier=[]))
            growth = await Buying(self, first_nodes, deadline() - workflow.now()).run() if plan.nodes else Growth()
            await closing_step(Applying.complete_group, GroupStep(target=target), "Mark the group complete")
        return growth

    async def _undo(self, why: str) -> str:
        self.say("Undoing")
        note = GroupNote(target=self._target, action="left-incomplete", detail=why)
        try:
            return await closing_step(Applying.undo_group, note, "Delete the pool, unless it has machines")
        except DroverError as error:
            return f"The undo failed too, and the group stays incomplete: {error.cause}"
