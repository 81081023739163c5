"""Reads the clouds for clients that have no cloud credentials: the API, the console and assistants."""

import asyncio

from temporalio import activity

from activities.common.dependencies import Activities
from activities.views.doctor import diagnose_account
from drover.clouds.cloud_accounts import CloudAccount
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.errors import DroverError
from drover.model.nodes.record import Operation
from drover.model.views.clouds import AccountView, AccountViews, CatalogView
from drover.model.views.doctor import Grade


class CloudViewActivities(Activities):
    @activity.defn(name="read_catalog")
    async def read_catalog(self, query: CatalogQuery) -> CatalogView:
        try:
            return await self._deps.clouds.accelerators(query)
        except DroverError as error:  # do not retry, because a user is waiting and can ask again
            raise DroverError(error.code, error.cause, error.way_out, transient=False) from None

    @activity.defn(name="read_accounts")
    async def read_accounts(self, _: Operation) -> AccountViews:
        return AccountViews(accounts=await asyncio.gather(*map(self._describe, self._deps.clouds.accounts.values())))

    async def _describe(self, account: CloudAccount) -> AccountView:
        settings = self._deps.settings
        checks = await diagnose_account(account, self._deps.cache.client.server)
        return AccountView(
            account=account.name,
            provider=account.cloud,
            region=account.settings.region,
            default=account.name == settings.default_account or len(settings.accounts) == 1,
            state=max((check.state for check in checks), key=list(Grade).index),
            checks=checks,
        )
