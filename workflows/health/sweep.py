"""Checks every node that has an agent, in a few shards to keep the history short. See docs/runbooks/check.md."""

import asyncio
import math
from collections import Counter
from typing import Any

from temporalio import workflow

from activities.health.checks import MAX_PROBLEMS_LISTED, HealthCheckActivities
from drover.model.common.temporal_names import BY_MEMO, DRY_RUN_MEMO, GROUP_MEMO, HEALTH_SWEEP
from drover.model.common.text import pluralise
from drover.model.health.payloads import SweepRequest, SweepResult, SweepShardInput
from drover.model.health.results import State, state_rank
from workflows.common.calls import run_activity
from workflows.common.runbook import Runbook

_NODES_PER_SHARD = 250
_MAX_SHARDS = 16


@workflow.defn(name=HEALTH_SWEEP)
class HealthSweep(Runbook):
    @workflow.run
    async def run(self, *arguments: Any) -> SweepResult:
        with self.report_failures():
            request = SweepRequest.parse(*arguments or [{}])
            self.state.summary, self.state.group = f"Sweep {request.subject}", request.group
            workflow.upsert_memo({GROUP_MEMO: request.group, DRY_RUN_MEMO: request.dry_run, BY_MEMO: request.by})

            # 1. Find the nodes that have an agent, and wait for approval.
            scope = SweepShardInput(group=request.group)
            nodes = await run_activity(HealthCheckActivities.count_nodes_with_agent, scope, "Count nodes with an agent")
            if request.require_approval and not request.dry_run:
                await self.await_approval(request, [f"The checks of {pluralise(nodes, 'node')} would run."])

            # 2. Check the nodes, 3. record their conditions and 4. raise alerts. Each shard does all three.
            self.set_status(f"Checking {pluralise(nodes, 'node')}")
            count = min(math.ceil(nodes / _NODES_PER_SHARD), _MAX_SHARDS)
            shards = await asyncio.gather(*(_sweep_shard(request, index, count) for index in range(count)))

            # 5. Report the results.
            result = _merge(shards, dry_run=request.dry_run)
            self.set_status(result.message)
            return result


async def _sweep_shard(request: SweepRequest, index: int, count: int) -> SweepResult:
    shard = SweepShardInput(group=request.group, index=index, of=count, dry_run=request.dry_run)
    return await run_activity(HealthCheckActivities.sweep, shard, f"Check shard {index + 1} of {count}")


def _problems(shard: SweepResult) -> list[tuple[State, str]]:
    """Pair each line with its node's state. A shard returns only its lines, worst first, and its count by state."""
    states = sorted(Counter(shard.nodes).elements(), key=state_rank, reverse=True)
    return list(zip(states, shard.troubles, strict=False))


def _merge(shards: list[SweepResult], *, dry_run: bool) -> SweepResult:
    nodes = sum((Counter(shard.nodes) for shard in shards), Counter())
    counts = ", ".join(f"{nodes[state]} {state}" for state in reversed(State) if nodes[state])
    problems = sorted((pair for shard in shards for pair in _problems(shard)), key=lambda pair: -state_rank(pair[0]))
    return SweepResult(
        message=f"Checked {pluralise(nodes.total(), 'node')}: {counts}." if nodes else "No node has an agent to ask.",
        dry_run=dry_run,
        nodes=nodes,
        changed=sum(shard.changed for shard in shards),
        troubles=[line for _, line in problems[:MAX_PROBLEMS_LISTED]],
    )
