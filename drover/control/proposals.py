"""Starts proposals: operations that wait for a person's approval, for a caller who may not act alone."""

import asyncio
from datetime import datetime, timedelta
from typing import Any
from uuid import uuid4

from pydantic import BaseModel

from drover.control.operations import list_running
from drover.control.polling import has_reached_approval, wait_with_progress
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
# List a runbook here only if it writes nothing before its approval. The stage moves of a recall cannot wait for one.
_PROPOSABLE_NAMES = {
    "group": ("apply", "scale", "defrag"),
    "node": ("pause", "resume", "drain", "recall", "reboot", "release", "protect", "unprotect", "check"),
}
PROPOSABLE = [runbook for runbook in RUNBOOKS if runbook.name in _PROPOSABLE_NAMES.get(runbook.subject_kind, ())]
_RESERVED_OPTIONS = ("require_approval", "approve_within", "uid")
_PROPOSAL = "proposal"


class Proposal(BaseModel):
    message: str
    workflow_id: str | None = None  # None for a dry run
    link: str | None = None
    plan: list[str]
    revision: str = ""  # set for a dry run
    approve_by: datetime | None = None


def proposable_options(runbook: RunbookEntry) -> list[str]:
    return [name for name in runbook.options if name not in _RESERVED_OPTIONS]


class Proposer:
    """Starts workflows, each under a new id. It never sends a signal or an update, so it cannot approve anything."""

    def __init__(self, approve_within: timedelta) -> None:
        self._approve_within = approve_within
        self._lock = asyncio.Lock()
        self._known_ids: set[str] = set()  # Temporal's list lags behind a start

    def parse_request(
        self, runbook: RunbookEntry, subject: str | None, options: dict[str, Any], by: str
    ) -> OperationRequest:
        request = runbook.parse_request(options, by=by, subject=subject, among=proposable_options(runbook))
        assert isinstance(request, OperationRequest)
        return request.model_copy(update={"require_approval": True, "approve_within": self._approve_within})

    async def preview(self, session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> Proposal:
        """Return the plan of a dry run, without asking for approval."""
        await _require_not_recalled(session, runbook, request)
        dry_run = request.model_copy(update={"dry_run": True})
        run = await session.start_or_attach(runbook.workflow_type, runbook.name, dry_run)
        result = runbook.result.model_validate(await wait_with_progress(run, run.result()))
        if (refusal := result.refusal()) and not isinstance(request, RecallRequest):
            raise refusal
        message = "This is only the plan. Nothing was proposed."
        return Proposal(message=message, plan=result.approval_lines(), revision=result.revision)

    async def propose(self, session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> Proposal:
        """Start the operation, and return once it waits for approval. A repeated proposal returns the first one."""
        await _require_not_recalled(session, runbook, request)
        # The id differs from a command's, so that a person or an alert can start the same operation meanwhile.
        digest = fingerprint(request.model_dump_json(exclude={"reason"}))[:6]
        id_prefix = session.run_for(_PROPOSAL, f"{runbook.name}-{request.key}-{digest}").id
        async with self._lock:
            waiting = await self._waiting_ids(session)
            if earlier := next((waiting_id for waiting_id in waiting if waiting_id.startswith(id_prefix)), None):
                run = WorkflowRun(session, earlier)
            elif len(waiting) >= MAX_WAITING_PROPOSALS:
                cause = f"{len(waiting)} proposals are waiting already."
                raise DroverError(Code.TOO_MANY_PROPOSALS, cause, "A person must approve or deny some first.")
            else:
                self._known_ids.add(workflow_id := id_prefix + uuid4().hex[:6])
                run = await session.start_with_id(workflow_id, runbook.workflow_type, runbook.name, request)
            answer = await wait_with_progress(run, run.result(), has_reached_approval)
        if not (isinstance(answer, Status) and answer.to_approve):
            return Proposal(message="A person has approved it already.", workflow_id=run.id, link=run.link, plan=[])
        message = f"Nothing has changed. It waits until a person runs `drover approve {run.id}`, or uses the console."
        plan, approve_by = answer.to_approve, answer.approve_by
        return Proposal(message=message, workflow_id=run.id, link=run.link, plan=plan, approve_by=approve_by)

    async def _waiting_ids(self, session: TemporalSession) -> set[str]:
        prefix = session.run_for(_PROPOSAL, "").id
        listed = (view.workflow_id for view in await list_running(session) if view.awaits_approval)
        ids = self._known_ids | {workflow_id for workflow_id in listed if workflow_id.startswith(prefix)}
        runs = filter(None, await asyncio.gather(*(WorkflowRun(session, id).describe() for id in ids)))
        self._known_ids = {run.id for run in runs if not run.close_time and await run.memo_value(APPROVAL_MEMO, True)}
        return set(self._known_ids)


async def _require_not_recalled(session: TemporalSession, runbook: RunbookEntry, request: OperationRequest) -> None:
    """Refuse a second recall, because it would take over the first one and its plan does not say so."""
    if isinstance(request, RecallRequest):
        change = runbook.build_change({}, by="")
        [found] = await change.find_subjects(session, FindRequest(nodes=[request.node]), ProgressListener())
        if found.stage is not Stage.PRODUCTION:
            cause = f"{found.node} is recalled already, in stage {found.stage.display_name}."
            raise DroverError(Code.ALREADY_RECALLED, cause, "Only a person can change or end a recall.")
