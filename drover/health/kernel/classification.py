"""Classifies the faults in the kernel log, and chooses their remedies."""

from drover.health.kernel.parsing import RECOVERY_XID, KernelFault
from drover.model.health import xids
from drover.model.health.results import Remedy, XidClass, remedy_rank
from drover.model.health.rules import HealthThresholds
from drover.model.health.xids import REMAP_FAILED, XID_CLASS_REMEDIES, class_of_xid, expand_ranges, remedy_for_xid

_OFF_THE_BUS = 79
_NVLINK_XIDS = range(144, 151)  # The driver logs each of these as either fatal or non-fatal.
_FATAL_SXIDS = frozenset(
    expand_ranges(
        "10003 11001 11009 11013 11018-11020 12001 12002 12020 12022 12024-12027 12030-12032 14017 15001 15006 15009 "
        "15010 15012 15013 19047 19048 19054 19056 19058 19060 19061 19063 19064 19066 19067 19069 19070 20034 22003 "
        "22011 23001-23017 24004-24007"
    )
)

RECOVERY_ACTIONS = {
    0: ("none", XidClass.INFO),
    1: ("GPU reset", XidClass.RESET),
    2: ("node reboot", XidClass.REBOOT),
    3: ("drain peer traffic", XidClass.RESET),
    4: ("drain and reset", XidClass.RESET),
    5: ("recover IMEX domain", XidClass.INFO),
    6: ("bus reset", XidClass.REBOOT),
    7: ("system reboot", XidClass.REBOOT),
}
CLASS_SEVERITY = {xid_class: rank for rank, xid_class in enumerate(XidClass)}


def classify_fault(fault: KernelFault, limits: HealthThresholds) -> XidClass:
    if fault.nvlink or fault.failed_start:
        return XidClass.REBOOT  # An NVLink is retrained only when the devices at both of its ends are reset.
    if fault.sxid is not None:
        is_fatal = fault.fatal or fault.sxid in _FATAL_SXIDS
        return limits.sxids.get(fault.sxid) or (XidClass.REBOOT if is_fatal else XidClass.INFO)
    xid = _xid_of(fault)
    if xid in limits.xids:
        return limits.xids[xid]
    if xid == RECOVERY_XID and fault.action in RECOVERY_ACTIONS:
        return RECOVERY_ACTIONS[fault.action][1]
    return XidClass.RESET if xid in _NVLINK_XIDS and fault.fatal else class_of_xid(xid, limits) or XidClass.INFO


def remedy_for_fault(fault: KernelFault, limits: HealthThresholds) -> Remedy | None:
    if fault.xid == REMAP_FAILED and REMAP_FAILED not in limits.xids:
        return remedy_for_xid(limits, REMAP_FAILED)
    return XID_CLASS_REMEDIES.get(classify_fault(fault, limits))


def makes_gpu_unusable(fault: KernelFault, limits: HealthThresholds) -> bool:
    """Return whether no process can keep using the GPU after this fault."""
    if fault.nvlink or fault.failed_start or fault.sxid is not None or not remedy_for_fault(fault, limits):
        return False
    return _xid_of(fault) in xids.XIDS_THAT_END_WORK or fault.action in xids.ACTIONS_THAT_END_WORK


def survives_gpu_reset(fault: KernelFault, limits: HealthThresholds) -> bool:
    return remedy_rank(remedy_for_fault(fault, limits) or Remedy.NONE) > remedy_rank(Remedy.RESET_GPU)


def _xid_of(fault: KernelFault) -> int:
    return _OFF_THE_BUS if fault.xid is None else fault.xid
