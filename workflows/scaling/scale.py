"""The scale runbook. It provisions until N nodes are ready, or releases the nodes that cost least to lose."""

from typing import Any

from temporalio import workflow

from activities.scaling.scale import ScaleActivities
from drover.model.common.temporal_names import SCALE_GROUP
from drover.model.common.text import pluralise
from drover.model.groups.requests import GroupLookup
from drover.model.scaling.payloads import PlanScaleInput, ScaleDownProgress, ScaleUpProgress
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan, ScaleResult
from drover.plan.scaling.scale_up import describe_provisioned
from workflows.common.calls import run_activity
from workflows.common.continue_as_new import history_is_long, parse_run_input
from workflows.common.runbook import Runbook
from workflows.scaling.release_batch import BatchReleaser, MachineReleaser
from workflows.scaling.resize_lock import ResizeSession


@workflow.defn(name=SCALE_GROUP)
class ScaleGroup(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> ScaleResult:
        with self.report_failures():
            request, progress = parse_run_input(ScaleRequest, ScaleDownProgress, arguments)
            self._request, self._progress = request, progress or ScaleDownProgress()
            self._previewed_machines: list[str] = []
            summary = f"Scale {request.group} to {request.count}"
            self._target = await self.find_group(request, summary, GroupLookup.RESIZE)
            return await self.preview_or_run(request, self._target, self._preview, self._scale)

    async def _scale(self) -> ScaleResult:
        request, progress, target = self._request, self._progress, self._target
        only = request.only or self._previewed_machines
        # 1. Plan.
        first_plan = await self._plan(only, under_way=bool(progress.batches))
        if first_plan.would_strand_worker and not progress.batches:
            raise first_plan.refusal()
        # 2. Lock the group's size, and plan again because the previous holder may have changed the pool.
        self.set_status("Taking the resize lock")
        async with ResizeSession(self, target, request.count, request.timeout, supersedes=not request.only) as resize:
            plan = await self._plan(only)
            # 3. Provision up to the target, `plan.count`. At the target, this only waits for unready nodes.
            if plan.size <= plan.count and not (progress.batches or request.only):
                if (await resize.scale_up(request.region)).size <= request.count:
                    return _report_scale_up(plan, resize.progress, first_plan.warnings)
                plan = await self._plan(only)  # A purchase was repeated, so step 4 releases the extra machines.
            # 4. Release: withdraw the requests that the cloud has not filled, and then release batch after batch.
            if plan.unfilled:
                await resize.withdraw()
            while plan.release:  # The next batch of machines.
                await self._release_batch(plan)
                if history_is_long() and not self._previewed_machines:  # A new run would forget the previewed ones.
                    workflow.continue_as_new(args=[request.as_approved(target.by), progress], memo=workflow.memo())
                plan = await self._plan(only)
            # 5. Report.
            return self._report_scale_down(plan)

    async def _preview(self) -> ScaleResult:
        plan = await self._plan(self._request.only, under_way=False)
        if len(plan.release) == plan.size - plan.count:  # After an approval, only these machines are released.
            self._previewed_machines = [candidate.machine for candidate in plan.release]
        return ScaleResult.preview(plan)

    async def _plan(self, only: list[str], *, under_way: bool = True) -> ScalePlan:
        scale = PlanScaleInput(
            target=self._target,
            count=self._request.count,
            region=self._request.region,
            allow=self._request.allow,
            skip=self._progress.failed,
            ending=self._progress.ending,
            only=only,
            under_way=under_way,
        )
        return await run_activity(ScaleActivities.plan_scale, scale, "Read the pool, and choose what to buy or release")

    async def _release_batch(self, plan: ScalePlan) -> None:
        request, why = self._request, f"Scaling to {plan.count}"
        releaser = MachineReleaser(self, self._target, request, why, request.allow, plan.count, request.idle_only)
        nodes = [candidate.name for candidate in plan.release if candidate.node]
        await BatchReleaser(releaser, self._progress, plan.size - plan.count).release(plan.release, alongside=nodes)

    def _report_scale_down(self, plan: ScalePlan) -> ScaleResult:
        progress = self._progress
        if plan.size > plan.count and (progress.refusals or plan.kept or not self._request.only):
            plan.kept = [*progress.refusals, *plan.kept]
            error = plan.refusal(f"stays at {plan.size}, above {plan.count}. {progress.summary}")
            error.details |= {"size": plan.size, "released": progress.released}
            raise error
        message = f"Group {plan.group} has {pluralise(plan.size, 'node')}. {progress.summary}"
        return ScaleResult(group=plan.group, size=plan.size, released=progress.released, message=message)


def _report_scale_up(plan: ScalePlan, progress: ScaleUpProgress, warnings: list[str]) -> ScaleResult:
    size = plan.count  # `progress.size` leaves out the old nodes of a rollout.
    message = f"Group {plan.group} has {pluralise(size, 'node')} ready. {describe_provisioned(progress)}"
    return ScaleResult(group=plan.group, size=size, bought=progress.bought, warnings=warnings, message=message)
