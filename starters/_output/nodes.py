"""Prints the output of `drover nodes`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from drover.model.common.temporal_names import REBOOT_NODE, RELEASE_NODE
from drover.model.common.text import join_some, pluralise
from drover.model.nodes.record import Hold
from drover.plan.repair.stages import describe_stage_moves
from drover.plan.views.fragmentation import Fragmentation
from drover.plan.views.nodes import NodeView
from drover.settings import load_settings
from starters._output.health import show_check_results
from starters._output.terminal import age, print_line, show_table

if TYPE_CHECKING:
    from drover.control.cluster_reader import NodeDetail

_CLAIM_LABELS = {REBOOT_NODE: "rebooting", RELEASE_NODE: "releasing"}


def show_fleet(views: Sequence[NodeView]) -> None:
    show_table(("NODE", "READY", "HEALTH", "STAGE", "HOLDS", "GPUS", "WORKLOADS", "REASON"), map(_row, views))


def show_fragmentation(figures: Fragmentation) -> None:
    """Print the figures, unless they are both known to be 0."""
    if (figures.pending_pods, figures.stranded_gpus) != (0, 0):
        print_line()
        print_line(f"Pending GPU pods: {describe_pending(figures)}. Stranded GPUs: {describe_stranded(figures)}.")
    if figures.defrag_may_help:
        print_line(defrag_hint())


def describe_pending(figures: Fragmentation) -> str:
    if figures.pending_pods is None:
        return "unknown"
    return f"{figures.pending_pods}" + (f", for {pluralise(gpus, 'GPU')}" if (gpus := figures.pending_gpus) else "")


def describe_stranded(figures: Fragmentation) -> str:
    if figures.stranded_gpus is None:
        return "unknown, because the devices that pods claim cannot be read"
    return f"{figures.stranded_gpus} (free, but on partly used nodes)" if figures.stranded_gpus else "0"


def defrag_hint(group: str = "") -> str:
    return f"`drover defrag {group}{' ' if group else ''}--dry-run` shows whether moving pods would make room."


def _row(view: NodeView) -> tuple[str, ...]:
    ready = "yes" if view.ready else "no"
    return view.node, ready, view.health or "", _stage(view), _holds(view), _gpus(view), _workloads(view), view.reason


def show_node(view: "NodeDetail") -> None:
    print_line(view.node, "bold")
    stage = f"{view.stage.display_name}, for {age(view.stage_since)}" if view.stage_since else _stage(view)
    gpus = f"{_gpus(view)} (idle)" if view.idle else _gpus(view)
    gpus += f" ({view.gpus_stranded} stranded)" if view.gpus_stranded else ""
    facts = [("Ready", "yes" if view.ready else "no"), ("Stage", stage), ("GPUs", gpus)]
    facts += [("Health", "; ".join([view.health, *view.unhealthy]))] if view.health else []
    facts += [("Fault", fault) for fault in view.faults]
    facts += [("Repair", "automatic")] if view.repairs_itself else []
    facts += [("Repair", f"needs a person. {view.needs_person}")] if view.needs_person else []
    facts += [("Group", view.group)] if view.group else []
    facts += [("Hold", _hold(hold)) for hold in view.holds]
    facts += [("Cordon", "set by someone else")] if view.cordoned_by_another else []
    facts += [("Release", "protected")] if view.protected else []
    facts += [("Claim", str(view.claim))] if view.claim else []
    facts += [("Damaged", f"annotation {view.unreadable}")] if view.unreadable else []
    for name, value in facts:
        print_line(f"  {name + ':':<10}{value}")
    if view.repairs_itself:
        print_line(f"  To take over the repair by hand, run `drover recall {view.node}`.")
    elif view.recalled_since:
        print_line(f"  {describe_stage_moves(view.node, view.stage)}")
    if view.workloads:
        print_line()
        rows = []
        for workload in view.workloads:
            used = workload.gpu_fraction or workload.gpus or ("unrequested" if workload.uses_gpu else 0)
            rows.append((workload.name, str(used), join_some(workload.pods)))
        show_table(("WORKLOAD", "GPUS", "PODS"), rows)
    print_line()
    show_check_results(view.checks, stale_after=load_settings().health.stale_after)
    if view.checks_note:
        print_line(view.checks_note, "dim")


def _stage(view: NodeView) -> str:
    if view.unreadable:
        return "unreadable"
    how = (", automatic" if view.repairs_itself else "") + (", needs a person" if view.needs_person else "")
    return f"{view.stage} ({age(view.recalled_since)}{how})" if view.recalled_since else view.stage


def _holds(view: NodeView) -> str:
    names = [hold.kind.value for hold in view.holds if not hold.provisional]
    names += [_CLAIM_LABELS.get(view.claim.type, "draining")] if view.claim else []
    names += ["cordoned by someone else"] if view.cordoned_by_another else []
    return ", ".join([*names, "protected"] if view.protected else names)


def _hold(hold: Hold) -> str:
    by, reason = f" by {hold.by}" if hold.by else "", f": {hold.reason}" if hold.reason else ""
    reason += f". The cloud takes it at {hold.deadline:%F %T} UTC" if hold.deadline else ""
    return f"{hold.kind}, {age(hold.since)} ago{by} ({hold.operation.workflow_id}){reason}"


def _gpus(view: NodeView) -> str:
    unrequested = any(work.uses_gpu and not work.gpus and not work.stays for work in view.workloads)
    return f"{view.gpus_used}/{view.gpus_allocatable}{' + unrequested use' if unrequested else ''}"


def _workloads(view: NodeView) -> str:
    movable = [workload for workload in view.workloads if not workload.stays]
    names = ["(placeholder)" if workload.placeholder else workload.name.rpartition(" ")[2] for workload in movable]
    return join_some(list(dict.fromkeys(names)), most=3)
