"""What `drover groups` says of a group."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime

from pydantic import BaseModel

from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.budgets.rules import BudgetRules
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Term
from drover.model.common.enums import Capacity, Cloud, GroupKind
from drover.model.common.revisions import group_revision
from drover.model.groups.status import Group, GroupPhase
from drover.model.nodes.record import Entry, Operation
from drover.model.views.costs import Bill
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.groups.labels_and_taints import is_outgoing
from drover.plan.views.autoscaling import AutoscalingView, describe_autoscaling
from drover.plan.views.costs import calculate_costs, nodes_with_groups
from drover.plan.views.nodes import NodeView, describe_node

_PASSING_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "gpu-drover.io/", "startup-taint.")


class BudgetView(BaseModel):
    max_disrupted: int
    disrupted: list[str]  # nodes
    queued: list[str]
    max_out_of_service: int
    out_of_service: list[str]
    closed_until: datetime | None  # outside its maintenance windows
    breaker: str  # why it is open


class GroupView(BaseModel):
    group: str
    revision: str  # changes with its manifest; a request that gives it is refused after that
    kind: GroupKind
    state: str
    scaling_to: int | None
    operation: Operation | None  # that is changing its size
    hibernated_at: datetime | None
    wakes_to: int | None  # the size that a hibernated group remembers
    deleted_at: datetime | None
    provider: Cloud | None
    account: str
    region: str
    pool: str
    old_pools: list[str]  # whose nodes are being replaced
    outgoing: list[str]  # those nodes
    accelerator: str
    machine_types: list[str]
    zones: list[str]
    capacity_type: Capacity | None
    size: int
    ready: int
    min_nodes: int
    max_nodes: int | None
    autoscaling: AutoscalingView | None = None
    part_of: str  # the GPU pool for which it was made
    gpus_used: int
    gpus_allocatable: int
    hourly_cost: float | None  # at the prices of the day when it was applied; None unless every node's is known
    cost: Bill
    price_note: str
    node_selector: dict[str, str]
    tolerations: list[dict[str, str]]
    budget: BudgetView
    nodes: list[NodeView]
    history: list[Entry]
    unreadable: str

    @property
    def is_gpu_pool(self) -> bool:
        """Its nodes, and what they cost, are its parts'."""
        return bool(self.autoscaling and self.autoscaling.accelerators)

    @property
    def scheduling_fields(self) -> dict[str, object]:
        """The fields of a pod's spec that put it on the group's nodes."""
        return {"nodeSelector": self.node_selector, **({"tolerations": self.tolerations} if self.tolerations else {})}

    @property
    def state_label(self) -> str:
        return f"scaling to {self.scaling_to}" if self.state == "scaling" else self.state.replace("-", " ")


class GroupsView(BaseModel):
    groups: list[GroupView]
    cost: Bill  # of the whole cluster, whichever groups are listed


def describe_groups(
    fleet: Fleet, defaults: BudgetRules, budgets: Mapping[str, NodeBudgetState], now: datetime, only: str | None = None
) -> GroupsView:
    costs, members = calculate_costs(fleet), defaultdict[str, list[Node]](list)
    for node, groups in nodes_with_groups(fleet):
        members[groups[0].name if groups else ""].append(node)
    views = [
        _describe(fleet, group, members[name], costs.groups[name], defaults, budgets.get(name, NodeBudgetState()), now)
        for group in sorted(fleet.groups, key=lambda group: group.name)
        if only in (None, name := group.name)
    ]
    estates = {each.owner.name: each for each in autoscaling_scopes(fleet, AutoscalingTimes())}
    for view in views:
        view.autoscaling = describe_autoscaling(estates[view.group], now) if view.group in estates else None
    return GroupsView(groups=views, cost=costs.total)


def _describe(
    fleet: Fleet,
    group: Group,
    members: list[Node],
    bill: Bill,
    defaults: BudgetRules,
    slots: NodeBudgetState,
    now: datetime,
) -> GroupView:
    status, pool = group.status, group.status.pool
    views = [describe_node(fleet, node) for node in members]
    resizing = status.sizing.operation if status.sizing else None
    return GroupView(
        group=group.name,
        revision=group_revision(group),
        kind=group.kind,
        state=_state(group, members),
        scaling_to=status.sizing.target if status.sizing else None,
        operation=status.phase_owner or status.rollout_operation or resizing,
        hibernated_at=status.hibernation.since if status.hibernation else None,
        wakes_to=status.hibernation.size if status.hibernation else None,
        deleted_at=status.deletion.deleted_at if status.deletion else None,
        provider=status.provider,
        account=pool.account if pool else "",
        region=pool.region if pool else "",
        pool=pool.name if pool else "",
        old_pools=[each.pool.name for each in status.other_pools],
        outgoing=sorted(node.name for node in members if is_outgoing(group, node)),
        accelerator=describe_accelerator(group),
        machine_types=[each.name for each in pool.machine_types] if pool else [],
        zones=pool.zones if pool else [],
        capacity_type=pool.spec.capacity_type if pool else None,
        size=len(members),
        ready=sum(node.ready for node in members),
        min_nodes=group.spec.min_nodes,
        max_nodes=group.max_nodes,
        part_of=group.spec.part_of,
        gpus_used=sum(view.gpus_used for view in views),
        gpus_allocatable=sum(view.gpus_allocatable for view in views),
        hourly_cost=bill.hourly_cost,
        cost=bill,
        price_note=status.price_note,
        node_selector={} if group.deleted else dict(group.selector),
        tolerations=_tolerations(group, members),
        budget=_budget(group.spec.budget.with_defaults(defaults), members, slots, now),
        nodes=views,
        history=status.history,
        unreadable=group.unreadable,
    )


def _budget(rules: BudgetRules, members: list[Node], slots: NodeBudgetState, now: datetime) -> BudgetView:
    return BudgetView(
        max_disrupted=rules.slot_limit(len(members)),
        disrupted=[ticket.node for ticket in slots.holders],
        queued=[ticket.node for ticket in slots.queue],
        max_out_of_service=rules.out_of_service_limit(len(members)),
        out_of_service=sorted(out_of_service_nodes(members)),
        breaker=slots.breaker.cause if slots.breaker else "",
        closed_until=opens if (opens := rules.opens_at(now)) > now else None,
    )


def _state(group: Group, members: list[Node]) -> str:
    status = group.status
    if group.unreadable:
        return "unreadable"
    if status.phase is not GroupPhase.ACTIVE:
        return status.phase
    if not status.applied and not group.spec.node_selector:
        return "not-applied"
    if status.applied and not status.complete:
        return "creating" if status.sizing else "incomplete"
    if status.replacement:
        return "replacing-nodes" if status.rollout_operation else "partly-replaced"
    if status.pool and status.pool.outdated:
        return "partly-updated"
    if status.sizing:
        return "scaling"
    return "ready" if all(node.ready for node in members) else "degraded"


def describe_accelerator(group: Group) -> str:
    if group.spec.gpu_pool:
        return f"any {' or '.join(group.spec.gpu_pool.accelerators)}"
    if group.status.pool and group.status.pool.gpu:
        return str(group.status.pool.gpu)
    wanted = group.spec.accelerator.gpu if group.spec.accelerator else None
    return f"{wanted.count_per_node} x {wanted.model}" if wanted else ""


def _tolerations(group: Group, members: list[Node]) -> list[dict[str, str]]:
    """For the taints that its new nodes get, and those that all its present nodes have."""
    taints: list[Term] = [taint.model_dump(mode="json") for taint in group.status.taints]
    taints += [taint for node in members[:1] for taint in node.taints if all(taint in it.taints for it in members)]
    lasting = {(each["key"], each.get("value", ""), each["effect"]) for each in taints}
    return [
        {"key": key, **({"operator": "Equal", "value": value} if value else {"operator": "Exists"}), "effect": effect}
        for key, value, effect in sorted(lasting)
        if not key.startswith(_PASSING_TAINTS)
    ]
