"""The steps of changing a pool's size, for every runbook that does."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Self

from temporalio import workflow

from activities.groups.lookup import GroupActivities
from activities.scaling.scale import ScaleActivities
from activities.scaling.scale_up import ScaleUpActivities
from drover.model.autoscaling.payloads import ProvisionSize
from drover.model.common.errors import Code, DroverError
from drover.model.groups.payloads import GroupHistoryInput, GroupTarget
from drover.model.scaling.payloads import ResizeLockInput, ScaleUpInput, ScaleUpProgress
from drover.plan.scaling.scale_up import describe_provisioned, shortfall_error, unfilled_error
from workflows.common.calls import run_activity, run_shielded
from workflows.common.runbook import Runbook


class ScaleUp:
    """Its operation must have the turn at the group's size."""

    def __init__(self, runbook: Runbook, round: ScaleUpInput, timeout: timedelta) -> None:
        self._runbook = runbook
        self._deadline = runbook.start_deadline(timeout)
        self.round = round
        self.left_open = False  # a request that could not be withdrawn

    async def run(self) -> ScaleUpProgress:
        """Returns when the nodes have their GPUs; or raises, having withdrawn what the cloud has not filled."""
        round = self.round
        try:
            while not round.growth.done and (not round.number or workflow.now() < self._deadline()):
                round.growth = await self._runbook.run_when_not_halted(round.target, self._take_round)
                round.number += 1
                self._runbook.set_status(round.growth.summary, round.growth.waiting_for)
        except DroverError as error:
            if error.code not in (Code.SUPERSEDED, Code.GROUP_GONE):
                left = await self.withdraw()
                error.cause = f"{error.cause} {describe_provisioned(round.growth)} {left}".strip()
            raise
        except asyncio.CancelledError:
            await self.withdraw()
            raise
        left = "" if round.growth.done else await self.withdraw()
        if not round.growth.enough:
            name = round.target.group.name
            short = (
                unfilled_error(round)
                if round.until_filled
                else shortfall_error(name, round.growth, round.size, withdrawn=not left)
            )
            short.cause = f"{short.cause} {left}".strip()
            raise short
        return round.growth

    async def withdraw(self) -> str:
        """Says what it could not do."""
        self._runbook.set_status("Withdrawing what the cloud has not filled")
        try:
            self.round.growth = await run_shielded(ScaleUpActivities.stop_growing, self.round, "Withdraw open requests")
        except DroverError as error:
            self.left_open = True
            return f"A request may still be open, and a worker will keep trying to withdraw it: {error.cause}"
        return ""

    async def _take_round(self) -> ScaleUpProgress:
        self.round.deadline = self._deadline()
        return await run_activity(ScaleUpActivities.grow_pool, self.round, self.round.growth.summary or "Read the pool")


class ResizeSession:
    """The turn at a group's size, for the length of an `async with`. With no count, it is for `more` nodes."""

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
        self._runbook = runbook
        self._timeout = timeout
        asked_at = workflow.info().workflow_start_time if replaces else workflow.now()
        self._turn = ResizeLockInput(
            target=target, count=count, replaces=replaces, asked_at=asked_at, deadline=workflow.now() + timeout, why=why
        )
        self._turn.more, self._turn.successors = more, successors
        self._turn.stands_in_for = list(stands_in_for)
        self._buying: ScaleUp | None = None
        self._size = 0

    async def __aenter__(self) -> Self:
        try:
            self._size = await run_activity(ScaleActivities.take_turn, self._turn, "Take the turn at the group's size")
        except (DroverError, asyncio.CancelledError) as error:
            await self.__aexit__(None, error, None)
            raise
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, DroverError):
            action, detail = "scaling-ended", f"{error.code}: {error.cause}"
        elif isinstance(error, asyncio.CancelledError):
            action, detail = "scaling-ended", "Cancelled"
        elif error:  # it continues as new, or its worker drops it from memory
            return
        else:
            action, detail = "scaled", f"To {self._size}"
        if error and not self._buying:  # the target that this one replaced has left its requests to it
            await self._start_buying(None).withdraw()
        left_open = bool(self._buying and self._buying.left_open)
        key = f"{action}-{self._turn.asked_at.timestamp()}"
        note = GroupHistoryInput(target=self._turn.target, key=key, action=action, detail=detail, left_open=left_open)
        with suppress(DroverError):  # the group has been deleted, and its turn with it
            await run_shielded(GroupActivities.note_on_group, note, "End the turn at the group's size")

    @property
    def progress(self) -> ScaleUpProgress:
        return self._buying.round.growth if self._buying else ScaleUpProgress()

    async def scale_up(self, region: str | None = None) -> ScaleUpProgress:
        return await self._start_buying(region).run()

    async def provision_replacements(self, awaited: list[str], *, waits_for_stock: bool) -> ScaleUpProgress:
        """Stops at the first that fails its checks. `awaited` are machines that an earlier turn bought."""
        buying = self._start_buying(None)
        round = buying.round
        round.more, round.awaited = self._turn.more + len(awaited), awaited
        round.stops_at_failure, round.waits_for_stock = True, waits_for_stock
        return await buying.run()

    async def request_machines(self, sized: ProvisionSize, zone: str) -> ScaleUpProgress:
        """Returns once the machines exist, and waits for no stock."""
        self._size = sized.size
        buying = self._start_buying(None)
        round = buying.round
        round.one_more, round.more, round.until_filled, round.zone = True, sized.nodes, True, zone
        round.growth = ScaleUpProgress(earlier=sized.earlier)
        return await buying.run()

    async def withdraw(self) -> None:
        if left := await self._start_buying(None).withdraw():
            raise DroverError(Code.CLOUD_UNAVAILABLE, left, transient=False)

    def _start_buying(self, region: str | None) -> ScaleUp:
        turn = self._turn
        round = ScaleUpInput(
            target=turn.target, size=self._size, region=region, deadline=turn.deadline, one_more=turn.count is None
        )
        round.more = turn.more
        self._buying = ScaleUp(self._runbook, round, self._timeout)
        return self._buying
