"""Proposals: operations that wait for a person, started for someone who may not act."""

import asyncio
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from drover.control.operations import MAX_LISTED, list_operations
from drover.control.polling import wait_with_progress
from drover.control.runbooks import RUNBOOKS, RunbookEntry
from drover.control.session import TemporalSession, WorkflowRun
from drover.control.subject_change import ProgressListener
from drover.model.common.enums import Stage
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import OperationRequest
from drover.model.common.status import Status
from drover.model.common.temporal_names import APPROVAL_MEMO
from drover.model.common.text import fingerprint
from drover.model.repair.requests import RecallRequest
from drover.model.views.find import FindRequest

MAX_WAITING_PROPOSALS = 20
# By name: a runbook belongs here only if it writes nothing before its approval. The moves of a recall cannot wait.
_NAMES = {
    "group": ("apply", "scale"),
    "node": ("pause", "resume", "drain", "recall", "reboot", "release", "protect", "unprotect", "check"),
}
PROPOSABLE = [each for each in RUNBOOKS if each.name in _NAMES[each.subject_kind]]
_NOT_THE_PROPOSERS = ("require_approval", "approve_within", "uid")
_PROPOSAL = "proposal"


class Proposal(BaseModel):
    message: str
    workflow_id: str | None = None  # none for a dry run
    link: str | None = None
    plan: list[str]
    revision: str = ""  # of a dry run
    approve_by: datetime | None = None


def proposable_options(runbook: RunbookEntry) -> list[str]:
    return [name for name in runbook.options if name not in _NOT_THE_PROPOSERS]


class Proposer:
    """It only ever starts workflows, each under a new id. It sends no signal or update to any."""

    def __init__(self, approve_within: timedelta) -> None:
        self._approve_within = approve_within
        self._turn = asyncio.Lock()
        self._known: set[str] = set()  # Temporal's list lags behind a start

    def parse_request(
        self, runbook: RunbookEntry, subject: str, options: Mapping[str, Any], by: str
    ) -> OperationRequest:
        request = runbook.parse_request(options, by=by, subject=subject, among=proposable_options(runbook))
        assert isinstance(request, OperationRequest)
        return request.model_copy(update={"require_approval": True, "approve_within": self._approve_within})

    async def preview(self, session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> Proposal:
        """Nobody is asked."""
        await _require_not_recalled(session, runbook, request)
        run = await session.start_or_attach(
            runbook.workflow_type, runbook.name, request.model_copy(update={"dry_run": True})
        )
        result = runbook.result.model_validate(await wait_with_progress(run, run.result()))
        if (refusal := result.refusal()) and not isinstance(request, RecallRequest):
            raise refusal
        message = "This is only the plan. Nothing was proposed."
        return Proposal(message=message, plan=result.approval_lines(), revision=result.revision)

    async def propose(self, session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> Proposal:
        """Returns once it waits with its plan. The same proposal again returns the one that waits."""
        await _require_not_recalled(session, runbook, request)
        # Not the id that a command would use: while it waits, a person or an alert must be able to start that.
        asked = fingerprint(request.model_dump_json(exclude={"reason"}))[:6]
        stem = session.run_for(_PROPOSAL, f"{runbook.name}-{request.subject}-{asked}").id
        async with self._turn:
            waiting = await self._waiting(session)
            if earlier := next((each for each in waiting if each.startswith(stem)), None):
                run = WorkflowRun(session, earlier)
            elif len(waiting) >= MAX_WAITING_PROPOSALS:
                cause = f"{len(waiting)} proposals are waiting already."
                raise DroverError(Code.TOO_MANY_PROPOSALS, cause, "A person must approve or deny some first.")
            else:
                self._known.add(workflow_id := stem + uuid4().hex[:6])
                run = await session.start_with_id(workflow_id, runbook.workflow_type, runbook.name, request)
            answer = await wait_with_progress(
                run, run.result(), lambda status: bool(status.to_approve or status.approved)
            )
        if not (isinstance(answer, Status) and answer.to_approve):
            return Proposal(message="A person has approved it already.", workflow_id=run.id, link=run.link, plan=[])
        message = f"Nothing has changed. It waits until a person runs `drover approve {run.id}`, or uses the console."
        return Proposal(
            message=message, workflow_id=run.id, link=run.link, plan=answer.to_approve, approve_by=answer.approve_by
        )

    async def _waiting(self, session: TemporalSession) -> set[str]:
        prefix = session.run_for(_PROPOSAL, "").id
        running = await list_operations(session, closed_too=False, limit=MAX_LISTED)
        ids = self._known | {
            it.workflow_id for it in running if it.awaits_approval and it.workflow_id.startswith(prefix)
        }
        runs = filter(None, await asyncio.gather(*(WorkflowRun(session, each).describe() for each in ids)))
        self._known = {run.id for run in runs if not run.close_time and await run.memo_value(APPROVAL_MEMO, True)}
        return set(self._known)


async def _require_not_recalled(session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> None:
    """A second recall would take the first one over, which its plan does not say."""
    if isinstance(request, RecallRequest):
        [found] = await runbook.build_change({}, by="").find_subjects(
            session, FindRequest(nodes=[request.node]), ProgressListener()
        )
        if found.stage is not Stage.PRODUCTION:
            cause = f"{found.node} is recalled already, in stage {found.stage.display_name}."
            raise DroverError(Code.ALREADY_RECALLED, cause, "Only a person can change or end a recall.")
