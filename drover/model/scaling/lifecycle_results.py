"""What the runbooks return that delete, hibernate and wake groups."""

from datetime import datetime
from enum import StrEnum

from pydantic import BaseModel

from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.drain.plan import Blocker, blocked_error
from drover.model.groups.results import GroupResult
from drover.model.scaling.results import Victim

MAX_BLOCKERS = 100  # that one refusal lists


class Fate(StrEnum):
    MOVES = "moves"
    RESTARTS = "restarts"  # elsewhere, as one job
    SUSPENDED = "suspended"
    STOPS = "stops"  # and its replacement waits for room
    ENDS = "ends"

    @property
    def label(self) -> str:
        longer = {Fate.RESTARTS: "restarts elsewhere", Fate.SUSPENDED: "is suspended", Fate.ENDS: "ends for good"}
        return longer.get(self, self.value)


class Interruption(BaseModel):
    workload: str
    fate: Fate
    pods: int = 0
    gpus: int = 0

    def __str__(self) -> str:
        return f"{self.workload} {self.fate.label}: {pluralise(self.pods, 'pod')}"


class Vacancy(BaseModel):
    """What taking one group to zero comes to. Each list has only the first of many."""

    group: str
    has_pool: bool = False  # though its cloud may not have that yet, or any more
    pools: list[str] = []  # that its cloud has
    size: int = 0
    unfilled: int = 0
    going: int = 0
    release: list[Victim] = []
    spared: list[Blocker] = []  # why nodes stay that are meant to
    blocked: int = 0
    blockers: list[Blocker] = []
    hourly_saving: float | None = 0


class VacatingPlan(BaseModel):
    groups: list[Vacancy] = []
    interrupted: list[Interruption] = []  # the first 100, by GPUs
    suspends: int = 0  # jobs
    window_opens: datetime | None = None  # it waits for that before it begins
    warnings: list[str] = []

    @property
    def release_count(self) -> int:
        return sum(each.going for each in self.groups)

    @property
    def blockers(self) -> list[Blocker]:
        return [blocker for each in self.groups for blocker in each.blockers]

    @property
    def release_summary(self) -> str:
        savings = [each.hourly_saving for each in self.groups]
        saving = (
            ""
            if None in savings or not self.release_count
            else f", for {dollars(sum(filter(None, savings)))} an hour less"
        )
        return f"release {pluralise(self.release_count, 'machine')}{saving}"

    def lines(self) -> list[str]:
        kept = [blocker.cause for each in self.groups for blocker in (*each.spared, *each.blockers)]
        going = [victim.name for each in self.groups for victim in each.release]
        return [*map(str, self.interrupted), *kept, *(f"{name} is released" for name in going)]


class DeletePlan(VacatingPlan):
    forgets: bool = False  # no node and no pool is touched
    done: bool = False  # it has been deleted already


class DeleteResult(GroupResult):
    released: list[str] = []  # the first 200
    removed_pools: list[str] = []
    plan: DeletePlan | None = None  # of a dry run

    def refusal(self) -> DroverError | None:
        if not (self.plan and (found := self.plan.blockers)):
            return None
        protected = all(each.code is Code.RELEASE_PROTECTED for each in found)
        cause = f"Group {self.group} cannot be deleted, for {pluralise(len(found), 'reason')}."
        return blocked_error(Code.RELEASE_PROTECTED if protected else Code.DELETE_BLOCKED, cause, found[:MAX_BLOCKERS])

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.lines() if self.plan else ())]

    @classmethod
    def preview(cls, group: str, plan: DeletePlan) -> "DeleteResult":
        result = cls(group=group, message="", dry_run=True, plan=plan, warnings=plan.warnings)
        pools = [name for each in plan.groups for name in each.pools]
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
        stuck = pluralise(sum(each.blocked for each in self.plan.groups), "node")
        return blocked_error(Code.SCALE_BLOCKED, f"{stuck} cannot be released.", self.plan.blockers[:MAX_BLOCKERS])

    def approval_lines(self) -> list[str]:
        return [*super().approval_lines(), *(self.plan.lines() if self.plan else ())]

    @classmethod
    def preview(cls, plan: VacatingPlan) -> "HibernateResult":
        staying = sum(each.size - each.going for each in plan.groups)
        suspension = f"suspend {pluralise(plan.suspends, 'job')} and " * bool(plan.suspends)
        message = (
            f"Hibernating {join_some([each.group for each in plan.groups])} would {suspension}{plan.release_summary}."
        )
        message += f" {pluralise(staying, 'node')} would stay." * bool(staying)
        return cls(message=message, dry_run=True, plan=plan, warnings=plan.warnings)


class Waker(BaseModel):
    group: str
    size: int  # that it has
    wakes_to: int
    part_of: str = ""
    buys: bool = False  # not without a pool, nor where another autoscaler owns its size
    hourly_cost: float | None = 0  # of the nodes that it lacks


class WakeResult(Result):
    groups: list[Waker] = []
    resumed: list[str] = []  # the first 200 jobs

    def approval_lines(self) -> list[str]:
        sizes = [f"{each.group}: from {each.size} to {each.wakes_to}" for each in self.groups]
        return [*super().approval_lines(), *sizes, *(f"{job} is resumed" for job in self.resumed)]
