"""The record of one job's move. All the drains that touch the job share it, and any worker can finish from it."""

from dataclasses import dataclass
from enum import StrEnum

from drover.model.cluster.objects import KubeObject, Pod, SchedulingNeeds
from drover.model.common.record_base import StoredModel
from drover.model.common.text import fingerprint
from drover.model.jobs.job import Job
from drover.model.nodes.record import Operation


class JobMovePhase(StrEnum):
    PREPARING = "preparing"  # it runs, while room, images and checkpoints are seen to
    STOPPING = "stopping"
    PARKED = "parked"  # it has stopped, and there is no room for all of it
    STARTING = "starting"


class RankTemplate(StoredModel):
    needs: SchedulingNeeds
    labels: dict[str, str]


class Rank(StoredModel):
    uid: str
    name: str
    node: str
    shape: int
    owner_uid: str = ""
    evicted: bool = False  # no switch stops it
    destination: str = ""  # its own node, if that stays


class JobMove(StoredModel):
    mark: Operation  # on its placeholders, fences and suspensions, which so outlast any one drain
    driver: Operation | None  # with none, the workers' clean-up sees it through
    job: Job
    phase: JobMovePhase = JobMovePhase.PREPARING
    since: float
    joined_at: float  # when `leaving` last grew
    leaving: list[str] = []  # the nodes that it is moved off

    # From the moment that it is to stop
    shapes: list[RankTemplate] = []
    ranks: list[Rank] = []
    ready: int = 0
    gpus: int = 0
    overrides_budgets: bool = False
    committed_at: float = 0
    switched: list[str] = []  # by UID: a switch is thrown once, whoever throws it back
    stopped_at: float = 0
    started_at: float = 0
    unfenced: bool = False  # its room is freed before it starts
    short_of_room: bool = False
    notes: list[str] = []

    @property
    def name(self) -> str:
        return self.mark.workflow_id

    def is_driven_by(self, operation: Operation) -> bool:
        return self.driver is not None and self.driver.key == operation.key

    def replacement_pod(self, rank: Rank) -> Pod:
        """What its successor will ask for."""
        shape = self.shapes[rank.shape]
        return Pod(name=rank.name, namespace=self.job.namespace, uid=rank.uid, labels=shape.labels, needs=shape.needs)


@dataclass(frozen=True, slots=True, kw_only=True)
class JobRecord(KubeObject):
    move: JobMove | None  # None: someone has damaged it


@dataclass(frozen=True)
class SuspendState:
    version: int
    suspended: bool
    marked: bool  # by this move


@dataclass(frozen=True, kw_only=True)
class JobOwnerState:
    """What the server says of a job's owner and switches."""

    suspend_states: dict[str, SuspendState]  # by UID; one that is gone is left out
    ended: bool = False  # deleted or finished
    queued: bool = False  # Kueue has not admitted it
    labels: dict[str, str] | None = None  # that its pods have now


def job_record_name(job: Job) -> str:
    return f"drover-job.{fingerprint(job.lock_key)}"
