"""What both sides start from: the fleet, its limits, its work, and how a trace's faults show on its machines."""

import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from benchmarks.jobs import IGNORES_EVICTIONS
from benchmarks.replay.trace import TraceFault
from drover.kube.client import Json
from drover.lab.manifests import workloads
from drover.model.budgets.rules import BudgetRules
from drover.model.common.errors import Code, DroverError

GROUP = "fleet"
NAMESPACE = "work"
GPUS = 8  # of a node, and of every pod
RANKS = 4
POD_START = 0.5
GPU_FAULT = "xid-48"

_TRAINING_SHARE = 0.64  # of the busy nodes
_MARGIN_SHARE = 0.02  # free even when as many nodes are out as may be
_LAB_FAULTS = {  # by the first pattern that a fault's level and class match
    r"\bgpu\b": GPU_FAULT,
    r"\b(nic|cable|network)\b": "infiniband-down",
    r"\bhardware\b": "memory-error",
    "": "disk-read-only",
}


@dataclass(frozen=True)
class ReplayScenario:
    nodes: int
    budget: BudgetRules
    lag: int = 0  # how many nodes may be behind the trace when the next fault starts

    def __post_init__(self) -> None:
        if not self.jobs:
            cause = f"{self.nodes} nodes leave no room for work, as {self.spare} are kept free for those that are out."
            raise DroverError(Code.BAD_INPUT, cause, "Raise --nodes, or lower --max-out-of-service.")

    @property
    def slots(self) -> int:
        return self.budget.slot_limit(self.nodes)

    @property
    def max_out_of_service(self) -> int:
        return self.budget.out_of_service_limit(self.nodes)

    @property
    def spare(self) -> int:
        return self.max_out_of_service + max(1, round(self.nodes * _MARGIN_SHARE))

    @property
    def jobs(self) -> int:
        return max(0, int((self.nodes - self.spare) * _TRAINING_SHARE / RANKS))

    @property
    def replicas(self) -> list[int]:
        """Of each model server. A quarter of their pods have no twin."""
        pods = self.nodes - self.spare - self.jobs * RANKS
        pairs = pods * 3 // 8
        return [1] * (pods - 2 * pairs) + [2] * pairs

    def work(self) -> list[Json]:
        """As kind to `kubectl drain` as work can be: every budget lets a pod go, and no eviction fails a job."""
        work = [workloads.indexed_job(f"train-{number}", RANKS, IGNORES_EVICTIONS) for number in range(self.jobs)]
        for number, replicas in enumerate(self.replicas):
            name = f"serve-{number}"
            work += [workloads.deployment(name, replicas, gpus=GPUS), workloads.service(name)]
            work.append(workloads.pdb(name, maxUnavailable=1))
        return work

    def cast(self, faults: Sequence[TraceFault]) -> list[TraceFault]:
        """The same faults on the lab's nodes, always in the same way."""
        trace_nodes = list(dict.fromkeys(fault.node for fault in faults))
        if len(trace_nodes) > self.nodes:
            cause = f"The trace names {len(trace_nodes)} nodes, and the fleet has {self.nodes}."
            raise DroverError(Code.BAD_INPUT, cause, "Raise --nodes.")
        numbers = dict(zip(trace_nodes, random.Random(1).sample(range(self.nodes), len(trace_nodes)), strict=True))
        return [replace(fault, node=f"{GROUP}-{numbers[fault.node]}") for fault in faults]


def lab_fault_for(fault: TraceFault) -> str:
    """The lab's fault that stands for it."""
    description = f"{fault.type.level} {fault.type.class_}"
    return next(kind for pattern, kind in _LAB_FAULTS.items() if re.search(pattern, description, re.IGNORECASE))
