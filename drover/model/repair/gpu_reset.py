"""The mark of a node whose DaemonSets are paused for a GPU reset, and of the pods that keep them away."""

from datetime import datetime

from drover.model.drain.plan import OperationMark


class ResetPause(OperationMark, frozen=True):
    treatment: str  # the key of the repair's step
    attempt: int  # of that step's activity. A later attempt takes the mark over
    until: datetime  # no reset lasts longer, so after this any worker may end the pause
