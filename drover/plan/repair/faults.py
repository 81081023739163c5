"""Alerts and failed checks, as the faults of a recall."""

import re
from collections.abc import Iterable, Sequence
from datetime import datetime

from drover.model.alerts.alert import NAME, REMEDY, Alert, Source
from drover.model.alerts.rules import REPAIRS
from drover.model.cluster.objects import Node
from drover.model.cluster.snapshot import Fleet
from drover.model.common.text import shorten
from drover.model.health.agent_api import Card
from drover.model.health.results import CheckResult, Remedy, State, rank
from drover.model.health.xids import GPU_DOWN, XIDS_THAT_END_WORK
from drover.model.nodes.record import Recall
from drover.model.repair.state import MOST_FAULTS, Fault
from drover.plan.repair.gpu_pods import bus_address, claiming, with_sharers

BOOT_ID = "boot_id"  # a label: the boot on which a check failed
_GPU_LABELS = ("uuid", "gpu_uuid", "pci_bus_id", "gpu")


def xid_of(alert: Alert) -> int | None:
    found = re.fullmatch(r"([0-9]{1,6})(\.0*)?", alert.label("xid", "err_code"))
    return int(found[1]) if found else None


def trouble_of(alert: Alert) -> str:
    """The same whoever reports it."""
    xid = xid_of(alert)
    return shorten(alert.name, 60) if xid is None else f"Xid {xid}"


def signature_of(alert: Alert) -> str:
    gpu = shorten(alert.label(*_GPU_LABELS), 60)
    return trouble_of(alert) + (f" on {'GPU ' * gpu.isdecimal()}{gpu}" if gpu else "")


def words_of(alert: Alert) -> str:
    return shorten(": ".join(filter(None, [signature_of(alert), alert.summary])), 200)


def fault_of(alert: Alert, remedy: Remedy, node: Node, *, by_rule: bool = False) -> Fault:
    """An alert cannot ask for a new machine by itself. Only a check or a rule in the settings can."""
    seen_by_check = alert.source is Source.CHECKS
    if not (seen_by_check or by_rule):
        remedy = min(remedy, Remedy.REBOOT, key=rank)
    gpu = alert.label(*_GPU_LABELS)
    # Prometheus renames the exporter's own `pod` label where it clashes with the target's.
    prefix = "exported_" if alert.label("exported_pod") else ""
    pod = f"{alert.label(prefix + 'namespace')}/{alert.label(prefix + 'pod')}"
    return Fault(
        signature=signature_of(alert),
        words=words_of(alert),
        remedy=remedy,
        gpu=gpu,
        pods=[pod] if (gpu or xid_of(alert)) and all(pod.split("/")) else [],
        boot_id=node.boot_id,
        seen_by_check=seen_by_check,
        gpu_down=xid_of(alert) in XIDS_THAT_END_WORK or alert.label(GPU_DOWN).lower() == "true",
    )


def alerts_from(node: Node, results: Iterable[CheckResult], began: datetime | None = None) -> list[Alert]:
    """One for each failure. It is the same alert until the node reboots, or returns from a recall."""
    alerts = []
    failed = (each for each in results if each.state is State.FAILED)
    for result in sorted(failed, key=lambda each: not each.readings.get("xid")):  # the first is the recall's reason
        labels = {NAME: result.check, REMEDY: result.remedy, "gpu_uuid": result.gpu, BOOT_ID: node.boot_id}
        labels["xid"] = str(result.readings.get("xid") or "")
        labels[GPU_DOWN] = "true" if result.readings.get(GPU_DOWN) else ""
        alert = Alert(
            node=node.name,
            labels={name: str(value) for name, value in labels.items() if value},
            summary=result.summary,
            source=Source.CHECKS,
            starts_at=began,
        )
        alert.id = f"{node.boot_id} {node.record.alerts.returned_at} {signature_of(alert)} {result.remedy}"
        if labels[GPU_DOWN]:  # A GPU that goes down after a milder fault of the same name is news.
            alert.id += " down"
        alerts.append(alert)
    return alerts[:MOST_FAULTS]


def faults_from(node: Node, results: Iterable[CheckResult]) -> list[Fault]:
    return [fault_of(alert, Remedy(alert.label(REMEDY)), node) for alert in alerts_from(node, results)]


def add_fault(recall: Recall, fault: Fault, *, reopen: bool) -> None:
    """Only a check reopens one that was treated: an exporter may repeat a stale value."""
    known = next((each for each in recall.faults if each.signature == fault.signature), None)
    if known is None:
        recall.faults.append(fault)
    elif reopen:
        known.remedy, known.boot_id, known.treated = fault.remedy, fault.boot_id, False
        known.seen_by_check, known.gpu_down = fault.seen_by_check, fault.gpu_down
    else:
        known.seen_by_check |= fault.seen_by_check
        known.gpu_down |= fault.gpu_down
    if known:
        known.pods = sorted({*known.pods, *fault.pods})[:MOST_FAULTS]
    if len(recall.faults) > MOST_FAULTS:
        recall.faults.remove(min(recall.faults, key=lambda each: (not each.treated, rank(each.remedy))))


def open_faults(node: Node, recall: Recall) -> list[Fault]:
    """A reboot treats what a reboot can, whoever ordered it."""
    return [
        fault
        for fault in recall.faults
        if fault.remedy in REPAIRS
        and not fault.treated
        and (fault.remedy is Remedy.REPLACE or fault.boot_id == node.boot_id)
    ]


def card_of(gpu: str, cards: Iterable[Card]) -> Card | None:
    """By its UUID, its index, or its PCI address in any of the forms that alerts have."""
    wanted = gpu.lower()
    bus = bus_address(wanted) if ":" in wanted else None
    return next((each for each in cards if wanted in (each.uuid.lower(), str(each.index)) or bus == each.pci), None)


def shows_every_gpu_up(results: Sequence[CheckResult]) -> bool:
    """Whether these results contradict an alert that says that a GPU is down. A result that is unknown does not."""
    in_doubt = (result.state is State.UNKNOWN or result.readings.get(GPU_DOWN) for result in results)
    return any(result.state is not State.SKIPPED for result in results) and not any(in_doubt)


def stricken_pods(fleet: Fleet, node: Node, faults: Iterable[Fault], cards: Sequence[Card]) -> list[str]:
    """The pods on GPUs that are down. The kubelet's word goes before the alert's, whose labels may be minutes old."""
    named: set[str] = set()
    pods = [pod for pod in fleet.work_on(node.name) if pod.uses_gpu and pod.live]
    for fault in faults:
        if not fault.gpu_down:
            continue
        card = card_of(fault.gpu, cards)
        # A claim names its device even where the agent is silent, or the kubelet does not list claimed devices.
        found = claiming(pods, [card.uuid, card.pci] if card else [fault.gpu]).union(card.pods if card else ())
        named |= with_sharers(fleet.occupants(node.name), found or fault.pods)
    return [pod.key for pod in pods if pod.key in named]
