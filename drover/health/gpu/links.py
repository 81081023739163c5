"""Checks a GPU's links to its peers (NVLink and its fabric) and to its host (PCIe)."""

from collections.abc import Iterator
from functools import partial

from drover.health.check import CheckContext, CheckFinding
from drover.health.gpu.evaluation import HEALTHY, UNSUPPORTED, GpuEvaluation, evaluate_each_gpu
from drover.health.gpu.history import track_condition, track_gpu_counter
from drover.health.gpu.readings import Fabric, NvLink, NvmlSnapshot, Pcie
from drover.model.health.results import Remedy, State

_REGISTERED = 3
_NOT_SUPPORTED = 3  # This is an NVML error code.
_UNHEALTHY, _LIMITED = 2, 3


def evaluate_nvlink(nvml: NvmlSnapshot, context: CheckContext) -> Iterator[CheckFinding]:
    parts = (gpu.parts.get(NvLink) for gpu in nvml.gpus)
    most = max((part.active or 0 for part in parts if isinstance(part, NvLink)), default=0)
    return evaluate_each_gpu(nvml, context, NvLink, partial(_evaluate_links, most))


def _evaluate_links(peer_links: int, links: NvLink, uuid: str, context: CheckContext) -> GpuEvaluation:
    """Evaluate one GPU's links. The remedy is a reboot: a link retrains only if the GPUs at both ends are reset."""
    if links.active is None:
        return GpuEvaluation(State.SKIPPED, "MIG switches NVLink off") if links.mig else UNSUPPORTED
    limits, new_errors = context.limits.gpu, track_gpu_counter(context, uuid, links.errors)
    best = context.history[uuid, "best"] = max(links.active, context.history.get((uuid, "best"), 0))
    expected = best if limits.nvlinks is None else limits.nvlinks
    if links.active < expected:
        return GpuEvaluation(State.FAILED, f"{links.active} of {expected} NVLinks are active", Remedy.REBOOT)
    if not links.active:
        return GpuEvaluation(State.SKIPPED, "The GPU has no active NVLink, and none is expected")
    if limits.nvlinks is None and links.active < peer_links:
        summary = f"{links.active} NVLinks are active, and another GPU has {peer_links}"
        return GpuEvaluation(State.DEGRADED, summary, Remedy.REBOOT)
    if new_errors >= limits.nvlink_errors:
        return GpuEvaluation(State.DEGRADED, f"{new_errors} new NVLink errors", Remedy.REBOOT)
    return HEALTHY


def evaluate_fabric(fabric: Fabric, uuid: str, context: CheckContext) -> GpuEvaluation:
    if not fabric.state:
        return GpuEvaluation(State.SKIPPED, "The GPU reports no NVLink fabric")
    limits, waiting = context.limits.gpu, fabric.state != _REGISTERED
    overdue = track_condition(context, uuid, waiting, limits.driver_grace) or (uuid, "joined") not in context.history
    if waiting and overdue and context.uptime >= limits.startup_grace.total_seconds():
        summary = "The GPU has not joined the NVLink fabric. Check that nvidia-fabricmanager is running"
        return GpuEvaluation(State.FAILED, summary, Remedy.REBOOT)
    if waiting:
        return GpuEvaluation(State.UNKNOWN, "The GPU has not joined the NVLink fabric yet")
    if fabric.status == _NOT_SUPPORTED:
        return GpuEvaluation(State.SKIPPED, "The GPU is not attached to an NVLink fabric")
    context.history[uuid, "joined"] = True
    if fabric.status:
        return GpuEvaluation(State.FAILED, f"Joining the fabric failed with NVML error {fabric.status}", Remedy.REBOOT)
    if fabric.health == _UNHEALTHY:
        return GpuEvaluation(State.FAILED, "The fabric is unhealthy", Remedy.REBOOT)
    if fabric.health == _LIMITED:
        return GpuEvaluation(State.DEGRADED, "The fabric has limited capacity", Remedy.REBOOT)
    return HEALTHY


def evaluate_pcie_link(link: Pcie, uuid: str, context: CheckContext) -> GpuEvaluation:
    """Evaluate the link's width and replays. Its generation is ignored, because that drops whenever the GPU idles."""
    limits, new_replays = context.limits.gpu, track_gpu_counter(context, uuid, link.replays)
    expected = limits.pcie_width or link.max_width
    if link.width and expected and link.width < expected:
        return GpuEvaluation(State.DEGRADED, f"The PCIe link is x{link.width}, not x{expected}", Remedy.REBOOT)
    if new_replays >= limits.pcie_replays:
        return GpuEvaluation(State.DEGRADED, f"{new_replays} new PCIe replays", Remedy.REBOOT)
    return HEALTHY if link.width else UNSUPPORTED
