"""Records on a drained node which surge node was bought for its pods, so that the group can return to its size."""

from datetime import UTC, datetime

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, now
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Node
from drover.model.common.payloads import NodeInput
from drover.model.drain.payloads import RecordSurgeInput, SurgeCheckInput
from drover.model.nodes.record import NodeRecord, NodeRef, Surge


class SurgeActivities(Activities):
    @activity.defn(name="note_surge")
    async def record_surge(self, note: RecordSurgeInput) -> Surge:
        target, bought = note.target, await self._deps.nodes.read_by_name(note.bought)
        surge = Surge(node=bought.ref, group=target.node.group, at=datetime.now(UTC))
        entry = target.history_entry(f"surged-{surge.node.uid}", "surged", f"Bought {note.bought} for its work", now())

        def write(_: Node, record: NodeRecord) -> None:
            record.surge = surge
            record.add_entry(entry)

        await self._deps.nodes.edit_unless_gone(target.node, write)
        return surge

    @activity.defn(name="is_surplus")
    async def is_surplus(self, check: SurgeCheckInput) -> bool | None:
        return await is_surge_node_surplus(self._deps, check.target.node, check.surge)

    @activity.defn(name="forget_surge")
    async def forget_surge(self, forget: NodeInput) -> None:
        await self._deps.nodes.edit_unless_gone(forget.target.node, lambda _, record: setattr(record, "surge", None))


async def is_surge_node_surplus(deps: Dependencies, drained: NodeRef, surge: Surge) -> bool | None:
    """Tell whether the surge node should be released, or return None while the drained node is still held.

    The answer is False if either node has gone, or if someone has set the group's size since.
    """
    group = await deps.groups.find(surge.group)
    source, bought = [await deps.cache.read(NODES, "", ref.name) for ref in (drained, surge.node)]
    if not (group and source and source.matches_ref(drained) and bought and bought.matches_ref(surge.node)):
        return False
    scaled = group.status.last_target_at is not None and group.status.last_target_at >= surge.at
    return None if source.record.holds else not scaled
