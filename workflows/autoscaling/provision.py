"""One node request by the autoscaler. It holds the resize lock only until the cloud fills it, so more can follow."""

import asyncio
from contextlib import suppress
from typing import Any

from temporalio import workflow

from activities.autoscaling.provision import ProvisionActivities
from activities.scaling.scale_up import ScaleUpActivities
from drover.model.autoscaling import payloads
from drover.model.autoscaling.payloads import AUTOSCALER_ACTOR, ProvisionedMachines, ProvisionItem, ReleaseScope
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
from workflows.common.rollback import rollback_on_failure
from workflows.common.runbook import Runbook, current_operation
from workflows.scaling.resize_lock import ResizeSession

# These mean that another operation has taken over the group, which is not a failure of this request.
_CALLED_OFF = (Code.SUPERSEDED, Code.GROUP_GONE, Code.GROUP_DELETING, Code.GROUP_DELETED, Code.GROUP_HIBERNATED)
_CANCELLED = Blocker(code=Code.CANCELLED, cause="Someone cancelled it.")


@workflow.defn(name=BUY_NODES)
class BuyNodes(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> GroupResult:
        with self.report_failures():
            self._request = request = payloads.ProvisionRequest.parse(*arguments)
            self._bought: list[MachineView] = []
            self._children = self._ready = 0
            state = self.state
            state.summary, state.group, state.reason = request.summary, request.lots[0].group, request.why
            workflow.upsert_memo({GROUP_MEMO: state.group, BY_MEMO: AUTOSCALER_ACTOR})
            async with rollback_on_failure(lambda _: self._close_records()):
                message = await self._fulfil()
            await self._close_records()
            self.set_status(message)
            return GroupResult(group=state.group, bought=self._bought, message=message)

    async def _fulfil(self) -> str:
        items = self._request.lots
        try:
            return await (self._create_child_groups() if any(item.spec for item in items) else self._provision())
        except asyncio.CancelledError:
            for item in items:  # Without a back-off, the same nodes would be requested again at once.
                with suppress(DroverError):
                    await self._update_record(item, failure=_CANCELLED)
            raise
        except DroverError as error:
            if error.code not in _CALLED_OFF:
                raise
            return error.cause

    async def _create_child_groups(self) -> str:
        """Create the groups empty. The cloud may add taints to them, so the next decision chooses the nodes."""
        for item in self._request.lots:
            if item.spec:
                self.set_status(f"Creating group {item.group} for GPU pool {item.owner}")
                request = ApplyRequest(group=item.group, spec=item.spec)
                try:
                    await self._run_child(APPLY_GROUP, request, f"apply-{item.group}")
                except DroverError as error:
                    error.cause = " ".join(blocker.cause for blocker in blockers_of(error)[:3]) or error.cause
                    await self._record_failure(item, error, unwanted=None)
                    raise
        return "The groups were created, and the autoscaler's next request provisions their nodes."

    async def _provision(self) -> str:
        request, requested, failure = self._request, [], None
        for item in request.lots:
            held, failure = await self._request_machines(item)
            requested.append((item, held.machines))
            if failure and request.job:
                leftovers = [await self._release_machines(item, ReleaseScope.ALL) for item, _ in requested]
                failure.cause += f" {request.job} gets all its nodes or none, so any that were bought are released."
                failure.cause = " ".join([failure.cause, *filter(None, leftovers)])
                raise failure
        errors = await asyncio.gather(*(self._await_ready(item, machines) for item, machines in requested if machines))
        if failure := next(filter(None, [*errors, failure]), None):
            raise failure
        return f"{pluralise(self._ready, 'node')} came into service."

    async def _request_machines(self, item: ProvisionItem) -> tuple[ProvisionedMachines, DroverError | None]:
        """Hold the resize lock until the cloud has supplied the machines, or has shown that it will not."""
        request, held = self._request, None
        unwanted = ReleaseScope.ALL if request.job else None
        self.set_status("Waiting for the group's resize lock")
        try:
            async with ResizeSession(self, self._target(item), item.size, request.timeout, why=request.why) as session:
                sized = await run_activity(ProvisionActivities.set_lock_target, self._input(item), "Read the pool")
                try:
                    await session.request_machines(sized, item.zone)
                except DroverError as error:
                    if error.code not in _CALLED_OFF:  # Under the lock, no other request can take these machines.
                        held = await self._record_failure(item, error, earlier=sized.earlier, unwanted=unwanted)
                    raise
                return await self._update_record(item, earlier=sized.earlier), None
        except DroverError as error:
            if error.code in _CALLED_OFF:
                raise
            return held or await self._record_failure(item, error, unwanted=unwanted), error

    async def _await_ready(self, item: ProvisionItem, machines: list[str]) -> DroverError | None:
        """Take the machines through the readiness gate, and release those that have not passed by the deadline."""
        watch = ScaleUpInput.watch_only(self._target(item), machines, workflow.now() + self._request.timeout)
        try:
            while not watch.growth.done and workflow.now() < watch.deadline:
                summary = watch.growth.summary or "Watch the new machines"
                watch.growth = await run_activity(ScaleUpActivities.scale_up_pool, watch, summary)
                watch.number += 1
                self.set_status(watch.growth.summary, watch.growth.waiting_for)
                if watch.growth.size < watch.size:  # A machine has gone.
                    watch.size = watch.growth.size
                    await self._update_record(item)
        except DroverError as error:
            if error.code not in _CALLED_OFF:
                await self._record_failure(item, error, unwanted=None)
            return error
        self._bought += watch.growth.bought
        self._ready += watch.growth.ready
        if not (late := describe_late_machines(watch.growth)):
            return None
        way_out = "Look at the machines' logs, or give them longer with `autoscaling.readyWithin`."
        failure = DroverError(Code.MACHINES_NOT_READY, " ".join(late), way_out)
        await self._record_failure(item, failure, unwanted=ReleaseScope.LATE)
        failure.cause += f" {await self._release_machines(item, ReleaseScope.LATE) or 'They have been released.'}"
        return failure

    async def _release_machines(self, item: ProvisionItem, unwanted: ReleaseScope) -> str:
        """Release the machines, and describe any that remain. One that joins meanwhile is tried again as a node."""
        tried: set[str | NodeRef] = set()
        while True:
            held = await self._update_record(item, unwanted=unwanted)
            self.set_status(f"Releasing {pluralise(len(held.machines), 'machine')}")
            if unjoined := [machine for machine in held.strays if machine not in tried]:
                tried.update(unjoined)
                scale = ScaleRequest(group=item.group, count=held.size, only=unjoined, urgent=True, idle_only=True)
                with suppress(DroverError):
                    await self._run_child(SCALE_GROUP, scale, f"give-back-{item.group}", cleans_up=True)
            elif nodes := [node for node in held.nodes if node not in tried]:
                tried.update(nodes)
                await asyncio.gather(*(self._release_node(node, unwanted) for node in nodes))
            else:
                left = [*held.strays, *(node.name for node in held.nodes)]
                return f"These could not be released, and are still billed: {', '.join(left[:10])}." if left else ""

    async def _release_node(self, node: NodeRef, unwanted: ReleaseScope) -> None:
        release = ReleaseRequest(node=node.name, uid=node.uid, urgent=True, surge=False, down_to=0, idle_only=True)
        if unwanted is ReleaseScope.ALL:
            release.policy, release.but_for = Policy.EVICT, self._request.job
        with suppress(DroverError):
            await self._run_child(RELEASE_NODE, release, f"give-back-{node.name}", cleans_up=True)

    async def _run_child(self, runbook: str, request: OperationRequest, name: str, *, cleans_up: bool = False) -> None:
        self._children += 1
        request.by, request.reason = AUTOSCALER_ACTOR, as_note(self._request.why)
        key = f"{name}-{current_operation().key}-{self._children}"
        await run_child(runbook, request, key, f"{runbook} {request.subject}", cleans_up=cleans_up)

    async def _record_failure(
        self, item: ProvisionItem, error: DroverError, unwanted: ReleaseScope | None, earlier: list[str] | None = None
    ) -> ProvisionedMachines:
        """Start a back-off. Notify of every failed machine, and of a first failure unless the cloud is out of stock."""
        held = await self._update_record(item, earlier=earlier, failure=Blocker.from_error(error), unwanted=unwanted)
        if error.code is Code.MACHINES_NOT_READY or (error.code is not Code.OUT_OF_STOCK and held.failures == 1):
            title = f"Group {item.owner} could not scale up"
            await self.notify(NotificationTopic.NEEDS_PERSON, title, error.cause, error.way_out, item.owner)
        return held

    async def _update_record(
        self,
        item: ProvisionItem,
        *,
        earlier: list[str] | None = None,
        failure: Blocker | None = None,
        unwanted: ReleaseScope | None = None,
    ) -> ProvisionedMachines:
        fields = dict(self._input(item))
        update = payloads.ProvisionUpdateInput(**fields, earlier=earlier, failure=failure, unwanted=unwanted)
        return await run_shielded(ProvisionActivities.record_machines, update, "Update the node request's record")

    async def _close_records(self) -> None:
        for item in {item.owner: item for item in self._request.lots}.values():
            await run_shielded(ProvisionActivities.close_request, self._input(item), "Close the node request")

    def _input(self, item: ProvisionItem) -> payloads.ProvisionInput:
        return payloads.ProvisionInput(target=self._target(item), lot=item, job=self._request.job)

    def _target(self, item: ProvisionItem) -> GroupTarget:
        operation = current_operation().model_copy(update={"temporal": self._request.temporal})
        return GroupTarget(operation=operation, by=AUTOSCALER_ACTOR, group=GroupRef(name=item.group))
