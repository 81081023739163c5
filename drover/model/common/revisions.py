"""A revision identifies the state of a node or group that a user saw, so that their request applies to no other.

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
_RUNBOOKS_THAT_LIFT_MARKS = (RESUME_NODE, UNPROTECT_NODE, RECALL_NODE)


def node_revision(node: Node, runbook: str) -> str:
    """Hash the Node's UID and, for a runbook that lifts or takes over other people's marks, those marks too."""
    if runbook not in _RUNBOOKS_THAT_LIFT_MARKS:
        return fingerprint(node.uid)
    record = node.record
    # A second pause keeps the time of the first, so only the reason tells them apart.
    holds = sorted(
        (hold.kind.value, hold.since.timestamp(), hold.reason) for hold in record.holds if not hold.provisional
    )
    protections = [entry.key for entry in record.history if entry.action == "protected"]
    return fingerprint(f"{node.uid} {holds} {protections[-1:] if record.protected else None}")


def group_revision(group: Group | None) -> str:
    """Hash the group's UID and manifest, so that a group that is deleted and recreated gets a new revision."""
    if group is None or group.deleted:
        return NO_GROUP
    return fingerprint(f"{group.uid} {sorted(group.spec.non_default_fields().items())}")


def groups_revision(groups: Iterable[Group]) -> str:
    """Combine the groups' revisions. For a single group, the result is that group's own revision."""
    revisions = sorted(map(group_revision, groups))
    return revisions[0] if len(revisions) == 1 else fingerprint(" ".join(revisions))


def require_same_marks(node: Node, context: OperationContext) -> None:
    """Raise if the marks have changed since the lookup, which a wait for approval may have put hours in the past."""
    require_same_revision(node.name, context.revision, node_revision(node, context.operation.type))


def require_same_revision(subject: str, shown: str, current: str) -> None:
    """Raise unless the revisions match. An empty `shown` matches any revision."""
    if shown not in ("", current):
        what = "has been deleted" if current == NO_GROUP else "has been changed or replaced"
        cause = f"Since it was shown, {subject} {what}."
        raise DroverError(Code.PLAN_CHANGED, cause, "Nothing was changed. Check its current state, and try again.")
