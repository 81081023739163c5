"""How far a pool's machines have come, and what to ask of the cloud next."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from drover.model.clouds.hardware import Gpu
from drover.model.clouds.pools import Failure, Machine, Outcome, Pool, PoolState
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import START_UP_TAINTS
from drover.model.common.results import MOST_NAMED
from drover.model.common.text import count, fingerprint, sentence, some
from drover.model.drain.plan import Blocker
from drover.model.groups.results import Arrival, MachineView
from drover.model.scaling.payloads import Growth, GrowthRound
from drover.plan.nodes.boot_checks import gpus_to_come_back
from drover.plan.nodes.start_up_taint import is_unmet
from drover.plan.repair.stages import missing_gpus

_LINES = 20
_WAYS_OUT = {
    Outcome.OUT_OF_STOCK: "Try again later, with a longer --timeout, or with other zones or machine types.",
    Outcome.QUOTA: "Ask the cloud for more quota.",
}


class Next(Enum):
    WAIT = auto()
    BUY = auto()
    WITHDRAW = auto()


@dataclass(frozen=True)
class Market:
    places: Sequence[str]  # that Drover can choose among
    keeps_trying: bool  # whether the cloud goes on with a request that it could not fill
    pause: float  # between two rounds of all the places
    patience: float = math.inf  # with a lack of stock
    one_round: bool = False  # it gives up when every place has been tried


def hurried(market: Market, zone: str, patience: float) -> Market:
    """For a buyer who has other groups to try. A cloud that chooses the place gets a moment to try its next."""
    if market.places or not market.keeps_trying:
        return replace(market, places=[zone] if zone else market.places, patience=math.inf, one_round=True)
    return replace(market, patience=patience)


def is_usable(node: Node, gpu: Gpu | None) -> bool:
    starting = is_unmet(node) or any(taint["key"].endswith(START_UP_TAINTS) for taint in node.taints)
    return node.ready and not starting and not missing_gpus(node, gpus_to_come_back(node, gpu))


def arrival(machine: Machine, node: Node | None, gpu: Gpu | None) -> MachineView:
    state = Arrival.BOOTING if node is None else Arrival.READY if is_usable(node, gpu) else Arrival.JOINED
    if node and node.record.being_released:
        state = Arrival.LEAVING
    name = node.name if node else ""
    return MachineView(id=machine.id, node=name, zone=machine.zone, machine_type=machine.machine_type, state=state)


def size_wanted(round: GrowthRound, growth: Growth, pool: Pool) -> int:
    """One more is one more, though others release machines meanwhile."""
    if round.watched is not None:
        return len(pool.live)
    if not round.one_more or growth.earlier is None:
        return round.size
    earlier = set(growth.earlier)
    return min(round.size, sum(fingerprint(machine.id) in earlier for machine in pool.live) + round.more)


def take_stock(
    round: GrowthRound,
    growth: Growth,
    pool: Pool,
    nodes: Mapping[str, Node],
    gpu: Gpu | None,
    unchecked: Mapping[str, str] = {},
) -> None:
    """`nodes` is by provider id, in lower case. `unchecked` are the nodes that have yet to pass the gate, and why."""
    size = size_wanted(round, growth, pool)
    views = [arrival(machine, nodes.get(machine.provider_id.lower()), gpu) for machine in pool.live]
    for view in views:
        if view.state is Arrival.READY and view.node in unchecked:
            view.state, view.why = Arrival.CHECKING, unchecked[view.node]
    if growth.earlier is None:
        growth.earlier = [fingerprint(view.id) for view in views if view.id not in round.awaited]
    earlier, late = set(growth.earlier), [view for view in views if view.state is not Arrival.READY]
    bought = [view for view in views if fingerprint(view.id) not in earlier]
    growth.size, growth.ready = len(views), len(views) - len(late)
    growth.bought, growth.bought_count, growth.late = bought[:MOST_NAMED], len(bought), late[:MOST_NAMED]
    states = Counter(view.state for view in late) + Counter({Arrival.REQUESTED: pool.size - len(views)})
    others = [f"{states[state]} {state.words}" for state in Arrival if states[state]]
    growth.summary = ", ".join([f"{growth.ready} of {count(size, 'node')} ready", *others])
    shown = [*late, *(view for view in bought if view.state is Arrival.READY)][:_LINES]
    growth.waiting_for = [*([growth.shortage.cause] if growth.shortage else []), *map(_line, shown)]
    arriving = [view for view in bought if view.state is not Arrival.READY]
    growth.enough = len(bought) >= round.more and not arriving if round.one_more else growth.ready >= size
    growth.enough &= not growth.unserved_zones
    under_repair = {node.name for node in nodes.values() if node.record.recall}  # which may take weeks
    full = len(views) >= size and not growth.unserved_zones
    hopeless = growth.given_up or (full and all(view.node in under_repair for view in late))
    growth.done = pool.size == len(views) and (growth.enough or (hopeless and not arriving))
    if round.until_filled:
        growth.enough = len(bought) >= round.more
        growth.done = pool.size == len(views) and (growth.enough or growth.given_up)
    if round.watched is not None:
        growth.done = all(view.node in growth.failed for view in arriving)
    if round.stops_at_failure and any(view.node in growth.failed for view in arriving):
        growth.given_up, growth.done = True, pool.size == len(views)


def next_move(growth: Growth, pool: Pool, size: int, market: Market, now: float) -> Next:
    """Notes any shortage in `growth`."""
    unfilled = pool.size - len(pool.live)
    if len(pool.live) >= size:
        growth.shortage = None
    for failure in pool.failures if unfilled else ():
        note_shortage(growth, failure, market, now)
    if unfilled:
        elsewhere = bool(pool.failures) and (not market.keeps_trying or bool(open_places(growth, market)))
        try_all_again = now >= growth.retry_at > 0
        growth.withdrawing |= pool.size > size or growth.given_up or elsewhere or try_all_again
        if growth.withdrawing or pool.failures:
            return Next.WITHDRAW if growth.withdrawing else Next.WAIT
    growth.withdrawing = False
    if pool.size >= size or growth.given_up or now < growth.retry_at or pool.state is PoolState.DELETING:
        return Next.WAIT
    if growth.retry_at:
        growth.exhausted, growth.retry_at = [], 0
    return Next.BUY


def note_shortage(growth: Growth, failure: Failure, market: Market, now: float) -> None:
    """Stock may come back, or be elsewhere. Nothing else that stops a purchase passes by itself."""
    if failure.outcome is Outcome.RETRY or growth.given_up:
        return
    way_out = _WAYS_OUT.get(failure.outcome, "See to what it says.")
    growth.shortage = Blocker(code=failure.outcome.code, cause=sentence(failure.cause), way_out=way_out)
    growth.short_since = growth.short_since or now
    growth.given_up = failure.outcome is not Outcome.OUT_OF_STOCK or now >= growth.short_since + market.patience
    tried = [failure.place] if failure.place else market.places
    growth.exhausted = sorted({*growth.exhausted, *tried})
    if not open_places(growth, market) and not growth.retry_at and (market.places or not market.keeps_trying):
        growth.retry_at = now + market.pause
        growth.given_up |= market.one_round


def open_places(growth: Growth, market: Market) -> list[str]:
    return [place for place in market.places if place not in growth.exhausted]


def what_was_bought(growth: Growth) -> str:
    if not growth.bought_count:
        return "Nothing was bought."
    ids = [f"{view.id} ({view.node})" if view.node else view.id for view in growth.bought]
    return f"Bought {count(growth.bought_count, 'machine')}: {some(ids, 10, total=growth.bought_count)}."


def shortfall(group: str, growth: Growth, size: int, *, withdrawn: bool) -> DroverError:
    """For a growth that has ended below its size."""
    words = [f"Group {group} has {growth.ready} of {count(size, 'node')} ready.", what_was_bought(growth)]
    shortage = growth.shortage if growth.size < size else None
    words += [f"Why not more: {shortage.cause}"] if shortage else []
    if growth.unserved_zones:
        words.append(f"It lacks a node in {some(growth.unserved_zones)}, where a pod has its disk.")
    elif growth.size < size and not shortage:
        words.append("The cloud had not filled the rest by the deadline.")
    words += ["No request is left open."] * (growth.size < size and withdrawn)
    words += what_is_late(growth)
    way_out = f"Run it again to wait longer; `drover scale {group} {growth.ready}` releases those that are not ready."
    if growth.unserved_zones:
        way_out = "Run it again later, when that zone may have stock."
    details = growth.model_dump(mode="json", include={"size", "ready", "bought", "late", "unserved_zones"})
    if shortage:
        return DroverError(shortage.code, " ".join(words), shortage.way_out, details)
    return DroverError(Code.MACHINES_NOT_READY, " ".join(words), way_out, details)


def not_filled(round: GrowthRound) -> DroverError:
    """For a purchase that does not wait for its machines to boot."""
    growth, got = round.growth, f"The cloud gave {round.growth.bought_count} of {count(round.more, 'machine')}"
    if shortage := growth.shortage:
        return DroverError(shortage.code, f"{got}: {shortage.cause}", "The autoscaler will try again.")
    return DroverError(Code.OUT_OF_STOCK, f"{got} by the deadline.", "The autoscaler will try again.")


def what_is_late(growth: Growth) -> list[str]:
    words = []
    for state, what in ((Arrival.BOOTING, "Never joined the cluster"), (Arrival.JOINED, "Not Ready with all GPUs")):
        if ids := [" ".join(filter(None, [view.id, view.node])) for view in growth.late if view.state is state]:
            words.append(f"{what}, and still billed: {some(ids, 10)}.")
    if held := [f"{view.id} {view.node} ({view.why})" for view in growth.late if view.state is Arrival.CHECKING]:
        words.append(f"Held, as their checks have not passed, and still billed: {some(held)}.")
    return words


def _line(view: MachineView) -> str:
    return f"{view.id}{f' ({view.node})' if view.node else ''}: {view.state.words}{f': {view.why}' if view.why else ''}"
