"""Checks whether a GPU can run at full speed: its temperature, utilisation, power limit and clocks."""

from drover.health.check import CheckContext
from drover.health.gpu.evaluation import HEALTHY, UNSUPPORTED, GpuEvaluation
from drover.health.gpu.history import track_condition, track_seconds_true
from drover.health.gpu.readings import Clocks, Power, Temperature, Utilization
from drover.model.common.durations import format_duration
from drover.model.health.results import Remedy, State

_HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}
_ANY_HARDWARE_SLOWDOWN = sum(_HARDWARE_SLOWDOWNS)
_SOFTWARE_THERMAL = 0x20


def _reached(value: int | None, limit: int | None) -> bool | None:
    return None if value is None or limit is None else value >= limit


def evaluate_temperature(heat: Temperature, uuid: str, context: CheckContext) -> GpuEvaluation:
    """Evaluate the temperature. Newer GPUs may report no thresholds in degrees, only a margin that counts down."""
    if (slowing := _reached(heat.celsius, heat.slowdown_celsius)) is None:
        slowing = _reached(heat.slowdown_margin, heat.margin)
    if (hot := _reached(heat.celsius, heat.max_celsius)) is None:
        hot = _reached(0, heat.margin)
    span = context.limits.gpu.too_hot_for
    if track_condition(context, uuid, bool(slowing), span):
        summary = f"The GPU is at {heat.celsius} °C, and has been thermally throttled for {format_duration(span)}"
        return GpuEvaluation(State.FAILED, summary, Remedy.REPLACE)
    if slowing:
        return GpuEvaluation(State.DEGRADED, f"The GPU is throttled at {heat.celsius} °C", fails_if_it_lasts=True)
    if hot:
        return GpuEvaluation(State.DEGRADED, f"The GPU is at {heat.celsius} °C, its maximum")
    if _reached(heat.memory_celsius, heat.memory_max_celsius):
        return GpuEvaluation(State.DEGRADED, f"The GPU's memory is at {heat.memory_celsius} °C, its maximum")
    return UNSUPPORTED if slowing is None and hot is None else HEALTHY


def evaluate_utilization(usage: Utilization, uuid: str, context: CheckContext) -> GpuEvaluation:
    if usage.percent is None:
        return UNSUPPORTED
    limits = context.limits.gpu
    unused = usage.processes == 0 and (usage.memory_used_mib or 0) <= limits.idle_memory_mib
    if track_condition(context, uuid, unused and usage.percent >= limits.busy_percent, limits.busy_for):
        return GpuEvaluation(State.DEGRADED, f"{usage.percent}% busy with no process", Remedy.RESET_GPU)
    return HEALTHY


def evaluate_power(power: Power, uuid: str, context: CheckContext) -> GpuEvaluation:
    expected = context.limits.gpu.power_limit_watts or power.default_limit_watts
    if power.limit_watts is None or expected is None:
        return UNSUPPORTED
    if power.limit_watts < expected:
        return GpuEvaluation(State.DEGRADED, f"The power limit is {power.limit_watts} W, not {expected} W")
    return HEALTHY


def evaluate_clocks(clocks: Clocks, uuid: str, context: CheckContext) -> GpuEvaluation:
    if clocks.reasons is None:
        return UNSUPPORTED
    limits, slowed = context.limits.gpu, bool(clocks.reasons & _ANY_HARDWARE_SLOWDOWN)
    seconds = track_seconds_true(context, uuid, slowed, limits.slowed_within)
    if seconds >= limits.slowed_for.total_seconds():
        summary = f"Hardware throttled the GPU for {seconds:.0f} s of the last {format_duration(limits.slowed_within)}"
        return GpuEvaluation(State.FAILED, summary, Remedy.REPLACE)
    if slowed:
        causes = ", ".join(cause for bit, cause in _HARDWARE_SLOWDOWNS.items() if clocks.reasons & bit)
        return GpuEvaluation(State.DEGRADED, f"Hardware is throttling the GPU: {causes}", fails_if_it_lasts=True)
    if clocks.reasons & _SOFTWARE_THERMAL:
        return GpuEvaluation(State.DEGRADED, "The driver is throttling the GPU to keep it cool")
    return HEALTHY
