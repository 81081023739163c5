"""What each runbook returns, and what it says while it runs."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Stage
from drover.model.drain.plan import Blocker
from drover.model.drain.results import DrainResult

STARTING = "Starting"  # the step until the input has been checked and the node found


class Status(BaseModel):
    """The answer to every runbook's `status` query."""

    summary: str
    node: str = ""
    group: str = ""
    step: str = STARTING
    waiting_for: list[str] = []
    blockers: list[Blocker] = []
    changes: list[str] = []  # that an `apply` is making
    to_approve: list[str] = []  # the plan, while it waits for `approve` or `deny`
    plan_id: str = ""  # of that plan
    approve_by: datetime | None = None  # when it expires
    approved: bool = False
    reason: str = ""
    stage: Stage | None = None
    since: datetime | None = None
    emptied: DrainResult | None = None
    repairs_itself: bool = False
    needs_person: str = ""  # why its automatic repair has stopped
    refused_requests: int = 0
    last_refusal: Blocker | None = None
