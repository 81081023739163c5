"""The pages that list the accelerators and the cloud accounts."""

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
    """Return the machine's value for the new group form's accelerator field. A fractional GPU has no such value."""
    if not (gpu := machine.gpu) or gpu.share != 1:
        return ""
    return f"{gpu.model}-{gpu.memory_gib}GB:{gpu.count}" if gpu.memory_gib else f"{gpu.model}:{gpu.count}"


async def read_catalog(deps: WebDependencies, account: str, region: str) -> CachedResult[CatalogView]:
    try:
        return await deps.catalog(CatalogQuery.parse({"account": account, "region": region.strip() or None}))
    except DroverError as error:
        return CachedResult(error=error)


@routes.get("/accelerators")
async def list_accelerators(request: Request, deps: InjectedDeps) -> Response:
    frame, query = await PageFrame.load(deps), request.query_params
    account, region = query.get("account") or default_account_name(deps.settings), query.get("region", "")
    catalog = await read_catalog(deps, account, region) if account else CachedResult[CatalogView]()
    status = http_status_of(catalog.error) if catalog.error and not catalog.value else 200
    context = {"account": account, "region": region, "accounts": deps.settings.accounts, "catalog": catalog}
    return render_page(request, "accelerators", frame, status, live=False, choice_of=accelerator_choice, **context)


@routes.get("/accounts")
async def list_accounts(request: Request, deps: InjectedDeps) -> Response:
    frame, checked = await PageFrame.load(deps), await deps.accounts.get()
    groups = await frame.cluster.reader.known_groups() if frame.cluster.reader else []
    owned = [(group.status.pool.account, group.name) for group in groups if group.status.pool and not group.deleted]
    accounts = deps.settings.accounts
    return render_page(request, "accounts", frame, checked=checked, accounts=accounts, owned=owned, live=False)
