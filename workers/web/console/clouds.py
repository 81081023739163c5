"""The catalog of accelerators, and the cloud accounts."""

from fastapi import APIRouter, Request
from fastapi.responses import Response

from drover.control.cached_read import CachedResult
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.clouds.hardware import MachineType
from drover.model.common.errors import DroverError
from drover.model.views.clouds import CatalogView
from drover.settings import Settings
from workers.web.console.rendering import PageFrame, render_page
from workers.web.dependencies import InjectedDeps, WebDependencies
from workers.web.statuses import http_status_of

routes = APIRouter()


def default_account_name(settings: Settings) -> str:
    return settings.default_account or next(iter(settings.accounts), "")


def accelerator_choice(machine: MachineType) -> str:
    """The value of its accelerator in the form for a new group. A fraction of a GPU has none."""
    if not (gpu := machine.gpu) or gpu.share != 1:
        return ""
    return f"{gpu.model}{f'-{gpu.memory_gib}GB' * bool(gpu.memory_gib)}:{gpu.count}"


async def read_catalog(desk: WebDependencies, account: str, region: str) -> CachedResult[CatalogView]:
    try:
        return await desk.catalog(CatalogQuery.parse({"account": account, "region": region.strip() or None}))
    except DroverError as error:
        return CachedResult(error=error)


@routes.get("/accelerators")
async def list_accelerators(request: Request, desk: InjectedDeps) -> Response:
    frame, typed = await PageFrame.load(desk), request.query_params
    account, region = typed.get("account") or default_account_name(desk.settings), typed.get("region", "")
    catalog = await read_catalog(desk, account, region) if account else CachedResult[CatalogView]()
    status = http_status_of(catalog.error) if catalog.error and not catalog.value else 200
    chosen = {"account": account, "region": region, "accounts": desk.settings.accounts}
    return render_page(
        request, "accelerators", frame, status, catalog=catalog, choice_of=accelerator_choice, live=False, **chosen
    )


@routes.get("/accounts")
async def list_accounts(request: Request, desk: InjectedDeps) -> Response:
    frame, seen = await PageFrame.load(desk), await desk.accounts.get()
    groups = await frame.cluster.reader.known_groups() if frame.cluster.reader else []
    owned = [(each.status.pool.account, each.name) for each in groups if each.status.pool and not each.deleted]
    return render_page(request, "accounts", frame, seen=seen, accounts=desk.settings.accounts, owned=owned, live=False)
