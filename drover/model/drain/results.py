"""The result of a drain, which reboot and release also return."""

from drover.model.common.errors import DroverError
from drover.model.common.results import NodeResult
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Move, Plan
from drover.model.jobs.job import Outage


class DrainResult(NodeResult):
    plan: Plan | None = None  # of a dry run
    moved: list[Move] = []  # `destination` is where each pod's replacement runs now
    outages: list[Outage] = []  # one for each workload
    cutovers: list[CutoverResult] = []  # one for each pod that was behind a Service

    def refusal(self) -> DroverError | None:
        return self.plan.to_error() if self.plan and self.plan.blockers else None

    def approval_lines(self) -> list[str]:
        moves = [
            f"{move.pod}: {move.method}" + (f". Cutover: {move.cutover.description}" if move.cutover else "")
            for move in (self.plan.moves if self.plan else ())
        ]
        warnings = [warning.description for warning in self.plan.warnings] if self.plan else []
        return [*super().approval_lines(), *warnings, *moves]

    @classmethod
    def preview(cls, plan: Plan, then: str = "") -> "DrainResult":
        drain = f"{plan.node} can be drained: {pluralise(len(plan.moves), 'pod')} would leave." if plan.drains else ""
        message = plan.to_error().cause if plan.blockers else f"{drain} {then}".strip()
        return cls(node=plan.node, message=message, dry_run=True, plan=plan)
