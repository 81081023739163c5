"""What the checks of NVML share: what its errors mean, and judging each GPU in turn."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

from drover.health.check import Absent, Context, Finding, Unreadable
from drover.health.gpu.readings import Driver, Failure, Identity, Nvml
from drover.health.host.pci import PASSED_THROUGH
from drover.model.health.results import Reading, Remedy, State
from drover.model.health.xids import GPU_DOWN

Part = TypeVar("Part")

DRIVER_NOT_LOADED, LIBRARY_NOT_FOUND, GPU_IS_LOST, RESET_REQUIRED, VERSION_MISMATCH, UNKNOWN = 9, 12, 15, 16, 18, 999
_REMEDIES = {GPU_IS_LOST: Remedy.REBOOT, RESET_REQUIRED: Remedy.RESET_GPU}


class Verdict(NamedTuple):
    state: State
    summary: str = ""
    remedy: Remedy = Remedy.NONE
    fails_if_it_lasts: bool = False
    gpu_down: bool = False  # no process can go on using the GPU

    def found(self, readings: dict[str, Reading], gpu: str = "") -> Finding:
        if self.gpu_down:
            readings = readings | {GPU_DOWN: True}
        return Finding(self.state, self.summary, readings, self.remedy, gpu, self.fails_if_it_lasts)


HEALTHY = Verdict(State.HEALTHY)
UNSUPPORTED = Verdict(State.SKIPPED, "This GPU or its driver does not report it")


def in_words(failure: Failure) -> str:
    return f"NVML says: {failure.text} ({failure.code})"


def of_failure(failure: Failure) -> Verdict:
    if remedy := _REMEDIES.get(failure.code):
        return Verdict(State.FAILED, in_words(failure), remedy, gpu_down=True)
    return Verdict(State.UNKNOWN, in_words(failure))


def working_driver(nvml: Nvml, context: Context) -> Driver:
    """Whether a driver that does not work is a fault is for the driver's check alone to say."""
    if isinstance(nvml.driver, Driver):
        return nvml.driver
    if nvml.only_passed_through:
        raise Absent(PASSED_THROUGH)
    if nvml.driver is None:
        raise Unreadable(nvml.cut_short or "The reader of NVML said nothing")
    if nvml.driver.code != LIBRARY_NOT_FOUND:
        raise Unreadable(in_words(nvml.driver))
    if not context.brief.expects_nvidia_gpus:
        raise Absent("There is no NVIDIA library on this machine")
    raise Unreadable("libnvidia-ml.so.1 cannot be loaded: no driver is installed, or the container was not given it")


def each_gpu(
    nvml: Nvml, context: Context, kind: type[Part], judge: Callable[[Part, str, Context], Verdict]
) -> Iterator[Finding]:
    """`judge` is given the part and the GPU's UUID."""
    if not working_driver(nvml, context).gpus:
        raise (Unreadable if context.brief.expects_nvidia_gpus else Absent)("NVML sees no GPU")
    for gpu in nvml.gpus:
        identity, part = gpu.parts.get(Identity), gpu.parts.get(kind)
        uuid = identity.uuid if isinstance(identity, Identity) else ""
        if isinstance(part, kind):
            yield judge(part, uuid, context).found(vars(part).copy(), uuid)
        elif isinstance(part, Failure):
            yield of_failure(part).found({"error": part.code}, uuid)
        else:
            why = in_words(identity) if isinstance(identity, Failure) else nvml.cut_short
            yield Finding(State.UNKNOWN, f"GPU {gpu.index} was not read. {why}", gpu=uuid)
