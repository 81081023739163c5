"""What a drain's plan goes by, besides the cluster."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from drover.model.common.enums import Allow, Policy
from drover.model.drain.plan import Blocker, CreateRefusal
from drover.model.jobs.job import Job
from drover.model.settings.drain import MoveSettings
from drover.plan.drain.blockers import PERMISSION_FOR_CODE


@dataclass(frozen=True, kw_only=True)
class PlanInputs:
    node: str
    policy: Policy = Policy.GRACEFUL
    allow: Collection[Allow] = ()
    alongside: Collection[str] = ()  # nodes that are no destination
    ahead: Sequence[str] = ()  # nodes whose drains have first call on the free room
    planned: Collection[str] = ()  # pods, by UID, that this drain has planned for already
    gone: Collection[str] = ()  # pods, by UID, that will have left by then, and need no room
    returning: Collection[str] = ()  # workloads, by UID, that came back to the node once
    refused_creates: Mapping[str, CreateRefusal] = field(default_factory=dict)  # by workload UID
    no_surge: Mapping[str, str] = field(default_factory=dict)  # by ReplicaSet UID: what its unwatched owner forbids
    failed_gpu_pods: Collection[str] = ()  # pods whose own GPU has failed
    failed_gpu_only: bool = False
    notice: bool = False  # the cloud is about to take the machine, so nothing blocks
    jobs: Mapping[str, Job | None] = field(default_factory=dict)  # by what their pods call them: what their owners say
    slots: int | None = None  # of the node's group's budget
    brief: bool = False  # with no cautions about single pods, some of which take a look at every node
    faulty: bool = False
    has_agent: bool = False
    settings: MoveSettings = field(default_factory=MoveSettings)
    own_pod: str = ""
    now: float = 0

    def permits(self, blocker: Blocker) -> bool:
        return PERMISSION_FOR_CODE.get(blocker.code) in self.allow
