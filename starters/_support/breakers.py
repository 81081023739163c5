"""Reads and closes breakers."""

from datetime import UTC, datetime

import structlog

from drover.kube.budgets.slots import Budgets
from drover.kube.cache import ClusterCache
from drover.kube.client import KubeClient
from drover.kube.groups import Groups
from drover.kube.kinds import NODES
from drover.kube.snapshot import read_groups, select_nodes, unknown_group
from drover.model.budgets.slots import Slots
from drover.model.cluster.snapshot import Fleet
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import Verdict
from drover.model.common.text import some
from drover.model.groups.requests import GroupRequest
from drover.model.nodes.record import Breaker, Entry
from drover.plan.budgets.circuit_breaker import reset_command
from drover.plan.budgets.slots import whose
from drover.settings import load_settings
from starters._output.terminal import age, can_ask, confirm, say, show_json, show_table
from starters._support.connect import from_cluster
from starters._support.identity import operator


async def _budgets(client: KubeClient) -> Budgets:
    """With the Nodes, so that a breaker whose ConfigMap was deleted is seen before any worker has made it again."""
    nodes = map(NODES.decode, await select_nodes(client, ""))
    return Budgets(client, load_settings().namespace, Fleet([*nodes, *await read_groups(client)]))


async def open_breakers(client: KubeClient) -> dict[str, Breaker]:
    budgets = await (await _budgets(client)).all()
    return {group: slots.breaker for group, slots in sorted(budgets.items()) if slots.breaker}


def show_breakers(context: str | None, *, as_json: bool) -> None:
    found = from_cluster(context, open_breakers)
    if as_json:
        rows = [{"group": group, **each.model_dump(mode="json", exclude={"delivery"})} for group, each in found.items()]
        show_json({"open": rows})
    elif found:
        show_table(
            ("GROUP", "OPEN FOR", "CAUSE"),
            [(group or "-", age(each.since), each.cause) for group, each in found.items()],
        )
    else:
        say("No breaker is open.")


def reset_breaker(typed: str, reason: str, context: str | None, *, dry_run: bool, yes: bool, as_json: bool) -> None:
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())  # the Event's log line is for workers
    name = GroupRequest.parse(typed).group if typed else ""
    verdict = Verdict.parse({"reason": reason, "by": operator()})

    async def look(client: KubeClient) -> dict[str, Breaker]:
        found, known = await open_breakers(client), [group.name for group in await read_groups(client)]
        if name and name not in (*known, *found):
            raise unknown_group(name, known)
        return found

    async def close(client: KubeClient) -> None:
        def change(slots: Slots) -> None:
            if slots.breaker and slots.breaker.since != found[name].since:
                cause = f"That breaker was closed, and has opened again since. {slots.breaker.cause}"
                raise DroverError(Code.PLAN_CHANGED, cause, "It stays open. Run this again to close it.")
            slots.breaker = None

        await (await _budgets(client)).edit(name, change)
        groups, moment = Groups(ClusterCache(client)), datetime.now(UTC)
        if name and (group := await groups.find(name)) and not group.unreadable:
            key = f"breaker-reset-{moment.timestamp()}"
            entry = Entry(key=key, at=moment, action="breaker-reset", detail=verdict.reason, by=verdict.by)
            await groups.edit(group.ref, lambda _, status: status.note(entry))

    found = from_cluster(context, look)
    if name not in found:
        others = some([f"`{reset_command(each)}`" for each in found])
        message = f"The breaker of {whose(name)} is not open." + f" Those that are: {others}." * bool(found)
    elif dry_run:
        message = f"The breaker of {whose(name)} would be closed. {found[name].cause}"
    else:
        if not yes and can_ask():
            confirm(f"{found[name].cause} Close the breaker?")
        from_cluster(context, close)
        message = f"The breaker of {whose(name)} is closed. Alerts that it stopped count when they are sent again."
    if as_json:
        show_json({"group": name, "was_open": name in found, "dry_run": dry_run, "message": message})
    else:
        say(message, "bold green")
