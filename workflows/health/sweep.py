"""Checks every node that has an agent, in a few shares side by side, so that its history is short for any fleet."""

import asyncio
from collections import Counter
from typing import Any

from temporalio import workflow

from activities.health.checks import MAX_PROBLEMS_LISTED, HealthCheckActivities
from drover.model.common.temporal_names import BY_MEMO, DRY_RUN_MEMO, GROUP_MEMO, HEALTH_SWEEP
from drover.model.common.text import pluralise
from drover.model.health.payloads import SweepRequest, SweepResult, SweepShardInput
from drover.model.health.results import State
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook

_NODES_A_SHARD = 250
_MOST_SHARDS = 16


@workflow.defn(name=HEALTH_SWEEP)
class HealthSweep(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> SweepResult:
        with self.report_failures():
            request = SweepRequest.parse(*arguments or [{}])
            self.state.summary, self.state.group = f"Sweep {request.subject}", request.group
            workflow.upsert_memo({GROUP_MEMO: request.group, DRY_RUN_MEMO: request.dry_run, BY_MEMO: request.by})
            nodes = await run_activity(
                HealthCheckActivities.count_swept, SweepShardInput(group=request.group), "Count the nodes with an agent"
            )
            if request.require_approval and not request.dry_run:
                await self.await_approval(request, [f"The checks of {pluralise(nodes, 'node')} would run."])
            self.set_status(f"Checking {pluralise(nodes, 'node')}")
            of = min(-(-nodes // _NODES_A_SHARD), _MOST_SHARDS)
            shards = [
                SweepShardInput(group=request.group, index=at, of=of, dry_run=request.dry_run) for at in range(of)
            ]
            found = await asyncio.gather(
                *(run_activity(HealthCheckActivities.sweep, each, f"Share {each.index + 1} of {of}") for each in shards)
            )
            result = _together(found, dry_run=request.dry_run)
            self.set_status(result.message)
            return result


def _together(shares: list[SweepResult], *, dry_run: bool) -> SweepResult:
    nodes = sum((Counter(share.nodes) for share in shares), Counter())
    counts = ", ".join(f"{nodes[state]} {state}" for state in reversed(State) if nodes[state])
    troubles = [
        line for state in reversed(State) for share in shares for line in share.troubles if f": {state}." in line
    ]
    return SweepResult(
        message=f"Checked {pluralise(nodes.total(), 'node')}: {counts}." if nodes else "No node has an agent to ask.",
        dry_run=dry_run,
        nodes=nodes,
        changed=sum(share.changed for share in shares),
        troubles=list(dict.fromkeys(troubles))[:MAX_PROBLEMS_LISTED],
    )
