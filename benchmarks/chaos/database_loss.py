"""Erases Temporal's database, and recovers with `drover recover` as an operator would."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError

from benchmarks.chaos.chaos_lab import ChaosLab
from benchmarks.chaos.forks import start_forked
from benchmarks.chaos.plan import KillTarget
from benchmarks.harness import require
from drover.kube.client import Json
from drover.lab.runtime.temporal_loss import erase_database
from drover.model.common.errors import Code, DroverError
from drover.model.common.temporal_names import DEFAULT_TASK_QUEUE, router_id

# The other faults continue during the recovery. After one of these errors, an operator would run the command again.
_RETRYABLE = (Code.NO_WORKER, Code.TEMPORAL_UNREACHABLE, Code.CLUSTER_UNREACHABLE)
_MAX_ATTEMPTS = 10
_RETRY_SECONDS = 3  # A refused connection fails at once, so without a pause one restart would use up every attempt.


async def lose_database(chaos: ChaosLab, down_for: float, just_before: Callable[[], Awaitable[None]]) -> None:
    @asynccontextmanager
    async def erasing() -> AsyncIterator[None]:
        await just_before()
        yield
        erase_database(chaos.lab.folder.data)
        chaos.journal.note("erased Temporal's database")

    await chaos.kill_targets[KillTarget.TEMPORAL].kill(down_for, erasing())


async def run_recover(chaos: ChaosLab) -> int:
    """Run `drover recover`, and return how many marks the lost namespace had left."""
    for attempt in range(1, _MAX_ATTEMPTS + 1):
        log = chaos.journal.folder / f"recover-{attempt:02}.log"
        command = await start_forked(["recover", "--yes", "--json", "--timeout=3m"], log, chaos.lab.environment())
        try:
            await command.wait()
        finally:
            await command.kill()
        output_json = _parse_output(log.read_text())
        [outcome] = output_json.get("operations", [output_json])
        chaos.journal.note(f"drover recover: {outcome.get('error') or outcome['result']['message']}")
        if not outcome.get("error"):
            return sum(namespace["marks"] for namespace in outcome["result"]["namespaces"])
        if outcome["error"]["code"] not in _RETRYABLE:
            break
        await asyncio.sleep(_RETRY_SECONDS)
    raise DroverError(Code.LAB_FAILED, f"`drover recover` failed: {outcome['error']}")


def _parse_output(output: str) -> Json:
    """Return the command's JSON result from a log that also has its progress and errors."""
    start = 0 if output.startswith("{") else output.find("\n{") + 1
    require(output[start:].startswith("{"), f"`drover recover` printed no JSON: {output[-500:]}")
    output_json: Json = json.JSONDecoder().raw_decode(output, start)[0]
    return output_json


async def missing_after_recovery(chaos: ChaosLab) -> list[str]:
    """Return the names of the Schedule or workflow that the workers should have recreated in Temporal but have not."""
    schedule = chaos.temporal.get_schedule_handle(f"{DEFAULT_TASK_QUEUE}-health-sweep")
    try:
        await schedule.describe()
        router = await chaos.temporal.get_workflow_handle(router_id(DEFAULT_TASK_QUEUE)).describe()
    except RPCError as error:
        return [f"the health sweep's Schedule, or the alert router: {error.message}"]
    return [] if router.status is WorkflowExecutionStatus.RUNNING else ["the alert router"]
