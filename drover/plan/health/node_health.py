"""A node's health: what its agent reports, beside what Kubernetes itself can see."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime

from drover.model.clouds.hardware import Gpu
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.model.common.text import join_some, printable, shorten
from drover.model.health.node_conditions import NVLINK_INACTIVE, classify_condition, is_warning_condition
from drover.model.health.results import CheckResult, Dimension, HealthReport, Remedy, State, worst_state
from drover.model.health.rules import HealthThresholds
from drover.plan.health.check_config import uses_mig
from drover.plan.nodes.boot_checks import gpus_expected_after_boot
from drover.plan.repair.stages import describe_missing_gpus

CLUSTER_CHECKS = {"node-ready": Dimension.OTHERS, "node-conditions": Dimension.OTHERS, "allocatable": Dimension.GPU}
AGENT_CHECK = "agent"  # stands for every check of a dimension that could not be run
_NOT_READY_SECONDS = 300


def cluster_check_results(
    node: Node, gpu: Gpu | None, now: datetime, limits: HealthThresholds
) -> Iterator[CheckResult]:
    def result(check: str, state: State, summary: str, remedy: Remedy = Remedy.NONE) -> CheckResult:
        if check in limits.skip:
            state, summary, remedy = State.SKIPPED, "The settings skip it", Remedy.NONE
        return CheckResult(
            check=check, dimension=CLUSTER_CHECKS[check], state=state, summary=summary, remedy=remedy, at=now
        )

    if node.ready:
        yield result("node-ready", State.HEALTHY, "Ready")
    elif now.timestamp() - node.ready_changed >= _NOT_READY_SECONDS:
        yield result("node-ready", State.FAILED, "Not Ready for 5 minutes or more", Remedy.REBOOT)
    else:
        yield result("node-ready", State.UNKNOWN if node.silent else State.DEGRADED, "Not Ready")
    for name, (bad, words) in node.monitor_conditions.items():
        summary = shorten(printable(f"{name}: {words}"))
        if bad is None:
            yield result("node-conditions", State.DEGRADED if is_warning_condition(name) else State.UNKNOWN, summary)
        elif bad and name == NVLINK_INACTIVE and uses_mig(node):
            yield result("node-conditions", State.DEGRADED, f"{summary}. MIG switches NVLink off")
        elif bad:
            meaning = classify_condition(name, words, limits)
            yield result("node-conditions", meaning.state, summary, meaning.remedy)
    if not node.monitor_conditions:
        yield result("node-conditions", State.SKIPPED, "Neither node-problem-detector nor the EKS agent reports")
    elif all(bad is False for bad, _ in node.monitor_conditions.values()):
        yield result("node-conditions", State.HEALTHY, f"None of {len(node.monitor_conditions)} shows a problem")
    if not (wanted := gpus_expected_after_boot(node, gpu)):
        yield result("allocatable", State.SKIPPED, "The Node has no GPU")
    elif missing := describe_missing_gpus(node, wanted):  # a device plugin that restarts shows none for a moment
        yield result("allocatable", State.DEGRADED, shorten(" and ".join(missing).capitalize()))
    else:
        yield result("allocatable", State.HEALTHY, f"All {sum(wanted.values())} are allocatable")


def unreachable_agent_report(dimensions: Collection[Dimension], error: DroverError, now: datetime) -> HealthReport:
    results = [
        CheckResult(check=AGENT_CHECK, dimension=each, state=State.UNKNOWN, summary=shorten(error.cause), at=now)
        for each in dimensions
    ]
    return HealthReport(results=results)


def dimension_states(report: HealthReport, also: Sequence[CheckResult]) -> dict[Dimension, State]:
    """A dimension of which the agent said nothing is unknown, whatever Kubernetes sees."""
    states = {}
    for dimension in Dimension:
        own = [each.state for each in report.results if each.dimension is dimension]
        own += [report.dimensions[dimension]] if dimension in report.dimensions else []
        troubles = [each.state for each in also if each.dimension is dimension and each.is_problem]
        states[dimension] = worst_state([worst_state(own), *troubles])
    return states


def health_conditions(report: HealthReport, also: Sequence[CheckResult]) -> dict[Dimension, tuple[State, str]]:
    """The message names checks, the worst first, and no reading, so that it changes only when their states do."""
    found = {}
    for dimension, state in dimension_states(report, also).items():
        troubles = [each for each in (*report.results, *also) if each.dimension is dimension and each.is_problem]
        named = {
            each.summary if each.check == AGENT_CHECK else f"{check_label(each)}: {each.state}": each
            for each in troubles
        }
        words = sorted(named, key=lambda line: (-list(State).index(named[line].state), line))
        found[dimension] = state, shorten(printable(join_some(words, 6, "; ")), 500)
    return found


def check_label(result: CheckResult) -> str:
    return f"{result.check} of {result.gpu}" if result.gpu else result.check


def describe_results(results: Sequence[CheckResult], *states: State) -> list[str]:
    chosen = (each for each in results if each.state in states)
    lines = (
        each.summary if each.check == AGENT_CHECK else f"{check_label(each)} is {each.state}: {each.summary}"
        for each in chosen
    )
    return list(dict.fromkeys(shorten(printable(line), 200).rstrip(". ") for line in lines))
