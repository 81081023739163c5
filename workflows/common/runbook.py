"""What every runbook shares: finding its node or group, its dry run and approval, and the halt."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta
from typing import Any, TypeVar

from temporalio import workflow

from activities.common.lookup import Finding
from activities.common.notify import Telling
from activities.groups.lookup import GroupKeeping
from activities.nodes.pause import Holding
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import Message, Topic
from drover.model.common.payloads import HaltWait, Lookup, Mandate, Target
from drover.model.common.requests import DisruptiveRequest, NodeRequest, OperationRequest
from drover.model.common.results import NodeResult, Result
from drover.model.common.revisions import require_as_shown
from drover.model.common.temporal_names import BY_MEMO, DRY_RUN_MEMO, GROUP_MEMO, LOOK_AGAIN_SIGNAL, NODE_MEMO
from drover.model.common.text import sentence
from drover.model.drain.plan import blockers_of
from drover.model.groups.payloads import GroupLookup, GroupTarget
from drover.model.groups.requests import GroupRequest
from drover.model.nodes.payloads import HoldChange
from drover.model.nodes.record import Operation
from workflows.common.approvals import Approvals, Replan
from workflows.common.calls import (
    Activity,
    closing_step,
    glance,
    step,
    stop_if_cancelled,
    warnings_from_children,
    watch,
)

Answer = TypeVar("Answer")
Outcome = TypeVar("Outcome", bound=Result)


class Runbook(Approvals):
    def __init__(self) -> None:
        super().__init__()
        self.halted_for = timedelta(0)
        self._woken = False

    @workflow.signal(name=LOOK_AGAIN_SIGNAL)
    def wake(self, *_: Any) -> None:
        self._woken = True

    async def until_woken(self, at_most: timedelta) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(lambda: self._woken, timeout=at_most)
        self._woken = False

    async def await_window(self, opens: datetime) -> None:
        """Returns at least hourly, as the windows may have been changed."""
        when = f"the next opens at {opens:%a %Y-%m-%d %H:%M} UTC; --urgent does not wait"
        self.say("Waiting for a maintenance window", [when])
        await self.until_woken(min(max(opens - workflow.now(), timedelta(seconds=1)), timedelta(hours=1)))

    async def find(self, request: NodeRequest, verb: str) -> Target:
        """Pins the machine that has the name now."""
        self.describe(verb, request.node, request.reason)
        note_request(request, {NODE_MEMO: request.node})
        lookup = Lookup(name=request.node, operation=this_operation(), asks=request.asks)
        lookup.automatic = isinstance(request, DisruptiveRequest) and request.automatic
        lookup.patient = _is_patient(request)
        target = await (step if request.is_unattended else glance)(Finding.find_node, lookup, f"Find {request.node}")
        if request.uid not in ("", target.node.uid):
            raise DroverError(Code.NODE_GONE, f"{request.node} is now another machine, which was left untouched.")
        require_revision(request, target)
        return target.model_copy(update={"reason": request.reason, "by": request.by, "patient": lookup.patient})

    async def find_group(self, request: GroupRequest, summary: str) -> GroupTarget:
        self.describe_groups(request, summary)
        lookup = GroupLookup(group=request.group, operation=this_operation(), asks=request.asks)
        lookup.patient = _is_patient(request)
        target = await step(GroupKeeping.find_group, lookup, f"Find group {request.group}")
        require_revision(request, target)
        return target.model_copy(update={"reason": request.reason, "by": request.by, "patient": lookup.patient})

    def describe_groups(self, request: OperationRequest, summary: str) -> None:
        self.state.summary, self.state.group, self.state.reason = summary, request.subject, request.reason
        self.show()
        note_request(request, {GROUP_MEMO: request.subject})

    def describe(self, verb: str, node: str, reason: str) -> None:
        self.state.summary, self.state.node, self.state.reason = f"{verb} {node}", node, reason
        self.show()

    async def conduct(
        self,
        request: OperationRequest,
        target: Mandate,
        preview: Callable[[], Awaitable[Outcome]],
        act: Callable[[], Awaitable[Outcome]],
    ) -> Outcome:
        """The dry run; or the deed, after its plan has been approved if the request wants that."""
        if request.require_approval and not request.dry_run:

            async def plan() -> list[str]:
                planned = await preview()
                if refusal := planned.refusal():
                    raise refusal
                return planned.lines()

            await self.approve_for(request, target, plan)
        result = await (preview() if request.dry_run else act())
        result.warnings = [*result.warnings, *warnings_from_children()]
        result.revision = target.revision if request.dry_run else ""
        self.say(result.message)
        return result

    async def change_node(
        self, request: NodeRequest, target: Target, activity: Activity[HoldChange, NodeResult], summary: str
    ) -> NodeResult:
        """For a runbook that is one write to a Node. Unless someone was shown its marks, it takes them as they are."""
        was_shown = request.require_approval or request.revision

        async def write(*, dry_run: bool) -> NodeResult:
            stop_if_cancelled()
            asked = target if was_shown else target.model_copy(update={"revision": ""})
            return await closing_step(activity, HoldChange(target=asked, dry_run=dry_run), summary)

        return await self.conduct(request, target, lambda: write(dry_run=True), lambda: write(dry_run=False))

    @asynccontextmanager
    async def telling_failure(self, request: NodeRequest, topic: Topic, title: str) -> AsyncIterator[None]:
        """Nobody is at a terminal to see an automatic operation fail."""
        try:
            yield
        except DroverError as error:
            if request.is_unattended and error.code not in (Code.NODE_GONE, Code.CANCELLED):
                blockers = blockers_of(error)[:3]
                cause = " ".join([sentence(request.reason or title), error.cause, *(each.cause for each in blockers)])
                await self.tell(topic, title, cause, blockers[0].way_out if blockers else error.way_out)
            raise

    async def tell(self, topic: Topic, title: str, cause: str, way_out: str = "", group: str = "") -> None:
        key, node = f"{this_operation().key}-{topic}", self.state.node
        message = Message(
            key=key,
            topic=topic,
            at=workflow.now(),
            title=title,
            cause=cause.strip(),
            way_out=way_out,
            node=node,
            group=group,
        )
        await closing_step(Telling.tell, message, "Tell people")

    async def approve_for(self, request: OperationRequest, target: Mandate, plan: Replan) -> None:
        """The approver goes on record with whatever the operation then does."""
        if approver := (await self.approval(request, await plan(), plan)).by:
            target.by = f"{target.by or 'someone'}, approved by {approver}"

    def deadline(self, timeout: timedelta) -> Callable[[], datetime]:
        """From now. Time spent halted does not count."""
        due = workflow.now() + timeout - self.halted_for
        return lambda: due + self.halted_for

    async def unless_halted(self, target: Mandate, take_step: Callable[[], Awaitable[Answer]]) -> Answer:
        """Takes a step that destroys or buys. While Drover is halted the step refuses, and this waits."""
        while True:
            try:
                return await take_step()
            except DroverError as error:
                if error.code is not Code.HALTED:
                    raise
                before, since = (self.state.step, self.state.waiting_for), workflow.now()
                self.say("Halted", [f"{error.cause}. {error.way_out}"])
            wait = HaltWait(
                operation=target.operation, group=target.group.name if isinstance(target, GroupTarget) else ""
            )
            await watch(Holding.await_unhalt, wait, "Halted: waiting for `drover unhalt`")
            self.halted_for += workflow.now() - since
            self.say(*before)


def require_revision(request: OperationRequest, target: Mandate) -> None:
    """A run that continues an operation is not checked, because the operation has changed its subject by then."""
    if workflow.info().continued_run_id is None:
        require_as_shown(request.subject, request.revision, target.revision)


def _is_patient(request: OperationRequest) -> bool:
    """To fail early helps only a person who has just asked. A child or a continued run is an operation half done."""
    info = workflow.info()
    return request.is_unattended or info.parent is not None or info.continued_run_id is not None


def note_request(request: OperationRequest, subject: dict[str, str]) -> None:
    """What a list of operations shows, however this one was started."""
    memo = {**subject, DRY_RUN_MEMO: request.dry_run, **({BY_MEMO: request.by} if request.by else {})}
    if any(workflow.memo_value(key, None) != value for key, value in memo.items()):
        workflow.upsert_memo(memo)


def this_operation() -> Operation:
    info = workflow.info()
    return Operation(type=info.workflow_type, workflow_id=info.workflow_id, run_id=info.first_execution_run_id)
