"""Rewrites an error to name its real cause, where that is a lost Temporal namespace or a deleted part of Drover."""

import asyncio
import time
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime

from activities.common.dependencies import Dependencies
from drover.kube.installation import explain_if_not_installed
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group
from drover.model.nodes.record import Operation
from drover.plan.recovery.orphans import operations_with_marks
from drover.plan.recovery.takeover import lost_namespace_error

_BUSY = (Code.NODE_BUSY, Code.GROUP_BUSY, Code.GROUP_DELETING, Code.ALREADY_RECALLED, Code.RELEASE_COMMITTED)


async def first_foreign_operation(deps: Dependencies, operations: Iterable[Operation | None]) -> Operation | None:
    for operation in operations:
        if operation and not await deps.liveness.owns(operation):
            return operation
    return None


async def require_own_operations(deps: Dependencies, code: Code, what: str, *operations: Operation | None) -> None:
    """Raise if an operation is another Temporal namespace's. The message starts with `what`, then names it."""
    if foreign := await first_foreign_operation(deps, operations):
        raise lost_namespace_error(code, f"{what} {foreign}", foreign.temporal)


async def require_own_group(deps: Dependencies, group: Group) -> None:
    await require_own_operations(deps, Code.GROUP_BUSY, f"Group {group.name} is held by", *_operations_holding(group))


async def require_live_namespace(deps: Dependencies, operation: Operation, node: str, deadline: datetime) -> None:
    """Raise if the operation's Temporal namespace is lost. Only an operation of a running Drover will ever end."""
    if await deps.liveness.owns(operation):
        return
    with suppress(TimeoutError):
        async with asyncio.timeout(deadline.timestamp() - time.time()):
            if await deps.liveness.ownership.run_roll_call(operation.temporal):
                return
    await require_own_operations(deps, Code.NODE_BUSY, f"{node} is in use by", operation)


async def explain_refusal(deps: Dependencies, error: DroverError) -> DroverError:
    if error.code not in _BUSY:
        return await explain_if_not_installed(deps.cache.client, deps.settings.namespace, error)
    recalls = [node.record.recall.operation for node in deps.fleet.nodes if node.record.recall]
    holding = [operation for group in deps.fleet.groups for operation in _operations_holding(group)]
    operations = (*operations_with_marks(deps.fleet), *recalls, *holding)
    mentioned = {word.strip(".,:`()") for word in str(error).split()}
    with suppress(DroverError):
        foreign = await first_foreign_operation(deps, (op for op in operations if op.workflow_id in mentioned))
        if foreign and foreign.temporal not in error.cause:
            return lost_namespace_error(error.code, f"{error.cause} That is {foreign}", foreign.temporal)
    return error


def _operations_holding(group: Group) -> list[Operation]:
    status = group.status
    resizing = status.sizing.operation if status.sizing and not status.sizing.abandoned else None
    return [operation for operation in (resizing, status.rollout_operation, status.phase_owner) if operation]
