"""Checks the kernel log for the faults of each GPU and NVSwitch."""

from collections.abc import Iterator

from drover.health.check import CheckContext, CheckFinding, Readings
from drover.health.kernel import classification
from drover.health.kernel.classification import CLASS_SEVERITY, classify_fault, remedy_for_fault
from drover.health.kernel.log import KernelEvents
from drover.health.kernel.parsing import KernelFault
from drover.model.health.results import Remedy, State, XidClass, remedy_rank
from drover.model.health.xids import GPU_DOWN, class_of_xid


def evaluate_xids(events: KernelEvents, context: CheckContext) -> Iterator[CheckFinding]:
    by_device: dict[str, list[KernelFault]] = {}
    for fault in events.faults:
        if not fault.failed_start or _is_recent(fault, context):
            by_device.setdefault(fault.pci, []).append(fault)
    if not by_device:
        yield CheckFinding(State.HEALTHY, "", {"lines": 0})
    for faults in by_device.values():
        others = [fault for fault in faults if not fault.failed_start]
        worst = _evaluate_worst(others, context) if others else None
        start = next((fault for fault in faults if fault.failed_start), None)
        if start and (worst is None or worst.state is State.HEALTHY):
            yield _evaluate_failed_start(start)
        elif worst:
            yield worst


def _evaluate_failed_start(fault: KernelFault) -> CheckFinding:
    """Report degraded only: the driver retries at each use and logs no success. `presence` fails a missing GPU."""
    readings: Readings = {"pci": fault.pci, "seconds_since_boot": fault.seconds, "times": fault.times}
    return CheckFinding(State.DEGRADED, fault.text, readings, gpu=fault.uuid or fault.pci)


def _evaluate_worst(faults: list[KernelFault], context: CheckContext) -> CheckFinding:
    """Report a device's worst fault. Among equally bad faults the first is chosen, as the likely cause of the rest."""
    fault = max(faults, key=lambda logged: (_severity(logged, context), logged.xid is not None))
    xid_class = classify_fault(fault, context.limits)
    readings: Readings = {
        "xid": fault.xid,
        "sxid": fault.sxid,
        "class": xid_class.value,
        "pci": fault.pci,
        "seconds_since_boot": fault.seconds,
        "times": fault.times,
        "lines": sum(logged.times for logged in faults),
    }
    if any(classification.makes_gpu_unusable(logged, context.limits) for logged in faults):
        readings[GPU_DOWN] = True
    gpu = next((logged.uuid for logged in faults if logged.uuid), fault.pci)
    if remedy := remedy_for_fault(fault, context.limits):
        return CheckFinding(State.FAILED, fault.text, readings, remedy, gpu)
    if _is_recent_and_unknown(fault, context):
        return CheckFinding(State.DEGRADED, f"{fault.name} is unknown to Drover: {fault.text}", readings, gpu=gpu)
    meaning = "an application's fault" if xid_class is XidClass.APPLICATION else "only information"
    return CheckFinding(State.HEALTHY, f"{fault.name} is {meaning}: {fault.text}", readings, gpu=gpu)


def _severity(fault: KernelFault, context: CheckContext) -> tuple[int, bool, int]:
    remedy = remedy_rank(remedy_for_fault(fault, context.limits) or Remedy.NONE)
    return remedy, _is_recent_and_unknown(fault, context), CLASS_SEVERITY[classify_fault(fault, context.limits)]


def _is_recent_and_unknown(fault: KernelFault, context: CheckContext) -> bool:
    return fault.xid is not None and _is_recent(fault, context) and class_of_xid(fault.xid, context.limits) is None


def _is_recent(fault: KernelFault, context: CheckContext) -> bool:
    return context.uptime - fault.seconds < context.limits.gpu.errors_within.total_seconds()
