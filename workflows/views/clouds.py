"""The catalog and the accounts, as a worker's credentials show them."""

from typing import Any

from temporalio import workflow

from activities.views.clouds import CloudReading
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.temporal_names import READ_ACCOUNTS, READ_CATALOG
from drover.model.views.clouds import AccountViews, CatalogView
from workflows.common.calls import step
from workflows.common.runbook import Runbook, this_operation


@workflow.defn(name=READ_CATALOG)
class ReadCatalog(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> CatalogView:
        with self.reporting_failure():
            return await step(CloudReading.read_catalog, CatalogQuery.parse(*arguments), "Read the catalog")


@workflow.defn(name=READ_ACCOUNTS)
class ReadAccounts(Runbook):
    @workflow.run
    async def run(self, *_: Any) -> AccountViews:
        with self.reporting_failure():
            return await step(CloudReading.read_accounts, this_operation(), "Check the accounts")
