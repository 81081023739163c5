"""Plans the next step of each group that consolidates: a defragmentation, or the release of underused nodes."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime

from drover.model.autoscaling.status import UnderusedNode
from drover.model.budgets.rules import BudgetRules
from drover.model.cluster.fleet import Fleet
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import AutoscalingScope
from drover.plan.consolidation.defragment import choose_defragmentation
from drover.plan.consolidation.limits import ConsolidationStep, ScopeLimits
from drover.plan.consolidation.releases import ReleaseChooser
from drover.plan.defrag.recent_moves import recently_moved


@dataclass
class ConsolidationPlan:
    steps: list[ConsolidationStep] = field(default_factory=list)
    underused: dict[str, dict[str, UnderusedNode]] = field(default_factory=dict)  # By scope, and then by node.


def plan_consolidation(
    fleet: Fleet, scopes: Sequence[AutoscalingScope], budget: BudgetRules, now: datetime
) -> ConsolidationPlan:
    """Plan for the scopes that consolidate. `budget` is the default node budget, from the settings."""
    plan, consolidating = ConsolidationPlan(), [scope for scope in scopes if scope.owner.spec.consolidates]
    if not consolidating:
        return plan
    moved, purchases = recently_moved(fleet, now.timestamp()), plan_provisioning(fleet, scopes, now.timestamp())
    for scope in consolidating:
        limits = ScopeLimits(scope, scope.owner.spec.budget.with_defaults(budget), moved, now)
        # Room is made in only one scope for each decision, because two could choose the same pods.
        is_first = not any(step.for_pods for step in plan.steps)
        defrag = choose_defragmentation(fleet, scopes, limits, purchases) if is_first else None
        if defrag:
            plan.steps.append(defrag)
        else:
            chooser = ReleaseChooser(fleet, limits)
            plan.steps += filter(None, [chooser.choose()])
            plan.underused[scope.owner.name] = chooser.underused
    return plan
