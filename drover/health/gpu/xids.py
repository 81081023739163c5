"""What the kernel log says of each GPU and NVSwitch."""

from collections.abc import Iterator

from drover.health.check import Context, Finding
from drover.health.kernel.classes import RANKS, class_of, ends_work, is_unlisted, remedy_of
from drover.health.kernel.lines import Fault
from drover.health.kernel.log import KernelEvents
from drover.model.health.results import Reading, Remedy, State, XidClass, rank
from drover.model.health.xids import GPU_DOWN


def xid(events: KernelEvents, context: Context) -> Iterator[Finding]:
    by_device: dict[str, list[Fault]] = {}
    for fault in events.faults:
        if not fault.failed_start or _is_recent(fault, context):
            by_device.setdefault(fault.pci, []).append(fault)
    if not by_device:
        yield Finding(State.HEALTHY, "", {"lines": 0})
    for faults in by_device.values():
        others = [fault for fault in faults if not fault.failed_start]
        worst = _worst(others, context) if others else None
        start = next((fault for fault in faults if fault.failed_start), None)
        if start and (worst is None or worst.state is State.HEALTHY):
            yield _failed_start(start)
        elif worst:
            yield worst


def _failed_start(fault: Fault) -> Finding:
    """The driver tries again at each use and logs no success. The `presence` check fails a GPU that stays away."""
    readings: dict[str, Reading] = {"pci": fault.pci, "seconds_since_boot": fault.seconds, "times": fault.times}
    return Finding(State.DEGRADED, fault.text, readings, gpu=fault.uuid or fault.pci)


def _worst(faults: list[Fault], context: Context) -> Finding:
    """Of equally bad ones the first counts, as the cause of the others."""
    fault = max(faults, key=lambda each: (_weight(each, context), each.xid is not None))
    xid_class = class_of(fault, context.limits)
    readings: dict[str, Reading] = {
        "xid": fault.xid,
        "sxid": fault.sxid,
        "class": xid_class.value,
        "pci": fault.pci,
        "seconds_since_boot": fault.seconds,
        "times": fault.times,
        "lines": sum(each.times for each in faults),
    }
    if any(ends_work(logged, context.limits) for logged in faults):
        readings[GPU_DOWN] = True
    gpu = next((each.uuid for each in faults if each.uuid), fault.pci)
    if remedy := remedy_of(fault, context.limits):
        return Finding(State.FAILED, fault.text, readings, remedy, gpu)
    if _needs_a_look(fault, context):
        return Finding(State.DEGRADED, f"{fault.name} is in no table: {fault.text}", readings, gpu=gpu)
    whose = "an application's fault" if xid_class is XidClass.APPLICATION else "only information"
    return Finding(State.HEALTHY, f"{fault.name} is {whose}: {fault.text}", readings, gpu=gpu)


def _weight(fault: Fault, context: Context) -> tuple[int, bool, int]:
    remedy = rank(remedy_of(fault, context.limits) or Remedy.NONE)
    return remedy, _needs_a_look(fault, context), RANKS[class_of(fault, context.limits)]


def _needs_a_look(fault: Fault, context: Context) -> bool:
    return _is_recent(fault, context) and is_unlisted(fault, context.limits)


def _is_recent(fault: Fault, context: Context) -> bool:
    return context.now - fault.seconds < context.limits.gpu.errors_within.total_seconds()
