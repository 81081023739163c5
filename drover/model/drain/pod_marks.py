"""The marks that a drain puts on pods, by which any worker can finish or undo a move that another began."""

from datetime import datetime

from drover.model.common.marks import TEMPLATE_HASH
from drover.model.common.record_base import StoredValue
from drover.model.cutover.results import CutoverResult
from drover.model.drain.plan import Headcount
from drover.model.nodes.record import Operation


class OperationMark(StoredValue, frozen=True):
    operation: Operation

    def belongs_to(self, operation: Operation) -> bool:
        return self.operation.key == operation.key


class DetachedMark(OperationMark, frozen=True):
    """Marks a pod that keeps serving outside its ReplicaSet."""

    template_hash: str
    label: str = TEMPLATE_HASH  # the label that had the template hash
    owner_uid: str = ""  # the pod's owner meanwhile, if that is not the Deployment in `headcount`
    replica_set_uid: str
    headcount: Headcount  # The workload's replica count before the drain. The name is stored.
    turn: int  # Among a Deployment's detached pods, in any drain, the lowest leaves first. The name is stored.


class ReservationMark(OperationMark, frozen=True):
    """Marks a placeholder."""

    pod: str
    uid: str
    node: str
    headcount: Headcount | None = None  # The workload's replica count, or None for a rank of a job. The name is stored.


class PullMark(OperationMark, frozen=True):
    """Marks a pod that makes its node pull images."""

    site: str  # identifies the node and the images


class CheckpointRequest(OperationMark, frozen=True):
    """Marks a pod that is asked for a checkpoint. The pod's own program reads this."""

    id: str
    asked: datetime
    deadline: datetime
    answer: str = ""  # the pod's last HTTP answer


class CutoverMark(OperationMark, frozen=True):
    """Marks a pod that is out of traffic, or is about to be. Times are in seconds since the epoch."""

    uid: str  # a copy of the pod has its annotations, but not its UID
    since: float
    renewed: float
    ready_since: float  # restored with the pod's readiness, so that `minReadySeconds` does not start again
    ignores_budgets: bool = False  # The cutover overrides PDBs. The name is stored.
    unlisted_at: float | None = None  # when no EndpointSlice had it as ready any more
    made_ready_at: float = 0  # when the kubelet last made the pod Ready during the cutover
    had_evidence: bool = False  # so that a new worker's first failed reading does not end a long wait
    result: CutoverResult | None = None  # once the wait is over


class HandoverMark(OperationMark, frozen=True):
    """Marks a replacement until it is bound, or a Pending pod for which a defragmentation is making room."""

    placeholder_uid: str  # empty for a defragmentation, which keeps the room with a fence alone
    node: str


class SurplusMark(OperationMark, frozen=True):
    """Marks a replacement that is no longer needed."""

    deletion_cost: str | None  # the pod's own value, which is restored if the pod survives
