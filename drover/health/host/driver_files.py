"""Checks the NVIDIA driver's libraries and kernel modules. The libraries are never loaded, because libcuda is huge."""

import re
from dataclasses import dataclass

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings, Unreadable
from drover.health.gpu.driver_paths import driver_roots, find_library
from drover.health.host.evaluation import build_finding, track_fault
from drover.health.host.files import exists, malformed_error, read_text, resolve_on_host
from drover.health.host.pci import NO_GPU, PASSED_THROUGH, count_passed_through
from drover.model.health.results import Remedy, State

_DRIVER = "/proc/driver/nvidia"
_MAX_BYTES = 4 * 2**20
_MODULE = re.compile(r"^([-\w]+) [0-9]+ \S+ \S+ (Live|Loading|Unloading)\b", re.MULTILINE)
_OPTIONAL_MODULES = ("nvidia_uvm", "nvidia_peermem")


@dataclass(frozen=True)
class DriverFiles:
    found: tuple[tuple[str, str], ...]  # Each library's or module's name, and where or how it was found.
    has_gpu: bool
    driver_runs: bool = False
    hosts_vgpus: bool = False  # The host's driver is NVIDIA's vGPU manager.


def read_libraries(host: Host) -> DriverFiles:
    limits = host.limits.host
    roots = driver_roots(host)
    has_gpu = _has_gpu(host)
    found = {name: library.file.name for name in limits.libraries if (library := find_library(host, name))}
    folders = ["/etc/ld.so.cache", *limits.library_dirs]
    if has_gpu and not found and not any(exists(resolve_on_host(root, folder)) for root in roots for folder in folders):
        raise Unreadable(f"There is no folder of libraries under {host.root}")
    driver_runs, hosts_vgpus = exists(host.path(_DRIVER)), exists(host.path("/sys/module/nvidia_vgpu_vfio"))
    return DriverFiles(tuple(found.items()), has_gpu, driver_runs, hosts_vgpus)


def read_modules(host: Host) -> DriverFiles:
    """Find the kernel modules. A built-in module appears only in /sys/module, where it has no `initstate`."""
    listing, folder, has_gpu = host.path("/proc/modules"), host.path("/sys/module"), _has_gpu(host)
    if has_gpu and not exists(listing) and not exists(folder):
        raise Unreadable(f"Neither {listing} nor {folder} exists")
    text = read_text(listing, _MAX_BYTES) if exists(listing) else ""
    if text and not _MODULE.search(text):
        raise malformed_error(listing, text)
    states, found = dict(_MODULE.findall(text)), {}
    for name in (*host.limits.host.modules, *_OPTIONAL_MODULES):
        known_as = name.replace("-", "_")
        if states.get(known_as) == "Live":
            found[name] = "loaded"
        elif known_as not in states and exists(folder / known_as):
            found[name] = "built in"
    return DriverFiles(tuple(found.items()), has_gpu)


def _has_gpu(host: Host) -> bool:
    passed, total = count_passed_through(host)
    if passed and passed == total:
        raise NotApplicable(PASSED_THROUGH)
    return exists(host.path(_DRIVER)) or total > 0


LIBRARIES = CheckSource("libraries", read_libraries)
MODULES = CheckSource("kernel-modules", read_modules)


def evaluate_libraries(files: DriverFiles, context: CheckContext) -> CheckFinding:
    required = [name for name in context.limits.host.libraries if not (files.hosts_vgpus and "libcuda" in name)]
    if required and files.driver_runs and not files.found and not context.history.get("was whole"):
        # A replacement node would have the same layout. If the libraries are really missing, `driver` reports that.
        summary = "The driver runs, but its libraries are not under `driver_roots` in `library_dirs`"
        return build_finding({}, degraded=[summary])
    return _evaluate_files(files, required, Remedy.REPLACE, context)


def evaluate_modules(files: DriverFiles, context: CheckContext) -> CheckFinding:
    return _evaluate_files(files, context.limits.host.modules, Remedy.REBOOT, context)


def _evaluate_files(files: DriverFiles, required: list[str], remedy: Remedy, context: CheckContext) -> CheckFinding:
    if not files.has_gpu and not context.config.expects_nvidia_gpus:
        raise NotApplicable(NO_GPU)
    readings: Readings = dict(files.found)
    missing = " and ".join(name for name in required if name not in readings)
    seconds = track_fault(context, bool(missing))
    if not missing:
        context.history["was whole"] = True
        return build_finding(readings)
    if not files.has_gpu:  # A driver does not load without a GPU, and the `pci-gpus` check fails for that.
        return CheckFinding(State.UNKNOWN, f"Found neither {missing} nor a GPU", readings)
    seconds_missing = seconds if context.history.get("was whole") else context.uptime
    if seconds_missing < context.limits.host.driver_grace.total_seconds():
        return CheckFinding(State.UNKNOWN, f"Cannot find {missing}; the driver may still be installing", readings)
    return build_finding(readings, failed=[f"Cannot find {missing}"], if_failed=remedy)
