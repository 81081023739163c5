"""How bad each fault in the kernel log is."""

from drover.health.kernel.lines import RECOVERY_XID, Fault
from drover.model.health.results import Remedy, XidClass
from drover.model.health.rules import Limits
from drover.model.health.xids import (
    ACTIONS_THAT_END_WORK,
    REMAP_FAILED,
    REMEDIES,
    XIDS_THAT_END_WORK,
    class_of_xid,
    numbers_in,
    remedy_for_xid,
)

_OFF_THE_BUS = 79
_NVLINK_XIDS = range(144, 151)  # each is logged as fatal or not
_FATAL_SXIDS = frozenset(
    numbers_in(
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
RANKS = {each: rank for rank, each in enumerate(XidClass)}


def class_of(fault: Fault, limits: Limits) -> XidClass:
    if fault.nvlink:
        return XidClass.REBOOT  # A link is trained again only when the devices at both of its ends are reset.
    if fault.failed_start:
        return XidClass.REBOOT
    if fault.sxid is not None:
        is_fatal = fault.fatal or fault.sxid in _FATAL_SXIDS
        return limits.sxids.get(fault.sxid) or (XidClass.REBOOT if is_fatal else XidClass.INFO)
    xid = _xid_of(fault)
    if xid in limits.xids:
        return limits.xids[xid]
    if xid == RECOVERY_XID and fault.action in RECOVERY_ACTIONS:
        return RECOVERY_ACTIONS[fault.action][1]
    return XidClass.RESET if xid in _NVLINK_XIDS and fault.fatal else class_of_xid(xid, limits) or XidClass.INFO


def remedy_of(fault: Fault, limits: Limits) -> Remedy | None:
    if fault.xid == REMAP_FAILED and REMAP_FAILED not in limits.xids:
        return remedy_for_xid(limits, REMAP_FAILED)
    return REMEDIES.get(class_of(fault, limits))


def ends_work(fault: Fault, limits: Limits) -> bool:
    """Whether no process can go on using the GPU after this fault."""
    if fault.nvlink or fault.failed_start or fault.sxid is not None or not remedy_of(fault, limits):
        return False
    return _xid_of(fault) in XIDS_THAT_END_WORK or fault.action in ACTIONS_THAT_END_WORK


def outlives_a_reset(fault: Fault, limits: Limits) -> bool:
    return remedy_of(fault, limits) in (Remedy.REBOOT, Remedy.REPLACE)


def is_unlisted(fault: Fault, limits: Limits) -> bool:
    return fault.xid is not None and class_of_xid(fault.xid, limits) is None


def _xid_of(fault: Fault) -> int:
    return _OFF_THE_BUS if fault.xid is None else fault.xid
