"""Helpers for the NVML checks, which interpret NVML's errors and evaluate each GPU."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from drover.health.check import CheckContext, CheckFinding, NotApplicable, Readings, Unreadable
from drover.health.gpu.readings import GpuIdentity, NvmlDriver, NvmlFailure, NvmlSnapshot
from drover.health.host.pci import PASSED_THROUGH
from drover.model.health.results import Remedy, State
from drover.model.health.xids import GPU_DOWN

ReadingT = TypeVar("ReadingT")

DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND, GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 9, 12, 15, 16, 18, 999
_REMEDIES = {GPU_IS_LOST: Remedy.REBOOT, RESET_REQUIRED: Remedy.RESET_GPU}


class GpuEvaluation(NamedTuple):
    state: State
    summary: str = ""
    remedy: Remedy = Remedy.NONE
    fails_if_it_lasts: bool = False
    gpu_down: bool = False  # No process can keep using the GPU.

    def to_finding(self, readings: Readings, gpu: str = "") -> CheckFinding:
        if self.gpu_down:
            readings = readings | {GPU_DOWN: True}
        return CheckFinding(self.state, self.summary, readings, self.remedy, gpu, self.fails_if_it_lasts)


GpuEvaluator = Callable[[ReadingT, str, CheckContext], GpuEvaluation]  # The second argument is the GPU's UUID.
HEALTHY = GpuEvaluation(State.HEALTHY)
UNSUPPORTED = GpuEvaluation(State.SKIPPED, "This GPU or its driver does not report this reading")


def describe_failure(failure: NvmlFailure) -> str:
    return f"NVML says: {failure.text} ({failure.code})"


def evaluate_failure(failure: NvmlFailure) -> GpuEvaluation:
    if remedy := _REMEDIES.get(failure.code):
        return GpuEvaluation(State.FAILED, describe_failure(failure), remedy, gpu_down=True)
    return GpuEvaluation(State.UNKNOWN, describe_failure(failure))


def require_driver(nvml: NvmlSnapshot, context: CheckContext) -> NvmlDriver:
    """Return the driver, or raise so that the check is skipped or unknown. Only the `driver` check fails for it."""
    if isinstance(nvml.driver, NvmlDriver):
        return nvml.driver
    if nvml.only_passed_through:
        raise NotApplicable(PASSED_THROUGH)
    if nvml.driver is None:
        raise Unreadable(nvml.incomplete_reason or "The NVML reader returned no data")
    if nvml.driver.code != LIBRARY_NOT_FOUND:
        raise Unreadable(describe_failure(nvml.driver))
    if not context.config.expects_nvidia_gpus:
        raise NotApplicable("There is no NVIDIA library on this machine")
    raise Unreadable("libnvidia-ml.so.1 cannot be loaded: no driver is installed, or the container was not given it")


def evaluate_each_gpu(
    nvml: NvmlSnapshot, context: CheckContext, kind: type[ReadingT], evaluate: GpuEvaluator[ReadingT]
) -> Iterator[CheckFinding]:
    if not require_driver(nvml, context).gpus:
        raise (Unreadable if context.config.expects_nvidia_gpus else NotApplicable)("NVML sees no GPU")
    for gpu in nvml.gpus:
        identity, part = gpu.parts.get(GpuIdentity), gpu.parts.get(kind)
        uuid = identity.uuid if isinstance(identity, GpuIdentity) else ""
        if isinstance(part, kind):
            yield evaluate(part, uuid, context).to_finding(vars(part).copy(), uuid)
        elif isinstance(part, NvmlFailure):
            yield evaluate_failure(part).to_finding({"error": part.code}, uuid)
        else:
            reason = describe_failure(identity) if isinstance(identity, NvmlFailure) else nvml.incomplete_reason
            yield CheckFinding(State.UNKNOWN, f"GPU {gpu.index} was not read. {reason}", gpu=uuid)
