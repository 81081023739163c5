"""Releases one batch of a group's machines, each gracefully and by name, as far as the budget lets at once."""

import asyncio
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from temporalio import workflow

from activities.scaling.scale import ScaleActivities
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.requests import as_note
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.common.text import pluralise, shorten
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput, GroupTarget
from drover.model.nodes.requests import ReleaseRequest
from drover.model.scaling.payloads import ReleaseUnjoinedInput, ScaleDownProgress
from drover.model.scaling.requests import ScaleRequest
from drover.model.scaling.results import ScalePlan, Victim
from workflows.common.calls import cancel_and_wait, run_abandonable, run_activity, run_child
from workflows.common.runbook import Runbook

_LINES = 20
_CHOOSE_AGAIN = (Code.NODE_GONE, Code.GROUP_AT_MINIMUM)  # the pool is no longer as it was planned on
_MOST_CHOSEN_AGAIN = 200
_OF_THE_WHOLE_GROUP = (Code.ANOTHER_AUTOSCALER, Code.FORBIDDEN_BY_SETTINGS, Code.OUT_OF_SERVICE_LIMIT)


class BatchReleaser:
    """`terms` are fields of each node's release that differ from a scale-down's."""

    def __init__(
        self,
        runbook: Runbook,
        target: GroupTarget,
        request: ScaleRequest,
        shrunk: ScaleDownProgress,
        terms: Mapping[str, Any] = {},
    ) -> None:
        self._terms = terms
        self._runbook = runbook
        self._target = target
        self._request = request
        self._shrunk = shrunk
        self._running: dict[str, str] = {}  # in words, by machine
        self._failure: DroverError | None = None

    async def release(self, plan: ScalePlan) -> None:
        """A cancel or a newer target stops each release that has not committed, and waits for all of them."""
        self._shrunk.batches += 1
        self._left = plan.size - plan.count
        nodes = [victim.node.name for victim in plan.release if victim.node]
        work = [asyncio.create_task(self._release_node(victim, nodes)) for victim in plan.release if victim.node]
        work.append(asyncio.create_task(self._release_strays([each for each in plan.release if not each.node])))
        replaced = asyncio.create_task(
            run_abandonable(
                ScaleActivities.await_replacement, GroupInput(target=self._target), "Watch for a newer target"
            )
        )
        try:
            await workflow.wait_condition(lambda: replaced.done() or all(task.done() for task in work))
            if replaced.done():
                raise replaced.result().to_error()
        except (DroverError, asyncio.CancelledError):
            await cancel_and_wait(replaced, *work)
            raise
        await cancel_and_wait(replaced)
        for task in work:
            task.result()
        if self._failure:
            self._failure.cause += f" {self._shrunk.summary}"
            raise self._failure

    async def _release_node(self, victim: Victim, alongside: list[str]) -> None:
        assert victim.node
        request, name = self._request, victim.node.name
        release = ReleaseRequest(
            node=name,
            uid=victim.node.uid,
            alongside=alongside,
            surge=False,
            down_to=request.count,
            reason=as_note(f"Scaling to {request.count}", request.reason),
            by=as_note(self._target.by),
            **request.model_dump(include={"allow", "timeout", "urgent", "automatic", "idle_only"}),
        ).model_copy(update=self._terms)
        workflow_id = f"release-{name}-{self._target.operation.key}"
        self._begin(victim, f"{name}: {victim.why} ({workflow_id})")
        try:
            await run_child(RELEASE_NODE, release, workflow_id, f"Release {name}")
        except DroverError as error:
            self._end(victim, error)
        else:
            self._end(victim, None)

    async def _release_strays(self, victims: list[Victim]) -> None:
        for victim in victims:
            if self._failure:
                return
            self._begin(victim, f"{victim.machine}: {victim.why}")
            try:
                await release_unjoined_machine(self._runbook, self._target, victim, self._request.timeout)
            except DroverError as error:
                self._end(victim, error)
            else:
                self._end(victim, None)

    def _begin(self, victim: Victim, words: str) -> None:
        self._running[victim.machine] = words
        self._say()

    def _end(self, victim: Victim, error: DroverError | None) -> None:
        """Another machine is taken in this one's place only if the reason was this one's own."""
        shrunk, name = self._shrunk, victim.name
        del self._running[victim.machine]
        if error is None:
            self._left -= 1
            shrunk.count += 1
            shrunk.released = [*shrunk.released, name][:MAX_LISTED_IN_RESULT]
            shrunk.ending = [*shrunk.ending, victim.machine][-MAX_LISTED_IN_RESULT:]
        elif error.code in _CHOOSE_AGAIN or (error.code is Code.NODE_BUSY and not victim.node):
            shrunk.chosen_again += 1
            self._failure = self._failure or (
                error if shrunk.chosen_again > _MOST_CHOSEN_AGAIN + shrunk.count else None
            )
        elif is_node_specific_refusal(error):
            shrunk.failed.append(victim.machine)
            shrunk.refusals = [*shrunk.refusals, to_node_blocker(name, error)][:_LINES]
        elif not self._failure:
            self._failure = DroverError(error.code, f"The release of {name} ended. {error.cause}", error.way_out)
        self._say()

    def _say(self) -> None:
        self._runbook.set_status(f"Releasing {pluralise(self._left, 'machine')}", list(self._running.values())[:_LINES])


async def release_unjoined_machine(runbook: Runbook, target: GroupTarget, victim: Victim, timeout: timedelta) -> None:
    """A machine that has no Node. Its operation must have the turn at the group's size."""
    deadline = runbook.start_deadline(timeout)

    async def release() -> None:
        stray = ReleaseUnjoinedInput(target=target, machine=victim.machine, deadline=deadline())
        await run_activity(ScaleActivities.release_stray, stray, f"Release {victim.machine}")

    await runbook.run_when_not_halted(target, release)


def is_node_specific_refusal(error: DroverError) -> bool:
    """A refusal after which another node may be tried."""
    return error.code.exit is ExitCode.REFUSED and error.code not in _OF_THE_WHOLE_GROUP


def to_node_blocker(name: str, error: DroverError) -> Blocker:
    first = error.details["blockers"][0] if error.code is Code.DRAIN_BLOCKED else error.to_json()
    cause = first["cause"] if first["cause"].startswith(f"{name} ") else f"{name}: {first['cause']}"
    return Blocker.model_validate(first | {"cause": shorten(cause, 600)})
