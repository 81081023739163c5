"""The steps of one of the autoscaler's purchases, and its record in the group's status."""

from datetime import UTC, datetime, timedelta
from functools import partial

from temporalio import activity

from activities.common.context import Tools, giving_up, now, pool_of
from activities.groups.pools import count_elsewhere
from activities.scaling.resize_lock import require_sizing
from drover.model.autoscaling.payloads import Holdings, Lot, LotNews, LotStep, Sized, Unwanted
from drover.model.autoscaling.spec import Scaler
from drover.model.autoscaling.status import Purchase
from drover.model.clouds.pools import Machine, machine_key
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import count, fingerprint
from drover.model.groups.status import Group, GroupRef, GroupStatus, Loan, Surplus
from drover.plan.autoscaling.backoff import back_off, forgive, pause_of
from drover.plan.autoscaling.scopes import owner_of, serves, timing_of
from drover.plan.autoscaling.unrequested_machines import unclaimed
from drover.plan.nodes.preconditions import require_own_size
from drover.plan.scaling.surplus import still_unwanted

_GIVEN_UP_KEPT = 1000


class Purchasing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="size_purchase")
    async def size_purchase(self, step: LotStep) -> Sized:
        """With the turn at the group's size. Machines that are booting for nobody are taken before any is bought."""
        tools, target, lot = self._tools, step.target, step.lot
        with giving_up(after=tools.settings.give_up_after):
            group = require_sizing(await tools.groups.read(target.group), target.operation)
            owner = group if lot.owner == lot.group else await tools.groups.read(GroupRef(name=lot.owner))
            self._require_wanted(step, group, owner)
            account, wanted = pool_of(tools, group)
            pool = await account.pool(wanted.name)
            require_own_size(tools.fleet, pool)
            strays = {each.id for each in unclaimed(pool, tools.fleet.by_provider_id(), owner.status.autoscaler, lot)}
            most = group.spec.within_gpu_limit(wanted.max_nodes, wanted.gpus_a_node)
            room = max(0, most - len(pool.live) - await count_elsewhere(tools, group, pool))
            nodes = min(lot.nodes, len(strays) + room)
            if nodes < (lot.nodes if step.job else 1):
                cause = f"Pool {pool.name} has {count(len(pool.live), 'machine')}, and may have {most}."
                raise DroverError(Code.OUT_OF_BOUNDS, cause, "Apply wider bounds, or release those that never joined.")
            earlier = [fingerprint(each.id) for each in pool.live if each.id not in strays]
            sized = Sized(size=len(earlier) + nodes, nodes=nodes, earlier=earlier)

            def aim(group: Group, status: GroupStatus) -> None:
                require_sizing(group, target.operation)
                assert status.sizing
                status.sizing.target = sized.size
                status.sizing.loan = Loan(earlier=earlier, serve_within=ready_within)

            ready_within = timing_of(owner, tools.settings.autoscaling).ready_within
            await tools.groups.edit(target.group, aim)
            return sized

    @activity.defn(name="note_purchase")
    async def note_purchase(self, news: LotNews) -> Holdings:
        """Machines that have gone are struck out, so that the pods which they were for buy others."""
        tools, target, lot = self._tools, news.target, news.lot
        with giving_up(after=tools.settings.give_up_after):
            owner, group = await tools.groups.read(GroupRef(name=lot.owner)), await tools.groups.find(lot.group)
            known = _purchase(owner.status, target.operation.workflow_id, lot)
            machines, size = await self._machines(news, group, known) if group and known else ([], 0)
            nodes = tools.fleet.by_provider_id()
            joined = {each.id: node for each in machines if (node := nodes.get(each.provider_id.lower()))}
            if news.unwanted is Unwanted.LATE and group and not (known and known.returning):
                machines = [each for each in machines if each.id not in joined or not serves(group, joined[each.id])]
            keys = [machine_key(each.provider_id) for each in machines]
            owner = await tools.groups.edit(owner.ref, partial(self._note, news, keys))
        pause = pause_of(owner.status.autoscaler, lot.group, lot.zone)
        holdings = Holdings(machines=keys, failures=pause.failures if pause else 0)
        if news.unwanted and group:
            holdings.nodes = [joined[each.id].ref for each in machines if each.id in joined]
            holdings.strays = [each.id for each in machines if each.id not in joined][:100]
            holdings.size = size - len(holdings.strays)
        return holdings

    @activity.defn(name="end_purchase")
    async def end_purchase(self, step: LotStep) -> None:
        await strike_out(self._tools, GroupRef(name=step.lot.owner), step.target.operation.workflow_id)

    def _require_wanted(self, step: LotStep, group: Group, owner: Group) -> None:
        lot = step.lot
        pause = pause_of(owner.status.autoscaler, lot.group, lot.zone)
        if not (owner_of(self._tools.fleet, group) and owner.spec.scaler is Scaler.DROVER):
            why = "it is no longer autoscaled"
        elif not _purchase(owner.status, step.target.operation.workflow_id, lot):
            why = "the autoscaler did not decide on it"
        elif pause and pause.until > datetime.now(UTC) and pause.spare < lot.nodes:
            why = "another purchase has just failed there"
        else:
            return
        raise DroverError(Code.SUPERSEDED, f"Nothing is bought for group {group.name}: {why}.")

    async def _machines(self, news: LotNews, group: Group, known: Purchase) -> tuple[list[Machine], int]:
        """The purchase's, and how many the group has."""
        if not known.machines and news.earlier is None:
            return [], 0
        account, wanted = pool_of(self._tools, group)
        if (pool := await account.find_pool(wanted.name)) is None:
            return [], 0
        size = len(pool.live) + await count_elsewhere(self._tools, group, pool)
        if known.machines is None:
            earlier = set(news.earlier or ())
            return [each for each in pool.live if fingerprint(each.id) not in earlier], size
        keys = set(known.machines)
        return [each for each in pool.live if machine_key(each.provider_id) in keys], size

    def _note(self, news: LotNews, machines: list[str], owner: Group, status: GroupStatus) -> None:
        lot, record, target = news.lot, status.autoscaler, news.target
        if not (purchase := _purchase(status, target.operation.workflow_id, lot)):
            return
        purchase.machines, purchase.returning = machines, purchase.returning or bool(news.unwanted)
        if news.unwanted:
            record.given_up = list(dict.fromkeys([*record.given_up, *machines]))[-_GIVEN_UP_KEPT:]
        if not (failure := news.failure):
            return
        detail = f"{failure.code} in {lot.group}: {failure.cause}"
        entry = target.entry(f"{lot.group}-{lot.zone}-{failure.code}", "purchase-failed", detail, now())
        if not status.has_entry(entry.key):
            status.note(entry)
            short = bool(news.job) and news.unwanted is Unwanted.ALL
            first = timing_of(owner, self._tools.settings.autoscaling).retry_after
            back_off(record, lot, failure, first, datetime.now(UTC), news.job * short, len(machines) * short)


async def strike_out(tools: Tools, owner: GroupRef, purchase_id: str) -> None:
    def strike(_: Group, status: GroupStatus) -> None:
        record = status.autoscaler
        for purchase in [each for each in record.purchases if each.id == purchase_id]:
            record.purchases.remove(purchase)
            record.arrived_at = datetime.now(UTC)
            if purchase.machines and not purchase.returning:
                forgive(record, purchase, record.arrived_at)

    try:
        await _watch_latecomers(tools, await tools.groups.read(owner), purchase_id)
        await tools.groups.edit(owner, strike)
    except DroverError as error:
        if error.code is not Code.GROUP_GONE:
            raise


async def _watch_latecomers(tools: Tools, owner: Group, purchase_id: str) -> None:
    """A purchase that ends early leaves the clean-up to give back those of its machines that never serve."""
    for purchase in owner.status.autoscaler.purchases:
        if purchase.id != purchase_id or not purchase.machines or not (group := tools.fleet.groups.get(purchase.group)):
            continue
        patience = timedelta(0) if purchase.returning else timing_of(owner, tools.settings.autoscaling).ready_within
        record = Surplus(
            key=fingerprint(f"{purchase.id} {purchase.zone}"),
            machines=purchase.machines,
            reason=f"It never came into service, and {purchase.id} has ended",
            due=now() + patience,
            unless_serving=True,
        )
        record.machines = still_unwanted(tools.fleet, group, record)
        if record.machines:
            await tools.groups.edit(group.ref, partial(_note_surplus, record))


def _note_surplus(record: Surplus, _: Group, status: GroupStatus) -> None:
    if all(stored.key != record.key for stored in status.surplus):
        status.surplus.append(record)


def _purchase(status: GroupStatus, purchase_id: str, lot: Lot) -> Purchase | None:
    wanted = purchase_id, lot.group, lot.zone
    return next((each for each in status.autoscaler.purchases if (each.id, each.group, each.zone) == wanted), None)
