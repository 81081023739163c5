"""What each runbook returns, and what it says while it runs."""

from drover.model.common.errors import DroverError
from drover.model.common.results import NodeResult
from drover.model.common.text import count
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Move, Plan
from drover.model.jobs.job import Outage


class DrainResult(NodeResult):
    plan: Plan | None = None  # of a dry run
    moved: list[Move] = []  # `destination` is where its work runs now
    outages: list[Outage] = []  # one for each workload
    cutovers: list[CutoverResult] = []  # one for each pod that was behind a Service

    def refusal(self) -> DroverError | None:
        return self.plan.refusal() if self.plan and self.plan.blockers else None

    def lines(self) -> list[str]:
        moves = [
            f"{move.pod}: {move.method}" + (f". Cutover: {move.cutover.description}" if move.cutover else "")
            for move in (self.plan.moves if self.plan else ())
        ]
        cautions = [each.words for each in self.plan.warnings] if self.plan else []
        return [*super().lines(), *cautions, *moves]

    @classmethod
    def preview(cls, plan: Plan, then: str = "") -> "DrainResult":
        drain = f"{plan.node} can be drained: {count(len(plan.moves), 'pod')} would leave." * plan.drains
        message = plan.refusal().cause if plan.blockers else f"{drain} {then}".strip()
        return cls(node=plan.node, message=message, dry_run=True, plan=plan)
