"""Checks the number of online CPUs. The load is only reported, because a high load is not a fault."""

import re
from dataclasses import dataclass

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, Readings
from drover.health.host.evaluation import build_finding
from drover.health.host.files import read_match

_RANGES = re.compile(r"[0-9]{1,5}(-[0-9]{1,5})?(,[0-9]{1,5}(-[0-9]{1,5})?)*")
_LOAD = re.compile(r"([0-9]{1,9}\.[0-9]+) .*")
_TIMES = re.compile(r"cpu +((?:[0-9]{1,20} ){7}[0-9]{1,20})\b.*", re.DOTALL)


@dataclass(frozen=True)
class Cpus:
    online: int
    load: float  # The one-minute average.
    stolen_percent: float  # The time taken by the hypervisor since the boot.


def read_cpus(host: Host) -> Cpus:
    online = read_match(host.path("/sys/devices/system/cpu/online"), _RANGES)[0]
    ranges = [span.split("-") for span in online.split(",")]
    ticks = [int(count) for count in read_match(host.path("/proc/stat"), _TIMES)[1].split()]
    return Cpus(
        online=sum(abs(int(ends[-1]) - int(ends[0])) + 1 for ends in ranges),
        load=float(read_match(host.path("/proc/loadavg"), _LOAD)[1]),
        stolen_percent=round(100 * ticks[-1] / max(1, sum(ticks)), 1),
    )


CPUS = CheckSource("cpu", read_cpus)


def evaluate_cpus(cpus: Cpus, context: CheckContext) -> CheckFinding:
    expected = context.limits.host.min_cpus
    most = context.history["most"] = max(cpus.online, context.history.get("most", 0))
    readings: Readings = {"online": cpus.online, "load": cpus.load, "stolen_percent": cpus.stolen_percent}
    if cpus.online < expected:
        return build_finding(readings, failed=[f"{cpus.online} of {expected} CPUs are online"])
    if cpus.online < most and not expected:  # There is no remedy, because someone may have turned off SMT.
        return build_finding(readings, degraded=[f"{cpus.online} CPUs are online, down from {most}"])
    return build_finding(readings)
