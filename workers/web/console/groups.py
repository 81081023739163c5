"""The list of groups, and the page of one group."""

from collections import Counter
from dataclasses import dataclass, field

import yaml
from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.node_list import sort_naturally
from drover.model.common.errors import DroverError
from drover.plan.views.groups import GroupView
from workers.web.console import available_actions
from workers.web.console.operations import operations_on
from workers.web.console.rendering import PageFrame, render_page
from workers.web.console.tiles import NodeTile, TileGroup
from workers.web.dependencies import InjectedDeps
from workers.web.statuses import http_status_of

routes = APIRouter()


@dataclass
class WorkloadSpread:
    """Where a workload runs, within one group."""

    name: str
    gpus: int = 0
    pods: Counter[str] = field(default_factory=Counter)  # by node


def workload_distribution(group: GroupView) -> list[WorkloadSpread]:
    """Return the group's workloads, largest first. Those that stay in a drain, such as DaemonSets, are left out."""
    spreads: dict[str, WorkloadSpread] = {}
    for node in sort_naturally(group.nodes):
        for workload in (workload for workload in node.workloads if not workload.stays):
            spread = spreads.setdefault(workload.name, WorkloadSpread(workload.name))
            spread.gpus += workload.gpus
            spread.pods[node.node] += len(workload.pods)
    return sorted(spreads.values(), key=lambda spread: (-spread.gpus, -spread.pods.total(), spread.name))


@routes.get("/groups")
async def list_groups(request: Request, deps: InjectedDeps) -> Response:
    frame = await PageFrame.load(deps)
    view = await reader.groups() if (reader := frame.cluster.reader) else None
    fragmented = await reader.fragmented_groups() if reader and view and view.fragmentation.defrag_may_help else []
    return render_page(request, "groups", frame, 200 if view else 503, view=view, fragmented_groups=fragmented)


@routes.get("/groups/{group}")
async def read_group(group: str, request: Request, deps: InjectedDeps) -> Response:
    frame = await PageFrame.load(deps)
    running = await operations_on(request, deps, frame, lambda view: group.lower() in view.group.split(", "))
    try:
        reader = frame.cluster.last_known_reader()
        view = await reader.group(group)
    except DroverError as error:
        status = http_status_of(error)
        return render_page(request, "refusal", frame, status, error=error, title=group, operations=running)
    tile_group = TileGroup(view.group, view.accelerator, list(map(NodeTile.of, sort_naturally(view.nodes))))
    others = (await reader.groups()).groups if view.is_gpu_pool else []
    context = {
        "children": [other for other in others if other.part_of == view.group],
        "spreads": workload_distribution(view),
        "scheduling_yaml": yaml.safe_dump(view.scheduling_fields, sort_keys=False),
        "offered": available_actions.for_group(view),
    }
    return render_page(request, "group", frame, 200, group=view, tile_group=tile_group, operations=running, **context)
