"""Buys machines until a pool has its size, and watches them arrive."""

import asyncio
import math
import time
from dataclasses import replace
from uuid import uuid4

from temporalio import activity

from activities.common.at_most_once import group_intent_swap, is_intent_settling, reusable_token, send_once
from activities.common.dependencies import Activities, Dependencies, account_and_pool_spec, limit_retries
from activities.groups.pools import read_merged_pool
from activities.health.readiness_gate import admit_new_node, awaits_readiness_gate
from activities.scaling.resize_lock import require_resize_lock, withdraw_open_requests
from activities.scaling.zones import ZoneBalancer
from drover.clouds.provider import CanChooseZone, Provider
from drover.model.clouds.pools import CloudError, CloudErrorKind, Pool, ProvisionFailure, machine_key
from drover.model.cluster.objects import Node
from drover.model.common.text import fingerprint
from drover.model.groups.status import Group
from drover.model.nodes.record import CloudAction, Intent
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from drover.plan.drain.timeouts import min_report_interval
from drover.plan.groups.lifecycle import GroupAction, require_phase_allows
from drover.plan.scaling.scale_up import (
    ScaleUpAction,
    StockRetryPolicy,
    decide_next_action,
    fail_fast,
    is_usable,
    record_shortage,
    target_size,
    untried_places,
    update_progress,
)

_POLLS_BETWEEN_TRIES = 6
_POLLS_OF_A_HURRY = 2
_TICK_SECONDS = 0.1
_LOOKS_SECONDS = 10  # how long a report waits for looks at the gate, which the end of a round cuts short
_MACHINES_A_SECOND = 5000  # how often a large pool's nodes are counted


class ScaleUpActivities(Activities):
    @activity.defn(name="grow_pool")
    async def grow_pool(self, round: ScaleUpInput) -> ScaleUpProgress:
        """Returns when the pool is complete, at the deadline, or when there is something new to say."""
        with limit_retries(round.deadline):
            return await _Round(self._deps, await self._deps.groups.read(round.target.group), round).run()

    @activity.defn(name="stop_growing")
    async def stop_growing(self, round: ScaleUpInput) -> ScaleUpProgress:
        deps, target = self._deps, round.target
        with limit_retries(after=deps.settings.give_up_after):
            group = await deps.groups.read(target.group)
            if group.status.sizing and (pool := await withdraw_open_requests(deps, group, target.operation)):
                gpu, growth = account_and_pool_spec(deps, group)[1].gpu, round.growth
                zoning = ZoneBalancer(deps, group, round, growth, pool)
                zoning.update_progress()
                pool = zoning.pool
                unchecked = {node.name: "" for node in _at_gate(deps, growth, pool)}
                unchecked |= {view.node: view.why for view in growth.late if view.node in unchecked}
                update_progress(round, growth, pool, deps.fleet.nodes_by_provider_id(), gpu, unchecked)
        return round.growth


def _at_gate(deps: Dependencies, growth: ScaleUpProgress, pool: Pool) -> list[Node]:
    nodes, earlier = deps.fleet.nodes_by_provider_id(), set(growth.earlier or ())
    joined = ((machine, node) for machine in pool.live if (node := nodes.get(machine.provider_id.lower())))
    return [
        node
        for machine, node in joined
        if awaits_readiness_gate(deps, node, new=growth.earlier is not None and fingerprint(machine.id) not in earlier)
    ]


class _Round:
    def __init__(self, deps: Dependencies, group: Group, round: ScaleUpInput) -> None:
        self._deps = deps
        self._round = round
        self._growth = round.growth.model_copy(deep=True)
        self._account, wanted = account_and_pool_spec(deps, group)
        self._wanted = wanted.model_copy(update={"region": round.region or wanted.region})
        self._poll = self._account.settings.poll.total_seconds()
        self._next_poll = 0.0
        self._trouble = ""
        self._why_unchecked = {view.node: view.why for view in self._growth.late}
        self._ushers: dict[str, asyncio.Task[None]] = {}
        self._at_work: set[str] = set()  # the nodes whose usher is in the middle of a look
        self._swap = group_intent_swap(deps, group.ref, lambda now: require_resize_lock(now, round.target.operation))

    async def run(self) -> ScaleUpProgress:
        try:
            return await self._watch()
        finally:
            for task in self._ushers.values():
                task.cancel()
            await asyncio.gather(*self._ushers.values(), return_exceptions=True)

    async def _watch(self) -> ScaleUpProgress:
        round, growth = self._round, self._growth
        speak_after, pool = time.time() + min_report_interval(round.number), None
        speak_by = math.inf
        while True:
            if time.time() >= self._next_poll:
                group, pool = await self._read()
                zoning = ZoneBalancer(self._deps, group, round, growth, pool)
                zoning.update_progress()
                pool = zoning.pool
                self._next_poll = time.time() + self._poll
                if growth.earlier is None:  # the workflow learns which machines were there before any is bought
                    self._take_stock(pool)
                    return growth
                if round.watched is None:
                    await self._act(group, zoning)
            assert pool
            self._usher_all(pool)
            self._take_stock(pool)
            news = (growth.summary, growth.waiting_for) != (round.growth.summary, round.growth.waiting_for)
            due = growth.done or (news and time.time() >= speak_after)
            speak_by = min(speak_by, time.time() + _LOOKS_SECONDS) if due else math.inf
            if (due and not self._at_work) or time.time() >= min(speak_by, round.deadline.timestamp()):
                return growth
            await asyncio.sleep(_TICK_SECONDS + pool.size / _MACHINES_A_SECOND)

    async def _read(self) -> tuple[Group, Pool]:
        round, group = self._round, await self._deps.groups.read(self._round.target.group)
        if round.watched is None:
            return require_resize_lock(group, round.target.operation), await self._account.require_pool(
                self._wanted.name
            )
        require_phase_allows(group, GroupAction.RESIZE)
        whole, watched = await read_merged_pool(self._deps, group), set(round.watched)
        machines = [each for each in whole.live if machine_key(each.provider_id) in watched]
        return group, replace(whole, machines=machines, size=len(machines))

    def _take_stock(self, pool: Pool) -> None:
        waiting = _at_gate(self._deps, self._growth, pool)
        unchecked = {node.name: self._why_unchecked.get(node.name, "") for node in waiting}
        update_progress(
            self._round, self._growth, pool, self._deps.fleet.nodes_by_provider_id(), self._wanted.gpu, unchecked
        )
        self._growth.waiting_for[:0] = filter(None, [self._trouble])

    def _usher_all(self, pool: Pool) -> None:
        """Each in a task of its own, so that no agent delays another's node, or a purchase."""
        for name in [name for name, task in self._ushers.items() if task.done()]:
            self._ushers.pop(name).result()
        for node in _at_gate(self._deps, self._growth, pool):
            if node.name not in self._ushers:
                self._ushers[node.name] = asyncio.create_task(self._usher(node))

    async def _usher(self, node: Node) -> None:
        usable = is_usable(node, self._wanted.gpu)
        self._at_work.add(node.name)
        verdict = await admit_new_node(self._deps, node, self._round.target.operation, usable=usable)
        self._at_work.remove(node.name)
        if verdict and (why := [*verdict.findings, *verdict.waiting_for]):
            self._why_unchecked[node.name] = why[0]
            if (verdict.faults or verdict.final) and (self._round.stops_at_failure or self._round.watched):
                self._growth.failed = sorted({*self._growth.failed, node.name})
            await asyncio.sleep(self._poll)

    async def _act(self, group: Group, zoning: ZoneBalancer) -> None:
        account, intent, pool = self._account, group.status.intent, zoning.pool
        if (
            intent
            and (intent.deed is not CloudAction.BUY or zoning.pool_with_surplus.size >= intent.expected_size)
            and await self._swap(intent, None)
        ):
            intent = None
        if time.time() >= self._round.deadline.timestamp():
            return
        places, traits = await account.read(lambda provider: (provider.places(self._wanted, pool), provider.traits))
        pause = _POLLS_BETWEEN_TRIES * self._poll
        market = StockRetryPolicy(
            places, traits.retries_unfilled, pause, math.inf if self._round.waits_for_stock else 2 * pause
        )
        if self._round.until_filled:
            market = fail_fast(market, self._round.zone, _POLLS_OF_A_HURRY * self._poll)
        size = target_size(self._round, self._growth, pool)
        if zoning.targets and not await account.read(lambda provider: isinstance(provider, CanChooseZone)):
            self._growth.cloud_chooses_zones = True
        if await zoning.set_aside_misplaced(size):
            self._next_poll = 0
            return
        zone, step = zoning.next_request(size)
        if zone in market.places:
            market = replace(market, places=[zone])
        # The zone of an unfilled request is not known, so a purchase by zone waits until there is none.
        waits = is_intent_settling(intent, account.settings) or bool(zoning.targets and pool.size > len(pool.live))
        try:
            match decide_next_action(self._growth, pool, size, market, time.time()):
                case ScaleUpAction.BUY if not waits:
                    step = (pool.size + 1 if traits.one_machine_per_call else step) + zoning.surplus_count
                    await zoning.raise_lock_target(step)
                    await self._buy(intent, zoning.pool_with_surplus, step, untried_places(self._growth, market), zone)
                case ScaleUpAction.WITHDRAW:
                    await account.write(lambda provider: provider.withdraw(zoning.pool_with_surplus, str(uuid4())))
            self._trouble = ""
        except CloudError as error:
            if error.transient:
                self._trouble, self._next_poll = error.cause, max(self._next_poll, time.time() + error.retry_after)
            elif zone and error.outcome is CloudErrorKind.OUT_OF_STOCK and zone not in self._growth.sold_out:
                self._growth.sold_out.append(zone)
            elif error.outcome in (CloudErrorKind.OUT_OF_STOCK, CloudErrorKind.QUOTA):
                record_shortage(self._growth, ProvisionFailure(error.outcome, error.cause), market, time.time())
            elif zone:
                self._growth.cloud_chooses_zones = True
            else:
                raise

    async def _buy(self, seen: Intent | None, pool: Pool, size: int, places: list[str], zone: str) -> None:
        token = reusable_token(seen) or str(uuid4())
        intent = Intent(deed=CloudAction.BUY, operation=self._round.target.operation, token=token, expected_size=size)

        def grow(provider: Provider) -> None:
            if zone and isinstance(provider, CanChooseZone):
                provider.grow_in(zone, self._wanted, pool, size, token)
            else:
                provider.grow(self._wanted, pool, size, token, places)

        await send_once(self._deps, self._swap, seen, intent, lambda: self._account.write(grow))
