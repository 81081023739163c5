"""How bad each Xid is, and which of them end the work that runs on a GPU.

The classes follow the immediate action in NVIDIA's Xid catalog. Where the catalog gives none, they follow the name
that the number has in `nverror.h` of NVIDIA's open kernel modules (595.45.04).
"""

from drover.model.health.results import Remedy, XidClass
from drover.model.health.rules import HealthThresholds

# The name of a check's reading, and of an alert's label. It says that no process can go on using the GPU.
GPU_DOWN = "gpu_down"
XID_CLASS_REMEDIES = {
    XidClass.RESET: Remedy.RESET_GPU,
    XidClass.REBOOT: Remedy.REBOOT,
    XidClass.HARDWARE: Remedy.REPLACE,
}
REMAP_FAILED = 64


def expand_ranges(spans: str) -> list[int]:
    """Return the numbers in a text such as `8 39-41`."""
    ends = (span.split("-") for span in spans.split())
    return [number for span in ends for number in range(int(span[0]), int(span[-1]) + 1)]


_NUMBERS = {
    # 162 to 165 report the state of power smoothing, and 176 counts PCIe errors that were corrected. 171 and 172 only
    # say where the error of an Xid 48 was.
    XidClass.INFO: "37 38 43-45 63 66 67 92 93 106 107 121 137 141 144-150 152-154 157 160-165 171 172 174 176",
    # These are errors of one channel, which the driver ends. 47, 65, 73 and 142 are those of the four video encoders.
    XidClass.APPLICATION: "8 11 13 25 31 32 39-41 47 60 65 68-73 75-77 80 82-86 88 89 94 96-105 126-135 139 142",
    # 169 is the halt of a microcontroller, like 62. The driver logs 175 in place of 119 when memory was the cause.
    XidClass.RESET: "46 48 62 74 95 109 110 119 120 136 140 143 155 156 158 169 175",
    # After 167 and 173 the link between the GPU and its host is down, so the GPU cannot be reset through it.
    XidClass.REBOOT: "79 151 167 173",
    XidClass.HARDWARE: "54 64",
}
_CLASSES = {number: xid_class for xid_class, spans in _NUMBERS.items() for number in expand_ranges(spans)}

# After these the whole GPU has stopped or cannot be reached. After any other, such as a contained memory error, a
# remapped row or a failed NVLink, the processes that it did not hit run on and can still write a checkpoint.
XIDS_THAT_END_WORK = frozenset(expand_ranges("46 62 79 95 110 119 120 140 143 158 167 169 173 175"))
# A GPU reset and a bus reset. Under "Drain and Reset" work may go on. The driver asks for a reboot on every GPU of a
# node, so that request says nothing about any one of them.
ACTIONS_THAT_END_WORK = frozenset({1, 6})


def class_of_xid(xid: int, limits: HealthThresholds) -> XidClass | None:
    """Return the Xid's class, or None if neither the settings nor the built-in table lists it."""
    return limits.xids.get(xid) or _CLASSES.get(xid)


def remedy_for_xid(limits: HealthThresholds, xid: int) -> Remedy | None:
    """Return the Xid's remedy, or None if no table lists it."""
    if xid == REMAP_FAILED and xid not in limits.xids:
        return Remedy.RESET_GPU  # The `row-remap` check asks for more if the GPU confirms the failure.
    xid_class = class_of_xid(xid, limits)
    return XID_CLASS_REMEDIES.get(xid_class, Remedy.NONE) if xid_class else None
