"""The map of the fleet, and a node's page."""

import asyncio
from collections.abc import Awaitable

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.node_filter import NodeFilter
from drover.model.common.enums import GroupKind, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group
from drover.model.nodes.record import Entry
from workers.web.bodies import parse_query
from workers.web.console import available_actions
from workers.web.console.cards import check_cards
from workers.web.console.operations import operations_on
from workers.web.console.rendering import PageFrame, render_page
from workers.web.console.tiles import NodeTile, TileGroup, group_tiles
from workers.web.dependencies import InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()


@routes.get("/")
async def fleet(request: Request, desk: InjectedDeps) -> Response:
    frame, fault = await PageFrame.load(desk), None
    whole, shown, groups = TileGroup(), TileGroup(), list[Group]()
    typed = {name: request.query_params.get(name, "") for name in NodeFilter.model_fields}
    if reader := frame.cluster.reader:
        groups, whole.tiles = await reader.known_groups(), list(map(NodeTile.of, await reader.nodes()))
        try:
            wanted = parse_query(request, NodeFilter, *request.query_params.keys() - typed.keys())
            selected = {each.node for each in await reader.nodes(wanted.selector)} if wanted.selector.strip() else None
            kept = (tile for tile in whole.tiles if selected is None or tile.node.node in selected)
            shown.tiles = [tile for tile in kept if wanted.matches(tile.node)]
        except DroverError as error:
            fault = error
    is_filtered = any(typed.values())
    patches = group_tiles(shown.tiles, groups, empty_too=not is_filtered)
    status = http_status_of(fault) if fault else 200 if reader else 503
    view = {"whole": whole, "shown": shown, "patches": patches, "groups": groups, "stages": list(Stage)}
    return render_page(request, "fleet", frame, status, typed=typed, is_filtered=is_filtered, fault=fault, **view)


@routes.get("/nodes/{node}")
async def node(node: str, request: Request, desk: InjectedDeps) -> Response:
    return await node_page(request, desk, node)


async def node_page(request: Request, desk: WebDependencies, name: str, trouble: DroverError | None = None) -> Response:
    frame = await PageFrame.load(desk)
    asking = asyncio.ensure_future(operations_on(request, desk, frame, lambda each: each.node == name.lower()))
    try:
        reader = frame.cluster.last_known_reader()
        node = await reader.node(name)
    except DroverError as error:
        history = []
        if error.code is Code.UNKNOWN_NODE:  # a released node's group remembers it
            history = await _or_nothing(reader.history(name))
        about = {"error": error, "title": name, "history": history, "operations": await asking}
        return render_page(request, "refusal", frame, http_status_of(error), **about)
    kinds = {each.name: each.kind for each in await reader.known_groups()}
    return render_page(
        request,
        "node",
        frame,
        http_status_of(trouble) if trouble else 200,
        live=True,  # also as the answer to a check's button, which replaces the page in place
        node=node,
        tile=NodeTile.of(node),
        trouble=trouble,
        cards=check_cards(node, has_agent=desk.settings.has_agent(node.group)),
        history=await _or_nothing(reader.history(name)),
        offered=available_actions.for_node(node, kinds.get(node.group, GroupKind.CUSTOMER)),
        offers=available_actions,
        operations=await asking,
    )


async def _or_nothing(history: Awaitable[list[Entry]]) -> list[Entry]:
    """A record that is damaged has none, and the page says so elsewhere."""
    try:
        return await history
    except DroverError:
        return []
