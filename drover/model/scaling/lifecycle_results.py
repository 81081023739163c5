"""The plans and results of the runbooks that delete, hibernate and wake groups."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.drain.plan import Blocker, blocked_error
from drover.model.groups.results import GroupResult
from drover.model.scaling.results import Victim

MAX_BLOCKERS = 100  # how many one refusal lists


class Fate(StrEnum):
    """What happens to a workload when its nodes are released."""

    MOVES = "moves"
    RESTARTS = "restarts"  # elsewhere, as one job
    SUSPENDED = "suspended"
    STOPS = "stops"  # and its replacement pod stays Pending until there is capacity
    ENDS = "ends"

    @property
    def label(self) -> str:
        longer = {Fate.RESTARTS: "restarts elsewhere", Fate.SUSPENDED: "is suspended", Fate.ENDS: "ends for good"}
        return longer.get(self, self.value)


class Interruption(BaseModel):
    workload: str
    fate: Fate  # What happens to the workload. The name is stored.
    pods: int = 0
    gpus: int = 0

    def __str__(self) -> str:
        return f"{self.workload} {self.fate.label}: {pluralise(self.pods, 'pod')}"


class Vacancy(BaseModel):
    """The plan for scaling one group to zero. Its lists are cut short, and its counts are complete."""

    group: str
    has_pool: bool = False  # by Drover's record, although the cloud may not have the pool yet, or any more
    pools: list[str] = []  # the pools that the cloud has
    size: int = 0
    unfilled: int = 0
    going: int = 0  # how many machines will be released
    release: list[Victim] = []
    spared: list[Blocker] = []  # why nodes are kept on purpose
    blocked: int = 0  # how many machines should be released, and cannot be
    blockers: list[Blocker] = []
    hourly_saving: float | None = 0


class VacatingPlan(BaseModel):
    groups: list[Vacancy] = []
    interrupted: list[Interruption] = []  # the first 100, by GPUs
    suspends: int = 0  # how many jobs will be suspended
    window_opens: datetime | None = None  # when the maintenance window opens, if the operation must wait for it
    warnings: list[str] = []

    @property
    def release_count(self) -> int:
        return sum(group.going for group in self.groups)

    @property
    def blocked_count(self) -> int:
        return sum(group.blocked for group in self.groups)

    @property
    def blockers(self) -> list[Blocker]:
        return [blocker for group in self.groups for blocker in group.blockers]

    @property
    def release_summary(self) -> str:
        savings, release = [group.hourly_saving for group in self.groups], pluralise(self.release_count, "machine")
        if None in savings or not self.release_count:
            return f"release {release}"
        return f"release {release}, for {dollars(sum(filter(None, savings)))} an hour less"

    def lines(self) -> list[str]:
        kept = [blocker.cause for group in self.groups for blocker in (*group.spared, *group.blockers)]
        released = [f"{candidate.name} is released" for group in self.groups for candidate in group.release]
        return [*map(str, self.interrupted), *kept, *released]


class DeletePlan(VacatingPlan):
    forgets: bool = False  # no node and no pool is touched
    done: bool = False  # the group has been deleted already


class DeleteResult(GroupResult):
    released: list[str] = []  # the first 200
    removed_pools: list[str] = []
    plan: DeletePlan | None = None  # of a dry run

    def refusal(self) -> DroverError | None:
        if not (self.plan and (found := self.plan.blockers)):
            return None
        protected = all(blocker.code is Code.RELEASE_PROTECTED for blocker in found)
        cause = f"Group {self.group} cannot be deleted, for {pluralise(len(found), 'reason')}."
        return blocked_error(Code.RELEASE_PROTECTED if protected else Code.DELETE_BLOCKED, cause, found[:MAX_BLOCKERS])

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.lines() if self.plan else ())]

    @classmethod
    def preview(cls, group: str, plan: DeletePlan) -> "DeleteResult":
        result = cls(group=group, message="", dry_run=True, plan=plan, warnings=plan.warnings)
        pools = [name for group_plan in plan.groups for name in group_plan.pools]
        if refusal := result.refusal():
            result.message = refusal.cause
        elif plan.done:
            result.message = f"Group {group} has been deleted already."
        elif plan.forgets:
            result.message = f"Group {group} would be forgotten. No node and no machine would be touched."
        else:
            removal = f", and remove pool {join_some(pools)} from its cloud" if pools else ""
            result.message = f"Group {group} would be deleted, for good: Drover would {plan.release_summary}{removal}."
        return result


class Sleeper(BaseModel):
    """A hibernated group."""

    group: str
    size: int
    wakes_to: int
    released: list[str] = []  # the first 200
    kept: list[Blocker] = []  # why its nodes stay


class HibernateResult(Result):
    groups: list[Sleeper] = []
    suspended: list[str] = []  # the first 200 jobs
    plan: VacatingPlan | None = None  # of a dry run

    def refusal(self) -> DroverError | None:
        if not (self.plan and self.plan.blockers):
            return None
        blocked = pluralise(self.plan.blocked_count, "node")
        return blocked_error(Code.SCALE_BLOCKED, f"{blocked} cannot be released.", self.plan.blockers[:MAX_BLOCKERS])

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.lines() if self.plan else ())]

    @classmethod
    def preview(cls, plan: VacatingPlan) -> "HibernateResult":
        names = join_some([group.group for group in plan.groups])
        suspension = f"suspend {pluralise(plan.suspends, 'job')} and " if plan.suspends else ""
        message = f"Hibernating {names} would {suspension}{plan.release_summary}."
        if staying := sum(group.size - group.going for group in plan.groups):
            message += f" {pluralise(staying, 'node')} would stay."
        return cls(message=message, dry_run=True, plan=plan, warnings=plan.warnings)


class Waker(BaseModel):
    """The plan for waking one group, and afterwards its outcome."""

    group: str
    size: int  # its current size
    wakes_to: int
    part_of: str = ""
    buys: bool = False  # false if the group has no pool, or if another autoscaler owns its size
    hourly_cost: float | None = 0  # of the nodes that the group lacks


class WakeResult(Result):
    groups: list[Waker] = []
    resumed: list[str] = []  # the first 200 jobs

    def approval_lines(self) -> list[str]:
        sizes = [f"{plan.group}: from {plan.size} to {plan.wakes_to}" for plan in self.groups]
        return [*super().approval_lines(), *sizes, *(f"{job} is resumed" for job in self.resumed)]
