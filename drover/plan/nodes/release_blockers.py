"""The one judge of whether a machine may be ended or a pool deleted.

A release, a scale-down, the autoscaler, a replacement, a repair, a hibernation and a delete all ask it when they plan.
Each of them ends a machine through a release, which asks again in the write that commits it.
"""

from collections.abc import Collection, Iterable

from drover.model.clouds.pools import Machine
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node
from drover.model.common.enums import Allow, GroupKind
from drover.model.common.errors import Code
from drover.model.common.marks import HOSTNAME
from drover.model.common.text import join_some
from drover.model.drain.plan import Blocker
from drover.model.groups.status import Group
from drover.model.nodes.record import NodeRecord
from drover.plan.jobs.discovery import finished_volcano_pod
from drover.plan.nodes import local_data, retained_marks


def release_blocker(fleet: Fleet, node: Node, allow: Collection[Allow]) -> Blocker | None:
    """Return what keeps the node's machine from being ended, even once the node is empty."""
    refusal = hard_release_blocker(fleet, node) or _damage(node) or _finished_work(fleet, node)
    return refusal or local_data.node_data_blocker(fleet, retained_marks.with_retained_marks(fleet, node), allow)


def hard_release_blocker(fleet: Fleet, node: Node) -> Blocker | None:
    """Return the part of `why_not_end` that someone asked for, and that no permission overrides."""
    owner = fleet.group_of(node)
    if owner and owner.kind is not GroupKind.CUSTOMER:
        cause = f"{node.name} is also in {owner.name}, which is {owner.kind}."
        way_out = f"Narrow {owner.name}, or `drover group delete {owner.name} --forget`."
        return Blocker(code=Code.KIND_FORBIDS, cause=cause, way_out=way_out)
    return protection_blocker(retained_marks.with_retained_marks(fleet, node))


def protection_blocker(node: Node) -> Blocker | None:
    if not node.record.protected:
        return None
    way_out = f"No flag overrides that: `drover unprotect {node.name}` first."
    return Blocker(code=Code.RELEASE_PROTECTED, cause=f"{node.name} is protected from release.", way_out=way_out)


def unjoined_release_blocker(fleet: Fleet, group: Group, machine: Machine, allow: Collection[Allow]) -> Blocker | None:
    """A machine with no Node may have had one, which was deleted.

    A local volume then still names it, and its group has a copy of its protection and its host paths.
    """
    labels = {**group.selector, HOSTNAME: machine.name}
    if not (kept := retained_marks.marks_for_machine(group, machine)):
        return local_data.node_data_blocker(fleet, Node(name=machine.name, uid="", labels=labels), allow)
    if kept.protected:
        cause = f"Machine {machine.id} is protected from release, though its Node {kept.node} was deleted."
        lift = retained_marks.remove_mark_command(group, kept, "protected")
        return Blocker(code=Code.RELEASE_PROTECTED, cause=cause, way_out=f"No flag overrides that: `{lift}` first.")
    deleted = Node(name=kept.node, uid=kept.node_uid, labels=labels, record=NodeRecord(local_data=kept.local_data))
    return local_data.node_data_blocker(
        fleet, deleted, allow, retained_marks.remove_mark_command(group, kept, "local_data")
    )


def pool_deletion_blocker(foreign: Iterable[str], *, permitted: bool, otherwise: str) -> Blocker | None:
    """Return the refusal to delete pools that Drover did not create. `otherwise` is the way that keeps them."""
    names = join_some(sorted(foreign))
    if permitted or not names:
        return None
    cause = f"Drover did not create pool {names}, and something else may manage it."
    way_out = f"{otherwise}; --delete-adopted-pool ends its machines and deletes it."
    return Blocker(code=Code.POOL_ADOPTED, cause=cause, way_out=way_out)


def pool_replacement_blocker(group: Group, adopted: Iterable[str], *, permitted: bool) -> Blocker | None:
    """A change that replaces a pool's nodes deletes that pool. One that goes on keeps the permission it began with."""
    unpermitted = [name for name in adopted if name not in group.status.deletable_pools]
    otherwise = f"A manifest with `adopt: {join_some(unpermitted)}` keeps the pool as it is"
    return pool_deletion_blocker(unpermitted, permitted=permitted, otherwise=otherwise)


def _damage(node: Node) -> Blocker | None:
    cause = f"The annotation {node.unreadable} on {node.name} is damaged."
    return Blocker(code=Code.RECORD_UNREADABLE, cause=cause) if node.unreadable else None


def _finished_work(fleet: Fleet, node: Node) -> Blocker | None:
    if not (pod := finished_volcano_pod(fleet, node.name)):
        return None
    cause = f"{pod.key} has finished on {node.name}, and Volcano would run it again if the Node were removed."
    return Blocker(code=Code.RELEASE_PROTECTED, pod=pod.key, cause=cause, way_out="Wait until its job has ended.")
