"""A job whose pods move together, as a plan describes it, and the outage that a drain causes a workload."""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

from drover.model.common.errors import Code
from drover.model.common.record_base import StoredModel, StoredValue

MAX_RANKS = 2000  # so that the record of the job's move fits in a ConfigMap


class Stopping(StrEnum):
    SUSPEND = "suspend"  # by setting its owner's suspend field
    REQUEUE = "requeue"  # by deactivating its Kueue Workload
    EVICT = "evict"  # by evicting all its pods together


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
    """A suspend field: the field of an object that stops a job, such as a Job's `spec.suspend`."""

    field: tuple[str, ...]
    stops_at: bool = True  # the value that stops the job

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
    family: str = ""  # shared by jobs of which only one may be down at a time, such as a LeaderWorkerSet's groups
    labels: dict[str, str] = {}  # the job's pods have these labels, or belong to `owner`
    owner: ObjectRef | None = None
    stops_by: Stopping = Stopping.EVICT
    switches: list[Switch] = []  # The suspend fields that stop the job. The name is stored.
    obstacle: Obstacle | None = None  # why the job cannot be stopped safely
    keeps_admission: bool = False  # Kueue does not queue the job again when it stops
    pinned_by_queue: bool = False  # Kueue chooses each pod's node, anew at each admission
    back_off: int = 0  # the seconds that the controller may wait before it creates the next pods
    ends: bool = False  # nothing would start the job again after a stop
    ended: bool = False  # the job has already ended, so its pods are leftovers

    # These describe the job at the time of the plan.
    nodes: list[str] = []
    leaves: list[str] = []  # the nodes that the job must leave
    pods: int = 0
    gpus: int = 0

    @property
    def lock_key(self) -> str:
        return self.family or self.name


class Outage(StoredModel):
    """A workload's downtime, measured from its pods for as long as the drain lasted."""

    workload: str
    seconds: float = 0  # the time with no Ready pod; for a job, the time until all its pods are back
    gpu_seconds: float = 0
    ongoing: bool = False  # the workload was not back when the drain ended
    shared: bool = False  # another node's drain moved the job, and reports the same figures
    note: str = ""


class OutageGauge(Outage):
    """An outage that is still being measured."""

    at: float = 0  # when it was last updated
    down: bool = False
    gpus: int = 0  # how many GPUs are paused
    stopped: int = 0  # how many of the pods that this drain moves have stopped
