"""Releases the old nodes of one wave."""

import asyncio

from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import as_note
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.temporal_names import RELEASE_NODE
from drover.model.groups.requests import ApplyRequest
from drover.model.nodes.requests import ReleaseRequest
from drover.model.rollout.replace_payloads import RolloutProgress, RolloutWave
from drover.model.scaling.results import Victim
from workflows.common.calls import raise_if_cancelled, run_child
from workflows.common.runbook import Runbook
from workflows.scaling.release_batch import is_node_specific_refusal, release_unjoined_machine, to_node_blocker
from workflows.scaling.scale_up import ResizeSession

_LINES = 20


class WaveReleaser:
    def __init__(self, runbook: Runbook, request: ApplyRequest, progress: RolloutProgress) -> None:
        self._runbook = runbook
        self._request = request
        self._progress = progress
        self._target = progress.target

    async def release(self, wave: RolloutWave, victims: list[Victim]) -> None:
        """All at once, so that a multi-node job among them restarts once. A cancel waits for each to undo itself."""
        progress, names = self._progress, [each.node.name for each in victims if each.node]
        self._runbook.set_status(
            self._progress.status_line(wave), [f"the release of {each.name}: {each.why}" for each in victims[:_LINES]]
        )
        strays = [each for each in victims if not each.node]
        batch = strays[:1] or victims
        ends = await asyncio.gather(*(self._release_one(each, names) for each in batch), return_exceptions=True)
        progress.setbacks += 1
        failures = [failure for victim, end in zip(batch, ends, strict=True) if (failure := self._count(victim, end))]
        raise_if_cancelled()
        if failures:
            raise failures[0]

    async def _release_one(self, victim: Victim, alongside: list[str]) -> None:
        request, target = self._request, self._target
        if not victim.node:
            async with ResizeSession(
                self._runbook, target, None, request.timeout, "A machine that has not joined", more=0, successors=True
            ):
                await release_unjoined_machine(self._runbook, target, victim, request.timeout)
            return
        release = ReleaseRequest(
            node=victim.node.name,
            uid=victim.node.uid,
            alongside=alongside,
            surge=False,
            down_to=0,
            reason=as_note(f"Group {request.group} has changed", request.reason),
            by=as_note(target.by),
            **request.model_dump(include={"allow", "timeout", "urgent", "automatic"}),
        )
        await run_child(
            RELEASE_NODE, release, f"release-{release.node}-{target.operation.key}", f"Release {release.node}"
        )

    def _count(self, victim: Victim, end: BaseException | None) -> BaseException | None:
        """Returns a failure that stops the change. A refusal for a reason of the node's own only passes it over."""
        progress, name = self._progress, victim.name
        if end is None:
            progress.released = [*progress.released, name][:MAX_LISTED_IN_RESULT]
            progress.released_count += 1
            progress.setbacks, progress.worth_retrying, progress.back_to = 0, bool(progress.skip), ""
        elif not isinstance(end, DroverError):
            return end
        elif is_node_specific_refusal(end):
            if end.code not in (Code.RELEASE_PROTECTED, Code.NODE_RECALLED) and victim.node:  # the next plan sees those
                progress.skip.append(victim.machine)
                progress.refusals = [*progress.refusals, to_node_blocker(name, end)][:_LINES]
        elif end.code is not Code.NODE_GONE:
            return DroverError(end.code, f"The release of {name} ended. {end.cause}", end.way_out)
        return None
