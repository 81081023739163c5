"""A drain's plan: each pod's move, the blockers and the warnings."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from pydantic import BaseModel

from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.record_base import StoredValue
from drover.model.common.text import pluralise
from drover.model.cutover.results import CutoverPlan
from drover.model.jobs.job import Job


class Method(StrEnum):
    LABEL = "label"
    PLACEHOLDER = "placeholder"
    JOB = "job"  # together with the other pods of its multi-node job
    EVICT = "evict"
    LEAVING = "leaving"  # the pod is already terminating, or something else will remove it
    STAYS = "stays"
    BLOCKED = "blocked"


class Laggards(StoredValue, frozen=True):
    """A Deployment's pods that were unready or unbound when one was detached. They do not count as replacements."""

    uids: tuple[str, ...] = ()
    ahead: int = 0  # how many of the Deployment's other pods were not lagging


class Headcount(StoredValue, frozen=True):
    """The baseline of a replica count: which pods are interchangeable, and how many there were before the drain."""

    workload_uid: str
    kind: str
    identity: str = ""  # a StatefulSet pod's name or a Job pod's index, which its replacement must also have
    available: int
    bound: int
    ailing_until: float = 0  # when the newest unready pod was created; no older pod is a replacement
    unready: Laggards = Laggards()
    unbound: Laggards = Laggards()


class Move(BaseModel):
    pod: str  # namespace/name
    uid: str
    workload: str = ""
    gpus: int = 0
    method: Method
    why: str = ""
    destination: str | None = None
    suspend: bool = False  # stopped by suspending its Job
    last: bool = False  # stopped only after the other pods have moved
    outlives: bool = False  # the other pods may depend on this pod, so it stops only once they have left the node
    wave: int = 0  # a later wave takes capacity only after the earlier waves have theirs
    allowed: list[Allow] = []  # the permissions that this move uses
    headcount: Headcount | None = None  # The workload's replica count before the drain. The name is stored.
    spare: list[str] = []  # a few of the other nodes on which the replacement fits
    was_ready: bool = False
    stricken: bool = False  # The pod's own GPU has failed. The name is stored.
    leaves_host_paths: bool = False  # `local-data` is needed only for hostPaths, so the replacement can run elsewhere
    may_return: bool = False  # the replacement tolerates the drain's taints
    cutover: CutoverPlan | None = None  # for a pod that is behind a Service
    replacement_pending: bool = False  # in a result: the pod has stopped, and its replacement has no node yet

    @property
    def may_stop_unplaced(self) -> bool:
        """Whether the pod's job may stop even if it fits nowhere else."""
        return self.stricken or Allow.NO_ROOM in self.allowed or self.waits_for_local_volume

    @property
    def waits_for_local_volume(self) -> bool:
        """Whether the replacement stays Pending, because its volume is on the drained node."""
        return Allow.LOCAL_DATA in self.allowed and not self.leaves_host_paths

    @property
    def namespace(self) -> str:
        return self.pod.partition("/")[0]

    @property
    def migrates(self) -> bool:
        return self.method in (Method.LABEL, Method.PLACEHOLDER, Method.JOB)

    @property
    def will_stop(self) -> bool:
        """Whether the drain itself stops the pod."""
        return self.method not in (Method.STAYS, Method.LEAVING, Method.BLOCKED)


class Blocker(BaseModel):
    code: Code
    pod: str = ""
    workload: str = ""
    cause: str
    way_out: str = ""

    @classmethod
    def from_error(cls, error: DroverError) -> Self:
        return cls.model_validate(error.to_json())

    def to_error(self) -> DroverError:
        details = self.model_dump(include={"pod", "workload"}, exclude_defaults=True)
        return DroverError(self.code, self.cause, self.way_out, details)


def blocked_error(code: Code, cause: str, blockers: Iterable[Blocker], way_out: str = "") -> DroverError:
    """Return a refusal that lists its blockers."""
    return DroverError(code, cause, way_out, {"blockers": [blocker.model_dump(mode="json") for blocker in blockers]})


def blockers_of(error: DroverError) -> list[Blocker]:
    return [Blocker.model_validate(blocker) for blocker in error.details.get("blockers", [])]


class CreateRefusal(BaseModel):
    """Why admission refused a dry run of a workload's next pod."""

    message: str
    only_beside_the_old_pod: bool = False  # the quota will allow the new pod once the old pod is gone


class Caution(BaseModel):
    """A warning in a plan."""

    pod: str = ""
    message: str

    @property
    def description(self) -> str:
        return f"{self.pod} {self.message}".strip()


class Plan(BaseModel):
    node: str
    policy: Policy
    pods: list[Move] = []
    jobs: list[Job] = []  # the multi-node jobs, each of which moves as a whole
    blockers: list[Blocker] = []
    warnings: list[Caution] = []
    budgets: list[str] = []  # what each PodDisruptionBudget will do; one that will delay the drain is in `warnings`
    drains: bool = True  # False for a forced reboot and for a dead node
    buys_a_node: bool = False  # a surge node must be bought first
    extra_seconds: float = 0  # time that workloads ask for to finish or checkpoint, which is added to the timeout

    @property
    def moves(self) -> list[Move]:
        return [move for move in self.pods if move.method is not Method.STAYS]

    def to_error(self) -> DroverError:
        cause = f"{self.node} cannot be drained: {pluralise(len(self.blockers), 'blocker')}."
        return blocked_error(Code.DRAIN_BLOCKED, cause, self.blockers)
