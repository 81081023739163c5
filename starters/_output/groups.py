"""Prints groups, and the results of the runbooks that change them."""

import yaml
from rich.console import Console

from drover.control.node_list import sort_naturally
from drover.model.common.results import Result
from drover.model.common.text import join_some, percent, pluralise
from drover.model.defrag.results import DefragResult
from drover.model.groups.results import ApplyResult, GroupResult
from drover.model.scaling.results import ScaleResult
from drover.plan.budgets.circuit_breaker import reset_command
from drover.plan.views.groups import BudgetView, GroupsView, GroupView
from starters._output.catalog import show_machine_types
from starters._output.costs import format_bill, format_hourly_cost, show_cost_breakdown
from starters._output.defrag import show_defrag_result
from starters._output.group_lifecycle import show_lifecycle_result
from starters._output.nodes import defrag_hint, describe_pending, describe_stranded, show_fleet, show_fragmentation
from starters._output.terminal import age, print_line, show_refusal, show_table, show_warnings

_MACHINES_SHOWN = 30
_ENTRIES_SHOWN = 5


def show_groups(all_groups: GroupsView) -> None:
    views = all_groups.groups
    rows = [
        (
            view.group,
            view.kind,
            _state(view),
            _size(view),
            "" if view.is_gpu_pool else f"{view.gpus_used}/{view.gpus_allocatable}",
            _figure(view.fragmentation.stranded_gpus),
            _figure(view.fragmentation.pending_pods),
            view.accelerator,
            "" if view.is_gpu_pool else format_hourly_cost(view.cost),
            percent(view.cost.idle_share),
            ",".join(f"{key}={value}" for key, value in view.node_selector.items()),
        )
        for view in views
    ]
    about_gpus = "GPUS", "STRANDED", "PENDING", "A NODE HAS"
    show_table(("GROUP", "KIND", "STATE", "NODES", *about_gpus, "AN HOUR", "IDLE", "SELECTOR"), rows)
    show_fragmentation(all_groups.fragmentation)
    show_cost_breakdown(all_groups.cost)
    if all_groups.cost.known_hourly_cost:
        print_line()
        print_line(f"Total per hour: {format_bill(all_groups.cost)}.")
    if ungrouped := all_groups.gpu_nodes_in_no_group:
        print_line(f"In no group: {pluralise(ungrouped, 'GPU node')}. `drover discover` prints manifests for them.")
    notes = dict.fromkeys(view.price_note for view in views if view.price_note)
    print_line(" ".join(["`drover groups GROUP` shows its workloads by node, and its tolerations.", *notes]), "dim")


def show_group(view: GroupView) -> None:
    print_line(view.group, "bold")
    if view.deleted_at:
        print_line(f"  It was deleted {age(view.deleted_at)} ago.")
    else:
        _show_facts(view)
    if view.nodes:
        print_line()
        show_fleet(sort_naturally(view.nodes))
    show_cost_breakdown(view.cost)
    if view.history:
        print_line()
        rows = [(age(entry.at), entry.action, entry.by, entry.detail) for entry in view.history[-_ENTRIES_SHOWN:]]
        show_table(("AGO", "WHAT", "BY", "DETAIL"), rows)


def _show_facts(view: GroupView) -> None:
    where, figures = ", ".join(view.zones) or view.region, view.fragmentation
    outgoing = f"{join_some(view.old_pools)}, with {join_some(view.outgoing) or 'no node'}"
    facts = {
        "Kind": view.kind,
        "State": f"{view.state_label} ({view.operation})" if view.operation else view.state_label,
        "Wakes to": "" if view.wakes_to is None else pluralise(view.wakes_to, "node"),
        "Damaged": view.unreadable,
        "Nodes": _size(view) if view.is_gpu_pool else f"{_size(view)}; {view.ready} Ready",
        "GPUs": "" if view.is_gpu_pool else f"{view.gpus_used} of {view.gpus_allocatable} in use",
        "Stranded": describe_stranded(figures),
        "Pending": "\n".join([describe_pending(figures), defrag_hint(view.group) * figures.defrag_may_help]),
        "Scaled": "\n".join(view.autoscaling.lines()) if view.autoscaling else "",
        "Children": ", ".join(view.autoscaling.parts) if view.autoscaling else "",
        "Part of": view.part_of,
        "Hardware": "; ".join(filter(None, [view.accelerator, ", ".join(view.machine_types), view.capacity_type])),
        "Pool": f"{view.pool}, in account {view.account} ({view.provider}: {where})" if view.account else view.pool,
        "Outgoing": outgoing if view.old_pools else "",
        "Budget": _budget(view.budget),
        "Breaker": view.budget.breaker and f"open. {view.budget.breaker} `{reset_command(view.group)}` closes it.",
        "An hour": "" if view.is_gpu_pool else f"{format_bill(view.cost)}.  {view.price_note}".strip(),
    }
    for name, value in facts.items():
        for number, line in enumerate(value.splitlines()):
            print_line(f"  {'' if number else name + ':':<10}{line}")
    if view.abilities.lines:
        print_line()
        print_line("What Drover can do here:", "bold")
        for line in view.abilities.lines:
            print_line(f"  {line}")
    print_line()
    print_line("To schedule a workload on this group:", "bold")
    for line in yaml.safe_dump(view.scheduling_fields, sort_keys=False).splitlines():
        print_line(f"  {line}")


def show_group_result(result: Result, console: Console) -> None:
    if isinstance(result, ApplyResult) and result.changes:
        changes = [(change.field, change.before, change.after, change.way.label) for change in result.changes]
        show_table(("FIELD", "FROM", "TO", "HOW"), changes, console)
    if isinstance(result, ApplyResult) and result.chosen_machine_types:
        show_machine_types(result.chosen_machine_types, console)
    elif isinstance(result, ScaleResult) and result.plan and result.plan.release:
        rows = [(going.machine, going.node.name if going.node else "", going.why) for going in result.plan.release]
        show_table(("TO RELEASE", "NODE", "WHY CHOSEN"), rows, console)
    elif isinstance(result, DefragResult):
        show_defrag_result(result, console)
    elif isinstance(result, GroupResult) and 0 < len(result.bought) <= _MACHINES_SHOWN:
        bought = [(machine.id, machine.node, machine.machine_type, machine.zone) for machine in result.bought]
        show_table(("BOUGHT", "NODE", "MACHINE TYPE", "ZONE"), bought, console)
    else:
        show_lifecycle_result(result, console)
    staying = result.kept if isinstance(result, ApplyResult) else []
    show_warnings([*result.warnings, *(f"Not replaced: {node.cause} {node.way_out}" for node in staying)], console)
    for blocker in refusal.details.get("blockers", []) if (refusal := result.refusal()) else ():
        show_refusal(blocker, console=console)


def _figure(count: int | None) -> str:
    return "" if count is None else str(count)


def _state(view: GroupView) -> str:
    notes = ["autoscaled" if view.autoscaling else "", "breaker open" if view.budget.breaker else ""]
    return ", ".join(filter(None, [view.state_label, *notes]))


def _budget(budget: BudgetView) -> str:
    parts = [f"{len(budget.disrupted)} of {budget.max_disrupted} disrupted"]
    parts += [f"{len(budget.queued)} queued"] if budget.queued else []
    parts += [f"{len(budget.out_of_service)} of {budget.max_out_of_service} out of service"]
    parts += [f"the next window opens {budget.closed_until:%a %H:%M} UTC"] if budget.closed_until else []
    return ", ".join(parts)


def _size(view: GroupView) -> str:
    if view.deleted_at:
        return "0"
    if view.autoscaling and view.is_gpu_pool:
        return f"{view.autoscaling.nodes} in {pluralise(len(view.autoscaling.parts), 'child group')}"
    return str(view.size) if view.max_nodes is None else f"{view.size} ({view.min_nodes}-{view.max_nodes})"
