"""Lets a person approve or deny any runbook. An approval is for one plan, and is refused if that plan has changed."""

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
class _Decision:
    approves: bool
    sender: AttributedRequest
    handled: bool = False
    refusal: DroverError | None = None  # why an approval did not let the operation go ahead


class ApprovalWorkflow(StatusWorkflow):
    def __init__(self) -> None:
        super().__init__()
        self._decision: _Decision | None = None
        self._plans_shown = 0

    async def await_approval(
        self, request: OperationRequest, plan: list[str], replan: Replan | None = None
    ) -> AttributedRequest:
        """Show the plan and return who approved it. Raise if it is denied, or if nobody answers in time."""
        self.state.approve_by = workflow.now() + request.approve_within if request.approve_within else None
        workflow.upsert_memo({APPROVAL_MEMO: True})
        try:
            while True:
                decision = await self._await_decision(request, plan)
                plan = await self._handle_decision(decision, plan, replan)
                if not decision.refusal:
                    self.state.approved = True
                    self.set_status("Approved")
                    return decision.sender
                self.report_refusal(decision.refusal)
        finally:
            self.state.approve_by = None
            workflow.upsert_memo({APPROVAL_MEMO: False})
            if self._decision and not self._decision.handled:
                self._decision.handled = True
                self._decision.refusal = DroverError(Code.CANCELLED, "The operation was cancelled.")

    async def _await_decision(self, request: OperationRequest, plan: list[str]) -> _Decision:
        state, info, deadline = self.state, workflow.info(), self.state.approve_by
        self._decision, state.to_approve = None, lines_to_approve(plan, request)
        self._plans_shown += 1
        # The id does not depend on the plan's text, which a new release of Drover may word differently.
        state.plan_id = fingerprint(f"{info.run_id}/{self._plans_shown}")
        until = f", by {deadline:%Y-%m-%d %H:%M} UTC" if deadline else ""
        self.set_status("Waiting for approval", [f"`drover approve {info.workflow_id}`, or `drover deny`{until}"])
        try:
            await run_abandonable(NotificationActivities.send_message, self._approval_message(), "Ask for approval")
            if not self._approval_expired():
                with suppress(TimeoutError):
                    timeout = deadline - workflow.now() if deadline else None
                    await workflow.wait_condition(lambda: self._decision is not None, timeout=timeout)
        finally:
            state.to_approve, state.plan_id = [], ""
        if self._decision is None:
            assert request.approve_within
            cause = f"Nobody approved the operation within {format_duration(request.approve_within)}."
            raise DroverError(Code.APPROVAL_EXPIRED, cause, "Nothing was changed. Start it again if you still need it.")
        return self._decision

    async def _handle_decision(self, decision: _Decision, plan: list[str], replan: Replan | None) -> list[str]:
        """Raise for a denial. For an approval, return the current plan, and refuse the approval if that has changed."""
        if not decision.approves:
            sender, decision.handled = decision.sender, True
            by = f" by {sender.by}" if sender.by else ""
            why = f": {sender.reason}" if sender.reason else ""
            cause = f"The operation was denied{by}{why}."
            raise DroverError(Code.DENIED, cause, "Nothing was changed.", sender.model_dump())
        self.set_status("Checking that the approved plan has not changed")
        try:
            current = await replan() if replan else plan
        except DroverError as error:
            decision.handled, decision.refusal = True, error
            raise
        decision.handled = True
        decision.refusal = None if current == plan else _plan_changed(describe_plan_change(plan, current))
        return current

    def _approval_message(self) -> Message:
        info, state = workflow.info(), self.state
        return Message(
            key=f"approval/{info.run_id}" + (f"/{self._plans_shown}" if self._plans_shown > 1 else ""),
            topic=NotificationTopic.APPROVAL_WAITS,
            at=workflow.now(),
            title=f"Waiting for approval: {state.summary}",
            cause=shorten(" ".join(map(as_sentence, filter(None, [state.reason, *state.to_approve]))), 2000),
            way_out=f"`drover approve {info.workflow_id}`, or `drover deny {info.workflow_id}`.",
            node=state.node,
            group=state.group,
        )

    def report_refusal(self, error: DroverError) -> None:
        """Show a refusal in the status and the Temporal UI, because the sender of a signal gets no reply."""
        self.count_refusal(error)
        self.publish_status()

    def count_refusal(self, error: DroverError) -> None:
        self.state.refused_requests += 1
        self.state.last_refusal = Blocker.from_error(error)

    @workflow.signal(name=APPROVE)
    def signal_approve(self, *arguments: Any) -> None:
        self._receive_signal(APPROVE, arguments)

    @workflow.signal(name=DENY)
    def signal_deny(self, *arguments: Any) -> None:
        self._receive_signal(DENY, arguments)

    @workflow.update(name=APPROVE)
    async def approve(self, *arguments: Any) -> Result:
        self._decision = decision = self._parse_update(APPROVE, arguments)
        await workflow.wait_condition(lambda: decision.handled)
        if decision.refusal:
            raise as_failure(decision.refusal)
        return Result(message=f"{workflow.info().workflow_id} is approved.")

    @workflow.update(name=DENY)
    def deny(self, *arguments: Any) -> Result:
        self._decision = self._parse_update(DENY, arguments)
        return Result(message=f"{workflow.info().workflow_id} is denied.")

    @approve.validator
    def _check_approval(self, *arguments: Any) -> None:
        self._parse_update(APPROVE, arguments)

    @deny.validator
    def _check_denial(self, *arguments: Any) -> None:
        self._parse_update(DENY, arguments)

    def _parse_update(self, name: str, arguments: tuple[Any, ...]) -> _Decision:
        try:
            return self._parse_decision(name, arguments)
        except DroverError as error:
            raise as_failure(error) from None

    def _receive_signal(self, name: str, arguments: tuple[Any, ...]) -> None:
        try:
            self._decision = self._parse_decision(name, arguments)
        except DroverError as error:
            self.report_refusal(DroverError(error.code, f"Signal `{name}` was ignored. {error.cause}", error.way_out))

    def _parse_decision(self, name: str, arguments: tuple[Any, ...]) -> _Decision:
        request = ApprovalDecision.parse(*arguments)
        if not self.state.to_approve or self._decision or self._approval_expired():
            cause = f"{workflow.info().workflow_id} is not waiting for approval."
            raise DroverError(Code.NOT_AWAITING_APPROVAL, cause, "`drover ops` shows what it is doing.")
        if name == APPROVE and request.plan_id not in ("", self.state.plan_id):
            raise _plan_changed()
        return _Decision(name == APPROVE, AttributedRequest(reason=request.reason, by=request.by))

    def _approval_expired(self) -> bool:
        """Check the clock, because after a time without workers the timer and a late decision arrive together."""
        return self.state.approve_by is not None and workflow.now() >= self.state.approve_by


def _plan_changed(difference: str = "") -> DroverError:
    cause = f"The plan has changed since it was shown, so the operation is not approved. {difference}".strip()
    way_out = f"Nothing was changed. `drover approve {workflow.info().workflow_id}` shows the new plan."
    return DroverError(Code.PLAN_CHANGED, cause, way_out)


def validate_update_input(kind: type[Request], arguments: tuple[Any, ...]) -> None:
    """Reject an update, from its validator, unless the arguments parse as `kind`."""
    try:
        kind.parse(*arguments)
    except DroverError as error:
        raise as_failure(error) from None
