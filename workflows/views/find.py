"""Resolves names and selectors for the commands, so that they act on the worker's cluster and need no kubeconfig."""

from typing import Any

from temporalio import workflow

from activities.common.lookup import NodeLookupActivities
from drover.model.common.temporal_names import FIND_NODES
from drover.model.views.find import FindRequest, FoundNodes
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook


@workflow.defn(name=FIND_NODES)
class FindNodes(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> FoundNodes:
        with self.report_failures():
            return await run_activity(NodeLookupActivities.find_nodes, FindRequest.parse(*arguments), "Find the nodes")
