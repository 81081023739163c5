"""A change to nodes or groups: the lookup, the dry run, and starting or attaching."""

import asyncio
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from temporalio.service import RPCError

from drover.control.attending import attend
from drover.control.session import Session
from drover.control.shares import Onlooker, Outcome, Share
from drover.model.common.enums import StageMove
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import OperationRequest, Request
from drover.model.common.results import NodeResult, Result
from drover.model.common.status import Status
from drover.model.recovery.payloads import CLUSTER, RecoverRequest, RecoverResult
from drover.model.scaling.results import ScaleResult
from drover.model.views.find import FindRequest, FoundNode, FoundNodes

Asked = TypeVar("Asked", bound=Request)


class Change(ABC, Generic[Asked]):
    plans_first = False  # even with nobody to ask: one refusal stops them all
    needs_lookup = False
    move: StageMove | None = None

    def __init__(self, verb: str, workflow_type: str, request: Asked, result: type[Result] = NodeResult) -> None:
        self.verb, self.noun = verb, noun_of(type(request))
        self._workflow_type = workflow_type
        self._request = request
        self._result = result
        self._revisions: dict[str, str] = {}

    @abstractmethod
    async def perform(self, share: Share) -> Result: ...

    async def is_under_way(self, session: Session, subject: str) -> bool:
        """Whether it would only attach, which needs no confirmation."""
        return False

    def goes_ahead(self, plan: Outcome) -> bool:
        return not plan.exit

    def needs_confirming(self, plan: Outcome) -> bool:
        return True

    def review(self, plans: list[Outcome]) -> None:
        """Adds to the dry runs what only shows when they are taken together."""

    def hold_to(self, plans: list[Outcome]) -> None:
        """Make the change refuse any node or group that is no longer as it was when these plans were shown."""
        self._revisions = {plan.subject: plan.result.revision for plan in plans if plan.result}

    async def find(self, session: Session, wanted: FindRequest, onlooker: Onlooker) -> list[FoundNode]:
        """All are found before any is touched, so that one mistyped name changes no node."""
        if self.noun == "group" or not (self.needs_lookup or wanted.selector or len(wanted.nodes) > 1):
            return [FoundNode(node=name) for name in wanted.nodes]
        run, doing = await session.start_finding(wanted), "Finding the nodes"
        answer = await attend(run, run.result(), lambda status: onlooker.update(doing, status))
        onlooker.finish(doing)
        return FoundNodes.model_validate(answer).nodes

    async def perform_all(
        self,
        session: Session,
        found: list[FoundNode],
        outcomes: list[Outcome],
        onlooker: Onlooker,
        *,
        dry_run: bool,
        no_wait: bool,
    ) -> None:
        """Fills in the outcomes as it goes, so that a caller that is interrupted knows what had started."""
        names = [each.node for each in found]
        await asyncio.gather(
            *(
                self._perform_one(Share(session, each, names, outcome, onlooker, dry_run, no_wait))
                for each, outcome in zip(found, outcomes, strict=True)
            )
        )
        if dry_run:
            self.review(outcomes)

    async def on(
        self,
        session: Session,
        subject: str,
        *,
        dry_run: bool = False,
        wait: bool = False,
        patience: float | None = None,
    ) -> Outcome:
        """For one node or group, with nobody watching. A refusal or a failure is in the outcome, and is not raised."""
        outcome, nobody = Outcome(subject, self.noun), Onlooker()
        try:
            async with asyncio.timeout(patience):
                found = await self.find(session, FindRequest.parse({"nodes": [subject], "move": self.move}), nobody)
                outcome.subject = found[0].node
                await self.perform_all(session, found, [outcome], nobody, dry_run=dry_run, no_wait=not wait)
        except TimeoutError:
            if outcome.workflow_id and not dry_run:
                outcome.result = outcome.left_running()
            else:
                cause = f"The workers have not answered within {patience:g} s."
                outcome.error = DroverError(Code.NO_WORKER, cause, "See whether it is under way, and ask again.")
        except DroverError as error:
            outcome.error = error
        except RPCError as error:
            outcome.error = session.unreachable(error)
        return outcome

    async def _perform_one(self, share: Share) -> None:
        share.revision = self._revisions.get(share.subject, "")
        try:
            share.outcome.result = await self.perform(share)
        except DroverError as error:
            share.outcome.error = error
        except RPCError as error:
            share.outcome.error = share.session.unreachable(error)
        share.progress.finish(share.subject)


class RunToEnd(Change[OperationRequest]):
    """Starts one workflow for each node or group, and waits for its result."""

    def request_for(self, subject: str) -> OperationRequest:
        return self._request.model_copy(update={self.noun: subject})

    def may_leave(self, share: Share, status: Status) -> bool:
        return share.may_leave(status)

    async def is_under_way(self, session: Session, subject: str) -> bool:
        return await session.run_of(self.verb, self.request_for(subject).key).terms() is not None

    async def perform(self, share: Share) -> Result:
        run = await share.session.start(self._workflow_type, self.verb, share.own(self.request_for(share.subject)))
        share.announce(run)
        answer = await share.attend(run, run.result(), lambda status: self.may_leave(share, status))
        return share.under_way(answer) if isinstance(answer, Status) else self._result.model_validate(answer)


class Scale(RunToEnd):
    def goes_ahead(self, plan: Outcome) -> bool:
        """A group that cannot get all the way down still gives up what it can."""
        planned = plan.result.plan if isinstance(plan.result, ScaleResult) else None
        return super().goes_ahead(plan) or bool(planned and planned.release and not planned.refused_outright)


class OnGroups(RunToEnd):
    """One workflow for all the groups that its request names."""

    async def find(self, session: Session, wanted: FindRequest, onlooker: Onlooker) -> list[FoundNode]:
        return [FoundNode(node=self._request.subject)]

    def request_for(self, subject: str) -> OperationRequest:
        return self._request

    def goes_ahead(self, plan: Outcome) -> bool:
        """A node that cannot go does not keep the others."""
        return plan.error is None


class OnCluster(OnGroups):
    def goes_ahead(self, plan: Outcome) -> bool:
        return not plan.exit

    def needs_confirming(self, plan: Outcome) -> bool:
        return not isinstance(plan.result, RecoverResult) or bool(plan.result.namespaces or plan.result.created)


class AskForCapacity(RunToEnd):
    def may_leave(self, share: Share, status: Status) -> bool:
        return share.no_wait and bool(status.to_approve or status.approved)


def noun_of(request: type[Request]) -> str:
    if issubclass(request, RecoverRequest):
        return CLUSTER
    return "group" if request.bare_string == "group" else "node"
