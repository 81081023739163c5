"""The figures of each side, next to each other, and whatever went wrong."""

from collections import Counter
from collections.abc import Callable, Sequence

from benchmarks.replay.running import Outcome
from benchmarks.replay.scene import GPUS, RANKS, Scene
from benchmarks.replay.trace import Fault
from drover.model.common.text import count
from starters._output.terminal import say, show_table

_HARD_CASES: dict[str, Callable[[Fault], bool]] = {
    "of no length": lambda fault: not fault.days,
    "on a node already down": lambda fault: fault.after < 0,
    "within a day of the node's last": lambda fault: 0 <= fault.after <= 1,
}
_MOST_SHOWN = 20


def describe(faults: Sequence[Fault], scene: Scene) -> list[str]:
    days = f"days {faults[0].start:g} to {max(fault.end for fault in faults):g}"
    cases = ", ".join(f"{sum(map(is_one, faults))} {case}" for case, is_one in _HARD_CASES.items())
    serving = f"{count(len(scene.replicas), 'Deployment')} of {count(sum(scene.replicas), 'pod')} in all"
    struck = len({fault.node for fault in faults})
    return [
        f"{count(len(faults), 'fault')} on {struck} of {scene.nodes} nodes, {days}: {cases}.",
        f"They last {sum(fault.days for fault in faults) * 24 * GPUS:,.0f} GPU-hours, whoever answers them.",
        f"Work: {count(scene.jobs, 'job')} of {RANKS} nodes, {serving}, and {count(scene.spare, 'free node')}.",
        f"Budget: {scene.slots} disrupted at once, and {scene.most_out} out of service.",
    ]


def show(faults: Sequence[Fault], outcomes: Sequence[Outcome]) -> None:
    columns = [_figures(faults, outcome) for outcome in outcomes]
    show_table(["", *(each.side for each in outcomes)], ([row, *(each[row] for each in columns)] for row in columns[0]))


def failures(outcome: Outcome, scene: Scene) -> list[str]:
    found = [f"The fault of day {fault.start:g} on {fault.node}: {why}" for fault, why in outcome.unhandled.items()]
    found += [*outcome.wrong, *outcome.violations]
    if outcome.peak_disrupted > scene.slots:
        found.append(f"{outcome.peak_disrupted} nodes were disrupted at once, of a budget of {scene.slots}")
    if outcome.peak_cordoned > scene.most_out:
        found.append(f"{outcome.peak_cordoned} nodes were out of service at once, of a limit of {scene.most_out}")
    return found + ["Some of the work had not come back by the end"] * (not outcome.is_whole)


def show_failures(side: str, found: Sequence[str]) -> None:
    for line in found[:_MOST_SHOWN]:
        say(f"{side}: {line}.", "red")
    if len(found) > _MOST_SHOWN:
        say(f"{side}: and {len(found) - _MOST_SHOWN} more.", "red")


def _figures(faults: Sequence[Fault], outcome: Outcome) -> dict[str, str]:
    def handled(among: Sequence[Fault]) -> str:
        return f"{sum(fault not in outcome.unhandled for fault in among)} of {len(among)}"

    return {
        "Faults handled": handled(faults),
        **{f"  {case}": handled([*filter(is_one, faults)]) for case, is_one in _HARD_CASES.items()},
        "Faults that struck a pod": str(outcome.struck_work),
        "Wrong actions": str(len(outcome.wrong)),
        "Invariants broken": str(len(outcome.violations)),
        "Most disrupted at once": str(outcome.peak_disrupted),
        "Most out of service": str(outcome.peak_cordoned),
        "Outage caused": f"{outcome.samples[-1].outage:.1f} s",
        "Outage after a pod's own GPU failed": f"{outcome.outage_by_gpu:.1f} s",
        "GPU-time lost by jobs": f"{outcome.samples[-1].gpu_seconds:,.0f} GPU-s",
        "Cloud calls carried out": _listed(outcome.deeds),
        "An operator's commands": _listed(outcome.chores),
        "Replayed in": f"{outcome.seconds:.0f} s, at load {outcome.load:.1f}",
    }


def _listed(counts: Counter[str]) -> str:
    return "; ".join(f"{number} {what}" for what, number in counts.most_common())
