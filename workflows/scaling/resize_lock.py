"""The workflow side of the resize lock, which lets only one operation at a time change a group's size."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from temporalio import workflow

from activities.groups.lookup import GroupActivities
from activities.scaling.resize_lock import ResizeLockActivities
from drover.model.autoscaling.payloads import ProvisionSize
from drover.model.common.errors import Code, DroverError
from drover.model.groups.payloads import GroupHistoryInput, GroupTarget
from drover.model.scaling.payloads import ResizeLockInput, ScaleUpInput, ScaleUpProgress
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook
from workflows.scaling.scale_up import ScaleUp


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
        supersedes: bool = False,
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
            replaces=supersedes,
            asked_at=workflow.info().workflow_start_time if supersedes else workflow.now(),
            deadline=workflow.now() + timeout,
            why=why,
        )
        self._scale_up: ScaleUp | None = None
        self._size = 0

    async def __aenter__(self) -> Self:
        try:
            self._size = await run_activity(ResizeLockActivities.acquire_lock, self._lock, "Take the resize lock")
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
            await run_shielded(GroupActivities.record_and_unlock, entry, "Release the resize lock")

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
