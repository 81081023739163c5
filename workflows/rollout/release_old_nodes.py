"""Releases the old nodes of one wave of a rollout.

This cannot be a scale-down's `BatchReleaser`, because the commands in their histories differ: a rollout does not hold
the resize lock, so it watches for no newer target, and it takes the lock for each machine that has no Node.
"""

import asyncio

from drover.model.common.errors import Code, DroverError
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.groups.requests import ApplyRequest
from drover.model.rollout.replace_payloads import RolloutProgress, RolloutWave
from drover.model.scaling.results import Victim
from workflows.common.calls import raise_if_cancelled
from workflows.common.runbook import Runbook
from workflows.scaling import release_batch
from workflows.scaling.release_batch import MAX_LISTED, MachineReleaser
from workflows.scaling.resize_lock import ResizeSession


async def release_wave(
    runbook: Runbook, request: ApplyRequest, progress: RolloutProgress, wave: RolloutWave, old: list[Victim]
) -> None:
    """Release the nodes at once, so that a multi-node job restarts once. A cancel waits for each release's undo."""
    target, nodes = progress.target, [candidate.name for candidate in old if candidate.node]
    releaser = MachineReleaser(runbook, target, request, f"Group {request.group} has changed", request.allow, down_to=0)

    async def release(candidate: Victim) -> None:
        if candidate.node:
            return await releaser.release_node(candidate.node, alongside=nodes)
        why = "A machine that has not joined"
        async with ResizeSession(runbook, target, None, request.timeout, why, more=0, successors=True):
            return await releaser.release_unjoined(candidate.machine)

    waiting_for = [f"the release of {candidate.name}: {candidate.why}" for candidate in old[:MAX_LISTED]]
    runbook.set_status(progress.status_line(wave), waiting_for)
    batch = [candidate for candidate in old if not candidate.node][:1] or old
    errors = await asyncio.gather(*map(release, batch), return_exceptions=True)
    progress.setbacks += 1
    failures = [_record_outcome(progress, candidate, error) for candidate, error in zip(batch, errors, strict=True)]
    raise_if_cancelled()
    if failure := next(filter(None, failures), None):
        raise failure


def _record_outcome(progress: RolloutProgress, candidate: Victim, error: BaseException | None) -> BaseException | None:
    """Return the failure if it stops the rollout. A refusal that concerns only this node just skips the node."""
    if error is None:
        progress.released = [*progress.released, candidate.name][:MAX_LISTED_IN_RESULT]
        progress.released_count += 1
        progress.setbacks, progress.worth_retrying, progress.back_to = 0, bool(progress.skip), ""
    elif not isinstance(error, DroverError):
        return error
    elif release_batch.is_node_specific_refusal(error):
        if error.code not in (Code.RELEASE_PROTECTED, Code.NODE_RECALLED) and candidate.node:  # A plan sees those two.
            progress.skip.append(candidate.machine)
            progress.refusals = [*progress.refusals, release_batch.to_node_blocker(candidate.name, error)][:MAX_LISTED]
    elif error.code is not Code.NODE_GONE:
        return release_batch.release_failure(candidate.name, error)
    return None
