"""Implements `drover breaker show` and `drover breaker reset`."""

from datetime import UTC, datetime

import structlog

from drover.kube.budgets.slots import NodeBudgetStore
from drover.kube.cache import ClusterCache
from drover.kube.client import KubeClient
from drover.kube.groups import GroupStore
from drover.kube.kinds import NODES
from drover.kube.snapshot import read_groups, select_nodes, unknown_group_error
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import AttributedRequest
from drover.model.common.text import join_some
from drover.model.groups.requests import GroupRequest
from drover.model.nodes.record import Breaker, Entry
from drover.plan.budgets.circuit_breaker import reset_command
from drover.plan.budgets.slots import group_phrase
from drover.settings import load_settings
from starters._output import terminal
from starters._output.terminal import confirm, is_interactive
from starters._support.connect import with_kube_client
from starters._support.identity import current_username


async def _budgets(client: KubeClient) -> NodeBudgetStore:
    """Also read the Nodes, whose copy shows an open breaker until a worker restores its deleted ConfigMap."""
    nodes = map(NODES.decode, await select_nodes(client, ""))
    return NodeBudgetStore(client, load_settings().namespace, Fleet([*nodes, *await read_groups(client)]))


async def read_open_breakers(client: KubeClient) -> dict[str, Breaker]:
    budgets = await (await _budgets(client)).all()
    return {group: slots.breaker for group, slots in sorted(budgets.items()) if slots.breaker}


def show_breakers(context: str | None, *, as_json: bool) -> None:
    found = with_kube_client(context, read_open_breakers)
    if as_json:
        rows = [{"group": name, **found[name].model_dump(mode="json", exclude={"delivery"})} for name in found]
        terminal.show_json({"open": rows})
    elif found:
        cells = [(group, terminal.age(breaker.since), breaker.cause) for group, breaker in found.items()]
        terminal.show_table(("GROUP", "OPEN FOR", "CAUSE"), cells)
    else:
        terminal.print_line("No breaker is open.")


def reset_breaker(argument: str, reason: str, context: str | None, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the Event's log line is for workers
    name = GroupRequest.parse(argument).group if argument else ""
    request = AttributedRequest.parse({"reason": reason, "by": current_username()})

    async def read(client: KubeClient) -> dict[str, Breaker]:
        found, known = await read_open_breakers(client), [group.name for group in await read_groups(client)]
        if name and name not in (*known, *found):
            raise unknown_group_error(name, known)
        return found

    async def close(client: KubeClient) -> None:
        def change(slots: NodeBudgetState) -> None:
            if slots.breaker and slots.breaker.since != found[name].since:
                cause = f"That breaker was closed, and has opened again since. {slots.breaker.cause}"
                raise DroverError(Code.PLAN_CHANGED, cause, "It stays open. Run this again to close it.")
            slots.breaker = None

        await (await _budgets(client)).edit(name, change)
        groups, moment = GroupStore(ClusterCache(client)), datetime.now(UTC)
        if name and (group := await groups.find(name)) and not group.unreadable:
            key = f"breaker-reset-{moment.timestamp()}"
            entry = Entry(key=key, at=moment, action="breaker-reset", detail=request.reason, by=request.by)
            await groups.edit(group.ref, lambda _, status: status.add_entry(entry))

    found = with_kube_client(context, read)
    subject = f"The breaker of {group_phrase(name)}"
    if name not in found:
        message = f"{subject} is not open."
        if found:
            message += (
                f" To close the open breakers, run {join_some([f'`{reset_command(group)}`' for group in found])}."
            )
    elif dry_run:
        message = f"{subject} would be closed. {found[name].cause}"
    else:
        if not yes and is_interactive():
            confirm(f"{found[name].cause} Close the breaker?")
        with_kube_client(context, close)
        message = f"{subject} is closed. Drover acts on the blocked alerts when they are sent again."
    terminal.show_confirmation(message, {"group": name, "was_open": name in found, "dry_run": dry_run}, as_json)
