"""What all of Azure Resource Manager has in common: ids, errors and pages."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from aiohttp import web
from yarl import URL

from drover.kube.client import Json
from drover.lab.clouds.azure.offers import REGION
from drover.lab.clouds.fake_api import CLUSTER, FakeCloudApi, Item

SUBSCRIPTION = "00000000-0000-4000-8000-0000000000a1"
RESOURCE_GROUP = "lab-group"
NODE_GROUP = f"MC_{RESOURCE_GROUP}_{CLUSTER}_{REGION}"
_GROUP_ID = f"/subscriptions/{SUBSCRIPTION}/resourcegroups/{RESOURCE_GROUP}"
CLUSTER_ID = f"{_GROUP_ID}/providers/Microsoft.ContainerService/managedClusters/{CLUSTER}"


@dataclass(frozen=True)
class ArmRequest:
    url: URL
    path: dict[str, str]  # the path parameters
    body: Json
    conditions: dict[str, str]  # If-Match, If-None-Match


class ArmError(Exception):
    """An error response. With `bare`, it has AKS's format, which has no `error` object around the fields."""

    def __init__(self, status: int, code: str, message: str, *, bare: bool = False) -> None:
        error = {"code": code, "message": message}
        self.response = web.json_response(error if bare else {"error": error}, status=status)


def paged(api: FakeCloudApi, request: ArmRequest, items: Sequence[Item], show: Callable[[Item], Json]) -> web.Response:
    page, token = api.page(items, request.url.query.get("$skiptoken"))
    more = {"nextLink": str(request.url.update_query({"$skiptoken": token}))} if token else {}
    return web.json_response({"value": [show(item) for item in page], **more})
