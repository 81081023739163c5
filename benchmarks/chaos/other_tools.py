"""Drains nodes as other tools do, so that Drover assists. Each tool reopens its node afterwards, as after a reboot."""

import asyncio
from contextlib import suppress
from dataclasses import replace

from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.outcomes import DONE, OperationOutcome
from benchmarks.chaos.plan import KUBECTL, TIMEOUT_SECONDS, PlannedOperation
from drover.kube.client import Json
from drover.lab.invariants.cluster_state import is_closed, is_drover_pod, is_live
from drover.lab.kube import objects
from drover.lab.owners.drainers import CLUSTER_AUTOSCALER, DESCHEDULER, KARPENTER, KURED
from drover.servers.process import ChildProcess

GAVE_UP = "gave up"
# These two wait for less time than they do by default, so that they ask more than once in a run.
_HURRIED = (replace(tool, delay=0, first_retry=2, longest_retry=2) for tool in (CLUSTER_AUTOSCALER, DESCHEDULER))
_TOOLS = {tool.name: tool for tool in (KARPENTER, KURED, *_HURRIED)}


def evictable_pods(chaos: ChaosLab, node: Json) -> list[Json]:
    """Return the workloads' pods on the node, or none if it is being drained already."""
    pods = (pod for pod in chaos.items("pods") if objects.node_of(pod) == objects.name(node))
    return [] if is_closed(node) else [pod for pod in pods if is_live(pod) and not is_drover_pod(pod)]


async def drain_with_another_tool(chaos: ChaosLab, node: Json, operation: PlannedOperation) -> OperationOutcome:
    """Drain until the tool has finished, or until the plan's early end or its timeout makes it give up."""
    if not (pods := evictable_pods(chaos, node)):
        return OperationOutcome("nothing to evict")
    name, kube, finished = objects.name(node), chaos.cluster.kube, False
    tool = _TOOLS.get(operation.fields["tool"], KURED)  # It cordons and uncordons as kubectl does.
    with suppress(TimeoutError):
        async with asyncio.timeout(operation.ends_after if operation.ending else TIMEOUT_SECONDS):
            if operation.fields["tool"] == KUBECTL:
                finished = await _kubectl_drain(chaos, name, operation.number)
            elif tool.name == DESCHEDULER.name:
                finished = (await tool.evict(kube, pods[operation.number % len(pods)])).finished
            else:
                finished = (await tool.drain(kube, name)).finished
    await tool.reopen(kube, name)
    return OperationOutcome(DONE if finished else GAVE_UP)


async def _kubectl_drain(chaos: ChaosLab, node: str, number: int) -> bool:
    command = [str(chaos.lab.kubectl), "drain", node, "--ignore-daemonsets", "--delete-emptydir-data", "--force"]
    log = chaos.journal.folder / f"kubectl-{number}.log"
    kubectl = await ChildProcess.start(KUBECTL, command, log, chaos.lab.environment())
    try:
        return await kubectl.wait() == 0
    finally:
        await kubectl.kill()
