"""Everything that a drain's plan depends on, apart from the cluster."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Pod
from drover.model.common.enums import Allow, Policy
from drover.model.drain.plan import Blocker, CreateRefusal
from drover.model.jobs.job import Job
from drover.model.settings.drain import MoveSettings
from drover.plan.drain.blockers import PERMISSION_FOR_CODE
from drover.plan.jobs.discovery import job_of


@dataclass(frozen=True, kw_only=True)
class PlanInputs:
    node: str
    policy: Policy = Policy.GRACEFUL
    allow: Collection[Allow] = ()
    alongside: Collection[str] = ()  # nodes that must not receive pods
    ahead: Sequence[str] = ()  # nodes whose drains have booked the free capacity first
    only_ahead: Mapping[str, Collection[str]] = field(default_factory=dict)  # by node, if it booked for some pods only
    only: Collection[str] | None = None  # the UIDs of the pods to move, if not all
    planned: Collection[str] = ()  # the UIDs of pods that this drain has already planned for
    gone: Collection[str] = ()  # the UIDs of pods that will have left before the drain, and need no capacity
    returning: Collection[str] = ()  # the UIDs of workloads whose pods have come back to the node before
    refused_creates: Mapping[str, CreateRefusal] = field(default_factory=dict)  # by workload UID
    no_surge: Mapping[str, str] = field(default_factory=dict)  # by ReplicaSet UID, why its owner forbids an extra pod
    failed_gpu_pods: Collection[str] = ()
    failed_gpu_only: bool = False
    notice: bool = False  # the cloud is about to take the machine, so nothing blocks the drain
    jobs: Mapping[str, Job | None] = field(default_factory=dict)  # by the name that `job_of` gives, as read from owners
    slots: int | None = None  # the size of the group's node budget
    brief: bool = False  # skip the warnings about single pods, some of which check every node
    counts_replicas: bool = True  # False for a plan that will not be carried out, and so needs no replica counts
    faulty: bool = False  # the node is recalled, so pods get less time to finish
    has_agent: bool = False
    settings: MoveSettings = field(default_factory=MoveSettings)
    own_pod: str = ""
    now: float = 0

    def permits(self, blocker: Blocker) -> bool:
        return PERMISSION_FOR_CODE.get(blocker.code) in self.allow

    def ended_job_of(self, fleet: Fleet, pod: Pod) -> Job | None:
        """Return the pod's multi-node job if that job has ended, which makes the pod a leftover."""
        seen = job_of(fleet, pod) if self.jobs else None
        job = self.jobs.get(seen.name) if seen else None
        return job if job and job.ended else None
