"""What a NodeGroup records about the pods that defragmentations have moved off its nodes."""

from datetime import datetime

from drover.model.common.record_base import StoredModel


class RecentMoves(StoredModel):
    """Nothing links a replacement to the pod that it replaces. So this is written before any pod moves, and a pod
    counts as a replacement if one of these workloads created it between `since` and `until`."""

    key: str  # of the operation
    workloads: list[str] | None  # fingerprints of their names, or None if there were too many to list
    since: datetime
    until: datetime  # While the operation runs, this is in the future.
