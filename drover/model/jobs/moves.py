"""The record of one job's move. Every drain that affects the job shares it, and any worker can finish the move."""

from dataclasses import dataclass
from enum import StrEnum

from drover.model.cluster.objects import KubeObject, Pod, SchedulingNeeds
from drover.model.common.record_base import StoredModel
from drover.model.common.text import fingerprint
from drover.model.jobs.job import Job
from drover.model.nodes.record import Operation


class JobMovePhase(StrEnum):
    PREPARING = "preparing"  # the job still runs, while Drover reserves capacity, pulls images and awaits checkpoints
    STOPPING = "stopping"
    PARKED = "parked"  # the job has stopped, and there is not enough free capacity to restart it
    STARTING = "starting"


class RankTemplate(StoredModel):
    needs: SchedulingNeeds
    labels: dict[str, str]


class Rank(StoredModel):
    uid: str
    name: str
    node: str
    shape: int  # an index into `JobMove.shapes`
    owner_uid: str = ""
    evicted: bool = False  # the pod is evicted, because no suspend field stops it
    destination: str = ""  # the rank's next node, which may be its present one; empty if it fits nowhere


class JobMove(StoredModel):
    mark: Operation  # owns the move's placeholders, fences and suspensions, so that they outlast any one drain
    driver: Operation | None  # the drain that advances the move; with none, the workers' clean-up does
    job: Job
    phase: JobMovePhase = JobMovePhase.PREPARING
    since: float
    joined_at: float  # when `leaving` last grew
    leaving: list[str] = []  # the nodes that the job is moved off

    # These are set once the job is about to stop.
    shapes: list[RankTemplate] = []
    ranks: list[Rank] = []
    ready: int = 0  # how many pods were Ready before the stop
    gpus: int = 0
    overrides_budgets: bool = False  # The stop overrides PDBs. The name is stored.
    committed_at: float = 0
    switched: list[str] = []  # The UIDs already suspended. If someone resumes one, it runs on. The name is stored.
    stopped_at: float = 0
    started_at: float = 0
    unfenced: bool = False  # the fences are lifted before the job restarts
    short_of_room: bool = False  # the job restarts although some ranks fit nowhere
    notes: list[str] = []

    @property
    def name(self) -> str:
        return self.mark.workflow_id

    def is_driven_by(self, operation: Operation) -> bool:
        return self.driver is not None and self.driver.key == operation.key

    def replacement_pod(self, rank: Rank) -> Pod:
        """Return a pod with the scheduling needs that the rank's replacement will have."""
        shape = self.shapes[rank.shape]
        return Pod(name=rank.name, namespace=self.job.namespace, uid=rank.uid, labels=shape.labels, needs=shape.needs)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRecord(KubeObject):
    move: JobMove | None  # None if the ConfigMap cannot be parsed


@dataclass(frozen=True)
class SuspendState:
    version: int
    suspended: bool
    marked: bool  # this move suspended it


@dataclass(frozen=True, kw_only=True)
class JobOwnerState:
    """The current state of a job's owner and suspend fields, read from the API server."""

    suspend_states: dict[str, SuspendState]  # by UID; an object that is gone is left out
    ended: bool = False  # the job is deleted or finished
    queued: bool = False  # Kueue has not admitted the job
    labels: dict[str, str] | None = None  # the labels that the job's pods have now


def job_record_name(job: Job) -> str:
    return f"drover-job.{fingerprint(job.lock_key)}"
