"""What a runbook reports about itself while it runs."""

from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Stage
from drover.model.defrag.plan import NodePacking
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
    changes: list[str] = []  # the changes that an `apply` is making
    to_approve: list[str] = []  # the plan, while the operation waits for `approve` or `deny`
    packing: list[NodePacking] = []  # the nodes that the defragmentation in `to_approve` would change
    nodes_affected: int = 0  # of which `packing` lists only the first
    plan_id: str = ""  # identifies the plan in `to_approve`
    approve_by: datetime | None = None  # when the wait for approval expires
    approved: bool = False
    reason: str = ""
    stage: Stage | None = None
    since: datetime | None = None  # when the node was recalled
    emptied: DrainResult | None = None  # The result of the recall's drain. The name is stored.
    repairs_itself: bool = False  # Drover is repairing the node automatically
    needs_person: str = ""  # why the automatic repair has stopped
    refused_requests: int = 0
    last_refusal: Blocker | None = None
