"""Decides what to buy, and records that before anything is bought."""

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

_CACHES_LAG = timedelta(seconds=10)
_ORDERS_AT_ONCE = 100


class AutoscaleActivities(Activities):
    @activity.defn(name="decide_purchases")
    async def decide_purchases(self, operation: Operation) -> list[ProvisionRequest]:
        """One decision is made at a time, as its workflow has a fixed id; and each sees all that were before it."""
        deps = self._deps
        operation = deps.liveness.with_namespace_id(operation)
        with limit_retries():
            deps.cache.require_current()
            await deps.groups.refresh()
            for group in list(deps.fleet.groups):  # an earlier attempt's, which nothing has started
                if any(each.decided_by == operation for each in group.status.autoscaler.purchases):
                    await deps.groups.edit(group.ref, partial(_record, operation, []))
            await self._read_new_nodes()
            estates = autoscaling_scopes(deps.fleet, deps.settings.autoscaling)
            orders = plan_provisioning(deps.fleet, estates, time.time()).requests[:_ORDERS_AT_ONCE]
            by_owner: defaultdict[str, list[ProvisionRecord]] = defaultdict(list)
            for number, order in enumerate(orders):
                key = f"{order.lots[0].group}-{operation.key[:8]}-{number}"
                order.id, order.temporal = operation_id(deps.settings.task_queue, "buy", key), operation.temporal
                for lot in order.lots:
                    fields = lot.model_dump(include={"group", "zone", "nodes"})
                    by_owner[lot.owner].append(
                        ProvisionRecord(id=order.id, decided_by=operation, job=order.job, **fields)
                    )
            for owner, purchases in by_owner.items():
                await deps.groups.edit(GroupRef(name=owner), partial(_record, operation, purchases))
            return orders

    async def _read_new_nodes(self) -> None:
        """Another worker may have seen them arrive, and ended their purchase, before this one's cache shows them."""
        deps = self._deps
        for estate in autoscaling_scopes(deps.fleet, deps.settings.autoscaling):
            ended = [estate.status.arrived_at, *(entry.at for entry in estate.owner.status.history[-1:])]
            if any(at and now() - at < _CACHES_LAG for at in ended):
                await deps.nodes.read_by_selector(
                    ",".join(f"{key}={value}" for key, value in estate.owner.selector.items())
                )


def _record(operation: Operation, purchases: list[ProvisionRecord], _: Group, status: GroupStatus) -> None:
    others = [each for each in status.autoscaler.purchases if each.decided_by != operation]
    status.autoscaler.purchases = [*others, *purchases]
