"""Reads a cloud's catalog and checks the accounts, with a worker's credentials."""

from typing import Any

from temporalio import workflow

from activities.views.clouds import CloudViewActivities
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.temporal_names import READ_ACCOUNTS, READ_CATALOG
from drover.model.views.clouds import AccountViews, CatalogView
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook, current_operation


@workflow.defn(name=READ_CATALOG)
class ReadCatalog(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> CatalogView:
        with self.report_failures():
            query = CatalogQuery.parse(*arguments)
            return await run_activity(CloudViewActivities.read_catalog, query, "Read the catalog")


@workflow.defn(name=READ_ACCOUNTS)
class ReadAccounts(Runbook):
    @workflow.run
    async def run(self, *_: Any) -> AccountViews:
        with self.report_failures():
            return await run_activity(CloudViewActivities.read_accounts, current_operation(), "Check the accounts")
