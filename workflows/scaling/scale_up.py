"""The workflow side of a scale-up, shared by every runbook that provisions machines."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from temporalio import workflow

from activities.groups.lookup import GroupActivities
from activities.scaling.resize_lock import ResizeLockActivities
from activities.scaling.scale_up import ScaleUpActivities
from drover.model.autoscaling.payloads import ProvisionSize
from drover.model.common.errors import Code, DroverError
from drover.model.groups.payloads import GroupHistoryInput, GroupTarget
from drover.model.scaling.payloads import ResizeLockInput, ScaleUpInput, ScaleUpProgress
from drover.plan.scaling.scale_up import describe_provisioned, shortfall_error
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook


class ScaleUp:
    """Repeats the `grow_pool` activity until the scale-up is done. The operation must hold the resize lock."""

    def __init__(self, runbook: Runbook, scale_up: ScaleUpInput, timeout: timedelta) -> None:
        self._runbook = runbook
        self._deadline = runbook.start_deadline(timeout)
        self.input = scale_up
        self.left_open = False  # whether a request could not be withdrawn

    async def run(self) -> ScaleUpProgress:
        """Return when the goal is reached. Otherwise, withdraw the requests that the cloud has not filled and raise."""
        scale_up = self.input
        try:
            while not scale_up.growth.done and (not scale_up.number or workflow.now() < self._deadline()):
                scale_up.growth = await self._runbook.run_when_not_halted(scale_up.target, self._grow_pool)
                scale_up.number += 1
                self._runbook.set_status(scale_up.growth.summary, scale_up.growth.waiting_for)
        except DroverError as error:
            if error.code not in (Code.SUPERSEDED, Code.GROUP_GONE):
                warning = await self.withdraw()
                error.cause = f"{error.cause} {describe_provisioned(scale_up.growth)} {warning}".strip()
            raise
        except asyncio.CancelledError:
            await self.withdraw()
            raise
        warning = "" if scale_up.growth.done else await self.withdraw()
        if not scale_up.growth.enough:
            shortfall = shortfall_error(scale_up, withdrawn=not warning)
            shortfall.cause = f"{shortfall.cause} {warning}".strip()
            raise shortfall
        return scale_up.growth

    async def withdraw(self) -> str:
        """Withdraw the pool's open requests. Return a warning if that failed."""
        self._runbook.set_status("Withdrawing the requests that the cloud has not filled")
        try:
            self.input.growth = await run_shielded(ScaleUpActivities.stop_growing, self.input, "Withdraw open requests")
        except DroverError as error:
            self.left_open = True
            return f"A request may still be open, and a worker will keep trying to withdraw it: {error.cause}"
        return ""

    async def _grow_pool(self) -> ScaleUpProgress:
        self.input.deadline = self._deadline()
        return await run_activity(ScaleUpActivities.grow_pool, self.input, self.input.growth.summary or "Read the pool")


class ResizeSession:
    """Holds a group's resize lock during an `async with`. `ResizeLockInput` explains the arguments."""

    def __init__(
        self,
        runbook: Runbook,
        target: GroupTarget,
        count: int | None,
        timeout: timedelta,
        why: str = "",
        *,
        replaces: bool = False,
        more: int = 1,
        successors: bool = False,
        stands_in_for: Sequence[str] = (),
    ) -> None:
        self._runbook, self._target, self._timeout = runbook, target, timeout
        self._lock = ResizeLockInput(
            target=target,
            count=count,
            more=more,
            successors=successors,
            stands_in_for=list(stands_in_for),
            replaces=replaces,
            asked_at=workflow.info().workflow_start_time if replaces else workflow.now(),
            deadline=workflow.now() + timeout,
            why=why,
        )
        self._scale_up: ScaleUp | None = None
        self._size = 0

    async def __aenter__(self) -> Self:
        try:
            self._size = await run_activity(ResizeLockActivities.take_turn, self._lock, "Take the resize lock")
        except (DroverError, asyncio.CancelledError) as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, DroverError):
            action, detail = "scaling-ended", f"{error.code}: {error.cause}"
        elif isinstance(error, asyncio.CancelledError):
            action, detail = "scaling-ended", "Cancelled"
        elif error:  # The workflow is continuing as new, or its worker is dropping it from memory.
            return
        else:
            action, detail = "scaled", f"To {self._size}"
        if error and not self._scale_up:  # An operation that this one superseded may have left requests open.
            await self._start(self._input_for_lock()).withdraw()
        left_open = bool(self._scale_up and self._scale_up.left_open)
        key = f"{action}-{self._lock.asked_at.timestamp()}"
        entry = GroupHistoryInput(target=self._target, key=key, action=action, detail=detail, left_open=left_open)
        with suppress(DroverError):  # The group has been deleted, and its lock with it.
            await run_shielded(GroupActivities.note_on_group, entry, "Release the resize lock")

    @property
    def progress(self) -> ScaleUpProgress:
        return self._scale_up.input.growth if self._scale_up else ScaleUpProgress()

    async def scale_up(self, region: str | None = None) -> ScaleUpProgress:
        """Provision the nodes that the lock was taken for, and wait until they are ready."""
        return await self._start(self._input_for_lock(region)).run()

    async def provision_replacements(self, awaited: list[str], *, waits_for_stock: bool) -> ScaleUpProgress:
        scale_up = ScaleUpInput.replacements(
            self._target, self._size, self._lock.deadline, self._lock.more, awaited, waits_for_stock=waits_for_stock
        )
        return await self._start(scale_up).run()

    async def request_machines(self, wanted: ProvisionSize, zone: str) -> ScaleUpProgress:
        self._size, deadline = wanted.size, self._lock.deadline
        scale_up = ScaleUpInput.request_only(self._target, wanted.size, deadline, wanted.nodes, wanted.earlier, zone)
        return await self._start(scale_up).run()

    async def withdraw(self) -> None:
        if warning := await self._start(self._input_for_lock()).withdraw():
            raise DroverError(Code.CLOUD_UNAVAILABLE, warning, transient=False)

    def _input_for_lock(self, region: str | None = None) -> ScaleUpInput:
        if self._lock.count is None:
            return ScaleUpInput.extra_nodes(self._target, self._size, self._lock.deadline, self._lock.more)
        return ScaleUpInput.to_size(self._target, self._size, self._lock.deadline, region)

    def _start(self, scale_up: ScaleUpInput) -> ScaleUp:
        self._scale_up = ScaleUp(self._runbook, scale_up, self._timeout)
        return self._scale_up
