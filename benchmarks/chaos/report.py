"""Says what the runs did, so that none can pass by doing nothing."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from benchmarks.chaos.findings import KnownLimit, memory_by_quarter
from benchmarks.chaos.run import ChaosResult
from starters._output.terminal import print_line, show_table

Key = TypeVar("Key")
_FINDINGS_SHOWN = 40


def describe_seed(seed: int, result: ChaosResult, command: str) -> Iterator[str]:
    memory = ", ".join(f"{each / 1e6:.0f}" for each in memory_by_quarter(result.havoc.memory))
    counts = f"{result.planned.total()} operations, {result.havoc.kills.total()} kills, {result.seconds:.0f} s"
    word = "FAILED" if result.findings else "passed"
    yield f"Seed {seed} {word}: {counts}. The lasting worker's memory by quarter: {memory} MB."
    yield from (f"  {finding}" for finding in result.findings[:_FINDINGS_SHOWN])
    if (more := len(result.findings) - _FINDINGS_SHOWN) > 0:
        yield f"  and {more} more"
    yield from (f"  known limit, {limit}: {violation}" for limit, violation in result.known_limits)
    if result.findings:
        yield f"  Repeat it with: {command}"
        yield f"  The logs are in {result.logs}; begin with journal.log."


def show_totals(results: Sequence[ChaosResult]) -> None:
    planned, havocs = _sum(each.planned for each in results), [each.havoc for each in results]
    _show_outcomes("OPERATION", planned)
    _show_outcomes("OTHER WORKFLOWS", _sum(each.others for each in results))
    struck = Counter(str(fault.harm) for havoc in havocs for fault in havoc.cloud_faults for _ in fault.hits)
    kills = _sum(havoc.kills for havoc in havocs)
    print_line()
    print_line(f"Kills: {_listed(kills)}.")
    print_line(f"Freezes: {sum(len(havoc.thaws) for havoc in havocs)}. Cuts: {sum(havoc.cuts for havoc in havocs)}.")
    recoveries = [marks for havoc in havocs for marks in havoc.recoveries]
    print_line(f"Databases lost: {len(recoveries)}. Marks that `drover recover` took over: {sum(recoveries)}.")
    print_line(f"Cloud calls struck: {_listed(struck)}.")
    print_line(f"Done: {_listed(_sum(each.deeds for each in results))}.")
    met = Counter(limit for each in results for limit, _ in each.known_limits)
    print_line(f"Known limits: {', '.join(f'{limit} {met[limit]}' for limit in KnownLimit)}.")
    passed, seconds = sum(not each.findings for each in results), sum(each.seconds for each in results)
    counts = f"{planned.total()} operations, {kills.total()} kills, {seconds:.0f} s"
    print_line(f"{passed} of {len(results)} seeds passed: {counts}.", "green" if passed == len(results) else "bold red")


def _show_outcomes(title: str, counts: Counter[tuple[str, str]]) -> None:
    by_kind: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for (kind, outcome), number in sorted(counts.items()):
        by_kind[kind][outcome] = number
    print_line()
    show_table([title, "COUNT", "OUTCOMES"], ([kind, str(its.total()), _listed(its)] for kind, its in by_kind.items()))


def _listed(counts: Counter[str]) -> str:
    return ", ".join(f"{name} {number}" for name, number in counts.most_common()) or "none"


def _sum(counters: Iterable[Counter[Key]]) -> Counter[Key]:
    return sum(counters, Counter())
