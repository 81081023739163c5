"""Ends the workflows that are still in a Temporal worker's cache after that worker has shut down.

The SDK expects the process to exit, and has no call for this. The workflows would keep their memory, and when they were
finally garbage-collected, their `finally` blocks could run in the thread of a live workflow.
"""

import asyncio
import gc
from contextlib import suppress

from temporalio.bridge.proto.workflow_activation import RemoveFromCache, WorkflowActivation, WorkflowActivationJob
from temporalio.worker import Worker


async def evict_cached_workflows(worker: Worker) -> None:
    cached = worker._workflow_worker._running_workflows if worker._workflow_worker else {}
    while cached:
        run_id, running = cached.popitem()
        eviction = WorkflowActivation(run_id=run_id, jobs=[WorkflowActivationJob(remove_from_cache=RemoveFromCache())])
        with suppress(RuntimeError):  # The SDK raises this if some of the workflow's tasks did not end.
            await asyncio.to_thread(running.activate, eviction)
    gc.collect()
