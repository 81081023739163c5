"""The steps of one of the autoscaler's purchases, and its record in the group's status."""

from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio import activity

from activities.common.dependencies import Activities, Dependencies, account_and_pool_spec, limit_retries, now
from activities.groups.pools import count_in_other_pools
from activities.scaling.resize_lock import require_resize_lock
from drover.model.autoscaling.payloads import (
    ProvisionedMachines,
    ProvisionInput,
    ProvisionItem,
    ProvisionSize,
    ProvisionUpdateInput,
    ReleaseScope,
)
from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import ProvisionRecord
from drover.model.clouds.pools import Machine, machine_key
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import fingerprint, pluralise
from drover.model.groups.status import Group, GroupRef, GroupStatus, SurplusRecord, TemporaryCapacity
from drover.plan.autoscaling.backoff import clear_expired_back_off, find_back_off, record_back_off
from drover.plan.autoscaling.scopes import autoscaling_owner, autoscaling_times, is_in_service
from drover.plan.autoscaling.unrequested_machines import unrequested_machines
from drover.plan.nodes.preconditions import require_no_other_autoscaler
from drover.plan.scaling.surplus import machines_to_release

_GIVEN_UP_KEPT = 1000


class ProvisionActivities(Activities):
    @activity.defn(name="size_purchase")
    async def size_purchase(self, step: ProvisionInput) -> ProvisionSize:
        """With the turn at the group's size. Machines that are booting for nobody are taken before any is bought."""
        deps, target, lot = self._deps, step.target, step.lot
        with limit_retries(after=deps.settings.give_up_after):
            group = require_resize_lock(await deps.groups.read(target.group), target.operation)
            owner = group if lot.owner == lot.group else await deps.groups.read(GroupRef(name=lot.owner))
            self._require_wanted(step, group, owner)
            account, wanted = account_and_pool_spec(deps, group)
            pool = await account.require_pool(wanted.name)
            require_no_other_autoscaler(deps.fleet, pool)
            strays = {
                each.id
                for each in unrequested_machines(pool, deps.fleet.nodes_by_provider_id(), owner.status.autoscaler, lot)
            }
            most = group.spec.cap_by_gpu_limit(wanted.max_nodes, wanted.gpus_per_node)
            room = max(0, most - len(pool.live) - await count_in_other_pools(deps, group, pool))
            nodes = min(lot.nodes, len(strays) + room)
            if nodes < (lot.nodes if step.job else 1):
                cause = f"Pool {pool.name} has {pluralise(len(pool.live), 'machine')}, and may have {most}."
                raise DroverError(Code.OUT_OF_BOUNDS, cause, "Apply wider bounds, or release those that never joined.")
            earlier = [fingerprint(each.id) for each in pool.live if each.id not in strays]
            sized = ProvisionSize(size=len(earlier) + nodes, nodes=nodes, earlier=earlier)

            def aim(group: Group, status: GroupStatus) -> None:
                require_resize_lock(group, target.operation)
                assert status.sizing
                status.sizing.target = sized.size
                status.sizing.loan = TemporaryCapacity(earlier=earlier, serve_within=ready_within)

            ready_within = autoscaling_times(owner, deps.settings.autoscaling).ready_within
            await deps.groups.edit(target.group, aim)
            return sized

    @activity.defn(name="note_purchase")
    async def note_purchase(self, news: ProvisionUpdateInput) -> ProvisionedMachines:
        """Machines that have gone are struck out, so that the pods which they were for buy others."""
        deps, target, lot = self._deps, news.target, news.lot
        with limit_retries(after=deps.settings.give_up_after):
            owner, group = await deps.groups.read(GroupRef(name=lot.owner)), await deps.groups.find(lot.group)
            known = _purchase(owner.status, target.operation.workflow_id, lot)
            machines, size = await self._machines(news, group, known) if group and known else ([], 0)
            nodes = deps.fleet.nodes_by_provider_id()
            joined = {each.id: node for each in machines if (node := nodes.get(each.provider_id.lower()))}
            if news.unwanted is ReleaseScope.LATE and group and not (known and known.returning):
                machines = [
                    each for each in machines if each.id not in joined or not is_in_service(group, joined[each.id])
                ]
            keys = [machine_key(each.provider_id) for each in machines]
            owner = await deps.groups.edit(owner.ref, partial(self._note, news, keys))
        pause = find_back_off(owner.status.autoscaler, lot.group, lot.zone)
        holdings = ProvisionedMachines(machines=keys, failures=pause.failures if pause else 0)
        if news.unwanted and group:
            holdings.nodes = [joined[each.id].ref for each in machines if each.id in joined]
            holdings.strays = [each.id for each in machines if each.id not in joined][:100]
            holdings.size = size - len(holdings.strays)
        return holdings

    @activity.defn(name="end_purchase")
    async def end_purchase(self, step: ProvisionInput) -> None:
        await close_provision_record(self._deps, GroupRef(name=step.lot.owner), step.target.operation.workflow_id)

    def _require_wanted(self, step: ProvisionInput, group: Group, owner: Group) -> None:
        lot = step.lot
        pause = find_back_off(owner.status.autoscaler, lot.group, lot.zone)
        if not (autoscaling_owner(self._deps.fleet, group) and owner.spec.scaler is Scaler.DROVER):
            why = "it is no longer autoscaled"
        elif not _purchase(owner.status, step.target.operation.workflow_id, lot):
            why = "the autoscaler did not decide on it"
        elif pause and pause.until > datetime.now(UTC) and pause.spare < lot.nodes:
            why = "another purchase has just failed there"
        else:
            return
        raise DroverError(Code.SUPERSEDED, f"Nothing is bought for group {group.name}: {why}.")

    async def _machines(
        self, news: ProvisionUpdateInput, group: Group, known: ProvisionRecord
    ) -> tuple[list[Machine], int]:
        """The purchase's, and how many the group has."""
        if not known.machines and news.earlier is None:
            return [], 0
        account, wanted = account_and_pool_spec(self._deps, group)
        if (pool := await account.find_pool(wanted.name)) is None:
            return [], 0
        size = len(pool.live) + await count_in_other_pools(self._deps, group, pool)
        if known.machines is None:
            earlier = set(news.earlier or ())
            return [each for each in pool.live if fingerprint(each.id) not in earlier], size
        keys = set(known.machines)
        return [each for each in pool.live if machine_key(each.provider_id) in keys], size

    def _note(self, news: ProvisionUpdateInput, machines: list[str], owner: Group, status: GroupStatus) -> None:
        lot, record, target = news.lot, status.autoscaler, news.target
        if not (purchase := _purchase(status, target.operation.workflow_id, lot)):
            return
        purchase.machines, purchase.returning = machines, purchase.returning or bool(news.unwanted)
        if news.unwanted:
            record.given_up = list(dict.fromkeys([*record.given_up, *machines]))[-_GIVEN_UP_KEPT:]
        if not (failure := news.failure):
            return
        detail = f"{failure.code} in {lot.group}: {failure.cause}"
        entry = target.history_entry(f"{lot.group}-{lot.zone}-{failure.code}", "purchase-failed", detail, now())
        if not status.has_entry(entry.key):
            status.add_entry(entry)
            short = bool(news.job) and news.unwanted is ReleaseScope.ALL
            first = autoscaling_times(owner, self._deps.settings.autoscaling).retry_after
            record_back_off(record, lot, failure, first, datetime.now(UTC), news.job * short, len(machines) * short)


async def close_provision_record(deps: Dependencies, owner: GroupRef, purchase_id: str) -> None:
    def strike(_: Group, status: GroupStatus) -> None:
        record = status.autoscaler
        for purchase in [each for each in record.purchases if each.id == purchase_id]:
            record.purchases.remove(purchase)
            record.arrived_at = datetime.now(UTC)
            if purchase.machines and not purchase.returning:
                clear_expired_back_off(record, purchase, record.arrived_at)

    try:
        await _watch_latecomers(deps, await deps.groups.read(owner), purchase_id)
        await deps.groups.edit(owner, strike)
    except DroverError as error:
        if error.code is not Code.GROUP_GONE:
            raise


async def _watch_latecomers(deps: Dependencies, owner: Group, purchase_id: str) -> None:
    """A purchase that ends early leaves the clean-up to give back those of its machines that never serve."""
    for purchase in owner.status.autoscaler.purchases:
        if purchase.id != purchase_id or not purchase.machines or not (group := deps.fleet.groups.get(purchase.group)):
            continue
        patience = (
            timedelta(0) if purchase.returning else autoscaling_times(owner, deps.settings.autoscaling).ready_within
        )
        record = SurplusRecord(
            key=fingerprint(f"{purchase.id} {purchase.zone}"),
            machines=purchase.machines,
            reason=f"It never came into service, and {purchase.id} has ended",
            due=now() + patience,
            unless_serving=True,
        )
        record.machines = machines_to_release(deps.fleet, group, record)
        if record.machines:
            await deps.groups.edit(group.ref, partial(_note_surplus, record))


def _note_surplus(record: SurplusRecord, _: Group, status: GroupStatus) -> None:
    if all(stored.key != record.key for stored in status.surplus):
        status.surplus.append(record)


def _purchase(status: GroupStatus, purchase_id: str, lot: ProvisionItem) -> ProvisionRecord | None:
    wanted = purchase_id, lot.group, lot.zone
    return next((each for each in status.autoscaler.purchases if (each.id, each.group, each.zone) == wanted), None)
