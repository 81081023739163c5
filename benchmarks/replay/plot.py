"""Plots the replay over the trace's days."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.replay.running import ReplayResult
from benchmarks.replay.scenario import ReplayScenario

_COLOURS = {"Drover": "#0072b2", "kubectl": "#d55e00"}
_GREY = "#666666"


def draw_plot(outcomes: Sequence[ReplayResult], scenario: ReplayScenario, credit: str, path: Path) -> None:
    figure = Figure(figsize=(9, 7.5), layout="constrained")
    out, disrupted, outage, lost = panels = figure.subplots(4, sharex=True)
    trace = outcomes[0].samples
    days = [sample.day for sample in trace]
    out.fill_between(
        days, [sample.broken for sample in trace], step="post", color="#cccccc", label="broken, by the trace"
    )
    for outcome in reversed(outcomes):
        samples, colour = outcome.samples, _COLOURS[outcome.side]
        for panel, values, width in (
            (out, [sample.peak_cordoned for sample in samples], 0.7),
            (disrupted, [sample.peak_disrupted for sample in samples], 0.7),
            (outage, [sample.outage for sample in samples], 2),
            (lost, [sample.gpu_seconds / 3600 for sample in samples], 2),
        ):
            panel.step(days, values, where="post", color=colour, linewidth=width, label=outcome.side)
    for panel, limit in ((out, scenario.max_out_of_service), (disrupted, scenario.slots)):
        panel.axhline(limit, color=_GREY, linestyle="--", linewidth=1, label="Drover's limit")
    titles = "Nodes out of service", "Nodes disrupted at once", "Outage caused, in seconds", "GPU-hours lost by jobs"
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, loc="left", fontsize=10, fontweight="bold")
        panel.spines[["top", "right"]].set_visible(False)
        panel.margins(x=0)
    lost.set_xlabel("Day of the trace")
    figure.legend(*out.get_legend_handles_labels(), loc="outside upper right", ncols=4, frameon=False)
    figure.supxlabel(credit, fontsize=8, color=_GREY, wrap=True, parse_math=False)
    figure.savefig(path, dpi=100)
