"""The groups, and a group's page."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import yaml
from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.listing import in_natural_order
from drover.model.common.errors import DroverError
from drover.plan.views.groups import GroupView
from workers.web.console import offers
from workers.web.console.operations import operations_on
from workers.web.console.rendering import Frame, page
from workers.web.console.tiles import Patch, Tile
from workers.web.desk import TheDesk
from workers.web.statuses import status_of

routes = APIRouter()


@dataclass
class Spread:
    """Where a workload runs, within one group."""

    name: str = ""
    gpus: int = 0
    pods: Counter[str] = field(default_factory=Counter)  # by node


def distribution(group: GroupView) -> list[Spread]:
    """The largest first. What runs on every node says nothing of it."""
    spreads = defaultdict[str, Spread](Spread)
    for node in in_natural_order(group.nodes):
        for workload in (each for each in node.workloads if not each.stays):
            spread = spreads[workload.name]
            spread.name, spread.gpus = workload.name, spread.gpus + workload.gpus
            spread.pods[node.node] += len(workload.pods)
    return sorted(spreads.values(), key=lambda each: (-each.gpus, -each.pods.total(), each.name))


@routes.get("/groups")
async def list_groups(request: Request, desk: TheDesk) -> Response:
    frame = await Frame.at(desk)
    view = await frame.look.reader.groups() if frame.look.reader else None
    return page(request, "groups", frame, 200 if view else 503, view=view)


@routes.get("/groups/{group}")
async def read_group(group: str, request: Request, desk: TheDesk) -> Response:
    frame = await Frame.at(desk)
    running = await operations_on(request, desk, frame, lambda each: group.lower() in each.group.split(", "))
    try:
        view = await frame.look.last_known().group(group)
    except DroverError as error:
        return page(request, "refusal", frame, status_of(error), error=error, title=group, operations=running)
    parts = None
    if view.is_gpu_pool:
        parts = [each for each in (await frame.look.last_known().groups()).groups if each.part_of == view.group]
    return page(
        request,
        "group",
        frame,
        group=view,
        parts=parts,
        patch=Patch(view.group, view.accelerator, list(map(Tile.of, in_natural_order(view.nodes)))),
        spreads=distribution(view),
        aim=yaml.safe_dump(view.aim, sort_keys=False),
        offered=offers.for_group(view),
        offers=offers,
        operations=running,
    )
