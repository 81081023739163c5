"""Defines what both responders start from: the fleet, its limits and workloads, and the lab's version of a fault."""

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
GPUS = 8  # Each node has this many GPUs, and each pod asks for all of them.
RANKS = 4
POD_START = 0.5
GPU_FAULT = "xid-48"

_TRAINING_SHARE = 0.64  # This is a share of the busy nodes.
_MARGIN_SHARE = 0.02  # This share stays free even when the most nodes allowed are out of service.
_LAB_FAULTS = {  # The first pattern that matches a fault's level and class wins.
    r"\bgpu\b": GPU_FAULT,
    r"\b(nic|cable|network)\b": "infiniband-down",
    r"\bhardware\b": "memory-error",
    "": "disk-read-only",
}


@dataclass(frozen=True)
class ReplayScenario:
    nodes: int
    budget: BudgetRules
    lag: int = 0  # How many nodes may be behind the trace when the next fault starts.

    def __post_init__(self) -> None:
        if not self.jobs:
            cause = f"{self.nodes} nodes leave no capacity for work, because {self.spare} are kept free as spares."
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
        """Return each model server's replica count. A quarter of the pods are their server's only replica."""
        pods = self.nodes - self.spare - self.jobs * RANKS
        pairs = pods * 3 // 8
        return [1] * (pods - 2 * pairs) + [2] * pairs

    def work(self) -> list[Json]:
        """Return workloads that favour `kubectl drain`: every PDB allows an eviction, and no eviction fails a job."""
        work = [workloads.indexed_job(f"train-{number}", RANKS, IGNORES_EVICTIONS) for number in range(self.jobs)]
        for number, replicas in enumerate(self.replicas):
            name = f"serve-{number}"
            work += [workloads.deployment(name, replicas, gpus=GPUS), workloads.service(name)]
            work.append(workloads.pdb(name, maxUnavailable=1))
        return work

    def cast(self, faults: Sequence[TraceFault]) -> list[TraceFault]:
        """Return the same faults assigned to the lab's nodes. The assignment is the same on every run."""
        trace_nodes = list(dict.fromkeys(fault.node for fault in faults))
        if len(trace_nodes) > self.nodes:
            cause = f"The trace names {len(trace_nodes)} nodes, and the fleet has {self.nodes}."
            raise DroverError(Code.BAD_INPUT, cause, "Raise --nodes.")
        numbers = dict(zip(trace_nodes, random.Random(1).sample(range(self.nodes), len(trace_nodes)), strict=True))
        return [replace(fault, node=f"{GROUP}-{numbers[fault.node]}") for fault in faults]


def lab_fault_for(fault: TraceFault) -> str:
    """Return the lab's fault that represents the trace's fault."""
    description = f"{fault.type.level} {fault.type.class_}"
    return next(kind for pattern, kind in _LAB_FAULTS.items() if re.search(pattern, description, re.IGNORECASE))
