"""Decides whether a machine may be terminated or a pool deleted.

A release, a scale-down, the autoscaler, a replacement, a repair, a hibernation and a delete all check here when they
plan. Each terminates a machine through a release, which checks again in the write that commits it.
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
    """Return what keeps the node's machine from being terminated, even once the node is drained."""
    refusal = hard_release_blocker(fleet, node) or _unreadable_blocker(node) or _volcano_blocker(fleet, node)
    return refusal or local_data.node_data_blocker(fleet, retained_marks.with_retained_marks(fleet, node), allow)


def hard_release_blocker(fleet: Fleet, node: Node) -> Blocker | None:
    """Return the part of `release_blocker` that someone configured, and that no permission overrides."""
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
    """Check a machine that has no Node. If it once had one, its local volumes and its retained marks still count."""
    labels = {**group.selector, HOSTNAME: machine.name}
    if not (marks := retained_marks.marks_for_machine(group, machine)):
        return local_data.node_data_blocker(fleet, Node(name=machine.name, uid="", labels=labels), allow)
    if marks.protected:
        cause = f"Machine {machine.id} is protected from release, though its Node {marks.node} was deleted."
        lift = retained_marks.remove_mark_command(group, marks, "protected")
        return Blocker(code=Code.RELEASE_PROTECTED, cause=cause, way_out=f"No flag overrides that: `{lift}` first.")
    deleted = Node(name=marks.node, uid=marks.node_uid, labels=labels, record=NodeRecord(local_data=marks.local_data))
    forget = retained_marks.remove_mark_command(group, marks, "local_data")
    return local_data.node_data_blocker(fleet, deleted, allow, forget)


def pool_deletion_blocker(foreign: Iterable[str], *, permitted: bool, otherwise: str) -> Blocker | None:
    """Return the refusal to delete pools that Drover did not create. `otherwise` says how to keep them."""
    names = join_some(sorted(foreign))
    if permitted or not names:
        return None
    cause = f"Drover did not create pool {names}, and something else may manage it."
    way_out = f"{otherwise}; --delete-adopted-pool ends its machines and deletes it."
    return Blocker(code=Code.POOL_ADOPTED, cause=cause, way_out=way_out)


def pool_replacement_blocker(group: Group, adopted: Iterable[str], *, permitted: bool) -> Blocker | None:
    """Check the pools that a replacement would delete. A resumed replacement keeps the permission it began with."""
    unpermitted = [name for name in adopted if name not in group.status.deletable_pools]
    otherwise = f"A manifest with `adopt: {join_some(unpermitted)}` keeps the pool as it is"
    return pool_deletion_blocker(unpermitted, permitted=permitted, otherwise=otherwise)


def _unreadable_blocker(node: Node) -> Blocker | None:
    cause = f"The annotation {node.unreadable} on {node.name} is damaged."
    return Blocker(code=Code.RECORD_UNREADABLE, cause=cause) if node.unreadable else None


def _volcano_blocker(fleet: Fleet, node: Node) -> Blocker | None:
    if not (pod := finished_volcano_pod(fleet, node.name)):
        return None
    cause = f"{pod.key} has finished on {node.name}, and Volcano would run it again if the Node were removed."
    return Blocker(code=Code.RELEASE_PROTECTED, pod=pod.key, cause=cause, way_out="Wait until its job has ended.")
