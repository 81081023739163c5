"""Tests how the node conditions that other monitors set become check results."""

from datetime import UTC, datetime

import pytest

from drover.kube.decode.nodes import decode_node
from drover.model.health.rules import HealthThresholds
from drover.plan.health.node_health import cluster_check_results

READY = {"type": "Ready", "status": "True", "lastTransitionTime": "2030-01-01T12:00:00Z"}


def verdict(kind, status, *, capacity=None, limits=None, **fields):
    conditions = [READY, {"type": kind, "status": status, **fields}]
    node = decode_node(
        {"metadata": {"name": "n", "uid": "n"}, "status": {"conditions": conditions, "capacity": capacity}}
    )
    results = cluster_check_results(node, None, datetime.now(UTC), HealthThresholds.model_validate(limits or {}))
    [result] = (result for result in results if result.check == "node-conditions")
    return f"{result.state} {result.remedy}".removesuffix(" none")


@pytest.mark.parametrize(
    ("reason", "expected"),
    [
        ("DCGMError", "degraded"),
        ("PodStuckTerminating", "degraded"),
        ("IPAMDNotReady", "degraded"),
        ("IPAMDNotRunning", "failed restart-app"),
        ("NvidiaXID63Error", "degraded"),
        ("NvidiaXID142Error", "degraded"),
        ("NvidiaXID48Error", "failed reboot"),
        ("NvidiaXID79Error", "failed reboot"),
        ("NvidiaXID54Error", "failed replace"),
        ("NvidiaDeviceCountMismatch", "failed reboot"),
        ("NvidiaFabricError", "failed replace"),
        ("DCGMHealthCode101", "degraded"),
        ("DCGMHealthCode4", "failed reboot"),
        ("DCGMHealthCode80", "failed replace"),
        ("SomethingNew", "failed"),
    ],
)
def test_a_condition_of_the_eks_agent_is_classified_by_its_reason(reason, expected):
    assert verdict("AcceleratedHardwareReady", "False", reason=reason) == expected


@pytest.mark.parametrize(
    "earlier",
    [
        "detected XID-79 on the instance, review kernel logs for additional information.",
        "detected 2 Nvidia Double Bit error(s) on location Device",
        "DCGM detected issues in health check system with error code 4",
    ],
)
def test_a_mild_reason_does_not_hide_an_earlier_fault_in_the_message(earlier):
    message = f"{earlier}; connection refused"
    assert verdict("AcceleratedHardwareReady", "False", reason="DCGMError", message=message) == "failed reboot"


@pytest.mark.parametrize(
    ("kind", "message", "expected"),
    [
        ("GPUMissing", "", "failed reboot"),
        ("NVLinkStatusInactive", "", "failed reboot"),
        ("XIDErrors", "XID errors present in kernel log", "degraded"),
        ("XIDErrors", "NVRM: Xid (PCI:0001:00:00): 31, Ch 00000008", "degraded"),
        ("XIDErrors", "NVRM: Xid (PCI:0001:00:00): 79, GPU has fallen off the bus", "failed reboot"),
        ("IBLinkFlapping", "", "degraded"),
        ("GPUClockThrottling", "", "degraded"),
        ("UnhealthyNvidiaDevicePlugin", "", "failed restart-app"),
        ("FilesystemCorruptionProblem", "", "failed reboot"),
        ("KubeletProblem", "", "failed reboot"),
        ("ContainerRuntimeProblem", "", "failed reboot"),
    ],
)
def test_the_conditions_of_aks_are_read(kind, message, expected):
    assert (verdict(kind, "True", reason=kind, message=message), verdict(kind, "False")) == (expected, "healthy")


def test_inactive_nvlinks_are_no_failure_under_mig():
    assert verdict("NVLinkStatusInactive", "True", capacity={"nvidia.com/mig-1g.10gb": "7"}) == "degraded"


def test_an_unknown_condition_fails_the_readiness_gate_only_if_it_could_fail_the_node():
    assert (verdict("GPUMissing", "Unknown"), verdict("NTPProblem", "Unknown")) == ("unknown", "degraded")


def test_a_condition_that_an_uninstalled_monitor_left_behind_is_ignored():
    assert verdict("KernelDeadlock", "True", lastHeartbeatTime="2030-01-01T11:55:00Z") == "failed reboot"
    assert verdict("KernelDeadlock", "True", lastHeartbeatTime="2029-12-01T00:00:00Z") == "skipped"


def test_the_settings_reclassify_an_xid_or_skip_the_check():
    condition = {"kind": "AcceleratedHardwareReady", "status": "False", "reason": "NvidiaXID109Error"}
    assert verdict(**condition, limits={"xids": {109: "application"}}) == "degraded"
    assert verdict(**condition, limits={"skip": ["node-conditions"]}) == "skipped"
