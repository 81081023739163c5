"""A job that moves as one, as a plan describes it; and what a drain cost each workload."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from drover.model.common.errors import Code
from drover.model.common.record_base import StoredModel, StoredValue

MAX_RANKS = 2000  # their record must fit a ConfigMap


class Stopping(StrEnum):
    SUSPEND = "suspend"  # through its owner
    REQUEUE = "requeue"  # by deactivating its Kueue Workload
    EVICT = "evict"  # all its pods together


class ObjectRef(StoredValue, frozen=True):
    api_version: str
    kind: str
    plural: str
    namespace: str
    name: str
    uid: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]


class Switch(ObjectRef, frozen=True):
    """A field that stops a job."""

    field: tuple[str, ...]
    stops_at: bool = True

    @property
    def suspendable_kind(self) -> "SuspendableKind":
        return SuspendableKind(**{name: getattr(self, name) for name in SuspendableKind.model_fields})


class SuspendableKind(StoredValue, frozen=True):
    api_version: str
    kind: str
    plural: str
    field: tuple[str, ...]
    stops_at: bool = True

    @property
    def path(self) -> str:
        return f"/apis/{self.api_version}/{self.plural}"

    def for_object(self, meta: Mapping[str, Any]) -> Switch:
        return Switch(**dict(self), namespace=meta["namespace"], name=meta["name"], uid=meta["uid"])


class Obstacle(StoredModel):
    code: Code
    cause: str
    way_out: str = ""


class Job(StoredModel):
    name: str  # such as "JobSet ml/llama"
    namespace: str
    family: str = ""  # of its jobs only one may be down: a LeaderWorkerSet's groups
    labels: dict[str, str] = {}  # its pods have these, or belong to `owner`
    owner: ObjectRef | None = None
    stops_by: Stopping = Stopping.EVICT
    switches: list[Switch] = []
    obstacle: Obstacle | None = None
    keeps_admission: bool = False  # to its Kueue queue
    pinned_by_queue: bool = False  # Kueue chooses each pod's node, anew at each admission
    back_off: int = 0  # the seconds for which its controller may wait before it makes the next pods
    ends: bool = False  # nothing would start it again
    ended: bool = False  # so its pods are leftovers

    # As the plan found it
    nodes: list[str] = []
    leaves: list[str] = []  # of those nodes
    pods: int = 0
    gpus: int = 0  # that will pause

    @property
    def lock_key(self) -> str:
        return self.family or self.name


class Outage(StoredModel):
    """Measured from the workload's pods, for as long as the drain lasted."""

    workload: str
    seconds: float = 0  # with no Ready pod; for a job that moves as one, until it is whole again
    gpu_seconds: float = 0
    ongoing: bool = False  # it was not back when the drain ended
    shared: bool = False  # another node's drain moved the job, and reports the same figures
    note: str = ""


class OutageGauge(Outage):
    """An outage that is still being measured."""

    at: float = 0  # when it was last looked at
    down: bool = False
    gpus: int = 0  # paused
    stopped: int = 0  # of the pods that this drain moves
