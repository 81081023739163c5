"""The catalog of accelerators, and the cloud accounts."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.recent import Seen
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.clouds.hardware import MachineType
from drover.model.common.errors import DroverError
from drover.model.views.clouds import CatalogView
from drover.settings import Settings
from workers.web.console.rendering import Frame, page
from workers.web.desk import Desk, TheDesk
from workers.web.statuses import status_of

routes = APIRouter()


def usual_account(settings: Settings) -> str:
    return settings.default_account or next(iter(settings.accounts), "")


def choice_of(machine: MachineType) -> str:
    """The value of its accelerator in the form for a new group. A fraction of a GPU has none."""
    if not (gpu := machine.gpu) or gpu.share != 1:
        return ""
    return f"{gpu.model}{f'-{gpu.memory_gib}GB' * bool(gpu.memory_gib)}:{gpu.count}"


async def catalog_of(desk: Desk, account: str, region: str) -> Seen[CatalogView]:
    try:
        return await desk.catalog(CatalogQuery.parse({"account": account, "region": region.strip() or None}))
    except DroverError as error:
        return Seen(trouble=error)


@routes.get("/accelerators")
async def list_accelerators(request: Request, desk: TheDesk) -> Response:
    frame, typed = await Frame.at(desk), request.query_params
    account, region = typed.get("account") or usual_account(desk.settings), typed.get("region", "")
    catalog = await catalog_of(desk, account, region) if account else Seen[CatalogView]()
    status = status_of(catalog.trouble) if catalog.trouble and not catalog.value else 200
    chosen = {"account": account, "region": region, "accounts": desk.settings.accounts}
    return page(request, "accelerators", frame, status, catalog=catalog, choice_of=choice_of, live=False, **chosen)


@routes.get("/accounts")
async def list_accounts(request: Request, desk: TheDesk) -> Response:
    frame, seen = await Frame.at(desk), await desk.accounts.get()
    groups = await frame.look.reader.known_groups() if frame.look.reader else []
    owned = [(each.status.pool.account, each.name) for each in groups if each.status.pool and not each.deleted]
    return page(request, "accounts", frame, seen=seen, accounts=desk.settings.accounts, owned=owned, live=False)
