"""What the group runbooks return."""

from enum import StrEnum

from pydantic import BaseModel

from drover.model.autoscaling.status import Menu
from drover.model.clouds.hardware import MachineType
from drover.model.clouds.pools import PoolSpec
from drover.model.common.enums import Capacity, Cloud, GroupKind
from drover.model.common.errors import Code, DroverError
from drover.model.common.results import Result
from drover.model.common.text import dollars, join_some, pluralise
from drover.model.drain.plan import Blocker, blocked_error
from drover.model.groups.diff import Difference
from drover.model.groups.spec import GroupSpec, Taint


class ApplyAction(StrEnum):
    CREATE = "create"
    FINISH = "finish"  # what an earlier `apply` began
    ADOPT = "adopt"
    SELECT = "select"
    UPDATE = "update"
    REPLACE = "replace"  # its nodes
    UNCHANGED = "unchanged"


class QuotaNeed(BaseModel):
    name: str
    unit: str
    limit: float
    used: float
    per_machine: float
    way_out: str


class Roll(BaseModel):
    """How a group's nodes would be replaced."""

    nodes: int  # those that stay aside
    at_once: int
    new_pool: bool  # otherwise the group has that pool already
    old_pools: list[str]
    adopted_pools: list[str] = []  # those of them that Drover did not create
    kept: list[Blocker] = []  # the first 50


class GroupPlan(BaseModel):
    group: str
    action: ApplyAction
    kind: GroupKind = GroupKind.CUSTOMER
    spec: GroupSpec | None = None  # the manifest to apply, if it does without some of another tool's defaults
    provider: Cloud | None = None
    pool: PoolSpec | None = None
    menu: Menu | None = None  # of a GPU pool
    nodes: int = 0  # that it has once applied
    first_nodes: list[str] = []  # of those that it has now, enough to show an overlap between two plans
    changes: list[Difference] = []
    roll: Roll | None = None
    takes_back: str = ""  # in words, what the group had before its NodeGroup was deleted
    basis: str = ""  # a fingerprint of the group as it was planned on
    node_selector: dict[str, str] = {}
    taints: list[Taint] = []
    quotas: list[QuotaNeed] = []
    price_note: str = ""
    blockers: list[Blocker] = []
    warnings: list[str] = []

    @property
    def creates_pool(self) -> bool:
        return self.action in (ApplyAction.CREATE, ApplyAction.FINISH) and not self.menu

    def refusal(self) -> DroverError:
        """Under its blocker's own code, if it has only one."""
        cause = f"Group {self.group} is refused, for {pluralise(len(self.blockers), 'reason')}."
        return blocked_error(
            self.blockers[0].code if len(self.blockers) == 1 else Code.GROUP_REFUSED, cause, self.blockers
        )

    def describe_cost(self) -> str:
        """A sentence, for a pool that Drover would create."""
        assert self.pool
        capacity = self.pool.spec.capacity_type
        price = self.pool.machine_types[0].price(capacity)
        if price is None:
            return "It is reserved." if capacity.is_reserved else "Its price is unknown."
        least = "from " * (len(self.pool.machine_types) > 1 or capacity is Capacity.SPOT)
        most = f"{dollars(price * self.pool.max_nodes)} at its maximum of {self.pool.max_nodes}"
        totals = f"{dollars(price * self.nodes)} now, {most}"
        return f"A node costs {least}{dollars(price)} an hour: {totals}. {self.price_note}".strip()


class Arrival(StrEnum):
    REQUESTED = "requested"
    BOOTING = "booting"
    JOINED = "joined"
    CHECKING = "checking"
    READY = "ready"
    LEAVING = "leaving"  # another operation is releasing it

    @property
    def label(self) -> str:
        longer = {Arrival.CHECKING: "being checked", Arrival.READY: "GPUs ready", Arrival.LEAVING: "being released"}
        return longer.get(self, self.value)


class MachineView(BaseModel):
    id: str
    node: str = ""
    zone: str = ""
    machine_type: str = ""
    state: Arrival
    why: str = ""  # it has not passed its checks


class GroupResult(Result):
    group: str
    size: int | None = None
    bought: list[MachineView] = []  # the first 200


class ApplyResult(GroupResult):
    action: ApplyAction
    plan: GroupPlan | None = None  # of a dry run
    changes: list[Difference] = []
    released: list[str] = []  # the first 200
    kept: list[Blocker] = []  # the nodes that are not replaced, and why
    ignored: list[str] = []  # the fields of another tool's file that change no node

    def refusal(self) -> DroverError | None:
        return self.plan.refusal() if self.plan and self.plan.blockers else None

    def approval_lines(self) -> list[str]:
        chosen = [f"{each.name}: {each.gpu or 'no GPU'}" for each in self.chosen_machine_types]
        changes = [each.description for each in self.changes]
        return [self.message, *changes, *chosen, *(f"Stays: {each.cause}" for each in self.kept), *self.warnings]

    @property
    def chosen_machine_types(self) -> list[MachineType]:
        """For a pool that would be made."""
        plan = self.plan
        return (
            plan.pool.machine_types
            if plan and plan.pool and (plan.creates_pool or (plan.roll and plan.roll.new_pool))
            else []
        )

    @classmethod
    def preview(cls, plan: GroupPlan) -> "ApplyResult":
        message = plan.refusal().cause if plan.blockers else cls.describe_plan(plan, "would be")
        if plan.takes_back and not plan.blockers:
            message = cls.describe_restore(plan, "would take", message)
        shown = {"changes": plan.changes, "kept": plan.roll.kept if plan.roll else [], "warnings": plan.warnings}
        return cls(group=plan.group, action=plan.action, message=message, dry_run=True, plan=plan, **shown)

    @staticmethod
    def describe_restore(plan: GroupPlan, verb: str, rest: str) -> str:
        rest = "Nothing is changed in the cloud." if plan.action is ApplyAction.ADOPT else rest
        return f"Group {plan.group}, whose NodeGroup was deleted, {verb} back {plan.takes_back}. {rest}"

    @staticmethod
    def describe_plan(plan: GroupPlan, verb: str) -> str:
        nodes, group = pluralise(plan.nodes, "node"), f"Group {plan.group}"
        if plan.creates_pool and plan.pool:
            return f"{group} {verb} created with {nodes} in {plan.pool.location}. {plan.describe_cost()}"
        if plan.action is ApplyAction.CREATE and plan.menu:
            choice = f"It chooses among {pluralise(len(plan.menu.machine_types), 'machine type')} in {plan.menu.region}"
            return f"GPU pool {plan.group} {verb} created. {choice}, and costs nothing while no pod needs it."
        if plan.action is ApplyAction.ADOPT and plan.pool:
            but = " but its autoscaler's bounds" * bool(plan.pool.cloud_autoscaler_bounds)
            return f"{group} {verb} the {nodes} of pool {plan.pool.name}, in which nothing is changed{but}."
        if (roll := plan.roll) and plan.pool:
            pace = f"{pluralise(roll.nodes, 'node')} {verb} replaced, up to {roll.at_once} at a time"
            into = f"{'the new' if roll.new_pool else 'its'} pool {plan.pool.name}"
            pools = [f"{'the adopted ' if name in roll.adopted_pools else ''}pool {name}" for name in roll.old_pools]
            old = f" Once empty, {join_some(pools)} {verb} deleted." if pools else ""
            cost = f" {plan.describe_cost()}" if plan.pool.machine_types else ""
            return f"In group {plan.group}, {pace}, by those of {into}.{old}{cost}"
        if plan.action is ApplyAction.UPDATE:
            changes = join_some(list(map(str, plan.changes)), 5, "; ")
            return f"{group} {verb} updated in place: {changes or 'what an earlier `apply` left undone'}."
        if plan.action is ApplyAction.UNCHANGED:
            return f"{group} is unchanged."
        labels = ",".join(f"{key}={value}" for key, value in plan.node_selector.items())
        return f"{group} {verb} the nodes with {labels}: {plan.nodes} now."


class RequestResult(GroupResult):
    approved_by: str = ""
