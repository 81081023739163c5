"""Keeps a machine's release protection and its recorded host paths when its Node is deleted.

Its group's status has a copy of both. The copy follows the Node for as long as that exists. It stands in for a Node
that has been deleted, and it is put back on the next Node that the same machine registers.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from drover.model.clouds.pools import Machine, machine_key
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.groups.status import Group, RetainedMarks
from drover.model.nodes.record import Entry, NodeRecord
from drover.plan.nodes.local_data import paths_to_record

# These keep a NodeGroup well under the size that the API server takes. The machines share the paths evenly.
MAX_MACHINES = MAX_PATHS = 1000


def marks_for_machine(group: Group, machine: Machine) -> RetainedMarks | None:
    saved = group.status.kept_machines.get(machine_key(machine.provider_id))
    return saved if saved and _belongs_to(saved, machine) else None


def remove_mark_command(group: Group, saved: RetainedMarks, mark: str) -> str:
    """Return the command that removes one field of the copy, as no command on a Node can."""
    patch = [{"op": "remove", "path": f"/status/kept_machines/{machine_key(saved.provider_id)}/{mark}"}]
    return f"kubectl patch nodegroup {group.name} --type=json -p '{json.dumps(patch, separators=(',', ':'))}'"


def marks_to_restore(fleet: Fleet, node: Node) -> RetainedMarks | None:
    """Return the marks of the machine's earlier Node, if they have not been put on this one yet."""
    key = machine_key(node.provider_id)
    copies = (saved for group in fleet.groups if (saved := group.status.kept_machines.get(key)))
    return next((saved for saved in copies if _needs_restoring(saved, node)), None)


def with_retained_marks(fleet: Fleet, node: Node) -> Node:
    saved = marks_to_restore(fleet, node)
    return replace(node, record=node.record.model_copy(update=_merged(saved, node.record))) if saved else node


def restore_retained_marks(fleet: Fleet, now: datetime, node: Node, record: NodeRecord) -> None:
    """Restore the marks once. The history entry records that, so that a mark which is lifted later stays lifted."""
    if saved := marks_to_restore(fleet, node):
        for field, value in _merged(saved, record).items():
            setattr(record, field, value)
        detail = "The machine's earlier Node was deleted, so its release protection and host paths were restored"
        record.add_entry(Entry(key=_entry_key(saved), at=now, action="restored", detail=detail))


def has_marks_without_node(fleet: Fleet, group: Group) -> bool:
    """Return whether some copy's Node has gone, so that only the cloud can tell whether its machine has too."""
    copies = group.status.kept_machines.values()
    return any((node := fleet.nodes.get(saved.node)) is None or node.uid != saved.node_uid for saved in copies)


def desired_retained_marks(
    fleet: Fleet, group: Group, machines: Sequence[Machine] | None = None
) -> dict[str, RetainedMarks]:
    """Return the group's copies as they should be. `machines` are all that its pools have, if the cloud was asked."""
    listed = {machine.provider_id.lower(): machine for machine in machines or ()}
    copies = {saved.provider_id: saved for saved in group.status.kept_machines.values()}
    for provider_id, saved in list(copies.items()):
        node, machine = fleet.nodes.get(saved.node), listed.get(provider_id)
        has_its_node = node is not None and node.uid == saved.node_uid
        if machines is not None and not has_its_node and not (machine and _belongs_to(saved, machine)):
            del copies[provider_id]
    for provider_id, node in fleet.nodes_by_provider_id().items():
        earlier = copies.get(provider_id)
        if earlier and (node.unreadable or _needs_restoring(earlier, node)):
            continue
        if earlier or (group.status.pool and group.selects(node.labels)):
            copies[provider_id] = _copy_of(fleet, node, earlier, listed.get(provider_id))
    # Copies that are stored already come first, so a full list never loses one.
    marked = [saved for saved in copies.values() if saved.protected or saved.local_data][:MAX_MACHINES]
    share = MAX_PATHS // max(1, sum(bool(saved.local_data) for saved in marked))
    trimmed = (saved.model_copy(update={"local_data": saved.local_data[:share]}) for saved in marked)
    return {machine_key(saved.provider_id): saved for saved in trimmed}


def _copy_of(fleet: Fleet, node: Node, earlier: RetainedMarks | None, machine: Machine | None) -> RetainedMarks:
    saved = earlier or RetainedMarks(provider_id=node.provider_id.lower(), node=node.name, node_uid=node.uid)
    marks = {"protected": node.record.protected, "local_data": paths_to_record(fleet, node)}
    identity = {"node": node.name, "node_uid": node.uid, "machine": machine.id if machine else saved.machine}
    return saved.model_copy(update=marks | identity)


def _merged(saved: RetainedMarks, record: NodeRecord) -> dict[str, object]:
    paths = {entry.path: entry for entry in (*saved.local_data, *record.local_data)}
    return {"protected": saved.protected or record.protected, "local_data": list(paths.values())}


def _belongs_to(saved: RetainedMarks, machine: Machine) -> bool:
    return saved.machine in ("", machine.id)


def _needs_restoring(saved: RetainedMarks, node: Node) -> bool:
    return saved.node_uid != node.uid and not node.record.has_entry(_entry_key(saved))


def _entry_key(saved: RetainedMarks) -> str:
    return f"restored-{saved.node_uid}"
