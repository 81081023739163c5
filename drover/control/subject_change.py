"""The part of a change that concerns one node or group, and its outcome."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, TypeVar

from drover.control.polling import POLL_SECONDS, StatusListener, has_reached_approval, wait_with_progress
from drover.control.session import TemporalSession, WorkflowRun
from drover.model.common.errors import DroverError, ExitCode
from drover.model.common.requests import OperationRequest
from drover.model.common.results import NodeResult, Result
from drover.model.common.status import STARTING, Status
from drover.model.groups.requests import CapacityRequest
from drover.model.groups.results import GroupResult
from drover.model.views.find import FoundNode

Answer = TypeVar("Answer")
RequestT = TypeVar("RequestT", bound=OperationRequest)
_POLLED_AT_FULL_RATE = 5


class ProgressListener:
    """Receives the progress of a change. This base class ignores it."""

    def started(self, run: WorkflowRun) -> None: ...

    def update(self, subject: str, status: Status) -> None: ...

    def finish(self, subject: str) -> None: ...


@dataclass
class ChangeOutcome:
    subject: str
    subject_kind: str = "node"
    workflow_id: str | None = None
    link: str | None = None
    result: Result | None = None
    error: DroverError | None = None
    under_way: bool = False  # the operation is still running, and `result` only says that

    @property
    def exit(self) -> ExitCode:
        if self.error:
            return self.error.code.exit
        return self.result.exit_code if self.result else ExitCode.DONE

    def mark_under_way(self, status: Status | None = None) -> Result:
        self.under_way = True
        state = "waits for approval" if status and status.to_approve else "is under way"
        message = f"{self.workflow_id} {state}; `drover ops` shows it."
        if self.subject_kind == "group":
            return GroupResult(group=self.subject, message=message)
        return NodeResult(node=self.subject, message=message)

    def to_json(self) -> dict[str, Any]:
        return {
            self.subject_kind: self.subject,
            "workflow_id": self.workflow_id,
            "link": self.link,
            "result": self.result and self.result.model_dump(mode="json"),
            "error": self.error and self.error.to_json(),
        }


@dataclass
class SubjectChange:
    session: TemporalSession
    found: FoundNode
    all_subjects: list[str]
    outcome: ChangeOutcome
    progress: ProgressListener
    dry_run: bool
    no_wait: bool
    revision: str = ""  # the revision in the plan that a person confirmed
    _needs_approval: bool = False

    @property
    def subject(self) -> str:
        return self.outcome.subject

    def bind_request(self, request: RequestT) -> RequestT:
        """Return a copy of the change's request for this node or group, and remember whether it needs approval."""
        self._needs_approval = request.require_approval or isinstance(request, CapacityRequest)
        fields: dict[str, object] = {"dry_run": self.dry_run, "revision": self.revision or request.revision}
        if request.subject != self.subject:
            fields[request.default_field] = self.subject
        if len(self.all_subjects) > 1 and hasattr(request, "alongside"):
            fields["alongside"] = self.all_subjects
        return request.model_copy(update=fields)

    def record_start(self, run: WorkflowRun) -> None:
        self.outcome.workflow_id, self.outcome.link = run.id, run.link
        if not self.dry_run:
            self.progress.started(run)

    async def wait_with_progress(
        self, run: WorkflowRun, work: Awaitable[Answer], until: StatusListener = lambda _: False
    ) -> Answer | Status:
        """Show the run's progress until the work is done, or until `until` returns True for a status."""

        def listen(status: Status) -> bool:
            if until(status):
                return True
            self.progress.update(self.subject, status)
            return False

        poll_seconds = POLL_SECONDS * max(1, len(self.all_subjects) / _POLLED_AT_FULL_RATE)
        return await wait_with_progress(run, work, listen, poll_seconds)

    def can_detach(self, status: Status) -> bool:
        """Return whether `--no-wait` may return now. An approval's plan is awaited, because it may be refused."""
        has_begun = has_reached_approval(status) if self._needs_approval else status.step != STARTING
        return self.no_wait and not self.dry_run and has_begun
