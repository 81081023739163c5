"""The fleet page, with its map of nodes, and the page of one node."""

import asyncio

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.cluster_reader import ClusterReader
from drover.control.node_filter import NodeFilter
from drover.model.common.enums import GroupKind, Stage
from drover.model.common.errors import Code, DroverError
from drover.model.groups.status import Group
from drover.model.nodes.record import Entry
from workers.web.bodies import parse_query
from workers.web.console.available_actions import for_node
from workers.web.console.cards import check_cards
from workers.web.console.operations import operations_on
from workers.web.console.rendering import PageFrame, render_page
from workers.web.console.tiles import NodeTile, TileGroup, group_tiles
from workers.web.dependencies import InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()


@routes.get("/")
async def fleet(request: Request, deps: InjectedDeps) -> Response:
    frame, error, fragmentation = await PageFrame.load(deps), None, None
    fleet, shown, groups = TileGroup(), TileGroup(), list[Group]()
    filters = {name: request.query_params.get(name, "") for name in NodeFilter.model_fields}
    if reader := frame.cluster.reader:
        groups, listed = await reader.known_groups(), await reader.nodes()
        fleet.tiles, fragmentation = list(map(NodeTile.of, listed.nodes)), listed.fragmentation
        try:
            query = parse_query(request, NodeFilter, *request.query_params.keys() - filters.keys())
            listed = await reader.nodes(query.selector) if query.selector.strip() else listed
            selected = {view.node for view in listed.nodes}
            tiles = (tile for tile in fleet.tiles if tile.node.node in selected)
            shown.tiles = [tile for tile in tiles if query.matches(tile.node)]
        except DroverError as refusal:
            error = refusal
    is_filtered = any(filters.values())
    tile_groups = [group for group in group_tiles(shown.tiles, groups) if group.tiles or not is_filtered]
    status = http_status_of(error) if error else 200 if reader else 503
    view = {"fleet": fleet, "shown": shown, "tile_groups": tile_groups, "groups": groups, "stages": list(Stage)}
    fragmented = await reader.fragmented_groups() if reader and fragmentation and fragmentation.defrag_may_help else []
    view |= {"fragmentation": fragmentation, "fragmented_groups": fragmented}
    view["group_choices"] = [(group.name, group.name) for group in groups]
    return render_page(request, "fleet", frame, status, filters=filters, is_filtered=is_filtered, error=error, **view)


@routes.get("/nodes/{node}")
async def node(node: str, request: Request, deps: InjectedDeps) -> Response:
    return await node_page(request, deps, node)


async def node_page(request: Request, deps: WebDependencies, name: str, failure: DroverError | None = None) -> Response:
    """Render the node's page. `failure` is the error of a check that was just requested."""
    frame = await PageFrame.load(deps)
    operations = asyncio.ensure_future(operations_on(request, deps, frame, lambda view: view.node == name.lower()))
    try:
        reader = frame.cluster.last_known_reader()
        node = await reader.node(name)
    except DroverError as error:
        # A released node's history is kept by its group.
        history = await _read_history(reader, name) if error.code is Code.UNKNOWN_NODE else []
        context = {"error": error, "title": name, "history": history, "operations": await operations}
        return render_page(request, "refusal", frame, http_status_of(error), **context)
    kinds = {group.name: group.kind for group in await reader.known_groups()}
    context = {
        "tile": NodeTile.of(node),
        "cards": check_cards(node, has_agent=deps.settings.has_agent(node.group)),
        "history": await _read_history(reader, name),
        "offered": for_node(node, kinds.get(node.group, GroupKind.CUSTOMER)),
        "operations": await operations,
        "live": True,  # also after the POST of a check's button, which replaces the page in place
    }
    status = http_status_of(failure) if failure else 200
    return render_page(request, "node", frame, status, node=node, check_error=failure, **context)


async def _read_history(reader: ClusterReader, node: str) -> list[Entry]:
    """Return the node's history, or none if its record is damaged, which the page reports elsewhere."""
    try:
        return await reader.history(node)
    except DroverError:
        return []
