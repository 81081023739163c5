"""Reads the catalog and the accounts through a worker, so that no other process needs cloud credentials."""

from drover.control.polling import wait_with_progress
from drover.control.session import TemporalSession
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.requests import Request
from drover.model.common.temporal_names import READ_ACCOUNTS, READ_CATALOG
from drover.model.views.clouds import AccountView, AccountViews, CatalogView


async def read_catalog(session: TemporalSession, query: CatalogQuery) -> CatalogView:
    run = await session.start_read(READ_CATALOG, "catalog", query, "Read the catalog of accelerators")
    return CatalogView.model_validate(await wait_with_progress(run, run.result()))


async def read_accounts(session: TemporalSession) -> list[AccountView]:
    run = await session.start_read(READ_ACCOUNTS, "accounts", Request(), "Check the cloud accounts")
    return AccountViews.model_validate(await wait_with_progress(run, run.result())).accounts
