"""The groups, and a group's page."""

from collections import Counter, defaultdict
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

    name: str = ""
    gpus: int = 0
    pods: Counter[str] = field(default_factory=Counter)  # by node


def workload_distribution(group: GroupView) -> list[WorkloadSpread]:
    """The largest first. What runs on every node says nothing of it."""
    spreads = defaultdict[str, WorkloadSpread](WorkloadSpread)
    for node in sort_naturally(group.nodes):
        for workload in (each for each in node.workloads if not each.stays):
            spread = spreads[workload.name]
            spread.name, spread.gpus = workload.name, spread.gpus + workload.gpus
            spread.pods[node.node] += len(workload.pods)
    return sorted(spreads.values(), key=lambda each: (-each.gpus, -each.pods.total(), each.name))


@routes.get("/groups")
async def list_groups(request: Request, desk: InjectedDeps) -> Response:
    frame = await PageFrame.load(desk)
    view = await frame.cluster.reader.groups() if frame.cluster.reader else None
    return render_page(request, "groups", frame, 200 if view else 503, view=view)


@routes.get("/groups/{group}")
async def read_group(group: str, request: Request, desk: InjectedDeps) -> Response:
    frame = await PageFrame.load(desk)
    running = await operations_on(request, desk, frame, lambda each: group.lower() in each.group.split(", "))
    try:
        view = await frame.cluster.last_known_reader().group(group)
    except DroverError as error:
        return render_page(
            request, "refusal", frame, http_status_of(error), error=error, title=group, operations=running
        )
    parts = None
    if view.is_gpu_pool:
        parts = [
            each for each in (await frame.cluster.last_known_reader().groups()).groups if each.part_of == view.group
        ]
    return render_page(
        request,
        "group",
        frame,
        group=view,
        parts=parts,
        patch=TileGroup(view.group, view.accelerator, list(map(NodeTile.of, sort_naturally(view.nodes)))),
        spreads=workload_distribution(view),
        aim=yaml.safe_dump(view.scheduling_fields, sort_keys=False),
        offered=available_actions.for_group(view),
        offers=available_actions,
        operations=running,
    )
