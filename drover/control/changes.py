"""Runs a runbook on nodes or groups: looks them up, makes the dry run, and starts or attaches to the workflows."""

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
from drover.model.common.temporal_names import FIND_NODES
from drover.model.defrag.results import DefragResult
from drover.model.recovery.payloads import CLUSTER_SUBJECT, RecoverRequest, RecoverResult
from drover.model.scaling.results import ScaleResult
from drover.model.views.find import FindRequest, FoundNode, FoundNodes

RequestT = TypeVar("RequestT", bound=Request)
_FINDING = "Finding the nodes"


class Change(ABC, Generic[RequestT]):
    always_previews = False  # make the dry runs even without a prompt, so that one refusal stops all the subjects
    needs_lookup = False  # look up even a single node, because `perform` needs its stage and its running recall
    move: StageMove | None = None  # the lookup also checks that the node can make this move

    def __init__(self, verb: str, workflow_type: str, request: RequestT, result: type[Result] = NodeResult) -> None:
        self.verb, self.subject_kind = verb, subject_kind_of(type(request))
        self._workflow_type = workflow_type
        self._request = request
        self._result_type = result
        self._revisions: dict[str, str] = {}

    @abstractmethod
    async def perform(self, share: SubjectChange) -> Result: ...

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        """Return whether the change would only attach to a running operation, which needs no confirmation."""
        return False

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        return not plan.exit

    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return True

    def cross_check_plans(self, plans: list[ChangeOutcome]) -> None:
        """Add to the dry runs the problems that only show when they are compared with each other."""

    def pin_revisions(self, plans: list[ChangeOutcome]) -> None:
        """Make the change refuse any node or group that is no longer as it was when these plans were shown."""
        self._revisions = {plan.subject: plan.result.revision for plan in plans if plan.result}

    async def find_subjects(
        self, session: TemporalSession, lookup: FindRequest, progress: ProgressListener
    ) -> list[FoundNode]:
        """Find all the nodes before any is changed, so that one mistyped name changes nothing."""
        if self.subject_kind == "group" or not (self.needs_lookup or lookup.selector or len(lookup.nodes) > 1):
            return [FoundNode(node=name) for name in lookup.nodes]
        run = await session.start_read(FIND_NODES, "find", lookup, "Find the nodes for a command")
        answer = await wait_with_progress(run, run.result(), lambda status: progress.update(_FINDING, status))
        progress.finish(_FINDING)
        return FoundNodes.model_validate(answer).nodes

    async def perform_all(
        self,
        session: TemporalSession,
        found: list[FoundNode],
        outcomes: list[ChangeOutcome],
        progress: ProgressListener,
        *,
        dry_run: bool,
        no_wait: bool,
    ) -> None:
        """Fill in `outcomes` as the changes proceed, so that an interrupted caller knows what has started."""
        names = [node.node for node in found]
        pairs = zip(found, outcomes, strict=True)
        targets = (SubjectChange(session, node, names, outcome, progress, dry_run, no_wait) for node, outcome in pairs)
        await asyncio.gather(*map(self._perform_one, targets))
        if dry_run:
            self.cross_check_plans(outcomes)

    async def perform_headless(
        self, session: TemporalSession, subject: str, max_wait: float, *, dry_run: bool, wait: bool
    ) -> ChangeOutcome:
        """Change one node or group without showing progress. An error is returned in the outcome, and not raised."""
        outcome, progress = ChangeOutcome(subject, self.subject_kind), ProgressListener()
        try:
            async with asyncio.timeout(max_wait):
                lookup = FindRequest.parse({"nodes": [subject], "move": self.move})
                found = await self.find_subjects(session, lookup, progress)
                outcome.subject = found[0].node
                await self.perform_all(session, found, [outcome], progress, dry_run=dry_run, no_wait=not wait)
        except TimeoutError:
            if outcome.workflow_id and not dry_run:
                outcome.result = outcome.mark_under_way()
            else:
                cause = f"The workers have not answered within {max_wait:g} s."
                outcome.error = DroverError(Code.NO_WORKER, cause, "Check `drover ops` before you try again.")
        except DroverError as error:
            outcome.error = error
        except RPCError as error:
            outcome.error = session.unreachable_error(error)
        return outcome

    async def _perform_one(self, target: SubjectChange) -> None:
        target.revision = self._revisions.get(target.subject, "")
        try:
            target.outcome.result = await self.perform(target)
        except DroverError as error:
            target.outcome.error = error
        except RPCError as error:
            target.outcome.error = target.session.unreachable_error(error)
        target.progress.finish(target.subject)


class WorkflowChange(Change[OperationRequest]):
    """Starts one workflow for each node or group, and waits for its result."""

    def request_for(self, subject: str) -> OperationRequest:
        return self._request.model_copy(update={self.subject_kind: subject})

    async def is_running(self, session: TemporalSession, subject: str) -> bool:
        return await session.run_for(self.verb, self.request_for(subject).key).running_options() is not None

    async def perform(self, target: SubjectChange) -> Result:
        request = target.bind_request(self.request_for(target.subject))
        run = await target.session.start_or_attach(self._workflow_type, self.verb, request)
        target.record_start(run)
        answer = await target.wait_with_progress(run, run.result(), target.can_detach)
        if isinstance(answer, Status):
            return target.outcome.mark_under_way(answer)
        return self._result_type.model_validate(answer)


class ScaleChange(WorkflowChange):
    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """A group that cannot scale all the way down still releases the nodes that it can."""
        scaling = plan.result.plan if isinstance(plan.result, ScaleResult) else None
        return super().can_proceed(plan) or bool(scaling and scaling.release and not scaling.would_strand_worker)


class MultiGroupChange(WorkflowChange):
    """Starts one workflow for all the groups that the request names."""

    async def find_subjects(
        self, session: TemporalSession, lookup: FindRequest, progress: ProgressListener
    ) -> list[FoundNode]:
        return [FoundNode(node=self._request.subject)]

    def request_for(self, subject: str) -> OperationRequest:
        return self._request

    def can_proceed(self, plan: ChangeOutcome) -> bool:
        """A node that cannot be released does not stop the others."""
        return plan.error is None


class ClusterChange(MultiGroupChange):
    def can_proceed(self, plan: ChangeOutcome) -> bool:
        return not plan.exit

    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return not isinstance(plan.result, RecoverResult) or bool(plan.result.namespaces or plan.result.created)


class DefragChange(ClusterChange):
    def needs_confirmation(self, plan: ChangeOutcome) -> bool:
        return not isinstance(plan.result, DefragResult) or bool(plan.result.moves_planned)


def subject_kind_of(request: type[Request]) -> str:
    if issubclass(request, RecoverRequest):
        return CLUSTER_SUBJECT
    return request.default_field if request.default_field in ("group", "account") else "node"
