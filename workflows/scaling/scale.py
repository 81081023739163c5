"""Takes a group to N nodes: it buys until N have their GPUs, or releases the ones that cost least to lose."""

from typing import Any

from temporalio import workflow

from activities.scaling.scale import Resizing
from drover.model.common.temporal_names import SCALE_GROUP
from drover.model.common.text import count
from drover.model.scaling.payloads import Growth, Scaling, Shrunk
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan, ScaleResult
from drover.plan.scaling.scale_up import what_was_bought
from workflows.common.calls import step
from workflows.common.continue_as_new import history_is_long, read_input
from workflows.common.runbook import Runbook
from workflows.scaling.release_batch import Shrinking
from workflows.scaling.scale_up import SizingTurn


@workflow.defn(name=SCALE_GROUP)
class ScaleGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> ScaleResult:
        with self.reporting_failure():
            request, shrunk = read_input(ScaleRequest, Shrunk, arguments)
            self._request, self._shrunk = request, shrunk or Shrunk()
            self._shown: list[str] = []
            self._target = await self.find_group(request, f"Scale {request.group} to {request.count}")
            return await self.conduct(request, self._target, self._preview, self._scale)

    async def _plan(self, *, under_way: bool, acting: bool = True) -> ScalePlan:
        request = self._request
        scaling = Scaling(
            target=self._target,
            count=request.count,
            region=request.region,
            allow=request.allow,
            skip=self._shrunk.failed,
            ending=self._shrunk.ending,
            only=request.only or (self._shown if acting else []),
            under_way=under_way,
        )
        return await step(Resizing.plan_scale, scaling, "Read the pool, and choose what to buy or release")

    async def _preview(self) -> ScaleResult:
        plan = await self._plan(under_way=False, acting=False)
        if len(plan.release) == plan.size - plan.count:  # once those are approved, no other goes in the place of one
            self._shown = [each.machine for each in plan.release]
        return ScaleResult.preview(plan)

    async def _scale(self) -> ScaleResult:
        request, shrunk = self._request, self._shrunk
        first = await self._plan(under_way=bool(shrunk.batches))
        if first.refused_outright and not shrunk.batches:
            raise first.refusal()
        self.say("Planning")
        async with SizingTurn(self, self._target, request.count, request.timeout, replaces=not request.only) as turn:
            plan = await self._plan(under_way=True)
            if plan.size <= plan.count and not (shrunk.batches or request.only):
                growth = await turn.buy(request.region)
                if growth.size <= request.count:
                    return self._grown(growth, first.warnings)
                plan = await self._plan(under_way=True)  # a call that showed too late was sent twice
            if plan.unfilled:
                await turn.withdraw()
            while plan.release:
                await Shrinking(self, self._target, request, shrunk).release(plan)
                if history_is_long() and not self._shown:  # those are one batch, which only this run knows
                    workflow.continue_as_new(args=[request.approved(self._target.by), shrunk], memo=workflow.memo())
                plan = await self._plan(under_way=True)
            return self._shrunk_to(plan)

    def _grown(self, growth: Growth, warnings: list[str]) -> ScaleResult:
        group, size = self._request.group, self._request.count  # `growth` leaves out nodes that are being replaced
        message = f"Group {group} has {count(size, 'node')} ready. {what_was_bought(growth)}"
        return ScaleResult(group=group, size=size, bought=growth.bought, warnings=warnings, message=message)

    def _shrunk_to(self, plan: ScalePlan) -> ScaleResult:
        shrunk = self._shrunk
        if plan.size > plan.count and (shrunk.refusals or plan.kept or not self._request.only):
            plan.kept = [*shrunk.refusals, *plan.kept]
            error = plan.refusal(f"stays at {plan.size}, above {plan.count}. {shrunk.words}")
            error.details |= {"size": plan.size, "released": shrunk.released}
            raise error
        message = f"Group {plan.group} has {count(plan.size, 'node')}. {shrunk.words}"
        return ScaleResult(group=plan.group, size=plan.size, released=shrunk.released, message=message)
