"""Checks that the driver works, that every GPU is present, and that no GPU needs a recovery action."""

from collections.abc import Iterator

from drover.health.check import CheckContext, CheckFinding, Readings
from drover.health.gpu import evaluation
from drover.health.gpu.evaluation import HEALTHY, UNSUPPORTED, GpuEvaluation, describe_failure, evaluate_failure
from drover.health.gpu.history import track_condition
from drover.health.gpu.readings import GpuIdentity, GpuReadings, NvmlDriver, NvmlFailure, NvmlSnapshot, RecoveryAction
from drover.health.kernel.classification import RECOVERY_ACTIONS
from drover.model.common.text import join_some, pluralise
from drover.model.health.results import Remedy, State
from drover.model.health.xids import ACTIONS_THAT_END_WORK, XID_CLASS_REMEDIES


def evaluate_driver(nvml: NvmlSnapshot, context: CheckContext) -> Iterator[CheckFinding]:
    # Overlapping runs of the checks share one read, and so one timeout. A second timeout comes about a deadline later.
    if track_condition(context, "hung", nvml.hung, context.limits.gpu.nvml_deadline / 2):
        yield CheckFinding(State.FAILED, f"{nvml.incomplete_reason}. The previous read also hung", remedy=Remedy.REBOOT)
    elif nvml.incomplete_reason:
        yield CheckFinding(State.UNKNOWN, nvml.incomplete_reason)
    elif isinstance(nvml.driver, NvmlFailure) and nvml.driver.code != evaluation.LIBRARY_NOT_FOUND:
        readings: Readings = {"error": nvml.driver.code, "module_version": nvml.module_version}
        yield _evaluate_failed_start(nvml.driver, context).to_finding(readings)
    else:
        yield _evaluate_version(evaluation.require_driver(nvml, context), nvml, context)
        context.history.pop("away", None)
        context.history["worked"] = True


def _evaluate_failed_start(failure: NvmlFailure, context: CheckContext) -> GpuEvaluation:
    limits = context.limits.gpu
    if failure.code == evaluation.VERSION_MISMATCH:
        is_fault = track_condition(context, "away", True, limits.driver_grace) or "worked" not in context.history
    elif failure.code in (evaluation.DRIVER_NOT_LOADED, evaluation.UNKNOWN) and context.config.expects_nvidia_gpus:
        is_fault = track_condition(context, "away", True, limits.driver_grace)
    else:
        return evaluate_failure(failure)
    if is_fault and context.uptime >= limits.startup_grace.total_seconds():
        return GpuEvaluation(State.FAILED, describe_failure(failure), Remedy.REBOOT)
    summary = f"{describe_failure(failure)}. This is normal while the driver starts or is upgraded"
    return GpuEvaluation(State.UNKNOWN, summary)


def _evaluate_version(driver: NvmlDriver, nvml: NvmlSnapshot, context: CheckContext) -> CheckFinding:
    version, expected = driver.version or nvml.module_version, context.limits.gpu.driver_version
    readings: Readings = {"version": version, "module_version": nvml.module_version}
    if expected and not version:
        return CheckFinding(State.UNKNOWN, "The driver does not report its version", readings)
    if expected and not f"{version}.".startswith(f"{expected}."):
        return CheckFinding(State.DEGRADED, f"The driver is {version}, not {expected}", readings)
    return CheckFinding(State.HEALTHY, "", readings)


def evaluate_presence(nvml: NvmlSnapshot, context: CheckContext) -> Iterator[CheckFinding]:
    found = evaluation.require_driver(nvml, context).gpus
    seen: set[str] = context.history.setdefault("seen", set())
    answering = {identity.uuid for gpu in nvml.gpus if (identity := gpu.identity)}
    seen |= answering
    gone, expected = sorted(seen - answering), (context.config.gpus or len(seen)) - nvml.passed_through
    only_gone = gone[0] if len(gone) == 1 and expected - len(answering) == 1 else ""
    readings: Readings = {"found": found, "expected": expected}
    if found < expected:
        summary = f"NVML sees {pluralise(found, 'GPU')} of {expected}" + (f". Gone: {join_some(gone)}" if gone else "")
        yield GpuEvaluation(State.FAILED, summary, Remedy.REBOOT, gpu_down=True).to_finding(readings, only_gone)
    elif not found:
        state = State.UNKNOWN if context.config.expects_nvidia_gpus else State.SKIPPED
        yield CheckFinding(state, "NVML sees no GPU", readings)
    for gpu in nvml.gpus:
        yield _evaluate_gpu(gpu, only_gone, nvml, context)


def _evaluate_gpu(gpu: GpuReadings, only_gone: str, nvml: NvmlSnapshot, context: CheckContext) -> CheckFinding:
    identity = gpu.parts.get(GpuIdentity)
    # NVML's unknown error often means a lost GPU. The `xid` check reports that at once, if the log still has the line.
    unexplained = isinstance(identity, NvmlFailure) and identity.code == evaluation.UNKNOWN
    lost = track_condition(context, gpu.index, unexplained, context.limits.gpu.driver_grace)
    if isinstance(identity, GpuIdentity):
        return CheckFinding(State.HEALTHY, "", {"index": gpu.index, **vars(identity)}, gpu=identity.uuid)
    if not isinstance(identity, NvmlFailure):
        summary = f"GPU {gpu.index} was not read. {nvml.incomplete_reason}"
        return CheckFinding(State.UNKNOWN, summary, {"index": gpu.index})
    result = evaluate_failure(identity)
    if lost:
        result = result._replace(state=State.FAILED, remedy=Remedy.REBOOT, gpu_down=True)
    result = result._replace(summary=f"GPU {gpu.index} does not answer. {result.summary}")
    return result.to_finding({"index": gpu.index, "error": identity.code}, only_gone)


def evaluate_recovery_action(recovery: RecoveryAction, uuid: str, context: CheckContext) -> GpuEvaluation:
    if not recovery.action:
        return UNSUPPORTED if recovery.action is None else HEALTHY
    if recovery.action not in RECOVERY_ACTIONS:
        return GpuEvaluation(State.UNKNOWN, f"The driver asks for an unknown recovery action ({recovery.action})")
    action, xid_class = RECOVERY_ACTIONS[recovery.action]
    summary = f"The driver asks for: {action}"
    if remedy := XID_CLASS_REMEDIES.get(xid_class):
        return GpuEvaluation(State.FAILED, summary, remedy, gpu_down=recovery.action in ACTIONS_THAT_END_WORK)
    return GpuEvaluation(State.HEALTHY, summary)
