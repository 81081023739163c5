"""`drover doctor`, as a worker sees things."""

from typing import Any

from temporalio import workflow

from activities.views.doctor import Diagnosing
from drover.model.common.temporal_names import DIAGNOSE
from drover.model.views.doctor import Diagnosis
from workflows.common.calls import step
from workflows.common.runbook import Runbook, this_operation


@workflow.defn(name=DIAGNOSE)
class Diagnose(Runbook):
    @workflow.run
    async def run(self, *_: Any) -> Diagnosis:
        with self.reporting_failure():
            self.say("Checking the cluster and the accounts")
            return await step(Diagnosing.diagnose, this_operation(), "Check the cluster and the accounts")
