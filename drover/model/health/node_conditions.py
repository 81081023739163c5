"""What the Node conditions of other monitors mean.

The sources are the default configurations of node-problem-detector, the page on it in AKS's manual, `reasons.yaml` of
the EKS node monitoring agent, and `dcgm_errors.h` of DCGM.
"""

import re
from typing import NamedTuple

from drover.model.health.remedies import REPAIR_REMEDIES
from drover.model.health.results import Remedy, State, remedy_rank
from drover.model.health.rules import HealthThresholds
from drover.model.health.xids import remedy_for_xid


class ConditionSeverity(NamedTuple):
    state: State
    remedy: Remedy = Remedy.NONE


WARNING = ConditionSeverity(State.DEGRADED)
_NEEDS_A_PERSON = ConditionSeverity(State.FAILED)
_RESTART = ConditionSeverity(State.FAILED, Remedy.RESTART_APP)
_REBOOT = ConditionSeverity(State.FAILED, Remedy.REBOOT)
_REPLACE = ConditionSeverity(State.FAILED, Remedy.REPLACE)

NVLINK_INACTIVE = "NVLinkStatusInactive"
_XID_CONDITIONS = ("XIDErrors", "GPUXIDErrors")  # AKS's manual has both names

# These show a problem when they are True.
_PROBLEM_DETECTOR = {
    "KernelDeadlock": _REBOOT,
    "ReadonlyFilesystem": _REBOOT,
    "XfsShutdown": _REBOOT,
    "CorruptDockerOverlay2": _REBOOT,
    "KubeletUnhealthy": _REBOOT,
    "ContainerRuntimeUnhealthy": _REBOOT,
    "CperHardwareErrorFatal": _REPLACE,
    "DiskBadBlock": _REPLACE,
    "NTPProblem": WARNING,
    "KubeProxyUnhealthy": WARNING,
    "FrequentKubeletRestart": WARNING,
    "FrequentContainerdRestart": WARNING,
    "FrequentDockerRestart": WARNING,
    "FrequentUnregisterNetDevice": WARNING,
    # AKS adds the rest.
    "FilesystemCorruptionProblem": _REBOOT,
    "KubeletProblem": _REBOOT,
    "ContainerRuntimeProblem": _REBOOT,
    "GPUMissing": _REBOOT,
    NVLINK_INACTIVE: _REBOOT,
    "IBLinkFlapping": WARNING,
    "GPUClockThrottling": WARNING,
    "UnhealthyNvidiaDevicePlugin": _RESTART,
    **dict.fromkeys(_XID_CONDITIONS, WARNING),  # An application's own error is an Xid too, so the number decides.
}

# These conditions show a problem when False, and then their reason says which. The agent never sets one back to True
# before it restarts. So the cure for a GPU is a reboot, never a reset, and a problem that may have passed only warns.
_EKS_TYPES = ("AcceleratedHardwareReady", "ContainerRuntimeReady", "KernelReady", "NetworkingReady", "StorageReady")
_EKS_REASONS = {
    "DCGMError": WARNING,  # The agent has lost its connection to DCGM, which says nothing about a GPU.
    "PodStuckTerminating": WARNING,
    "IPAMDNotReady": WARNING,
    "InterfaceNotUp": WARNING,  # These two are also raised for ports that the node does not use.
    "InterfaceNotRunning": WARNING,
    "IPAMDNotRunning": _RESTART,
    "NPANotRunning": _RESTART,
    "ForkFailedOutOfPIDs": _REBOOT,
    "MissingLoopbackInterface": _REBOOT,
    "DCGMDiagnosticFailure": _REBOOT,
    "FabricManagerNotRunning": _REBOOT,
    "NvidiaDeviceCountMismatch": _REBOOT,
    "NvidiaDoubleBitError": _REBOOT,
    "NvidiaNVLinkError": _REBOOT,
    "NeuronDMAError": _REBOOT,
    "NeuronHBMUncorrectableError": _REBOOT,
    "NeuronNCUncorrectableError": _REBOOT,
    "NeuronSRAMUncorrectableError": _REBOOT,
    "NvidiaFabricError": _REPLACE,  # It outlasts reboots.
    # PCIe replays, corrected errors, heat, power and NVLink errors that were retried. 101 stands for any Xid, even one
    # that was contained, and the agent reports a serious Xid by its number too.
    **{f"DCGMHealthCode{code}": WARNING for code in (3, 5, 10, 11, 12, 13, 16, 70, 101)},
    # Uncorrected errors, pages and rows that wait to be retired, links that are down, and a missing GPU.
    **{f"DCGMHealthCode{code}": _REBOOT for code in (4, 6, 14, 15, 20, 52, 71, 81, 83, 84, 85, 109)},
    # Too many retired pages, and a failed remap.
    **{f"DCGMHealthCode{code}": _REPLACE for code in (7, 8, 80)},
}
# The condition's reason names only the latest problem. Its message also lists earlier ones, with these phrases.
_EKS_MESSAGES = {
    "Nvidia Double Bit error": "NvidiaDoubleBitError",
    "NVLink errors on fieldId": "NvidiaNVLinkError",
    "nvidia device files were detected": "NvidiaDeviceCountMismatch",
    "GPUs for this instance type but only": "NvidiaDeviceCountMismatch",
}
_DCGM_CODE = re.compile(r"health check system with error code ([0-9]{1,4})")
_XID = re.compile(r"xid(?: \([^)]{0,40}\))?[-:= ]{0,3}([0-9]{1,4})(?![0-9])", re.IGNORECASE)

BAD_STATUS = dict.fromkeys(_PROBLEM_DETECTOR, "True") | dict.fromkeys(_EKS_TYPES, "False")


def is_warning_condition(condition: str) -> bool:
    return _PROBLEM_DETECTOR.get(condition) == WARNING


def classify_condition(condition: str, detail: str, limits: HealthThresholds) -> ConditionSeverity:
    """Classify a condition that shows a problem. `detail` is the condition's reason, a space, and its message."""
    severities = []
    if condition in _PROBLEM_DETECTOR:
        severities.append(_PROBLEM_DETECTOR[condition])
    elif not _XID.search(reason := detail.partition(" ")[0]):
        severities.append(_EKS_REASONS.get(reason, _NEEDS_A_PERSON))
    if condition in _EKS_TYPES:
        earlier = [reason for phrase, reason in _EKS_MESSAGES.items() if phrase in detail]
        earlier += [f"DCGMHealthCode{code}" for code in _DCGM_CODE.findall(detail)]
        severities += [_EKS_REASONS.get(reason, _NEEDS_A_PERSON) for reason in earlier]
    if condition in (*_EKS_TYPES, *_XID_CONDITIONS):
        severities += [_severity_of_xid(int(xid), limits) for xid in _XID.findall(detail)]
    return max(severities, key=lambda severity: (severity.state is State.FAILED, remedy_rank(severity.remedy)))


def _severity_of_xid(xid: int, limits: HealthThresholds) -> ConditionSeverity:
    remedy = remedy_for_xid(limits, xid)
    if remedy is Remedy.REPLACE:
        return _REPLACE
    return _REBOOT if remedy in REPAIR_REMEDIES else WARNING
