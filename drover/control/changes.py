"""A change to nodes or groups: the lookup, the dry run, and starting or attaching."""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from temporalio.service import RPCError

from drover.control.polling import wait_with_progress
from drover.control.session import TemporalSession
from drover.control.subject_change import ChangeOutcome, ProgressListener, SubjectChange
from drover.model.common.enums import StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import OperationRequest, Request
from drover.model.common.results import NodeResult, Result
from drover.model.common.status import Status
from drover.model.recovery.payloads import CLUSTER_SUBJECT, RecoverRequest, RecoverResult
from drover.model.scaling.results import ScaleResult
from drover.model.views.find import FindRequest, FoundNode, FoundNodes

Asked = TypeVar("Asked", bound=Request)


class Change(ABC, Generic[Asked]):
    always_previews = False  # even with nobody to ask: one refusal stops them all
    needs_lookup = False
    move: StageMove | None = None

    def __init__(self, verb: str, workflow_type: str, request: Asked, result: type[Result] = NodeResult) -> None:
        self.verb, self.subject_kind = verb, subject_kind_of(type(request))
        self._workflow_type = workflow_type
        self._request = request
        self._result = result
        self._revisions: dict[str, str] = {}

    @abstractmethod
    async def perform(self, share: SubjectChange) -> Result: ...

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        """Whether it would only attach, which needs no confirmation."""
        return False

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        return not plan.exit

    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return True

    def cross_check_plans(self, plans: list[ChangeOutcome]) -> None:
        """Adds to the dry runs what only shows when they are taken together."""

    def pin_revisions(self, plans: list[ChangeOutcome]) -> None:
        """Make the change refuse any node or group that is no longer as it was when these plans were shown."""
        self._revisions = {plan.subject: plan.result.revision for plan in plans if plan.result}

    async def find_subjects(
        self, session: TemporalSession, wanted: FindRequest, onlooker: ProgressListener
    ) -> list[FoundNode]:
        """All are found before any is touched, so that one mistyped name changes no node."""
        if self.subject_kind == "group" or not (self.needs_lookup or wanted.selector or len(wanted.nodes) > 1):
            return [FoundNode(node=name) for name in wanted.nodes]
        run, doing = await session.start_node_lookup(wanted), "Finding the nodes"
        answer = await wait_with_progress(run, run.result(), lambda status: onlooker.update(doing, status))
        onlooker.finish(doing)
        return FoundNodes.model_validate(answer).nodes

    async def perform_all(
        self,
        session: TemporalSession,
        found: list[FoundNode],
        outcomes: list[ChangeOutcome],
        onlooker: ProgressListener,
        *,
        dry_run: bool,
        no_wait: bool,
    ) -> None:
        """Fills in the outcomes as it goes, so that a caller that is interrupted knows what had started."""
        names = [each.node for each in found]
        await asyncio.gather(
            *(
                self._perform_one(SubjectChange(session, each, names, outcome, onlooker, dry_run, no_wait))
                for each, outcome in zip(found, outcomes, strict=True)
            )
        )
        if dry_run:
            self.cross_check_plans(outcomes)

    async def perform_headless(
        self,
        session: TemporalSession,
        subject: str,
        *,
        dry_run: bool = False,
        wait: bool = False,
        patience: float | None = None,
    ) -> ChangeOutcome:
        """For one node or group, with nobody watching. A refusal or a failure is in the outcome, and is not raised."""
        outcome, nobody = ChangeOutcome(subject, self.subject_kind), ProgressListener()
        try:
            async with asyncio.timeout(patience):
                found = await self.find_subjects(
                    session, FindRequest.parse({"nodes": [subject], "move": self.move}), nobody
                )
                outcome.subject = found[0].node
                await self.perform_all(session, found, [outcome], nobody, dry_run=dry_run, no_wait=not wait)
        except TimeoutError:
            if outcome.workflow_id and not dry_run:
                outcome.result = outcome.mark_under_way()
            else:
                cause = f"The workers have not answered within {patience:g} s."
                outcome.error = DroverError(Code.NO_WORKER, cause, "See whether it is under way, and ask again.")
        except DroverError as error:
            outcome.error = error
        except RPCError as error:
            outcome.error = session.unreachable_error(error)
        return outcome

    async def _perform_one(self, share: SubjectChange) -> None:
        share.revision = self._revisions.get(share.subject, "")
        try:
            share.outcome.result = await self.perform(share)
        except DroverError as error:
            share.outcome.error = error
        except RPCError as error:
            share.outcome.error = share.session.unreachable_error(error)
        share.progress.finish(share.subject)


class WorkflowChange(Change[OperationRequest]):
    """Starts one workflow for each node or group, and waits for its result."""

    def request_for(self, subject: str) -> OperationRequest:
        return self._request.model_copy(update={self.subject_kind: subject})

    def can_detach(self, share: SubjectChange, status: Status) -> bool:
        return share.can_detach(status)

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        return await session.run_for(self.verb, self.request_for(subject).key).running_options() is not None

    async def perform(self, share: SubjectChange) -> Result:
        run = await share.session.start_or_attach(
            self._workflow_type, self.verb, share.bind_request(self.request_for(share.subject))
        )
        share.record_start(run)
        answer = await share.wait_with_progress(run, run.result(), lambda status: self.can_detach(share, status))
        return share.mark_under_way(answer) if isinstance(answer, Status) else self._result.model_validate(answer)


class ScaleChange(WorkflowChange):
    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """A group that cannot get all the way down still gives up what it can."""
        planned = plan.result.plan if isinstance(plan.result, ScaleResult) else None
        return super().can_proceed(plan) or bool(planned and planned.release and not planned.would_strand_worker)


class MultiGroupChange(WorkflowChange):
    """One workflow for all the groups that its request names."""

    async def find_subjects(
        self, session: TemporalSession, wanted: FindRequest, onlooker: ProgressListener
    ) -> list[FoundNode]:
        return [FoundNode(node=self._request.subject)]

    def request_for(self, subject: str) -> OperationRequest:
        return self._request

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """A node that cannot go does not keep the others."""
        return plan.error is None


class ClusterChange(MultiGroupChange):
    def can_proceed(self, plan: ChangeOutcome) -> bool:
        return not plan.exit

    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return not isinstance(plan.result, RecoverResult) or bool(plan.result.namespaces or plan.result.created)


class CapacityRequestChange(WorkflowChange):
    def can_detach(self, share: SubjectChange, status: Status) -> bool:
        return share.no_wait and bool(status.to_approve or status.approved)


def subject_kind_of(request: type[Request]) -> str:
    if issubclass(request, RecoverRequest):
        return CLUSTER_SUBJECT
    return "group" if request.default_field == "group" else "node"
