"""The trial of an account. The numbered comments are the steps in docs/runbooks/trial.md."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from temporalio import workflow

from activities.groups.trial import TrialActivities
from drover.model.clouds.pools import CloudErrorKind
from drover.model.common import temporal_names as types
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.payloads import OperationContext
from drover.model.common.requests import DisruptiveRequest, as_note
from drover.model.common.text import as_sentence
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.trial import (
    DnsCheckInput,
    PlanTrialInput,
    StepReport,
    StepState,
    TrialCleanUpRequest,
    TrialRequest,
    TrialResult,
    TrialStep,
)
from drover.model.nodes.requests import RebootRequest, ReleaseRequest
from drover.model.scaling.lifecycle_requests import DeleteRequest
from drover.model.scaling.requests import ScaleRequest
from workflows.common.calls import despite_cancel, raise_if_cancelled, run_activity, run_child
from workflows.common.runbook import Runbook, current_operation, record_request_memo, require_revision

_CLOUD_ERRORS = tuple(kind.code for kind in CloudErrorKind)
_DELETE_ATTEMPTS = 3
_LONGEST_PAUSE = timedelta(seconds=30)


@workflow.defn(name=types.TRY_ACCOUNT)
class TryAccount(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> TrialResult:
        with self.report_failures():
            self._request = request = TrialRequest.parse(*arguments)
            self.state.summary, self.state.reason = f"Try account {request.account}", request.reason
            record_request_memo(request, {})
            self._context = OperationContext(operation=current_operation(), reason=request.reason, by=request.by)
            self._steps = {step: StepReport(step=step) for step in TrialStep}
            preview = await self._preview()  # 1. Plan
            require_revision(request, self._context)
            if request.dry_run:
                return self.conclude(request, self._context, preview)
            if refusal := preview.refusal():
                raise refusal
            await self.await_approval_if_required(request, self._context, self._preview)
            return self.conclude(request, self._context, await self._try_and_clean_up())

    async def _use_a_machine(self) -> None:
        group, trial = self._plan.group, self._plan.operation
        with self._step(TrialStep.CREATE):  # 2. Create
            await self._run_child(types.APPLY_GROUP, ApplyRequest, group=group, spec=self._plan.spec, trial=trial)
        with self._step(TrialStep.BUY):  # 3. Buy
            await self._run_child(types.SCALE_GROUP, ScaleRequest, group=group, count=1)
        with self._step(TrialStep.DNS):  # 4. Resolve
            check = DnsCheckInput(context=self._context, group=group, timeout=self._request.timeout)
            node = await run_activity(TrialActivities.check_trial_dns, check, "Resolve a Service's name from a pod")
        with self._step(TrialStep.REBOOT):  # 5. Reboot
            await self._run_child(types.REBOOT_NODE, RebootRequest, node=node.name, uid=node.uid)
        with self._step(TrialStep.RELEASE):  # 6. Release
            await self._run_child(types.RELEASE_NODE, ReleaseRequest, node=node.name, uid=node.uid)

    async def _try_and_clean_up(self) -> TrialResult:
        request, plan = self._request, self._plan
        raise_if_cancelled()
        self.state.group = plan.group
        failure: DroverError | None = None
        try:
            await self._use_a_machine()
        except DroverError as error:
            failure = error
        except asyncio.CancelledError:
            failure = DroverError(Code.CANCELLED, "The trial was cancelled.")
        try:
            with self._step(TrialStep.DELETE):  # 7. Delete
                has_pool = self._steps[TrialStep.CREATE].state is StepState.OK
                clean_up = TrialCleanUpRequest(group=plan.group, has_pool=has_pool, **self._child_options)
                deletion = run_child(types.CLEAN_UP_TRIAL, clean_up, clean_up.workflow_id, "Clean up", cleans_up=True)
                await despite_cancel(deletion)
        except DroverError as error:
            raise self._trial_error(failure, error) from None
        if failure:
            if failure.code is Code.CANCELLED:
                raise_if_cancelled()
            raise self._trial_error(failure, None)
        message = f"Account {request.account} passed its trial. The machine and its pool are gone."
        return TrialResult(account=request.account, plan=plan, steps=list(self._steps.values()), message=message)

    async def _preview(self) -> TrialResult:
        self.set_status("Choosing the cheapest machine")
        request = self._request
        trial = PlanTrialInput(operation=current_operation(), account=request.account, manifest=request.manifest)
        self._plan = await run_activity(TrialActivities.plan_trial, trial, "Choose a machine, and check its manifest")
        self._context.operation, self._context.revision = self._plan.operation, self._plan.revision
        return TrialResult.preview(request.account, self._plan)

    @property
    def _child_options(self) -> dict[str, Any]:
        reason = as_note(f"A trial of account {self._request.account}", self._request.reason)
        return {"reason": reason, "by": as_note(self._context.by), "timeout": self._request.timeout}

    async def _run_child(self, runbook: str, request_type: type[DisruptiveRequest], **fields: object) -> None:
        """Run a runbook as urgent, because the machine serves nobody and would be billed while it awaits a window."""
        raise_if_cancelled()
        request = request_type.model_validate({**fields, **self._child_options, "urgent": True})
        workflow_id = f"{runbook}-{self._plan.group}"
        self.set_status(self.state.step, [f"{workflow_id}, whose progress `drover ops` shows"])
        await run_child(runbook, request, workflow_id, f"{runbook} {request.subject}")

    @contextmanager
    def _step(self, step: TrialStep) -> Iterator[None]:
        report, began = self._steps[step], workflow.now()
        self.set_status(f"Step {list(TrialStep).index(step) + 1} of {len(TrialStep)}: {step}")
        report.state = StepState.CANCELLED
        try:
            yield
            report.state = StepState.OK
        except DroverError as error:
            report.state = StepState.CANCELLED if error.code is Code.CANCELLED else StepState.FAILED
            raise
        finally:
            report.seconds = round((workflow.now() - began).total_seconds(), 1)

    def _trial_error(self, failure: DroverError | None, not_deleted: DroverError | None) -> DroverError:
        steps, errors = list(self._steps.values()), [error for error in (failure, not_deleted) if error]
        stopped = next(report.step for report in steps if report.state is not StepState.OK)
        ending = "was cancelled" if self._steps[stopped].state is StepState.CANCELLED else f"could not {stopped}"
        sentences = [f"The trial of account {self._request.account} {ending}."]
        if failure and failure.code is not Code.CANCELLED:
            sentences.append(f"{failure.code}: {as_sentence(failure.cause)}")
        sentences += [not_deleted.cause if not_deleted else "Nothing is left of the trial."]
        # Any other way out is about the trial's node or group, which is gone by now.
        fix = failure.way_out if failure and (stopped is TrialStep.DNS or failure.code in _CLOUD_ERRORS) else ""
        way_out = not_deleted.way_out if not_deleted else fix or "Fix the cause, and run the trial again."
        details = {
            "steps": [report.model_dump(mode="json") for report in steps],
            "left": self._plan.group if not_deleted else "",
            "blockers": [blocker for error in errors for blocker in error.details.get("blockers", ())],
        }
        return DroverError(Code.TRIAL_FAILED, " ".join(sentences), way_out, details)


@workflow.defn(name=types.CLEAN_UP_TRIAL)
class CleanUpTrial(Runbook):
    """Deletes a trial's group. The trial starts it, and the periodic clean-up does if the group outlasts the trial."""

    @workflow.run
    async def run(self, *arguments: Any) -> None:
        with self.report_failures():
            request = TrialCleanUpRequest.parse(*arguments)
            self.state.summary, self.state.group = f"Clean up group {request.group}", request.group
            self.set_status("Deleting the group")
            if error := await self._delete(request):
                cause = f"Group {request.group} is left, with its pool and any machine that it has, which is billed."
                cause += f" Its deletion failed with {error.code}: {as_sentence(error.cause)}"
                way_out = f"Fix that. Drover keeps trying, or run `drover group delete {request.group}`."
                if error.code is Code.UNKNOWN_GROUP:
                    cause = f"Someone deleted NodeGroup {request.group}, so its pool and a billed machine may be left."
                    way_out = "`drover doctor` names such a pool, and says how to remove it."
                title = f"A trial has left group {request.group} behind"
                await self.notify(NotificationTopic.NEEDS_PERSON, title, cause, way_out, request.group, key=title)
                raise DroverError(Code.TRIAL_FAILED, cause, way_out, error.details)

    async def _delete(self, request: TrialCleanUpRequest) -> DroverError | None:
        """Try a few times, because a step of a terminated trial may still be undoing itself."""
        delete = DeleteRequest(**request.model_dump(include={"group", "reason", "by", "timeout"}), urgent=True)
        for attempt in range(_DELETE_ATTEMPTS):
            if attempt:
                await workflow.sleep(min(request.timeout / 10, _LONGEST_PAUSE))
            try:
                await run_child(types.DELETE_GROUP, delete, f"{types.DELETE_GROUP}-{request.group}", "Delete the group")
            except DroverError as error:
                raise_if_cancelled()
                failure = error
                if error.code is not Code.UNKNOWN_GROUP:
                    continue
                return error if request.has_pool else None
            return None
        return failure
