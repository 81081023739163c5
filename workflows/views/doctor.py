"""Runs the checks of `drover doctor` on a worker."""

from typing import Any

from temporalio import workflow

from activities.views.doctor import DoctorActivities
from drover.model.common.temporal_names import DIAGNOSE
from drover.model.views.doctor import Diagnosis
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook, current_operation


@workflow.defn(name=DIAGNOSE)
class Diagnose(Runbook):
    @workflow.run
    async def run(self, *_: Any) -> Diagnosis:
        with self.report_failures():
            self.set_status("Checking the cluster and the accounts")
            return await run_activity(
                DoctorActivities.diagnose, current_operation(), "Check the cluster and the accounts"
            )
