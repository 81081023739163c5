"""Reads the clouds for those who have no credentials of their own: the API, the console and assistants."""

import asyncio

from temporalio import activity

from activities.common.context import Tools
from activities.views.doctor import examine_account
from drover.clouds.access import CloudAccount
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.errors import DroverError
from drover.model.nodes.record import Operation
from drover.model.views.clouds import AccountView, AccountViews, CatalogView
from drover.model.views.doctor import Grade


class CloudReading:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="read_catalog")
    async def read_catalog(self, query: CatalogQuery) -> CatalogView:
        try:
            return await self._tools.clouds.accelerators(query)
        except DroverError as error:  # someone is waiting, and can ask again
            raise DroverError(error.code, error.cause, error.way_out, transient=False) from None

    @activity.defn(name="read_accounts")
    async def read_accounts(self, _: Operation) -> AccountViews:
        return AccountViews(accounts=await asyncio.gather(*map(self._describe, self._tools.clouds.accounts.values())))

    async def _describe(self, account: CloudAccount) -> AccountView:
        settings = self._tools.settings
        checks = await examine_account(account, self._tools.cache.client.server)
        return AccountView(
            account=account.name,
            provider=account.cloud,
            region=account.settings.region,
            default=account.name == settings.default_account or len(settings.accounts) == 1,
            state=max((each.state for each in checks), key=list(Grade).index),
            checks=checks,
        )
