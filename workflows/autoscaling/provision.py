"""One purchase by the autoscaler. It has a group's turn only until the cloud has filled it, so that more can follow."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow

from activities.autoscaling.provision import ProvisionActivities
from activities.scaling.scale_up import ScaleUpActivities
from drover.model.autoscaling.payloads import (
    AUTOSCALER_ACTOR,
    ProvisionedMachines,
    ProvisionInput,
    ProvisionItem,
    ProvisionRequest,
    ProvisionUpdateInput,
    ReleaseScope,
)
from drover.model.common.enums import Policy
from drover.model.common.errors import Code, DroverError
from drover.model.common.notifications import NotificationTopic
from drover.model.common.requests import OperationRequest, as_note
from drover.model.common.temporal_names import APPLY_GROUP, BUY_NODES, BY_MEMO, GROUP_MEMO, RELEASE_NODE, SCALE_GROUP
from drover.model.common.text import pluralise
from drover.model.drain.plan import Blocker, blockers_of
from drover.model.groups.payloads import GroupTarget
from drover.model.groups.requests import ApplyRequest
from drover.model.groups.results import GroupResult, MachineView
from drover.model.groups.status import GroupRef
from drover.model.nodes.record import NodeRef
from drover.model.nodes.requests import ReleaseRequest
from drover.model.scaling.payloads import ScaleUpInput
from drover.model.scaling.requests import ScaleRequest
from drover.plan.scaling.scale_up import describe_late_machines
from workflows.common.calls import run_activity, run_child, run_shielded
from workflows.common.runbook import Runbook, current_operation
from workflows.scaling.scale_up import ResizeSession

# Someone else has taken the group in hand, which is no failure of the purchase.
_CALLED_OFF = (Code.SUPERSEDED, Code.GROUP_GONE, Code.GROUP_DELETING, Code.GROUP_DELETED, Code.GROUP_HIBERNATED)
_CANCELLED = Blocker(code=Code.CANCELLED, cause="Someone cancelled it.")


@workflow.defn(name=BUY_NODES)
class BuyNodes(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> GroupResult:
        with self.report_failures():
            self._order = order = ProvisionRequest.parse(*arguments)
            self._bought: list[MachineView] = []
            self._children = self._ready = 0
            self.state.summary, self.state.group, self.state.reason = order.summary, order.lots[0].group, order.why
            workflow.upsert_memo({GROUP_MEMO: self.state.group, BY_MEMO: AUTOSCALER_ACTOR})
            try:
                message = await (self._make_groups() if any(lot.spec for lot in order.lots) else self._buy())
            except asyncio.CancelledError:
                for lot in order.lots:  # or the same would be bought again at once
                    with suppress(DroverError):
                        await self._note(lot, failure=_CANCELLED)
                await self._end()
                raise
            except DroverError as error:
                await self._end()
                if error.code not in _CALLED_OFF:
                    raise
                message = error.cause
            else:
                await self._end()
            self.set_status(message)
            return GroupResult(group=self.state.group, bought=self._bought, message=message)

    async def _make_groups(self) -> str:
        """It buys nothing: the cloud may give their nodes taints, so the next decision goes by what was made."""
        for lot in self._order.lots:
            if lot.spec:
                self.set_status(f"Making group {lot.group} for GPU pool {lot.owner}")
                try:
                    await self._run(APPLY_GROUP, ApplyRequest(group=lot.group, spec=lot.spec), f"apply-{lot.group}")
                except DroverError as error:
                    reasons = [each.cause for each in blockers_of(error)[:3]]
                    error.cause = " ".join(reasons) or error.cause
                    await self._fail(lot, error)
                    raise
        return "The groups are made, and the next purchase buys in them."

    async def _buy(self) -> str:
        order, held, failure = self._order, [], None
        for lot in order.lots:
            holdings, failure = await self._fill(lot)
            held.append((lot, holdings))
            if failure and order.job:
                left = [await self._give_back(lot, ReleaseScope.ALL) for lot, _ in held]
                failure.cause += f" {order.job} gets all its nodes or none, so any that were bought are given back."
                failure.cause = " ".join([failure.cause, *filter(None, left)])
                raise failure
        arrivals = await asyncio.gather(*(self._see_in(lot, holdings) for lot, holdings in held if holdings.machines))
        if failure := next(filter(None, [*arrivals, failure]), None):
            raise failure
        return f"{pluralise(self._ready, 'node')} came into service."

    async def _fill(self, lot: ProvisionItem) -> tuple[ProvisionedMachines, DroverError | None]:
        """Until the cloud has the machines, or has shown that it will not."""
        order, earlier, holdings = self._order, None, None
        unwanted = ReleaseScope.ALL if order.job else None
        self.set_status("Waiting for the turn at the group's size")
        try:
            async with ResizeSession(self, self._target(lot), lot.size, order.timeout, why=order.why) as turn:
                sized = await run_activity(ProvisionActivities.size_purchase, self._about(lot), "Read the pool")
                earlier = sized.earlier
                try:
                    await turn.request_machines(sized, lot.zone)
                except DroverError as error:
                    if error.code not in _CALLED_OFF:  # while no other purchase can take its machines for strays
                        holdings = await self._fail(lot, error, earlier=earlier, unwanted=unwanted)
                    raise
                return await self._note(lot, earlier=earlier), None
        except DroverError as error:
            if error.code in _CALLED_OFF:
                raise
            return holdings or await self._fail(lot, error, unwanted=unwanted), error

    async def _see_in(self, lot: ProvisionItem, holdings: ProvisionedMachines) -> DroverError | None:
        """Takes the machines through the gate. Those that are not through at the deadline are given back."""
        round = ScaleUpInput.watch_only(self._target(lot), holdings.machines, workflow.now() + self._order.timeout)
        try:
            while not round.growth.done and workflow.now() < round.deadline:
                round.growth = await run_activity(
                    ScaleUpActivities.grow_pool, round, round.growth.summary or "Watch the new machines"
                )
                round.number += 1
                self.set_status(round.growth.summary, round.growth.waiting_for)
                if round.growth.size < round.size:
                    round.size = round.growth.size
                    await self._note(lot)
        except DroverError as error:
            if error.code not in _CALLED_OFF:
                await self._fail(lot, error)
            return error
        self._bought += round.growth.bought
        self._ready += round.growth.ready
        if not (late := describe_late_machines(round.growth)):
            return None
        way_out = "Look at the machines' logs, or give them longer with `autoscaling.readyWithin`."
        failure = DroverError(Code.MACHINES_NOT_READY, " ".join(late), way_out)
        await self._fail(lot, failure, unwanted=ReleaseScope.LATE)
        failure.cause += f" {await self._give_back(lot, ReleaseScope.LATE) or 'They have since been given back.'}"
        return failure

    async def _give_back(self, lot: ProvisionItem, unwanted: ReleaseScope) -> str:
        """Says what it could not. A machine that joins meanwhile is tried again, as a node."""
        tried: set[object] = set()
        while True:
            holdings = await self._note(lot, unwanted=unwanted)
            strays, nodes = [it for it in holdings.strays if it not in tried], set(holdings.nodes) - tried
            self.set_status(f"Giving back {pluralise(len(holdings.machines), 'machine')}")
            if strays:
                tried.update(strays)
                scale = ScaleRequest(group=lot.group, count=holdings.size, only=strays, urgent=True, idle_only=True)
                with suppress(DroverError):
                    await self._run(SCALE_GROUP, scale, f"give-back-{lot.group}")
            elif nodes:
                tried |= nodes
                await asyncio.gather(*(self._release(node, unwanted) for node in holdings.nodes if node in nodes))
            else:
                left = [*holdings.strays, *(node.name for node in holdings.nodes)]
                return f"Still billed, as they could not be given back: {', '.join(left[:10])}." if left else ""

    async def _release(self, node: NodeRef, unwanted: ReleaseScope) -> None:
        release = ReleaseRequest(node=node.name, uid=node.uid, urgent=True, surge=False, down_to=0, idle_only=True)
        if unwanted is ReleaseScope.ALL:
            release.policy, release.but_for = Policy.EVICT, self._order.job
        with suppress(DroverError):
            await self._run(RELEASE_NODE, release, f"give-back-{node.name}")

    async def _run(self, runbook: str, request: OperationRequest, name: str) -> None:
        self._children += 1
        request.by, request.reason = AUTOSCALER_ACTOR, as_note(self._order.why)
        await run_child(
            runbook, request, f"{name}-{current_operation().key}-{self._children}", f"{runbook} {request.subject}"
        )

    async def _fail(self, lot: ProvisionItem, error: DroverError, **news: Any) -> ProvisionedMachines:
        """Stock runs out every day. People hear of anything else when it begins, and of every machine that failed."""
        holdings = await self._note(lot, failure=Blocker.from_error(error), **news)
        if error.code is Code.MACHINES_NOT_READY or (error.code is not Code.OUT_OF_STOCK and holdings.failures == 1):
            title = f"Group {lot.owner} could not grow"
            await self.notify(NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, lot.owner)
        return holdings

    async def _note(self, lot: ProvisionItem, **news: Any) -> ProvisionedMachines:
        told = ProvisionUpdateInput(**dict(self._about(lot)), **news)
        return await run_shielded(ProvisionActivities.note_purchase, told, "Record how the purchase stands")

    async def _end(self) -> None:
        for lot in {lot.owner: lot for lot in self._order.lots}.values():
            await run_shielded(ProvisionActivities.end_purchase, self._about(lot), "End the purchase")

    def _about(self, lot: ProvisionItem) -> ProvisionInput:
        return ProvisionInput(target=self._target(lot), lot=lot, job=self._order.job)

    def _target(self, lot: ProvisionItem) -> GroupTarget:
        operation = current_operation().model_copy(update={"temporal": self._order.temporal})
        return GroupTarget(operation=operation, by=AUTOSCALER_ACTOR, group=GroupRef(name=lot.group))
