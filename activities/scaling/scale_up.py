"""Buys machines until a pool has its size, and watches them arrive."""

import asyncio
import math
import time
from dataclasses import replace
from uuid import uuid4

from temporalio import activity

from activities.common.at_most_once import is_settling, on_group, send_once, token_after
from activities.common.context import Tools, giving_up, pool_of
from activities.groups.pools import whole_pool
from activities.health.readiness_gate import awaits_gate, usher
from activities.scaling.resize_lock import require_sizing, wind_down
from activities.scaling.zones import Zoning
from drover.clouds.provider import CanChooseZone, Provider
from drover.model.clouds.pools import CloudError, Failure, Outcome, Pool, machine_key
from drover.model.cluster.objects import Node
from drover.model.common.text import fingerprint
from drover.model.groups.status import Group
from drover.model.nodes.record import Deed, Intent
from drover.model.scaling.payloads import Growth, GrowthRound
from drover.plan.drain.timeouts import round_length
from drover.plan.groups.lifecycle import Wish, require_unfrozen
from drover.plan.scaling.scale_up import (
    Market,
    Next,
    hurried,
    is_usable,
    next_move,
    note_shortage,
    open_places,
    size_wanted,
    take_stock,
)

_POLLS_BETWEEN_TRIES = 6
_POLLS_OF_A_HURRY = 2
_TICK_SECONDS = 0.1
_LOOKS_SECONDS = 10  # how long a report waits for looks at the gate, which the end of a round cuts short
_MACHINES_A_SECOND = 5000  # how often a large pool's nodes are counted


class Growing:
    def __init__(self, tools: Tools) -> None:
        self._tools = tools

    @activity.defn(name="grow_pool")
    async def grow_pool(self, round: GrowthRound) -> Growth:
        """Returns when the pool is complete, at the deadline, or when there is something new to say."""
        with giving_up(round.deadline):
            return await _Round(self._tools, await self._tools.groups.read(round.target.group), round).run()

    @activity.defn(name="stop_growing")
    async def stop_growing(self, round: GrowthRound) -> Growth:
        tools, target = self._tools, round.target
        with giving_up(after=tools.settings.give_up_after):
            group = await tools.groups.read(target.group)
            if group.status.sizing and (pool := await wind_down(tools, group, target.operation)):
                gpu, growth = pool_of(tools, group)[1].gpu, round.growth
                zoning = Zoning(tools, group, round, growth, pool)
                zoning.report()
                pool = zoning.pool
                unchecked = {node.name: "" for node in _at_gate(tools, growth, pool)}
                unchecked |= {view.node: view.why for view in growth.late if view.node in unchecked}
                take_stock(round, growth, pool, tools.fleet.by_provider_id(), gpu, unchecked)
        return round.growth


def _at_gate(tools: Tools, growth: Growth, pool: Pool) -> list[Node]:
    nodes, earlier = tools.fleet.by_provider_id(), set(growth.earlier or ())
    joined = ((machine, node) for machine in pool.live if (node := nodes.get(machine.provider_id.lower())))
    return [
        node
        for machine, node in joined
        if awaits_gate(tools, node, new=growth.earlier is not None and fingerprint(machine.id) not in earlier)
    ]


class _Round:
    def __init__(self, tools: Tools, group: Group, round: GrowthRound) -> None:
        self._tools = tools
        self._round = round
        self._growth = round.growth.model_copy(deep=True)
        self._account, wanted = pool_of(tools, group)
        self._wanted = wanted.model_copy(update={"region": round.region or wanted.region})
        self._poll = self._account.settings.poll.total_seconds()
        self._next_poll = 0.0
        self._trouble = ""
        self._why_unchecked = {view.node: view.why for view in self._growth.late}
        self._ushers: dict[str, asyncio.Task[None]] = {}
        self._at_work: set[str] = set()  # the nodes whose usher is in the middle of a look
        self._swap = on_group(tools, group.ref, lambda now: require_sizing(now, round.target.operation))

    async def run(self) -> Growth:
        try:
            return await self._watch()
        finally:
            for task in self._ushers.values():
                task.cancel()
            await asyncio.gather(*self._ushers.values(), return_exceptions=True)

    async def _watch(self) -> Growth:
        round, growth = self._round, self._growth
        speak_after, pool = time.time() + round_length(round.number), None
        speak_by = math.inf
        while True:
            if time.time() >= self._next_poll:
                group, pool = await self._read()
                zoning = Zoning(self._tools, group, round, growth, pool)
                zoning.report()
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
        round, group = self._round, await self._tools.groups.read(self._round.target.group)
        if round.watched is None:
            return require_sizing(group, round.target.operation), await self._account.pool(self._wanted.name)
        require_unfrozen(group, Wish.RESIZE)
        whole, watched = await whole_pool(self._tools, group), set(round.watched)
        machines = [each for each in whole.live if machine_key(each.provider_id) in watched]
        return group, replace(whole, machines=machines, size=len(machines))

    def _take_stock(self, pool: Pool) -> None:
        waiting = _at_gate(self._tools, self._growth, pool)
        unchecked = {node.name: self._why_unchecked.get(node.name, "") for node in waiting}
        take_stock(self._round, self._growth, pool, self._tools.fleet.by_provider_id(), self._wanted.gpu, unchecked)
        self._growth.waiting_for[:0] = filter(None, [self._trouble])

    def _usher_all(self, pool: Pool) -> None:
        """Each in a task of its own, so that no agent delays another's node, or a purchase."""
        for name in [name for name, task in self._ushers.items() if task.done()]:
            self._ushers.pop(name).result()
        for node in _at_gate(self._tools, self._growth, pool):
            if node.name not in self._ushers:
                self._ushers[node.name] = asyncio.create_task(self._usher(node))

    async def _usher(self, node: Node) -> None:
        usable = is_usable(node, self._wanted.gpu)
        self._at_work.add(node.name)
        verdict = await usher(self._tools, node, self._round.target.operation, usable=usable)
        self._at_work.remove(node.name)
        if verdict and (why := [*verdict.findings, *verdict.waiting_for]):
            self._why_unchecked[node.name] = why[0]
            if (verdict.faults or verdict.final) and (self._round.stops_at_failure or self._round.watched):
                self._growth.failed = sorted({*self._growth.failed, node.name})
            await asyncio.sleep(self._poll)

    async def _act(self, group: Group, zoning: Zoning) -> None:
        account, intent, pool = self._account, group.status.intent, zoning.pool
        if (
            intent
            and (intent.deed is not Deed.BUY or zoning.whole_pool.size >= intent.expected_size)
            and await self._swap(intent, None)
        ):
            intent = None
        if time.time() >= self._round.deadline.timestamp():
            return
        places, traits = await account.ask(lambda provider: (provider.places(self._wanted, pool), provider.traits))
        pause = _POLLS_BETWEEN_TRIES * self._poll
        market = Market(places, traits.keeps_trying, pause, math.inf if self._round.waits_for_stock else 2 * pause)
        if self._round.until_filled:
            market = hurried(market, self._round.zone, _POLLS_OF_A_HURRY * self._poll)
        size = size_wanted(self._round, self._growth, pool)
        if zoning.targets and not await account.ask(lambda provider: isinstance(provider, CanChooseZone)):
            self._growth.cloud_chooses_zones = True
        if await zoning.make_way(size):
            self._next_poll = 0
            return
        zone, step = zoning.next_purchase(size)
        if zone in market.places:
            market = replace(market, places=[zone])
        # The zone of an unfilled request is not known, so a purchase by zone waits until there is none.
        waits = is_settling(intent, account.settings) or bool(zoning.targets and pool.size > len(pool.live))
        try:
            match next_move(self._growth, pool, size, market, time.time()):
                case Next.BUY if not waits:
                    step = (pool.size + 1 if traits.buys_singly else step) + zoning.extra
                    await zoning.raise_target(step)
                    await self._buy(intent, zoning.whole_pool, step, open_places(self._growth, market), zone)
                case Next.WITHDRAW:
                    await account.send(lambda provider: provider.withdraw(zoning.whole_pool, str(uuid4())))
            self._trouble = ""
        except CloudError as error:
            if error.transient:
                self._trouble, self._next_poll = error.cause, max(self._next_poll, time.time() + error.retry_after)
            elif zone and error.outcome is Outcome.OUT_OF_STOCK and zone not in self._growth.sold_out:
                self._growth.sold_out.append(zone)
            elif error.outcome in (Outcome.OUT_OF_STOCK, Outcome.QUOTA):
                note_shortage(self._growth, Failure(error.outcome, error.cause), market, time.time())
            elif zone:
                self._growth.cloud_chooses_zones = True
            else:
                raise

    async def _buy(self, seen: Intent | None, pool: Pool, size: int, places: list[str], zone: str) -> None:
        token = token_after(seen) or str(uuid4())
        intent = Intent(deed=Deed.BUY, operation=self._round.target.operation, token=token, expected_size=size)

        def grow(provider: Provider) -> None:
            if zone and isinstance(provider, CanChooseZone):
                provider.grow_in(zone, self._wanted, pool, size, token)
            else:
                provider.grow(self._wanted, pool, size, token, places)

        await send_once(self._tools, self._swap, seen, intent, lambda: self._account.send(grow))
