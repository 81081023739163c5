"""Shell completion for arguments. If a connection is slow or broken, nothing is offered and no error is printed."""

import re
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress

import typer

from drover.model.common.enums import Allow
from drover.model.common.errors import DroverError

_TIMEOUT_SECONDS = 4  # a credential plugin takes one or two seconds
_MOST_OPERATIONS = 200
# The shell evaluates what is offered, and anyone can choose a workflow's id.
_SHELL_SAFE = re.compile(r"\w[-\w.@/]*", re.ASCII)


def nodes(ctx: typer.Context) -> list[str]:
    return [name for name in _names(ctx, "nodes") if name not in (ctx.params.get("nodes") or ())]


def groups(ctx: typer.Context) -> list[str]:
    return _names(ctx, "nodegroups")


def operations() -> list[str]:
    from temporalio.runtime import Runtime, TelemetryConfig
    from temporalio.service import RPCError

    from drover.model.common.temporal_names import INTERNAL_WORKFLOWS
    from drover.settings import load_settings
    from drover.temporal.connection import connect

    async def read() -> list[str]:
        queue = load_settings().task_queue
        client = await connect(runtime=Runtime(telemetry=TelemetryConfig(logging=None)))
        with suppress(RPCError):
            running = client.list_workflows("ExecutionStatus = 'Running'", limit=_MOST_OPERATIONS)
            return [
                run.id
                async for run in running
                if run.task_queue == queue and run.workflow_type not in INTERNAL_WORKFLOWS
            ]
        return []

    return _quietly(read)


def permissions(incomplete: str) -> list[str]:
    *chosen, _ = incomplete.split(",")
    return [",".join([*chosen, permission]) for permission in Allow if permission not in chosen]


def fixed_choices(*choices: str) -> Callable[[], list[str]]:
    return lambda: list(choices)


def _names(ctx: typer.Context, plural: str) -> list[str]:
    from drover.kube.client import KubeClient
    from drover.kube.kinds import GROUPS, NODES
    from drover.settings import load_settings

    async def read() -> list[str]:
        kind = NODES if plural == NODES.plural else GROUPS
        async with KubeClient.from_kubeconfig(context=ctx.params.get("context") or load_settings().context) as client:
            return [item["metadata"]["name"] for item in await client.items(kind.path(), resourceVersion="0")]

    return _quietly(read)


def _quietly(read: Callable[[], Awaitable[Iterable[str]]]) -> list[str]:
    import asyncio

    async def read_in_time() -> Iterable[str]:
        async with asyncio.timeout(_TIMEOUT_SECONDS):
            return await read()

    with suppress(DroverError, TimeoutError):
        return sorted(filter(_SHELL_SAFE.fullmatch, asyncio.run(read_in_time())))
    return []
