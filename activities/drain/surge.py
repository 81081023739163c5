"""Keeps, on a node, which other was bought to take its work, so that the group can return to its size."""

from datetime import UTC, datetime

from temporalio import activity

from activities.common.context import Tools, now
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Node
from drover.model.common.payloads import Step
from drover.model.drain.payloads import SurgeCheck, SurgeNote
from drover.model.nodes.record import NodeRecord, NodeRef, Surge


class Surging:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="note_surge")
    async def note_surge(self, note: SurgeNote) -> Surge:
        target = note.target
        surge = Surge(
            node=(await self._tools.nodes.named(note.bought)).ref, group=target.node.group, at=datetime.now(UTC)
        )

        def write(_: Node, record: NodeRecord) -> None:
            record.surge = surge
            record.note(target.entry(f"surged-{surge.node.uid}", "surged", f"Bought {note.bought} for its work", now()))

        await self._tools.nodes.edit_unless_gone(target.node, write)
        return surge

    @activity.defn(name="is_surplus")
    async def is_surplus(self, check: SurgeCheck) -> bool | None:
        return await is_one_too_many(self._tools, check.target.node, check.surge)

    @activity.defn(name="forget_surge")
    async def forget_surge(self, step: Step) -> None:
        await self._tools.nodes.edit_unless_gone(step.target.node, lambda _, record: setattr(record, "surge", None))


async def is_one_too_many(tools: Tools, drained: NodeRef, surge: Surge) -> bool | None:
    """Not if either node has gone, or someone has given the group a size since. None while the source is held."""
    group = await tools.groups.find(surge.group)
    source, bought = [await tools.cache.read(NODES, "", ref.name) for ref in (drained, surge.node)]
    if not (group and source and source.is_machine(drained) and bought and bought.is_machine(surge.node)):
        return False
    scaled = group.status.last_target_at is not None and group.status.last_target_at >= surge.at
    return None if source.record.holds else not scaled
