"""Reports what the runs did, so that a run cannot pass unnoticed by doing nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from benchmarks.chaos.findings import KnownLimit, memory_by_quarter
from benchmarks.chaos.run import ChaosResult
from starters._output.terminal import print_line, show_table

Key = TypeVar("Key")
_FINDINGS_SHOWN = 40


def describe_seed(seed: int, result: ChaosResult, command: str) -> Iterator[str]:
    memory = ", ".join(f"{size / 1e6:.0f}" for size in memory_by_quarter(result.faults.memory))
    counts = f"{result.planned.total()} operations, {result.faults.kills.total()} kills, {result.seconds:.0f} s"
    status = "FAILED" if result.findings else "passed"
    yield f"Seed {seed} {status}: {counts}. The lasting worker's memory by quarter: {memory} MB."
    yield from (f"  {finding}" for finding in result.findings[:_FINDINGS_SHOWN])
    if (more := len(result.findings) - _FINDINGS_SHOWN) > 0:
        yield f"  and {more} more"
    yield from (f"  known limit, {limit}: {violation}" for limit, violation in result.known_limits)
    if result.findings:
        yield f"  Repeat it with: {command}"
        yield f"  The logs are in {result.logs}; begin with journal.log."


def show_totals(results: Sequence[ChaosResult]) -> None:
    planned, fault_logs = _sum(result.planned for result in results), [result.faults for result in results]
    _show_outcomes("OPERATION", planned)
    _show_outcomes("OTHER WORKFLOWS", _sum(result.others for result in results))
    cloud_faults = Counter(str(fault.kind) for log in fault_logs for fault in log.cloud_faults for _ in fault.hits)
    kills = _sum(log.kills for log in fault_logs)
    print_line()
    print_line(f"Kills: {_format_counts(kills)}.")
    print_line(f"Freezes: {sum(len(log.thaws) for log in fault_logs)}. Cuts: {sum(log.cuts for log in fault_logs)}.")
    recoveries = [marks for log in fault_logs for marks in log.recoveries]
    print_line(f"Databases lost: {len(recoveries)}. Marks that `drover recover` took over: {sum(recoveries)}.")
    print_line(f"Cloud calls with an injected fault: {_format_counts(cloud_faults)}.")
    print_line(f"Done: {_format_counts(_sum(result.actions for result in results))}.")
    met = Counter(limit for result in results for limit, _ in result.known_limits)
    print_line(f"Known limits: {', '.join(f'{limit} {met[limit]}' for limit in KnownLimit)}.")
    passed, seconds = sum(not result.findings for result in results), sum(result.seconds for result in results)
    counts = f"{planned.total()} operations, {kills.total()} kills, {seconds:.0f} s"
    print_line(f"{passed} of {len(results)} seeds passed: {counts}.", "green" if passed == len(results) else "bold red")


def _show_outcomes(title: str, counts: Counter[tuple[str, str]]) -> None:
    by_kind: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (kind, outcome), number in sorted(counts.items()):
        by_kind[kind][outcome] = number
    print_line()
    show_table(
        [title, "COUNT", "OUTCOMES"],
        ([kind, str(outcomes.total()), _format_counts(outcomes)] for kind, outcomes in by_kind.items()),
    )


def _format_counts(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in counts.most_common()) or "none"


def _sum(counters: Iterable[Counter[Key]]) -> Counter[Key]:
    return sum(counters, Counter())
