"""Decides whether Drover may act on a node automatically. Each function returns a reason, or an empty string."""

from datetime import datetime

from drover.model.alerts.rules import AutomationRules
from drover.model.cluster.objects import Node
from drover.model.common.marks import AUTOMATION, DRIVER_UPGRADE
from drover.model.common.temporal_names import REBOOT_NODE, RELEASE_NODE

_NOT_UPGRADING = ("", "upgrade-required", "upgrade-done", "upgrade-failed")


def why_automation_off(node: Node, rules: AutomationRules) -> str:
    """Treat any value of the label but `on` or `true` as an opt-out, because that is what a typo will have meant."""
    if node.labels.get(AUTOMATION, "on").lower() not in ("on", "true"):
        return f"its label {AUTOMATION} opts it out"
    return "" if rules.enabled else "automation is off"


def describe_driver_upgrade(node: Node) -> str:
    state = node.labels.get(DRIVER_UPGRADE, "")
    return "" if state in _NOT_UPGRADING else f"the GPU Operator is upgrading it ({state})"


def why_fault_deferred(node: Node, rules: AutomationRules, now: datetime) -> str:
    claim = node.record.claim
    if claim and claim.operation.type in (REBOOT_NODE, RELEASE_NODE) and not node.record.recall:
        return f"{claim.operation} is taking it down"
    young = node.ready and rules.boot_grace and now.timestamp() < node.ready_changed + rules.boot_grace.total_seconds()
    return describe_driver_upgrade(node) or ("it has only just become Ready" if young else "")
