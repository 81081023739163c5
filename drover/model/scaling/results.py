"""The scale runbook's plan and result."""

from pydantic import BaseModel

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import dollars, pluralise
from drover.model.drain.plan import Blocker, blocked_error
from drover.model.groups.results import GroupResult
from drover.model.nodes.record import NodeRef


class Victim(BaseModel):
    """A scale-down candidate: a machine that is chosen for release."""

    machine: str
    node: NodeRef | None = None
    zone: str = ""
    why: str

    @property
    def name(self) -> str:
        return self.node.name if self.node else self.machine


class ScalePlan(BaseModel):
    group: str
    size: int  # the group's machines, except those that another operation is releasing
    count: int
    unfilled: int = 0  # machines that were requested and do not exist yet
    release: list[Victim] = []  # the first 100
    kept: list[Blocker] = []  # why the group cannot get down to `count`
    price: float | None = None  # of one node for an hour
    price_note: str = ""
    warnings: list[str] = []

    @property
    def cannot_reach_count(self) -> bool:
        return self.size > self.count and (bool(self.kept) or not self.release)

    @property
    def would_strand_worker(self) -> bool:
        """Return whether the scale-down would leave Drover's own worker with nowhere to run."""
        return any(blocker.code is Code.WORKER_STRANDED for blocker in self.kept)

    def refusal(self, what: str = "") -> DroverError:
        what = what or f"cannot get below {self.size - len(self.release)} nodes."
        return blocked_error(Code.SCALE_BLOCKED, f"Group {self.group} {what}", self.kept)


class ScaleResult(GroupResult):
    released: list[str] = []  # the first 200
    plan: ScalePlan | None = None  # of a dry run

    def refusal(self) -> DroverError | None:
        return self.plan.refusal() if self.plan and self.plan.cannot_reach_count else None

    def approval_lines(self) -> list[str]:
        candidates = self.plan.release if self.plan else []
        return [*super().approval_lines(), *(f"{candidate.name}: {candidate.why}" for candidate in candidates)]

    @classmethod
    def preview(cls, plan: ScalePlan) -> "ScaleResult":
        change = abs(plan.count - plan.size)
        if plan.cannot_reach_count:
            message = plan.refusal().cause
        elif change:
            verb, direction = ("buy", "more") if plan.count > plan.size else ("release", "less")
            cost = "" if plan.price is None else f", for {dollars(plan.price * change)} an hour {direction}"
            message = f"Group {plan.group} would go from {plan.size} to {plan.count}: it would {verb} {change}{cost}."
            message = f"{message} {plan.price_note if cost else ''}".strip()
        else:
            message = f"Group {plan.group} has {pluralise(plan.size, 'node')} already."
        return cls(group=plan.group, size=plan.size, message=message, dry_run=True, plan=plan, warnings=plan.warnings)
