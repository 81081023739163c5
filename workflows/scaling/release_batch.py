"""Releases a group's machines by name: one at a time, or a batch as fast as the node budget allows."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass

from temporalio import workflow

from activities.scaling.resize_lock import ResizeLockActivities
from activities.scaling.scale import ScaleActivities
from drover.model.common.enums import Allow, Policy
from drover.model.common.errors import Code, DroverError, ExitCode
from drover.model.common.requests import DisruptiveRequest, as_note
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.common.text import pluralise, shorten
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput, GroupTarget
from drover.model.nodes.record import NodeRef
from drover.model.nodes.requests import ReleaseRequest
from drover.model.scaling.payloads import ReleaseUnjoinedInput, ScaleDownProgress
from drover.model.scaling.results import Victim
from workflows.common.calls import cancel_and_wait, run_abandonable, run_activity, run_child
from workflows.common.runbook import Runbook

MAX_LISTED = 20  # status lines, and refusals
_POOL_HAS_CHANGED = (Code.NODE_GONE, Code.GROUP_AT_MINIMUM)
_MAX_CHOSEN_AGAIN = 200
_GROUP_WIDE_REFUSALS = (Code.ANOTHER_AUTOSCALER, Code.FORBIDDEN_BY_SETTINGS, Code.OUT_OF_SERVICE_LIMIT)


@dataclass(frozen=True)
class MachineReleaser:
    """Releases single machines for a group's runbook. `ReleaseRequest` explains the options."""

    runbook: Runbook
    target: GroupTarget
    request: DisruptiveRequest
    why: str
    allow: list[Allow]
    down_to: int | None
    idle_only: bool = False
    policy: Policy = Policy.GRACEFUL

    def child_id(self, node: str) -> str:
        return f"release-{node}-{self.target.operation.key}"

    async def release_node(self, node: NodeRef, alongside: list[str]) -> None:
        release = ReleaseRequest(
            node=node.name,
            uid=node.uid,
            alongside=alongside,
            surge=False,
            allow=self.allow,
            down_to=self.down_to,
            idle_only=self.idle_only,
            policy=self.policy,
            reason=as_note(self.why, self.request.reason),
            by=as_note(self.target.by),
            **self.request.model_dump(include={"timeout", "urgent", "automatic"}),
        )
        await run_child(RELEASE_NODE, release, self.child_id(node.name), f"Release {node.name}")

    async def release_unjoined(self, machine: str) -> None:
        """Release a machine that has no Node. The operation must hold the resize lock."""
        deadline = self.runbook.start_deadline(self.request.timeout)

        async def release() -> None:
            unjoined = ReleaseUnjoinedInput(target=self.target, machine=machine, deadline=deadline())
            await run_activity(ScaleActivities.release_unjoined, unjoined, f"Release {machine}")

        await self.runbook.run_when_not_halted(self.target, release)


class BatchReleaser:
    """Releases one batch of a scale-down under the resize lock. `remaining` counts this and all later batches."""

    def __init__(self, releaser: MachineReleaser, progress: ScaleDownProgress, remaining: int) -> None:
        self._releaser, self._progress, self._remaining = releaser, progress, remaining
        self._running: dict[str, str] = {}  # status lines, by machine
        self._failure: DroverError | None = None

    async def release(self, batch: list[Victim], alongside: list[str]) -> None:
        """Release the batch. A cancel or a newer target stops the releases that have not committed, and awaits all."""
        self._progress.batches += 1
        tasks = [asyncio.create_task(self._release_node(candidate, alongside)) for candidate in batch if candidate.node]
        tasks.append(asyncio.create_task(self._release_unjoined(batch)))
        group, watch = GroupInput(target=self._releaser.target), ResizeLockActivities.await_lock_loss
        superseded = asyncio.create_task(run_abandonable(watch, group, "Watch for a newer target"))
        try:
            await workflow.wait_condition(lambda: superseded.done() or all(task.done() for task in tasks))
            if superseded.done():
                raise superseded.result().to_error()
        except (DroverError, asyncio.CancelledError):
            await cancel_and_wait(superseded, *tasks)
            raise
        await cancel_and_wait(superseded)
        for task in tasks:
            task.result()
        if self._failure:
            self._failure.cause += f" {self._progress.summary}"
            raise self._failure

    async def _release_node(self, candidate: Victim, alongside: list[str]) -> None:
        assert candidate.node
        why = f"{candidate.why} ({self._releaser.child_id(candidate.name)})"
        await self._track(candidate, why, self._releaser.release_node(candidate.node, alongside))

    async def _release_unjoined(self, batch: list[Victim]) -> None:
        for candidate in batch:
            if not (candidate.node or self._failure):
                await self._track(candidate, candidate.why, self._releaser.release_unjoined(candidate.machine))

    async def _track(self, candidate: Victim, why: str, release: Awaitable[None]) -> None:
        progress = self._progress
        self._running[candidate.machine] = f"{candidate.name}: {why}"
        self._set_status()
        try:
            await release
        except DroverError as error:
            self._record_failure(candidate, error)
        else:
            self._remaining -= 1
            progress.count += 1
            progress.released = [*progress.released, candidate.name][:MAX_LISTED_IN_RESULT]
            progress.ending = [*progress.ending, candidate.machine][-MAX_LISTED_IN_RESULT:]
        del self._running[candidate.machine]
        self._set_status()

    def _record_failure(self, candidate: Victim, error: DroverError) -> None:
        """Let the next plan choose another machine if the pool has changed or only this one was refused."""
        progress = self._progress
        if error.code in _POOL_HAS_CHANGED or (error.code is Code.NODE_BUSY and not candidate.node):
            progress.chosen_again += 1
            if progress.chosen_again > _MAX_CHOSEN_AGAIN + progress.count:
                self._failure = self._failure or error
        elif is_node_specific_refusal(error):
            progress.failed.append(candidate.machine)
            progress.refusals = [*progress.refusals, to_node_blocker(candidate.name, error)][:MAX_LISTED]
        else:
            self._failure = self._failure or release_failure(candidate.name, error)

    def _set_status(self) -> None:
        lines = list(self._running.values())[:MAX_LISTED]
        self._releaser.runbook.set_status(f"Releasing {pluralise(self._remaining, 'machine')}", lines)


def release_failure(name: str, error: DroverError) -> DroverError:
    return DroverError(error.code, f"The release of {name} did not finish. {error.cause}", error.way_out)


def is_node_specific_refusal(error: DroverError) -> bool:
    return error.code.exit is ExitCode.REFUSED and error.code not in _GROUP_WIDE_REFUSALS


def to_node_blocker(name: str, error: DroverError) -> Blocker:
    first = error.details["blockers"][0] if error.code is Code.DRAIN_BLOCKED else error.to_json()
    cause = first["cause"] if first["cause"].startswith(f"{name} ") else f"{name}: {first['cause']}"
    return Blocker.model_validate(first | {"cause": shorten(cause, 600)})
