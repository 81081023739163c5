"""A defragmentation's marks: its entry in the ledger, its fences, and the marks on the Pending pods that it helps.

They are a drain's own kinds of mark, so the periodic clean-up removes them if the workflow is terminated.
"""

import asyncio
from collections.abc import Collection, Sequence

from activities.common.dependencies import Dependencies
from activities.drain.executor import FENCE_SETTLING_SECONDS, ActionExecutor
from activities.drain.rollback import clean_up_if_closed
from drover.kube.drain.ledger import NO_NODE, CapacityBooking, LedgerSnapshot
from drover.kube.kinds import NODES
from drover.model.cluster.objects import Pod
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.defrag.payloads import DefragTarget
from drover.model.defrag.plan import DefragMove, Placement
from drover.model.drain.pod_marks import HandoverMark
from drover.plan.drain.actions import Action, AddTolerations, SetFence, Unmark
from drover.plan.nodes.fences import fence_taint


class DefragMarks:
    def __init__(self, deps: Dependencies, target: DefragTarget) -> None:
        self._deps = deps
        self._operation = target.operation
        self._groups = tuple(target.groups)

    @property
    def fenced(self) -> set[str]:
        nodes = self._deps.fleet.fenced_nodes
        return {node.name for node in nodes if any(fence.key == self._operation.key for fence in node.record.fences)}

    async def read_nodes(self, names: Collection[str]) -> None:
        """Read the nodes whose fences the cache does not show as expected. Another worker may have just set them."""
        await asyncio.gather(*(self._deps.cache.read(NODES, "", name) for name in self.fenced ^ set(names)))

    async def require_no_rival(self) -> LedgerSnapshot:
        """Raise if another defragmentation covers any of the same nodes. Return the ledger that showed none."""
        while True:
            ledger = await self._deps.ledger.read()
            if not (rival := next(filter(self._is_rival, ledger.bookings), None)):
                return ledger
            if not await clean_up_if_closed(self._deps, rival.operation):
                cause = f"{rival.operation} is defragmenting the same nodes."
                way_out = f"Wait for it to end, or stop it: `drover cancel {rival.operation.workflow_id}`."
                raise DroverError(Code.GROUP_BUSY, cause, way_out)

    def _is_rival(self, booking: CapacityBooking) -> bool:
        theirs = booking.defragments
        if theirs is None or booking.operation.key == self._operation.key:
            return False
        return not (theirs and self._groups) or bool(set(theirs) & set(self._groups))

    async def lock_groups(self) -> None:
        booking = CapacityBooking(operation=self._operation, node=NO_NODE, defragments=self._groups)
        while True:
            ledger = await self.require_no_rival()
            if booking in ledger.bookings or await self._deps.ledger.book(ledger, booking):
                return

    async def mark_waiting(self, waiting: Sequence[tuple[Placement, Pod]]) -> None:
        """Mark the Pending pods, so that neither the autoscaler nor another defragmentation finds room for them."""
        wanted = ((pod, self._mark_for(placement)) for placement, pod in waiting)
        stale = ((pod, mark.model_dump_json()) for pod, mark in wanted if pod.handover != mark)
        await asyncio.gather(*(self._deps.pods.annotate(pod, marks.HANDOVER, text) for pod, text in stale))

    def _mark_for(self, placement: Placement) -> HandoverMark:
        return HandoverMark(operation=self._operation, placeholder_uid="", node=placement.node)

    async def set_fences(self, wanted: set[str]) -> None:
        """Put the new fences up before any comes down."""
        fenced = self.fenced
        await self._execute([SetFence(name, self._operation, up=True) for name in sorted(wanted - fenced)])
        await self._execute([SetFence(name, self._operation, up=False) for name in sorted(fenced - wanted)])
        await asyncio.sleep(FENCE_SETTLING_SECONDS if wanted and fenced - wanted else 0)

    async def let_in(self, ready: Sequence[tuple[Placement, Pod]]) -> None:
        """Let each pod through the fence of its own node, and of no other."""
        await self._execute([AddTolerations(pod, [fence_taint(self._operation, one.node)]) for one, pod in ready])

    async def let_replacements_in(self, moves: Sequence[DefragMove]) -> None:
        """Give each old pod the toleration for its destination's fence. Its drain copies that to the replacement."""
        pods = ((move, self._deps.fleet.pods.get(move.uid)) for move in moves)
        passes = ((pod, [fence_taint(self._operation, move.destination)]) for move, pod in pods if pod)
        await asyncio.gather(*(self._deps.pods.add_tolerations(pod, taints, bound=True) for pod, taints in passes))

    async def remove_all(self) -> None:
        marked = (pod for pod in self._deps.fleet.marked_pods if pod.handover)
        own = (pod for pod in marked if pod.handover and pod.handover.belongs_to(self._operation))
        lifting = (SetFence(name, self._operation, up=False) for name in self.fenced)
        await self._execute([*lifting, *(Unmark(pod, marks.HANDOVER) for pod in own)])
        await self._deps.ledger.cancel(self._operation)

    async def _execute(self, actions: Sequence[Action]) -> None:
        for _, error in await ActionExecutor(self._deps, self._operation).execute(actions):
            raise error
