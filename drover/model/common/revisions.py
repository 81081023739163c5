"""Names the state of a node or a group that someone was shown, so that their request acts on that state or not at all.

Neither `resourceVersion` nor `generation` would do: a kubelet's heartbeat changes the first, and each write to a
NodeGroup's status changes both.
"""

from collections.abc import Iterable

from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.payloads import OperationContext
from drover.model.common.temporal_names import RECALL_NODE, RESUME_NODE, UNPROTECT_NODE
from drover.model.common.text import fingerprint
from drover.model.groups.status import Group

NO_GROUP = "none"
_LIFTING = (RESUME_NODE, UNPROTECT_NODE, RECALL_NODE)


def node_revision(node: Node, runbook: str) -> str:
    """It is the machine; and for a runbook that lifts or takes over what others have set, which those marks are."""
    if runbook not in _LIFTING:
        return fingerprint(node.uid)
    record = node.record
    # A second pause keeps the first one's time, and differs in its reason.
    holds = sorted(
        (hold.kind.value, hold.since.timestamp(), hold.reason) for hold in record.holds if not hold.provisional
    )
    protections = [entry.key for entry in record.history if entry.action == "protected"]
    return fingerprint(f"{node.uid} {holds} {protections[-1:] if record.protected else None}")


def group_revision(group: Group | None) -> str:
    """It is the object and its manifest. A group that is deleted and made again under the same name is another."""
    if group is None or group.deleted:
        return NO_GROUP
    return fingerprint(f"{group.uid} {sorted(group.spec.non_default_fields().items())}")


def groups_revision(groups: Iterable[Group]) -> str:
    """For one group, it is that group's own."""
    revisions = sorted(map(group_revision, groups))
    return revisions[0] if len(revisions) == 1 else fingerprint(" ".join(revisions))


def require_same_marks(node: Node, mandate: OperationContext) -> None:
    """For the write that lifts them, which may come hours after the lookup if it waited for an approval."""
    require_same_revision(node.name, mandate.revision, node_revision(node, mandate.operation.type))


def require_same_revision(subject: str, shown: str, current: str) -> None:
    """An empty `shown` asks for whatever has the name now."""
    if shown not in ("", current):
        what = "has been deleted" if current == NO_GROUP else "has been changed or replaced"
        cause = f"Since it was shown, {subject} {what}."
        raise DroverError(Code.PLAN_CHANGED, cause, "Nothing was changed. Look at it as it is now, and ask again.")
