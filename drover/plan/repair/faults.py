"""Turns alerts and failed checks into the faults of a recall."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from drover.model.alerts.alert import NAME_LABEL, REMEDY_LABEL, Alert, AlertSource
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.text import shorten
from drover.model.health.agent_api import AgentGpu
from drover.model.health.remedies import REPAIR_REMEDIES
from drover.model.health.results import CheckResult, Remedy, State, remedy_rank
from drover.model.health.xids import GPU_DOWN, XIDS_THAT_END_WORK
from drover.model.nodes.record import Recall
from drover.model.repair.state import MAX_RECALL_FAULTS, Fault
from drover.plan.repair.gpu_pods import bus_address, pods_claiming_gpu, with_gpu_sharers

BOOT_ID_LABEL = "boot_id"  # The alert label that names the boot in which a check failed.
_GPU_LABELS = ("uuid", "gpu_uuid", "pci_bus_id", "gpu")


def xid_of(alert: Alert) -> int | None:
    found = re.fullmatch(r"([0-9]{1,6})(\.0*)?", alert.label("xid", "err_code"))
    return int(found[1]) if found else None


def fault_name(alert: Alert) -> str:
    """Name the fault, so that an Xid has the same name whichever source reports it."""
    xid = xid_of(alert)
    return shorten(alert.name, 60) if xid is None else f"Xid {xid}"


def fault_signature(alert: Alert) -> str:
    gpu = shorten(alert.label(*_GPU_LABELS), 60)
    component = f"GPU {gpu}" if gpu.isdecimal() else gpu
    return f"{fault_name(alert)} on {component}" if gpu else fault_name(alert)


def describe_alert(alert: Alert) -> str:
    return shorten(": ".join(filter(None, [fault_signature(alert), alert.summary])), 200)


def fault_from_alert(alert: Alert, remedy: Remedy, node: Node, *, by_rule: bool = False) -> Fault:
    """Build the fault. An alert's remedy is capped at a reboot: only a check or a rule can ask for a replacement."""
    seen_by_check = alert.source is AlertSource.CHECKS
    if not (seen_by_check or by_rule):
        remedy = min(remedy, Remedy.REBOOT, key=remedy_rank)
    gpu = alert.label(*_GPU_LABELS)
    # Prometheus renames the exporter's own `pod` label where it clashes with the target's.
    prefix = "exported_" if alert.label("exported_pod") else ""
    pod = f"{alert.label(prefix + 'namespace')}/{alert.label(prefix + 'pod')}"
    return Fault(
        signature=fault_signature(alert),
        words=describe_alert(alert),
        remedy=remedy,
        gpu=gpu,
        pods=[pod] if (gpu or xid_of(alert)) and all(pod.split("/")) else [],
        boot_id=node.boot_id,
        seen_by_check=seen_by_check,
        gpu_down=xid_of(alert) in XIDS_THAT_END_WORK or alert.label(GPU_DOWN).lower() == "true",
    )


def alerts_from_checks(node: Node, results: Iterable[CheckResult], began: datetime | None = None) -> list[Alert]:
    """Return an alert for each failed check. Its id stays the same until the node reboots or returns from a recall."""
    alerts = []
    failed = (result for result in results if result.state is State.FAILED)
    for result in sorted(failed, key=lambda result: not result.readings.get("xid")):  # The first names the recall.
        labels = {NAME_LABEL: result.check, REMEDY_LABEL: result.remedy, "gpu_uuid": result.gpu}
        labels[BOOT_ID_LABEL] = node.boot_id
        labels["xid"] = str(result.readings.get("xid") or "")
        labels[GPU_DOWN] = "true" if result.readings.get(GPU_DOWN) else ""
        alert = Alert(
            node=node.name,
            labels={name: str(value) for name, value in labels.items() if value},
            summary=result.summary,
            source=AlertSource.CHECKS,
            starts_at=began,
        )
        alert.id = f"{node.boot_id} {node.record.alerts.returned_at} {fault_signature(alert)} {result.remedy}"
        if labels[GPU_DOWN]:  # A GPU that goes down after a milder fault of the same name needs a new alert.
            alert.id += " down"
        alerts.append(alert)
    return alerts[:MAX_RECALL_FAULTS]


def faults_from_checks(node: Node, results: Iterable[CheckResult]) -> list[Fault]:
    alerts = alerts_from_checks(node, results)
    return [fault_from_alert(alert, Remedy(alert.label(REMEDY_LABEL)), node) for alert in alerts]


def add_fault(recall: Recall, fault: Fault, *, reopen: bool) -> None:
    """Add or merge the fault. Only a check may `reopen` a remediated one, as an exporter can repeat a stale value."""
    known = next((entry for entry in recall.faults if entry.signature == fault.signature), None)
    if known is None:
        recall.faults.append(fault)
    elif reopen:
        known.remedy, known.boot_id, known.treated = fault.remedy, fault.boot_id, False
        known.seen_by_check, known.gpu_down = fault.seen_by_check, fault.gpu_down
    else:
        known.seen_by_check |= fault.seen_by_check
        known.gpu_down |= fault.gpu_down
    if known:
        known.pods = sorted({*known.pods, *fault.pods})[:MAX_RECALL_FAULTS]
    if len(recall.faults) > MAX_RECALL_FAULTS:
        recall.faults.remove(min(recall.faults, key=lambda entry: (not entry.treated, remedy_rank(entry.remedy))))


def open_faults(node: Node, recall: Recall) -> list[Fault]:
    """Return the faults that still need a remediation. Any reboot closes those that do not need a new machine."""
    untreated = (fault for fault in recall.faults if fault.remedy in REPAIR_REMEDIES and not fault.treated)
    return [fault for fault in untreated if fault.remedy is Remedy.REPLACE or fault.boot_id == node.boot_id]


def find_agent_gpu(gpu: str, cards: Iterable[AgentGpu]) -> AgentGpu | None:
    """Find a GPU by its UUID, its index, or its PCI address in any of the forms that alerts use."""
    wanted = gpu.lower()
    bus = bus_address(wanted) if ":" in wanted else None
    return next((card for card in cards if wanted in (card.uuid.lower(), str(card.index)) or bus == card.pci), None)


def shows_every_gpu_up(results: Sequence[CheckResult]) -> bool:
    """Return whether these results contradict an alert that a GPU is down. An unknown result does not."""
    in_doubt = (result.state is State.UNKNOWN or result.readings.get(GPU_DOWN) for result in results)
    return any(result.state is not State.SKIPPED for result in results) and not any(in_doubt)


def pods_on_failed_gpus(fleet: Fleet, node: Node, faults: Iterable[Fault], cards: Sequence[AgentGpu]) -> list[str]:
    """Return the pods on GPUs that are down. The kubelet is trusted over an alert, whose labels may be minutes old."""
    named: set[str] = set()
    pods = [pod for pod in fleet.pods_to_drain(node.name) if pod.uses_gpu and pod.live]
    for fault in faults:
        if not fault.gpu_down:
            continue
        card = find_agent_gpu(fault.gpu, cards)
        # A claim names its device even where the agent is silent, or the kubelet does not list claimed devices.
        found = pods_claiming_gpu(pods, [card.uuid, card.pci] if card else [fault.gpu]).union(card.pods if card else ())
        named |= with_gpu_sharers(fleet.active_pods_on(node.name), found or fault.pods)
    return [pod.key for pod in pods if pod.key in named]
