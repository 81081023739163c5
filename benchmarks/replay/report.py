"""Prints each responder's figures side by side, and anything that went wrong."""

from collections import Counter
from collections.abc import Callable, Sequence

from benchmarks.replay.running import ReplayResult
from benchmarks.replay.scenario import GPUS, RANKS, ReplayScenario
from benchmarks.replay.trace import TraceFault
from drover.model.common.text import pluralise
from starters._output.terminal import print_line, show_table

_HARD_CASES: dict[str, Callable[[TraceFault], bool]] = {
    "of no length": lambda fault: not fault.days,
    "on a node already down": lambda fault: fault.after < 0,
    "within a day of the node's last": lambda fault: 0 <= fault.after <= 1,
}
_MAX_SHOWN = 20


def describe_replay(faults: Sequence[TraceFault], scenario: ReplayScenario) -> list[str]:
    days = f"days {faults[0].start:g} to {max(fault.end for fault in faults):g}"
    cases = ", ".join(f"{sum(map(matches, faults))} {case}" for case, matches in _HARD_CASES.items())
    serving = f"{pluralise(len(scenario.replicas), 'Deployment')} of {pluralise(sum(scenario.replicas), 'pod')} in all"
    spare = pluralise(scenario.spare, "free node")
    affected = len({fault.node for fault in faults})
    return [
        f"{pluralise(len(faults), 'fault')} on {affected} of {scenario.nodes} nodes, {days}: {cases}.",
        f"They last {sum(fault.days for fault in faults) * 24 * GPUS:,.0f} GPU-hours, whoever answers them.",
        f"Work: {pluralise(scenario.jobs, 'job')} of {RANKS} nodes, {serving}, and {spare}.",
        f"Budget: {scenario.slots} disrupted at once, and {scenario.max_out_of_service} out of service.",
    ]


def show_comparison(faults: Sequence[TraceFault], outcomes: Sequence[ReplayResult]) -> None:
    columns = [_figures(faults, outcome) for outcome in outcomes]
    show_table(
        ["", *(outcome.side for outcome in outcomes)],
        ([row, *(column[row] for column in columns)] for row in columns[0]),
    )


def failures(outcome: ReplayResult, scenario: ReplayScenario) -> list[str]:
    found = [f"The fault of day {fault.start:g} on {fault.node}: {why}" for fault, why in outcome.unhandled.items()]
    found += [*outcome.wrong, *outcome.violations]
    if outcome.peak_disrupted > scenario.slots:
        found.append(f"{outcome.peak_disrupted} nodes were disrupted at once, of a budget of {scenario.slots}")
    if outcome.peak_cordoned > scenario.max_out_of_service:
        found.append(
            f"{outcome.peak_cordoned} nodes were out of service at once, of a limit of {scenario.max_out_of_service}"
        )
    return found + ([] if outcome.all_workloads_ready else ["Some of the work had not come back by the end"])


def show_failures(side: str, found: Sequence[str]) -> None:
    for line in found[:_MAX_SHOWN]:
        print_line(f"{side}: {line}.", "red")
    if len(found) > _MAX_SHOWN:
        print_line(f"{side}: and {len(found) - _MAX_SHOWN} more.", "red")


def _figures(faults: Sequence[TraceFault], outcome: ReplayResult) -> dict[str, str]:
    def handled(among: Sequence[TraceFault]) -> str:
        return f"{sum(fault not in outcome.unhandled for fault in among)} of {len(among)}"

    return {
        "Faults handled": handled(faults),
        **{f"  {case}": handled([*filter(matches, faults)]) for case, matches in _HARD_CASES.items()},
        "Faults that struck a pod": str(outcome.faults_on_busy_nodes),
        "Wrong actions": str(len(outcome.wrong)),
        "Invariants broken": str(len(outcome.violations)),
        "Most disrupted at once": str(outcome.peak_disrupted),
        "Most out of service": str(outcome.peak_cordoned),
        "Outage caused": f"{outcome.samples[-1].outage:.1f} s",
        "Outage after a pod's own GPU failed": f"{outcome.outage_by_gpu:.1f} s",
        "GPU-time lost by jobs": f"{outcome.samples[-1].gpu_seconds:,.0f} GPU-s",
        "Cloud calls carried out": _format_counts(outcome.cloud_actions),
        "An operator's commands": _format_counts(outcome.manual_commands),
        "Replayed in": f"{outcome.seconds:.0f} s, at load {outcome.load:.1f}",
    }


def _format_counts(counts: Counter[str]) -> str:
    return "; ".join(f"{number} {what}" for what, number in counts.most_common())
