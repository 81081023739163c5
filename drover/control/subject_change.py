"""One node's or one group's share of a change, and how it ended."""

from collections.abc import Awaitable
from dataclasses import dataclass
from typing import Any, TypeVar

from drover.control.polling import POLL_SECONDS, StatusListener, wait_with_progress
from drover.control.session import TemporalSession, WorkflowRun
from drover.model.common.errors import DroverError, ExitCode
from drover.model.common.requests import OperationRequest
from drover.model.common.results import NodeResult, Result
from drover.model.common.status import STARTING, Status
from drover.model.groups.results import GroupResult
from drover.model.views.find import FoundNode

Answer = TypeVar("Answer")
RequestT = TypeVar("RequestT", bound=OperationRequest)
_POLLED_AT_FULL_RATE = 5


class ProgressListener:
    """Hears how a change goes. This one shows nothing."""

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
    under_way: bool = False  # the result only says so

    @property
    def exit(self) -> ExitCode:
        if self.error:
            return self.error.code.exit
        return self.result.exit_code if self.result else ExitCode.DONE

    def mark_under_way(self, status: Status | None = None) -> Result:
        self.under_way = True
        doing = "waits for approval" if status and status.to_approve else "is under way"
        message = f"{self.workflow_id} {doing}; `drover ops` shows it."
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
    revision: str = ""  # of the plan that a person confirmed
    _proposes: bool = False

    @property
    def subject(self) -> str:
        return self.outcome.subject

    def bind_request(self, request: RequestT) -> RequestT:
        """The change's request, for this node or group."""
        self._proposes = request.require_approval
        together = (
            {"alongside": self.all_subjects} if len(self.all_subjects) > 1 and hasattr(request, "alongside") else {}
        )
        about = {} if request.subject == self.subject else {request.default_field: self.subject}
        pinned = {"revision": self.revision or request.revision}
        return request.model_copy(update={**about, "dry_run": self.dry_run, **together, **pinned})

    def record_start(self, run: WorkflowRun) -> None:
        self.outcome.workflow_id, self.outcome.link = run.id, run.link
        if not self.dry_run:
            self.progress.started(run)

    async def wait_with_progress(
        self, run: WorkflowRun, work: Awaitable[Answer], until: StatusListener = lambda _: False
    ) -> Answer | Status:
        """Shows the run's progress until the work is done, or `until` likes a status."""

        def listen(status: Status) -> bool:
            if until(status):
                return True
            self.progress.update(self.subject, status)
            return False

        return await wait_with_progress(
            run, work, listen, POLL_SECONDS * max(1, len(self.all_subjects) / _POLLED_AT_FULL_RATE)
        )

    def can_detach(self, status: Status) -> bool:
        """A proposal is not left before its plan is made, as that may refuse it."""
        taken_up = bool(status.to_approve or status.approved) if self._proposes else status.step != STARTING
        return self.no_wait and not self.dry_run and taken_up

    def mark_under_way(self, status: Status | None = None) -> Result:
        return self.outcome.mark_under_way(status)
