"""What lets a person approve or deny any runbook. An approval is of one plan, and is void if that has changed."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from temporalio import workflow

from activities.common.notify import NotificationActivities
from drover.model.common.durations import format_duration
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Message, NotificationTopic
from drover.model.common.requests import ApprovalDecision, AttributedRequest, OperationRequest, Request
from drover.model.common.results import Result
from drover.model.common.temporal_names import APPROVAL_MEMO, APPROVE, DENY
from drover.model.common.text import as_sentence, fingerprint, shorten
from drover.model.drain.plan import Blocker
from drover.plan.budgets.approval import describe_plan_change, lines_to_approve
from drover.temporal.failures import as_failure
from workflows.common.calls import run_abandonable
from workflows.common.status import StatusWorkflow

Replan = Callable[[], Awaitable[list[str]]]


@dataclass
class _Ballot:
    approves: bool
    verdict: AttributedRequest
    counted: bool = False
    void: DroverError | None = None  # why an approval did not let the operation go ahead


class ApprovalWorkflow(StatusWorkflow):
    def __init__(self) -> None:
        super().__init__()
        self._ballot: _Ballot | None = None
        self._askings = 0  # people are told of each

    async def await_approval(
        self, request: OperationRequest, plan: list[str], replan: Replan | None = None
    ) -> AttributedRequest:
        """Shows the plan, and waits for a person. Raises if it is denied, or nobody answers in time."""
        self.state.approve_by = workflow.now() + request.approve_within if request.approve_within else None
        workflow.upsert_memo({APPROVAL_MEMO: True})
        try:
            while True:
                ballot = await self._next_ballot(request, plan)
                fresh = await self._count(ballot, plan, replan)
                if not ballot.void:
                    self.state.approved = True
                    self.set_status("Approved")
                    return ballot.verdict
                self.report_refusal(ballot.void)
                plan = fresh
        finally:
            self.state.approve_by = None
            workflow.upsert_memo({APPROVAL_MEMO: False})
            if self._ballot and not self._ballot.counted:
                self._ballot.counted, self._ballot.void = True, DroverError(Code.CANCELLED, "It was cancelled.")

    async def _next_ballot(self, request: OperationRequest, plan: list[str]) -> _Ballot:
        state, info, due = self.state, workflow.info(), self.state.approve_by
        self._ballot, state.to_approve = None, lines_to_approve(plan, request)
        self._askings += 1
        state.plan_id = fingerprint(f"{info.run_id}/{self._askings}")  # not of its words, which a release may change
        until = f", by {due:%Y-%m-%d %H:%M} UTC" if due else ""
        self.set_status("Waiting for approval", [f"`drover approve {info.workflow_id}`, or `drover deny`{until}"])
        try:
            await run_abandonable(NotificationActivities.tell, self._asking(), "Tell people that an approval waits")
            if not self._is_too_late():
                with suppress(TimeoutError):
                    left = due - workflow.now() if due else None
                    await workflow.wait_condition(lambda: self._ballot is not None, timeout=left)
        finally:
            state.to_approve, state.plan_id = [], ""
        if self._ballot is None:
            assert request.approve_within
            cause = f"Nobody approved it within {format_duration(request.approve_within)}."
            raise DroverError(Code.APPROVAL_EXPIRED, cause, "Nothing was changed. Ask again if it is still wanted.")
        return self._ballot

    async def _count(self, ballot: _Ballot, plan: list[str], replan: Replan | None) -> list[str]:
        """Returns the plan as it is now."""
        if not ballot.approves:
            verdict, ballot.counted = ballot.verdict, True
            by, why = f" by {verdict.by}" * bool(verdict.by), f": {verdict.reason}" * bool(verdict.reason)
            raise DroverError(Code.DENIED, f"It was denied{by}{why}.", "Nothing was changed.", verdict.model_dump())
        self.set_status("Checking that its plan still holds")
        try:
            fresh = await replan() if replan else plan
        except DroverError as error:
            ballot.counted, ballot.void = True, error
            raise
        ballot.counted, ballot.void = True, None if fresh == plan else _plan_changed(describe_plan_change(plan, fresh))
        return fresh

    def _asking(self) -> Message:
        info, state = workflow.info(), self.state
        return Message(
            key=f"approval/{info.run_id}" + f"/{self._askings}" * (self._askings > 1),
            topic=NotificationTopic.APPROVAL_WAITS,
            at=workflow.now(),
            title=f"Waiting for approval: {state.summary}",
            cause=shorten(" ".join(map(as_sentence, filter(None, [state.reason, *state.to_approve]))), 2000),
            way_out=f"`drover approve {info.workflow_id}`, or `drover deny {info.workflow_id}`.",
            node=state.node,
            group=state.group,
        )

    def report_refusal(self, error: DroverError) -> None:
        """A signal's sender hears no answer, so a refusal goes to the status and the UI."""
        self.count_refusal(error)
        self.publish_status()

    def count_refusal(self, error: DroverError) -> None:
        self.state.refused_requests += 1
        self.state.last_refusal = Blocker.from_error(error)

    @workflow.signal(name=APPROVE)
    def signal_approve(self, *arguments: Any) -> None:
        self._signalled_verdict(APPROVE, arguments)

    @workflow.signal(name=DENY)
    def signal_deny(self, *arguments: Any) -> None:
        self._signalled_verdict(DENY, arguments)

    @workflow.update(name=APPROVE)
    async def approve(self, *arguments: Any) -> Result:
        ballot = self._updated_verdict(APPROVE, arguments)
        await workflow.wait_condition(lambda: ballot.counted)
        if ballot.void:
            raise as_failure(ballot.void)
        return Result(message=f"{workflow.info().workflow_id} is approved.")

    @workflow.update(name=DENY)
    def deny(self, *arguments: Any) -> Result:
        self._updated_verdict(DENY, arguments)
        return Result(message=f"{workflow.info().workflow_id} is denied.")

    @approve.validator
    def _check_approval(self, *arguments: Any) -> None:
        self._updated_verdict(APPROVE, arguments, cast=False)

    @deny.validator
    def _check_denial(self, *arguments: Any) -> None:
        self._updated_verdict(DENY, arguments, cast=False)

    def _updated_verdict(self, name: str, arguments: tuple[Any, ...], *, cast: bool = True) -> _Ballot:
        try:
            ballot = self._read_ballot(name, arguments)
        except DroverError as error:
            raise as_failure(error) from None
        if cast:
            self._ballot = ballot
        return ballot

    def _signalled_verdict(self, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._ballot = self._read_ballot(name, arguments)
        except DroverError as error:
            self.report_refusal(DroverError(error.code, f"Signal `{name}` was ignored. {error.cause}", error.way_out))

    def _read_ballot(self, name: str, arguments: tuple[Any, ...]) -> _Ballot:
        decision = ApprovalDecision.parse(*arguments)
        if not self.state.to_approve or self._ballot or self._is_too_late():
            cause = f"{workflow.info().workflow_id} is not waiting for approval."
            raise DroverError(Code.NOT_AWAITING_APPROVAL, cause, "`drover ops` shows what it is doing.")
        if name == APPROVE and decision.plan_id not in ("", self.state.plan_id):
            raise _plan_changed()
        return _Ballot(name == APPROVE, AttributedRequest(reason=decision.reason, by=decision.by))

    def _is_too_late(self) -> bool:
        """By the clock too: after a time without workers, the timer and a late verdict arrive together."""
        return self.state.approve_by is not None and workflow.now() >= self.state.approve_by


def _plan_changed(how: str = "") -> DroverError:
    cause = f"Its plan has changed since it was shown, so it is not approved. {how}".strip()
    way_out = f"Nothing was changed. `drover approve {workflow.info().workflow_id}` shows the new plan."
    return DroverError(Code.PLAN_CHANGED, cause, way_out)


def validate_update_input(kind: type[Request], arguments: tuple[Any, ...]) -> None:
    """For an update's validator."""
    try:
        kind.parse(*arguments)
    except DroverError as error:
        raise as_failure(error) from None
