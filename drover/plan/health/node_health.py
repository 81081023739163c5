"""Combines the report of a node's agent with the checks that can be made from the Node object."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from functools import partial

from drover.model.clouds.hardware import Gpu
from drover.model.cluster.objects import Node
from drover.model.common.errors import DroverError
from drover.model.common.text import join_some, printable, shorten
from drover.model.health.node_conditions import NVLINK_INACTIVE, classify_condition, is_warning_condition
from drover.model.health.results import CheckResult, Dimension, HealthReport, Remedy, State, state_rank, worst_state
from drover.model.health.rules import HealthThresholds
from drover.plan.health.check_config import uses_mig
from drover.plan.nodes.boot_checks import gpus_expected_after_boot
from drover.plan.repair.stages import describe_missing_gpus

CLUSTER_CHECKS = {"node-ready": Dimension.OTHERS, "node-conditions": Dimension.OTHERS, "allocatable": Dimension.GPU}
AGENT_CHECK = "agent"  # This result stands in for all the checks of a dimension when the agent cannot be reached.
_NOT_READY_SECONDS = 300


def cluster_check_results(
    node: Node, gpu: Gpu | None, now: datetime, limits: HealthThresholds
) -> Iterator[CheckResult]:
    def result(check: str, state: State, summary: str, remedy: Remedy = Remedy.NONE) -> CheckResult:
        if check in limits.skip:
            state, summary, remedy = State.SKIPPED, "The settings skip this check", Remedy.NONE
        dimension = CLUSTER_CHECKS[check]
        return CheckResult(check=check, dimension=dimension, state=state, summary=summary, remedy=remedy, at=now)

    if node.ready:
        yield result("node-ready", State.HEALTHY, "Ready")
    elif now.timestamp() - node.ready_changed >= _NOT_READY_SECONDS:
        yield result("node-ready", State.FAILED, "Not Ready for 5 minutes or more", Remedy.REBOOT)
    else:
        yield result("node-ready", State.UNKNOWN if node.silent else State.DEGRADED, "Not Ready")
    for name, (is_bad, message) in node.monitor_conditions.items():
        summary = shorten(printable(f"{name}: {message}"))
        if is_bad is None:
            yield result("node-conditions", State.DEGRADED if is_warning_condition(name) else State.UNKNOWN, summary)
        elif is_bad and name == NVLINK_INACTIVE and uses_mig(node):
            yield result("node-conditions", State.DEGRADED, f"{summary}. MIG switches NVLink off")
        elif is_bad:
            severity = classify_condition(name, message, limits)
            yield result("node-conditions", severity.state, summary, severity.remedy)
    if not node.monitor_conditions:
        yield result("node-conditions", State.SKIPPED, "Neither node-problem-detector nor the EKS agent reports")
    elif all(is_bad is False for is_bad, _ in node.monitor_conditions.values()):
        yield result("node-conditions", State.HEALTHY, f"None of {len(node.monitor_conditions)} shows a problem")
    if not (wanted := gpus_expected_after_boot(node, gpu)):
        yield result("allocatable", State.SKIPPED, "The Node has no GPU")
    elif missing := describe_missing_gpus(node, wanted):  # A restarting device plugin briefly offers no GPUs.
        yield result("allocatable", State.DEGRADED, shorten(" and ".join(missing).capitalize()))
    else:
        yield result("allocatable", State.HEALTHY, f"All {sum(wanted.values())} are allocatable")


def unreachable_agent_report(dimensions: Collection[Dimension], error: DroverError, now: datetime) -> HealthReport:
    unknown = partial(CheckResult, check=AGENT_CHECK, state=State.UNKNOWN, summary=shorten(error.cause), at=now)
    return HealthReport(results=[unknown(dimension=dimension) for dimension in dimensions])


def dimension_states(report: HealthReport, from_cluster: Sequence[CheckResult]) -> dict[Dimension, State]:
    """Return each dimension's state. One that the agent did not report is unknown, whatever Kubernetes shows."""
    states = {}
    for dimension in Dimension:
        from_agent = [result.state for result in report.results if result.dimension is dimension]
        from_agent += [report.dimensions[dimension]] if dimension in report.dimensions else []
        problems = [result.state for result in from_cluster if result.dimension is dimension and result.is_problem]
        states[dimension] = worst_state([worst_state(from_agent), *problems])
    return states


def health_conditions(report: HealthReport, from_cluster: Sequence[CheckResult]) -> dict[Dimension, tuple[State, str]]:
    """Return each dimension's state and message. A message has no readings, so it changes only when a state does."""
    conditions = {}
    problems = [result for result in (*report.results, *from_cluster) if result.is_problem]
    for dimension, state in dimension_states(report, from_cluster).items():
        states = {_condition_line(result): result.state for result in problems if result.dimension is dimension}
        lines = sorted(states, key=lambda line: (-state_rank(states[line]), line))
        conditions[dimension] = state, shorten(printable(join_some(lines, 6, "; ")), 500)
    return conditions


def _condition_line(result: CheckResult) -> str:
    return result.summary if result.check == AGENT_CHECK else f"{_check_label(result)}: {result.state}"


def _check_label(result: CheckResult) -> str:
    return f"{result.check} of {result.gpu}" if result.gpu else result.check


def describe_results(results: Sequence[CheckResult], *states: State) -> list[str]:
    lines = (
        result.summary if result.check == AGENT_CHECK else f"{_check_label(result)} is {result.state}: {result.summary}"
        for result in results
        if result.state in states
    )
    return list(dict.fromkeys(shorten(printable(line), 200).rstrip(". ") for line in lines))
