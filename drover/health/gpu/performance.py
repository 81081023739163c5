"""Whether a GPU can work at its full speed."""

from drover.health.check import CheckContext
from drover.health.gpu.evaluation import HEALTHY, UNSUPPORTED, GpuEvaluation
from drover.health.gpu.history import has_lasted, seconds_true_within
from drover.health.gpu.readings import Clocks, Power, Temperature, Utilization
from drover.model.common.durations import format_duration
from drover.model.health.results import Remedy, State

_HARDWARE_SLOWDOWNS = {0x8: "hardware slowdown", 0x40: "thermal slowdown", 0x80: "power brake"}
_ANY_HARDWARE_SLOWDOWN = sum(_HARDWARE_SLOWDOWNS)
_SOFTWARE_THERMAL = 0x20


def _reached(value: int | None, limit: int | None) -> bool | None:
    return None if value is None or limit is None else value >= limit


def evaluate_temperature(heat: Temperature, uuid: str, context: CheckContext) -> GpuEvaluation:
    """Newer cards may give no thresholds in degrees, only a margin that counts down."""
    if (slowing := _reached(heat.celsius, heat.slowdown_celsius)) is None:
        slowing = _reached(heat.slowdown_margin, heat.margin)
    if (hot := _reached(heat.celsius, heat.max_celsius)) is None:
        hot = _reached(0, heat.margin)
    span = context.limits.gpu.too_hot_for
    if has_lasted(context, uuid, bool(slowing), span):
        summary = f"At {heat.celsius} °C, and too hot for full speed for {format_duration(span)} or more"
        return GpuEvaluation(State.FAILED, summary, Remedy.REPLACE)
    if slowing:
        return GpuEvaluation(State.DEGRADED, f"At {heat.celsius} °C, where it slows down", fails_if_it_lasts=True)
    if hot:
        return GpuEvaluation(State.DEGRADED, f"At {heat.celsius} °C, its maximum")
    if _reached(heat.memory_celsius, heat.memory_max_celsius):
        return GpuEvaluation(State.DEGRADED, f"Its memory is at {heat.memory_celsius} °C, its maximum")
    return UNSUPPORTED if slowing is None and hot is None else HEALTHY


def evaluate_utilization(use: Utilization, uuid: str, context: CheckContext) -> GpuEvaluation:
    if use.percent is None:
        return UNSUPPORTED
    limits = context.limits.gpu
    unused = use.processes == 0 and (use.memory_used_mib or 0) <= limits.idle_memory_mib
    if has_lasted(context, uuid, unused and use.percent >= limits.busy_percent, limits.busy_for):
        return GpuEvaluation(State.DEGRADED, f"{use.percent}% busy with no process", Remedy.RESET_GPU)
    return HEALTHY


def evaluate_power(draw: Power, uuid: str, context: CheckContext) -> GpuEvaluation:
    expected = context.limits.gpu.power_limit_watts or draw.default_limit_watts
    if draw.limit_watts is None or expected is None:
        return UNSUPPORTED
    if draw.limit_watts < expected:
        return GpuEvaluation(State.DEGRADED, f"Its power limit is {draw.limit_watts} W, not {expected} W")
    return HEALTHY


def evaluate_clocks(speed: Clocks, uuid: str, context: CheckContext) -> GpuEvaluation:
    if speed.reasons is None:
        return UNSUPPORTED
    limits, slowed = context.limits.gpu, bool(speed.reasons & _ANY_HARDWARE_SLOWDOWN)
    seconds = seconds_true_within(context, uuid, slowed, limits.slowed_within)
    if seconds >= limits.slowed_for.total_seconds():
        summary = f"Slowed by its hardware for {seconds:.0f} s of the last {format_duration(limits.slowed_within)}"
        return GpuEvaluation(State.FAILED, summary, Remedy.REPLACE)
    if slowed:
        causes = ", ".join(words for bit, words in _HARDWARE_SLOWDOWNS.items() if speed.reasons & bit)
        return GpuEvaluation(State.DEGRADED, f"Slowed by its hardware: {causes}", fails_if_it_lasts=True)
    if speed.reasons & _SOFTWARE_THERMAL:
        return GpuEvaluation(State.DEGRADED, "Slowed by the driver, to keep it cool")
    return HEALTHY
