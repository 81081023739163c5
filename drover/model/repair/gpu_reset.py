"""The annotation on a Node whose DaemonSets are paused for a GPU reset, and on the pods that keep them away."""

from datetime import datetime

from drover.model.drain.pod_marks import OperationMark


class ResetPause(OperationMark, frozen=True):
    treatment: str  # The key of the remediation.
    attempt: int  # The activity's attempt number. A later attempt takes the mark over.
    until: datetime  # No reset lasts longer, so after this time any worker may end the pause.
