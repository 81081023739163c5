"""A round of an assisted drain. It takes on the pods that are asked for later, and drops those that cannot move."""

import time
from dataclasses import replace

from activities.drain.admit import plan_live_drain
from activities.drain.move_round import MoveRound
from activities.jobs.orphaned_moves import orphan_job_moves
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.drain.plan import Blocker
from drover.model.nodes.record import NodeRecord
from drover.plan.assist import asked_pods
from drover.plan.assist.plan import describe_left, moves_stopped_by, returned_pod_blocker, without_passed
from drover.plan.drain.context import DrainProgress


class AssistRound(MoveRound):
    async def _reconcile_once(self) -> DrainProgress:
        fleet = self._deps.fleet
        cached = fleet.nodes.get(self._drain.node)
        node = await self._require_claimed_node() if cached and cached.uid == self._target.node.uid else None
        if node:
            self._drop_passed_pods(node)
        wanted = asked_pods.pods_to_move(fleet, node.record) if node else []
        has_pods = wanted or any((pod := fleet.pods.get(move.uid)) and pod.live for move in self._drain.moves)
        if not has_pods and (not node or not node.ready or asked_pods.was_uncordoned(node)):
            # The other tool has gone on to delete, reboot or reopen the node, which must not wait for the replacements.
            self._measure()
            self._conclude(node)
            return DrainProgress()
        if node:
            self._require_still_wanted(node)
        if unplanned := set(wanted) - {move.uid for move in self._drain.moves}:
            await self._plan_latecomers(sorted(unplanned))
            return DrainProgress()
        if blocker := returned_pod_blocker(fleet, self._drain.node, self._drain.moves, self._drain.started):
            await self._give_up_on(blocker)
            return DrainProgress()
        return await super()._reconcile_once()

    def _require_still_wanted(self, node: Node) -> None:
        if asked_pods.was_uncordoned(node) and not asked_pods.persists(self._deps.fleet, node):
            raise DroverError(Code.CANCELLED, f"The tool that was draining {node.name} has uncordoned it.")
        if node.silent:
            raise DroverError(Code.CANCELLED, f"{node.name} does not answer, so its pods are left to their evictions.")

    def _drop_passed_pods(self, node: Node) -> None:
        moves = without_passed(self._round.moves, node.record)
        jobs = [job for job in self._round.jobs if any(move.workload == job.name for move in moves)]
        self._drain = replace(self._drain, moves=moves, jobs=jobs)

    async def _plan_latecomers(self, uids: list[str]) -> None:
        drain, planned = self._input.model_copy(update={"only": uids}), {move.uid for move in self._drain.moves}
        plan = await plan_live_drain(self._deps, drain, planned=planned)

        def take_on(_: Node, record: NodeRecord) -> None:
            moving = {move.uid for move in without_passed([*self._round.moves, *plan.moves], record)}
            asked_pods.let_pass(record, set(uids) - moving, time.time())
            if record.claim and record.claimed_by(self._operation):
                record.claim.only = sorted({*(record.claim.only or ()), *moving})

        await self._deps.nodes.edit(self._target.node, take_on)
        self._result.latecomers = plan

    async def _give_up_on(self, blocker: Blocker) -> None:
        deps = self._deps
        if not (stopped := moves_stopped_by(blocker, self._drain.moves)):
            raise blocker.to_error()
        uids = {move.uid for move in stopped}
        if await orphan_job_moves(deps, self._operation, {move.workload for move in stopped}):
            deps.clean_up_due.set()
        await deps.nodes.edit(self._target.node, lambda _, record: asked_pods.let_pass(record, uids, time.time()))
        self._result.notes += [describe_left(move, blocker) for move in stopped]
