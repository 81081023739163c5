"""Whether the driver works, every GPU is there, and none asks to be recovered."""

from collections.abc import Iterator

from drover.health.check import Context, Finding
from drover.health.gpu import verdicts
from drover.health.gpu.history import has_lasted
from drover.health.gpu.readings import Driver, Failure, Gpu, Identity, Nvml, Recovery
from drover.health.gpu.verdicts import HEALTHY, UNSUPPORTED, Verdict, in_words, of_failure, working_driver
from drover.health.kernel.classes import RECOVERY_ACTIONS
from drover.model.common.text import count, some
from drover.model.health.results import Reading, Remedy, State
from drover.model.health.xids import ACTIONS_THAT_END_WORK, REMEDIES


def driver(nvml: Nvml, context: Context) -> Iterator[Finding]:
    # Examinations that overlap share one read, which is one miss. A second miss comes about a deadline later.
    if has_lasted(context, "hung", nvml.hung, context.limits.gpu.nvml_deadline / 2):
        yield Finding(State.FAILED, f"{nvml.cut_short}, and it hung the time before", remedy=Remedy.REBOOT)
    elif nvml.cut_short:
        yield Finding(State.UNKNOWN, nvml.cut_short)
    elif isinstance(nvml.driver, Failure) and nvml.driver.code != verdicts.LIBRARY_NOT_FOUND:
        readings: dict[str, Reading] = {"error": nvml.driver.code, "module_version": nvml.module_version}
        yield _failed_start(nvml.driver, context).found(readings)
    else:
        yield _version(working_driver(nvml, context), nvml, context)
        context.memory.pop("away", None)
        context.memory["worked"] = True


def _failed_start(failure: Failure, context: Context) -> Verdict:
    limits = context.limits.gpu
    if failure.code == verdicts.VERSION_MISMATCH:
        is_fault = has_lasted(context, "away", True, limits.driver_grace) or "worked" not in context.memory
    elif failure.code in (verdicts.DRIVER_NOT_LOADED, verdicts.UNKNOWN) and context.brief.expects_nvidia_gpus:
        is_fault = has_lasted(context, "away", True, limits.driver_grace)
    else:
        return of_failure(failure)
    if is_fault and context.now >= limits.startup_grace.total_seconds():
        return Verdict(State.FAILED, in_words(failure), Remedy.REBOOT)
    return Verdict(State.UNKNOWN, f"{in_words(failure)}. That is normal while a driver starts or is upgraded")


def _version(driver: Driver, nvml: Nvml, context: Context) -> Finding:
    version, expected = driver.version or nvml.module_version, context.limits.gpu.driver_version
    readings: dict[str, Reading] = {"version": version, "module_version": nvml.module_version}
    if expected and not version:
        return Finding(State.UNKNOWN, "The driver does not give its version", readings)
    if expected and not f"{version}.".startswith(f"{expected}."):
        return Finding(State.DEGRADED, f"The driver is {version}, not {expected}", readings)
    return Finding(State.HEALTHY, "", readings)


def presence(nvml: Nvml, context: Context) -> Iterator[Finding]:
    found = working_driver(nvml, context).gpus
    seen: set[str] = context.memory.setdefault("seen", set())
    answering = {identity.uuid for gpu in nvml.gpus if (identity := gpu.identity)}
    seen |= answering
    gone, expected = sorted(seen - answering), (context.brief.gpus or len(seen)) - nvml.passed_through
    only_gone = gone[0] if len(gone) == 1 and expected - len(answering) == 1 else ""
    readings: dict[str, Reading] = {"found": found, "expected": expected}
    if found < expected:
        summary = f"NVML sees {count(found, 'GPU')} of {expected}" + (f". Gone: {some(gone)}" if gone else "")
        yield Verdict(State.FAILED, summary, Remedy.REBOOT, gpu_down=True).found(readings, only_gone)
    elif not found:
        yield Finding(
            State.UNKNOWN if context.brief.expects_nvidia_gpus else State.SKIPPED, "NVML sees no GPU", readings
        )
    for gpu in nvml.gpus:
        yield _answers(gpu, only_gone, nvml, context)


def _answers(gpu: Gpu, only_gone: str, nvml: Nvml, context: Context) -> Finding:
    identity = gpu.parts.get(Identity)
    # The unknown error is often a lost GPU. The kernel log says so at once, if it still has the line.
    unexplained = isinstance(identity, Failure) and identity.code == verdicts.UNKNOWN
    lost = has_lasted(context, gpu.index, unexplained, context.limits.gpu.driver_grace)
    if isinstance(identity, Identity):
        return Finding(State.HEALTHY, "", {"index": gpu.index, **vars(identity)}, gpu=identity.uuid)
    if not isinstance(identity, Failure):
        return Finding(State.UNKNOWN, f"GPU {gpu.index} was not read. {nvml.cut_short}", {"index": gpu.index})
    verdict = Verdict(State.FAILED, in_words(identity), Remedy.REBOOT, gpu_down=True) if lost else of_failure(identity)
    readings: dict[str, Reading] = {"index": gpu.index, "error": identity.code}
    return verdict._replace(summary=f"GPU {gpu.index} does not answer. {verdict.summary}").found(readings, only_gone)


def recovery_action(recovery: Recovery, uuid: str, context: Context) -> Verdict:
    if not recovery.action:
        return UNSUPPORTED if recovery.action is None else HEALTHY
    if recovery.action not in RECOVERY_ACTIONS:
        return Verdict(State.UNKNOWN, f"The driver asks for recovery action {recovery.action}, which is not known")
    words, xid_class = RECOVERY_ACTIONS[recovery.action]
    summary = f"The driver asks for: {words}"
    if remedy := REMEDIES.get(xid_class):
        return Verdict(State.FAILED, summary, remedy, gpu_down=recovery.action in ACTIONS_THAT_END_WORK)
    return Verdict(State.HEALTHY, summary)
