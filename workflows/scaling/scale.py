"""Takes a group to N nodes: it buys until N have their GPUs, or releases the ones that cost least to lose."""

from typing import Any

from temporalio import workflow

from activities.scaling.scale import ScaleActivities
from drover.model.common.temporal_names import SCALE_GROUP
from drover.model.common.text import pluralise
from drover.model.scaling.payloads import PlanScaleInput, ScaleDownProgress, ScaleUpProgress
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan, ScaleResult
from drover.plan.scaling.scale_up import describe_provisioned
from workflows.common.calls import run_activity
from workflows.common.continue_as_new import history_is_long, parse_run_input
from workflows.common.runbook import Runbook
from workflows.scaling.release_batch import BatchReleaser
from workflows.scaling.scale_up import ResizeSession


@workflow.defn(name=SCALE_GROUP)
class ScaleGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> ScaleResult:
        with self.report_failures():
            request, shrunk = parse_run_input(ScaleRequest, ScaleDownProgress, arguments)
            self._request, self._shrunk = request, shrunk or ScaleDownProgress()
            self._shown: list[str] = []
            self._target = await self.find_group(request, f"Scale {request.group} to {request.count}")
            return await self.preview_or_run(request, self._target, self._preview, self._scale)

    async def _plan(self, *, under_way: bool, acting: bool = True) -> ScalePlan:
        request = self._request
        scaling = PlanScaleInput(
            target=self._target,
            count=request.count,
            region=request.region,
            allow=request.allow,
            skip=self._shrunk.failed,
            ending=self._shrunk.ending,
            only=request.only or (self._shown if acting else []),
            under_way=under_way,
        )
        return await run_activity(
            ScaleActivities.plan_scale, scaling, "Read the pool, and choose what to buy or release"
        )

    async def _preview(self) -> ScaleResult:
        plan = await self._plan(under_way=False, acting=False)
        if len(plan.release) == plan.size - plan.count:  # once those are approved, no other goes in the place of one
            self._shown = [each.machine for each in plan.release]
        return ScaleResult.preview(plan)

    async def _scale(self) -> ScaleResult:
        request, shrunk = self._request, self._shrunk
        first = await self._plan(under_way=bool(shrunk.batches))
        if first.would_strand_worker and not shrunk.batches:
            raise first.refusal()
        self.set_status("Planning")
        async with ResizeSession(self, self._target, request.count, request.timeout, replaces=not request.only) as turn:
            plan = await self._plan(under_way=True)
            if plan.size <= plan.count and not (shrunk.batches or request.only):
                growth = await turn.scale_up(request.region)
                if growth.size <= request.count:
                    return self._grown(growth, first.warnings)
                plan = await self._plan(under_way=True)  # a call that showed too late was sent twice
            if plan.unfilled:
                await turn.withdraw()
            while plan.release:
                await BatchReleaser(self, self._target, request, shrunk).release(plan)
                if history_is_long() and not self._shown:  # those are one batch, which only this run knows
                    workflow.continue_as_new(args=[request.as_approved(self._target.by), shrunk], memo=workflow.memo())
                plan = await self._plan(under_way=True)
            return self._shrunk_to(plan)

    def _grown(self, growth: ScaleUpProgress, warnings: list[str]) -> ScaleResult:
        group, size = self._request.group, self._request.count  # `growth` leaves out nodes that are being replaced
        message = f"Group {group} has {pluralise(size, 'node')} ready. {describe_provisioned(growth)}"
        return ScaleResult(group=group, size=size, bought=growth.bought, warnings=warnings, message=message)

    def _shrunk_to(self, plan: ScalePlan) -> ScaleResult:
        shrunk = self._shrunk
        if plan.size > plan.count and (shrunk.refusals or plan.kept or not self._request.only):
            plan.kept = [*shrunk.refusals, *plan.kept]
            error = plan.refusal(f"stays at {plan.size}, above {plan.count}. {shrunk.summary}")
            error.details |= {"size": plan.size, "released": shrunk.released}
            raise error
        message = f"Group {plan.group} has {pluralise(plan.size, 'node')}. {shrunk.summary}"
        return ScaleResult(group=plan.group, size=plan.size, released=shrunk.released, message=message)
