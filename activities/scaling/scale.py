"""Plans a group's new size, and keeps the turn at changing it."""

import asyncio
import time
from dataclasses import asdict
from uuid import uuid4

from temporalio import activity

from activities.common.at_most_once import group_intent_swap, is_intent_settling, reusable_token, send_once
from activities.common.dependencies import (
    Activities,
    account_and_pool_spec,
    limit_preflight_retries,
    limit_retries,
    now,
)
from activities.groups.pools import count_in_other_pools, find_pool_name, read_merged_pool
from activities.nodes.machine_lookup import read_machine
from activities.scaling.resize_lock import (
    clean_up_resize_lock,
    is_lock_stale,
    require_resize_lock,
    wait_for_pending_scale_up,
)
from activities.scaling.zones import read_zone_targets
from drover.clouds.cloud_accounts import CloudAccount
from drover.kube.kinds import NODES
from drover.model.clouds.pools import CloudError, MachineState, Pool, PoolSpec
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import fingerprint
from drover.model.drain.plan import Blocker
from drover.model.groups.payloads import GroupInput
from drover.model.groups.results import QuotaNeed
from drover.model.groups.status import Group, GroupPhase, GroupStatus, ResizeLock, TemporaryCapacity
from drover.model.nodes.record import CloudAction, Intent, MachineRef
from drover.model.scaling.payloads import PlanScaleInput, ReleaseUnjoinedInput, ResizeLockInput
from drover.model.scaling.results import ScalePlan, Victim
from drover.plan.autoscaling.scopes import autoscaling_owner, why_over_gpu_limit
from drover.plan.drain.plan_inputs import PlanInputs
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.groups.validation import check_quotas, why_outside_bounds
from drover.plan.nodes.preconditions import nodes_being_released, require_no_other_autoscaler
from drover.plan.scaling.scale_down import scale_down_candidates

BATCH = 100
_KEPT_NAMED = 50
_TICK_SECONDS = 0.2


class ScaleActivities(Activities):
    @activity.defn(name="plan_scale")
    async def plan_scale(self, scaling: PlanScaleInput) -> ScalePlan:
        """Raises every refusal. Of the machines to release, it names the first batch."""
        deps = self._deps
        mandate = scaling.target.model_copy(update={"patient": True}) if scaling.under_way else scaling.target
        with limit_preflight_retries(deps, mandate):
            deps.cache.require_current()
            group = await deps.groups.read(scaling.target.group)
            require_phase_allows(group, GroupAction.RESIZE, scaling.target.operation)
            account, wanted = account_and_pool_spec(deps, group)
            bounds = group.spec.model_copy(update={"max_nodes": group.max_nodes})
            if not scaling.only and (outside := why_outside_bounds(bounds, scaling.count)):
                cause = f"For group {group.name}, {scaling.count} is {outside}."
                raise DroverError(Code.OUT_OF_BOUNDS, cause, "Choose another count, or apply wider bounds.")
            await _check_region(account, wanted, scaling.region)
            pool = await read_merged_pool(deps, group)
            require_no_other_autoscaler(deps.fleet, pool)
            going = {
                machine.id
                for node in nodes_being_released(deps.fleet, pool)
                if (machine := pool.find_machine(node.provider_id))
            }
            going.update(scaling.ending)
            size = sum(machine.id not in going for machine in pool.live)
            plan = ScalePlan(group=group.name, size=size, count=scaling.count, unfilled=pool.size - len(pool.live))
            plan.price = wanted.machine_types[0].price(pool.capacity) if wanted.machine_types else None
            plan.price_note = group.status.price_note
            if plan.size > plan.count:
                await self._choose(plan, group, pool, scaling, {*scaling.skip, *going})
            elif plan.size < plan.count and not scaling.under_way:
                if group.status.phase is GroupPhase.ACTIVE and (
                    over := why_over_gpu_limit(deps.fleet, group, plan.count)
                ):
                    raise DroverError(Code.OUT_OF_BOUNDS, f"With {plan.count} nodes, {over}.", "Apply a higher one.")
                plan.warnings = await _quota_warnings(account, wanted, plan.count - plan.size)
            if autoscaling_owner(deps.fleet, group) and plan.size != plan.count:
                plan.warnings.append(f"Group {group.name} is autoscaled, so its size will follow its work again.")
            return plan

    @activity.defn(name="take_turn")
    async def take_turn(self, turn: ResizeLockInput) -> int:
        """A target replaces an older one, and waits for that to wind down. Returns the size that it is for."""
        deps, target = self._deps, turn.target
        with limit_retries(turn.deadline):
            while True:
                group = await deps.groups.read(target.group)
                require_phase_allows(group, GroupAction.RESIZE, target.operation)
                sizing = group.status.sizing
                if sizing and group.status.is_locked_by(target.operation):
                    if all(await asyncio.gather(*map(deps.liveness.is_closed, sizing.replaced))):
                        await wait_for_pending_scale_up(deps, group)
                        return sizing.target
                elif sizing and sizing.loan and not turn.replaces and await is_lock_stale(deps, sizing):
                    await clean_up_resize_lock(deps, group)  # or nothing would know which machines to give back
                    continue
                elif turn.replaces or not sizing or await is_lock_stale(deps, sizing):
                    await self._take(turn, group)
                    continue
                if time.time() >= turn.deadline.timestamp():
                    cause = f"Another operation was still changing the size of group {group.name} at the deadline."
                    raise DroverError(Code.GROUP_BUSY, cause, "`drover ops` shows what it is waiting for.")
                await asyncio.sleep(_TICK_SECONDS)

    @activity.defn(name="await_replacement")
    async def await_replacement(self, step: GroupInput) -> Blocker:
        """Returns once this operation no longer has the turn, and says why."""
        deps, target = self._deps, step.target
        seen: Group | None = None
        while True:
            if seen is None or deps.fleet.groups.get(seen.name) != seen:
                try:
                    seen = require_resize_lock(await deps.groups.read(target.group), target.operation)
                except DroverError as error:
                    if not error.transient:
                        return Blocker.from_error(error)
            await asyncio.sleep(_TICK_SECONDS)

    @activity.defn(name="release_stray")
    async def release_stray(self, stray: ReleaseUnjoinedInput) -> None:
        """A machine that never joined, and so has no Node to drain or to protect."""
        deps, target = self._deps, stray.target
        swap = group_intent_swap(deps, target.group, lambda group: require_resize_lock(group, target.operation))
        with limit_retries(stray.deadline):
            while True:
                group = await deps.groups.read(target.group)
                holder = await find_pool_name(deps, group, stray.machine)
                ref = MachineRef(account=account_and_pool_spec(deps, group)[1].account, pool=holder, id=stray.machine)
                account, pool, machine = await read_machine(deps, ref)
                if pool is None or machine is None or machine.state is MachineState.TERMINATING:
                    return
                seen = group.status.intent
                ours = seen if seen and seen.machine == ref else None
                if ours and ours.accepted:
                    return
                if time.time() >= stray.deadline.timestamp():
                    raise DroverError(Code.MACHINE_TIMED_OUT, f"The cloud had not ended {machine.id} by the deadline.")
                if not is_intent_settling(ours, account.settings):
                    for node in map(NODES.decode, await deps.cache.client.items(NODES.path())):
                        if node.provider_id.lower() == machine.provider_id.lower():
                            raise DroverError(Code.NODE_BUSY, f"{machine.id} has just joined, as {node.name}.")
                    token = reusable_token(ours) or str(uuid4())
                    intent = Intent(deed=CloudAction.RELEASE, operation=target.operation, token=token, machine=ref)
                    await send_once(
                        deps,
                        swap,
                        seen,
                        intent,
                        lambda: account.write(lambda it: it.release(pool, machine, token)),  # noqa: B023
                    )
                else:
                    await account.wait_poll_interval()

    async def _choose(self, plan: ScalePlan, group: Group, pool: Pool, scaling: PlanScaleInput, skip: set[str]) -> None:
        deps = self._deps
        if scaling.region and not pool.zones:  # without zones, a machine's is its region
            skip |= {each.id for each in pool.live if each.zone != scaling.region}
        if scaling.only:
            skip |= {each.id for each in pool.live} - set(scaling.only)
        ahead = [booking.node for booking in (await deps.ledger.read()).bookings]
        terms = PlanInputs(node="", allow=scaling.allow, ahead=ahead, own_pod=deps.own_pod, now=time.time())
        wanted = min(plan.size - plan.count, BATCH)
        for found in scale_down_candidates(deps.fleet, group, pool, terms, skip):
            if isinstance(found, Victim):
                plan.release.append(found)
            elif len(plan.kept) < _KEPT_NAMED or found.code is Code.WORKER_STRANDED:
                plan.kept.append(found)
            if len(plan.release) == wanted:
                plan.kept = []
                return
            await asyncio.sleep(0)  # each may have taken a whole drain plan

    async def _take(self, turn: ResizeLockInput, seen: Group) -> None:
        deps, target, size = self._deps, turn.target, turn.count
        pool, loan = None, None
        if size is None:
            account, wanted = account_and_pool_spec(deps, seen)
            pool = await account.require_pool(wanted.name)
            require_no_other_autoscaler(deps.fleet, pool)
            size = len(pool.live) + turn.more
            if not turn.successors and size + await count_in_other_pools(deps, seen, pool) > wanted.max_nodes:
                cause = f"Group {seen.name} is at its `maxNodes` of {wanted.max_nodes}, so no node is bought."
                raise DroverError(Code.OUT_OF_BOUNDS, cause, "Apply a higher `maxNodes`, or free some room.")
            if turn.more:
                loan = TemporaryCapacity(
                    earlier=[fingerprint(machine.id) for machine in pool.live], fills_vacancies=turn.successors
                )
        elif seen.status.other_pools:  # a turn is at the size of the pool in which the group buys
            account, wanted = account_and_pool_spec(deps, seen)
            size = max(0, size - await count_in_other_pools(deps, seen, await account.require_pool(wanted.name)))

        zones = await read_zone_targets(deps, seen, turn, pool)

        def take(group: Group, status: GroupStatus) -> None:
            require_phase_allows(group, GroupAction.RESIZE, target.operation)
            earlier = status.sizing
            if earlier != seen.status.sizing or group.pools[:1] != seen.pools[:1]:
                return
            if turn.replaces and status.replacement:
                status.replacement.vacancies = []
            if turn.replaces and not status.hibernation:
                status.surplus = []  # whoever names a size is counting every machine
            if turn.replaces and status.last_target_at and status.last_target_at > turn.asked_at:
                raise DroverError(Code.SUPERSEDED, f"A newer target for group {group.name} has replaced this one.")
            replaced = [*earlier.replaced, *[earlier.operation] * (not earlier.abandoned)] if earlier else []
            status.sizing = ResizeLock(
                operation=target.operation, target=size, replaced=replaced, zones=zones, loan=loan
            )
            status.last_target_at = turn.asked_at if turn.replaces else status.last_target_at
            detail = ": ".join(filter(None, [f"To {size}", turn.why or target.reason]))
            status.add_entry(target.history_entry(f"scaling-{turn.asked_at.timestamp()}", "scaling", detail, now()))

        await deps.groups.edit(target.group, take)


async def _check_region(account: CloudAccount, wanted: PoolSpec, region: str | None) -> None:
    if region in (None, wanted.region):
        return
    assert region
    traits = await account.traits()
    if traits.has_zones:
        cause = f"A pool on {traits.title} stays in its cluster's region, {wanted.region}."
        raise DroverError(Code.FIELD_NOT_ACCEPTED, cause, "Leave --region out.")
    try:
        sells = bool((await account.catalog(region)).machine_types)
    except CloudError as error:
        if error.transient:
            raise
        raise DroverError(Code.BAD_INPUT, error.cause, error.way_out) from None
    if not sells:
        raise DroverError(Code.BAD_INPUT, f"{traits.title} sells nothing in {region}.")


async def _quota_warnings(account: CloudAccount, wanted: PoolSpec, more: int) -> list[str]:
    """Only a warning: as many as the quota allows are still worth buying."""
    try:
        quotas = await account.read(lambda provider: provider.quotas(wanted)) if wanted.machine_types else []
    except CloudError:
        return []
    return [each.cause for each in check_quotas([QuotaNeed(**asdict(quota)) for quota in quotas], more, more)[0]]
