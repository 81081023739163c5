"""Answers roll calls, by which another Drover on the cluster learns that this one is still running."""

import asyncio
from contextlib import suppress

import structlog

from activities.common.dependencies import Dependencies
from drover.model.common.errors import DroverError
from drover.temporal.connection import read_namespace_id
from drover.temporal.ownership import ROLL_CALL_POLL_SECONDS

log = structlog.get_logger()


async def keep_answering_roll_calls(deps: Dependencies) -> None:
    last_cause = ""
    while True:
        try:
            await _answer_roll_call(deps)
        except DroverError as error:
            if not error.transient and error.cause != last_cause:
                log.warning("roll calls cannot be answered, so another Drover could take over", cause=error.cause)
                last_cause = error.cause
        await asyncio.sleep(ROLL_CALL_POLL_SECONDS)


async def _answer_roll_call(deps: Dependencies) -> None:
    client, own = deps.temporal, deps.liveness.namespace_id
    call = await deps.roll_calls.read(own)
    deps.liveness.ownership.taken_over_by = call.taken_over_by
    if call.asked_at and not call.answered_by:
        with suppress(DroverError):  # A Drover whose Temporal is only unreachable is still alive, so it answers.
            if await read_namespace_id(client) != own:
                return
        await deps.roll_calls.answer(own, f"namespace {client.namespace} at {client.service_client.config.target_host}")
