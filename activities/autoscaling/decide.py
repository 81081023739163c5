"""Decides which nodes to provision, and records the decision before any is requested."""

import time
from collections import defaultdict
from datetime import timedelta
from functools import partial

from temporalio import activity

from activities.common.dependencies import Activities, limit_retries, now
from drover.model.autoscaling.payloads import ProvisionRequest
from drover.model.autoscaling.status import ProvisionRecord
from drover.model.common.temporal_names import operation_id
from drover.model.groups.status import Group, GroupRef, GroupStatus
from drover.model.nodes.record import Operation
from drover.plan.autoscaling.scale_up import plan_provisioning
from drover.plan.autoscaling.scopes import autoscaling_scopes

_CACHE_LAG = timedelta(seconds=10)
_MAX_REQUESTS = 100


class AutoscaleActivities(Activities):
    @activity.defn(name="decide_purchases")
    async def decide_and_record(self, operation: Operation) -> list[ProvisionRequest]:
        """Decide and record. The workflow's fixed id makes decisions run one at a time, so each sees those before."""
        deps = self._deps
        operation = deps.liveness.with_namespace_id(operation)
        with limit_retries():
            deps.cache.require_current()
            await deps.groups.refresh()
            for group in list(deps.fleet.groups):  # Drop an earlier attempt's records, for which nothing was started.
                if any(record.decided_by == operation for record in group.status.autoscaler.purchases):
                    await deps.groups.edit(group.ref, partial(_replace_records, operation, []))
            await self._read_new_nodes()
            scopes = autoscaling_scopes(deps.fleet, deps.settings.autoscaling)
            requests = plan_provisioning(deps.fleet, scopes, time.time()).requests[:_MAX_REQUESTS]
            by_owner: defaultdict[str, list[ProvisionRecord]] = defaultdict(list)
            for number, request in enumerate(requests):
                key = f"{request.lots[0].group}-{operation.key[:8]}-{number}"
                request.id, request.temporal = operation_id(deps.settings.task_queue, "buy", key), operation.temporal
                for item in request.lots:
                    fields = item.model_dump(include={"group", "zone", "nodes"})
                    record = ProvisionRecord(id=request.id, decided_by=operation, job=request.job, **fields)
                    by_owner[item.owner].append(record)
            for owner, records in by_owner.items():
                await deps.groups.edit(GroupRef(name=owner), partial(_replace_records, operation, records))
            return requests

    async def _read_new_nodes(self) -> None:
        """Read nodes that just joined. Another worker may have closed their request before this cache shows them."""
        for scope in autoscaling_scopes(self._deps.fleet, self._deps.settings.autoscaling):
            ended = [scope.status.arrived_at, *(entry.at for entry in scope.owner.status.history[-1:])]
            if any(at and now() - at < _CACHE_LAG for at in ended):
                selector = ",".join(f"{key}={value}" for key, value in scope.owner.selector.items())
                await self._deps.nodes.read_by_selector(selector)


def _replace_records(operation: Operation, records: list[ProvisionRecord], _: Group, status: GroupStatus) -> None:
    others = [record for record in status.autoscaler.purchases if record.decided_by != operation]
    status.autoscaler.purchases = [*others, *records]
