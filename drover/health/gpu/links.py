"""Whether a GPU can reach its peers and its host."""

from collections.abc import Iterator
from functools import partial

from drover.health.check import Context, Finding
from drover.health.gpu.history import has_lasted, recent_rise
from drover.health.gpu.readings import Fabric, NvLink, Nvml, Pcie
from drover.health.gpu.verdicts import HEALTHY, UNSUPPORTED, Verdict, each_gpu
from drover.model.health.results import Remedy, State

_REGISTERED = 3
_NOT_SUPPORTED = 3  # NVML's error
_UNHEALTHY, _LIMITED = 2, 3


def nvlink(nvml: Nvml, context: Context) -> Iterator[Finding]:
    parts = (gpu.parts.get(NvLink) for gpu in nvml.gpus)
    most = max((part.active or 0 for part in parts if isinstance(part, NvLink)), default=0)
    return each_gpu(nvml, context, NvLink, partial(_nvlink, most))


def _nvlink(most_of_peers: int, links: NvLink, uuid: str, context: Context) -> Verdict:
    """The remedy is a reboot, since a link is trained again only when the GPUs at both its ends are reset."""
    if links.active is None:
        return Verdict(State.SKIPPED, "MIG switches NVLink off") if links.mig else UNSUPPORTED
    limits, new_errors = context.limits.gpu, recent_rise(context, uuid, links.errors)
    best = context.memory[uuid, "best"] = max(links.active, context.memory.get((uuid, "best"), 0))
    expected = best if limits.nvlinks is None else limits.nvlinks
    if links.active < expected:
        return Verdict(State.FAILED, f"{links.active} of {expected} NVLinks are active", Remedy.REBOOT)
    if not links.active:
        return Verdict(State.SKIPPED, "It has no active NVLink, and none is expected")
    if limits.nvlinks is None and links.active < most_of_peers:
        summary = f"{links.active} NVLinks are active, and another GPU has {most_of_peers}"
        return Verdict(State.DEGRADED, summary, Remedy.REBOOT)
    if new_errors >= limits.nvlink_errors:
        return Verdict(State.DEGRADED, f"{new_errors} new NVLink errors", Remedy.REBOOT)
    return HEALTHY


def fabric(member: Fabric, uuid: str, context: Context) -> Verdict:
    if not member.state:
        return Verdict(State.SKIPPED, "It reports no NVLink fabric")
    limits, waiting = context.limits.gpu, member.state != _REGISTERED
    overdue = has_lasted(context, uuid, waiting, limits.driver_grace) or (uuid, "joined") not in context.memory
    if waiting and overdue and context.now >= limits.startup_grace.total_seconds():
        return Verdict(State.FAILED, "It has not joined the fabric. Is nvidia-fabricmanager running?", Remedy.REBOOT)
    if waiting:
        return Verdict(State.UNKNOWN, "It has not joined the fabric yet")
    if member.status == _NOT_SUPPORTED:
        return Verdict(State.SKIPPED, "It is not attached to an NVLink fabric")
    context.memory[uuid, "joined"] = True
    if member.status:
        return Verdict(State.FAILED, f"Joining the fabric failed with NVML's error {member.status}", Remedy.REBOOT)
    if member.health == _UNHEALTHY:
        return Verdict(State.FAILED, "The fabric is unhealthy", Remedy.REBOOT)
    if member.health == _LIMITED:
        return Verdict(State.DEGRADED, "The fabric has limited capacity", Remedy.REBOOT)
    return HEALTHY


def pcie_link(link: Pcie, uuid: str, context: Context) -> Verdict:
    """The generation is not judged: it drops whenever the GPU idles."""
    limits, new_replays = context.limits.gpu, recent_rise(context, uuid, link.replays)
    expected = limits.pcie_width or link.max_width
    if link.width and expected and link.width < expected:
        return Verdict(State.DEGRADED, f"Its PCIe link is x{link.width}, not x{expected}", Remedy.REBOOT)
    if new_replays >= limits.pcie_replays:
        return Verdict(State.DEGRADED, f"{new_replays} new PCIe replays", Remedy.REBOOT)
    return HEALTHY if link.width else UNSUPPORTED
