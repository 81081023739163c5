"""Describes groups for `drover groups`, the API and the console."""

from collections import defaultdict
from collections.abc import Callable, Mapping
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
from drover.model.views.abilities import AbilitiesView
from drover.model.views.costs import Bill
from drover.plan.autoscaling.scopes import autoscaling_scopes
from drover.plan.budgets.slots import out_of_service_nodes
from drover.plan.groups.abilities import is_in_cluster
from drover.plan.groups.labels_and_taints import is_outgoing
from drover.plan.groups.node_origins import has_gpus
from drover.plan.views.abilities import describe_abilities
from drover.plan.views.autoscaling import AutoscalingView, describe_autoscaling
from drover.plan.views.costs import calculate_costs, nodes_with_groups
from drover.plan.views.fragmentation import Fragmentation, PendingGpuPods, stranded_gpus
from drover.plan.views.nodes import NodeView, describe_node

_TEMPORARY_TAINTS = ("node.kubernetes.io/", "node.cloudprovider.kubernetes.io/", "gpu-drover.io/", "startup-taint.")


class BudgetView(BaseModel):
    max_disrupted: int
    disrupted: list[str]  # nodes
    queued: list[str]
    max_out_of_service: int
    out_of_service: list[str]
    closed_until: datetime | None  # when the next maintenance window opens, if none is open now
    breaker: str  # why the breaker is open; empty if it is closed


class GroupView(BaseModel):
    group: str
    revision: str  # changes with the manifest; a request that names an older revision is refused
    kind: GroupKind
    state: str
    scaling_to: int | None
    operation: Operation | None  # the operation that is changing the group's size
    hibernated_at: datetime | None
    wakes_to: int | None  # the size that a hibernated group remembers
    deleted_at: datetime | None
    provider: Cloud | None
    account: str
    region: str
    pool: str
    old_pools: list[str]  # pools whose nodes are being replaced
    outgoing: list[str]  # the nodes that are being replaced
    accelerator: str
    machine_types: list[str]
    zones: list[str]
    capacity_type: Capacity | None
    size: int
    ready: int
    min_nodes: int
    max_nodes: int | None
    autoscaling: AutoscalingView | None = None
    part_of: str  # for a child group, its GPU pool
    gpus_used: int
    gpus_allocatable: int
    fragmentation: Fragmentation = Fragmentation()  # for a GPU pool, of all its child groups
    hourly_cost: float | None  # at the prices when the group was applied; None if any node's price is unknown
    cost: Bill
    price_note: str
    node_selector: dict[str, str]
    tolerations: list[dict[str, str]]
    abilities: AbilitiesView = AbilitiesView()
    budget: BudgetView
    nodes: list[NodeView]
    history: list[Entry]
    unreadable: str

    @property
    def is_gpu_pool(self) -> bool:
        """Whether this is a GPU pool, whose nodes and costs belong to its child groups."""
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
    cost: Bill  # for the whole cluster, whichever groups are listed
    gpu_nodes_in_no_group: int = 0
    fragmentation: Fragmentation = Fragmentation()  # also for the whole cluster


def describe_groups(
    fleet: Fleet,
    defaults: BudgetRules,
    budgets: Mapping[str, NodeBudgetState],
    now: datetime,
    only: str | None = None,
    has_agent: Callable[[str], bool] = lambda _: False,
) -> GroupsView:
    costs, members = calculate_costs(fleet), defaultdict[str, list[Node]](list)
    for node, groups in nodes_with_groups(fleet):
        members[groups[0].name if groups else ""].append(node)
    views = [
        _describe(fleet, group, members[name], costs.groups[name], defaults, budgets.get(name, NodeBudgetState()), now)
        for group in sorted(fleet.groups, key=lambda group: group.name)
        if only in (None, name := group.name)
    ]
    scopes = {scope.owner.name: scope for scope in autoscaling_scopes(fleet, AutoscalingTimes())}
    pending = PendingGpuPods(fleet)
    for view in views:
        children = [group.name for group in fleet.groups if group.spec.part_of == view.group]
        view.fragmentation = pending.in_group([node for name in (view.group, *children) for node in members[name]])
        view.autoscaling = describe_autoscaling(scopes[view.group], now) if view.group in scopes else None
        if (group := fleet.groups.get(view.group)) and not group.deleted:
            nodes, agent = members[view.group], has_agent(view.group)
            other = group.status.pool.other_autoscaler if group.status.pool else None
            view.abilities = describe_abilities(
                group.spec, view.pool, view.provider, nodes, has_agent=agent, other=other
            )
    whole = pending.in_cluster(stranded_gpus(fleet, node) for node in fleet.nodes)
    ungrouped = sum(map(has_gpus, members[""]))
    return GroupsView(groups=views, cost=costs.total, gpu_nodes_in_no_group=ungrouped, fragmentation=whole)


def fragmented_groups(fleet: Fleet) -> list[str]:
    """Return the groups in which a defragmentation may help, those with the most stranded GPUs first."""
    pending, members = PendingGpuPods(fleet), defaultdict[str, list[Node]](list)
    for node, groups in nodes_with_groups(fleet):
        if groups and groups[0].kind is GroupKind.CUSTOMER:
            members[groups[0].name].append(node)
    seen = {name: pending.in_group(nodes) for name, nodes in members.items()}
    helped = (name for name in seen if seen[name].defrag_may_help)
    return sorted(helped, key=lambda name: (-(seen[name].stranded_gpus or 0), name))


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
        old_pools=[old.pool.name for old in status.other_pools],
        outgoing=sorted(node.name for node in members if is_outgoing(group, node)),
        accelerator=describe_accelerator(group),
        machine_types=[machine.name for machine in pool.machine_types] if pool else [],
        zones=pool.zones if pool else [],
        capacity_type=pool.spec.capacity_type if pool and not is_in_cluster(pool.name) else None,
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
    """Return tolerations for the taints that the group's new nodes get, or that all its current nodes have."""
    taints: list[Term] = [taint.model_dump(mode="json") for taint in group.status.taints]
    if members:
        taints += [taint for taint in members[0].taints if all(taint in node.taints for node in members)]
    lasting = {(taint["key"], taint.get("value", ""), taint["effect"]) for taint in taints}
    return [
        {"key": key, **({"operator": "Equal", "value": value} if value else {"operator": "Exists"}), "effect": effect}
        for key, value, effect in sorted(lasting)
        if not key.startswith(_TEMPORARY_TAINTS)
    ]
