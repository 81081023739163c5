"""How far a pool's machines have come, and what to ask of the cloud next."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from drover.model.clouds.hardware import Gpu
from drover.model.clouds.pools import CloudErrorKind, Machine, Pool, PoolState, ProvisionFailure
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import FOREIGN_START_UP_TAINTS
from drover.model.common.results import MAX_LISTED_IN_RESULT
from drover.model.common.text import as_sentence, fingerprint, join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.results import Arrival, MachineView
from drover.model.scaling.payloads import ScaleUpInput, ScaleUpProgress
from drover.plan.nodes.boot_checks import gpus_expected_after_boot
from drover.plan.nodes.start_up_taint import is_unhandled_new_node
from drover.plan.repair.stages import describe_missing_gpus

_LINES = 20
_WAYS_OUT = {
    CloudErrorKind.OUT_OF_STOCK: "Try again later, with a longer --timeout, or with other zones or machine types.",
    CloudErrorKind.QUOTA: "Ask the cloud for more quota.",
}


class ScaleUpAction(Enum):
    WAIT = auto()
    BUY = auto()
    WITHDRAW = auto()


@dataclass(frozen=True)
class StockRetryPolicy:
    places: Sequence[str]  # that Drover can choose among
    keeps_trying: bool  # whether the cloud goes on with a request that it could not fill
    pause: float  # between two rounds of all the places
    timeout: float = math.inf  # with a lack of stock
    one_round: bool = False  # it gives up when every place has been tried


def fail_fast(market: StockRetryPolicy, zone: str, patience: float) -> StockRetryPolicy:
    """For a buyer who has other groups to try. A cloud that chooses the place gets a moment to try its next."""
    if market.places or not market.keeps_trying:
        return replace(market, places=[zone] if zone else market.places, timeout=math.inf, one_round=True)
    return replace(market, timeout=patience)


def is_usable(node: Node, gpu: Gpu | None) -> bool:
    starting = is_unhandled_new_node(node) or any(
        taint["key"].endswith(FOREIGN_START_UP_TAINTS) for taint in node.taints
    )
    return node.ready and not starting and not describe_missing_gpus(node, gpus_expected_after_boot(node, gpu))


def machine_view(machine: Machine, node: Node | None, gpu: Gpu | None) -> MachineView:
    state = Arrival.BOOTING if node is None else Arrival.READY if is_usable(node, gpu) else Arrival.JOINED
    if node and node.record.is_being_released:
        state = Arrival.LEAVING
    name = node.name if node else ""
    return MachineView(id=machine.id, node=name, zone=machine.zone, machine_type=machine.machine_type, state=state)


def target_size(round: ScaleUpInput, growth: ScaleUpProgress, pool: Pool) -> int:
    """One more is one more, though others release machines meanwhile."""
    if round.watched is not None:
        return len(pool.live)
    if not round.one_more or growth.earlier is None:
        return round.size
    earlier = set(growth.earlier)
    return min(round.size, sum(fingerprint(machine.id) in earlier for machine in pool.live) + round.more)


def update_progress(
    round: ScaleUpInput,
    growth: ScaleUpProgress,
    pool: Pool,
    nodes: Mapping[str, Node],
    gpu: Gpu | None,
    unchecked: Mapping[str, str] = {},
) -> None:
    """`nodes` is by provider id, in lower case. `unchecked` are the nodes that have yet to pass the gate, and why."""
    size = target_size(round, growth, pool)
    views = [machine_view(machine, nodes.get(machine.provider_id.lower()), gpu) for machine in pool.live]
    for view in views:
        if view.state is Arrival.READY and view.node in unchecked:
            view.state, view.why = Arrival.CHECKING, unchecked[view.node]
    if growth.earlier is None:
        growth.earlier = [fingerprint(view.id) for view in views if view.id not in round.awaited]
    earlier, late = set(growth.earlier), [view for view in views if view.state is not Arrival.READY]
    bought = [view for view in views if fingerprint(view.id) not in earlier]
    growth.size, growth.ready = len(views), len(views) - len(late)
    growth.bought, growth.bought_count, growth.late = (
        bought[:MAX_LISTED_IN_RESULT],
        len(bought),
        late[:MAX_LISTED_IN_RESULT],
    )
    states = Counter(view.state for view in late) + Counter({Arrival.REQUESTED: pool.size - len(views)})
    others = [f"{states[state]} {state.label}" for state in Arrival if states[state]]
    growth.summary = ", ".join([f"{growth.ready} of {pluralise(size, 'node')} ready", *others])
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


def decide_next_action(
    growth: ScaleUpProgress, pool: Pool, size: int, market: StockRetryPolicy, now: float
) -> ScaleUpAction:
    """Notes any shortage in `growth`."""
    unfilled = pool.size - len(pool.live)
    if len(pool.live) >= size:
        growth.shortage = None
    for failure in pool.failures if unfilled else ():
        record_shortage(growth, failure, market, now)
    if unfilled:
        elsewhere = bool(pool.failures) and (not market.keeps_trying or bool(untried_places(growth, market)))
        try_all_again = now >= growth.retry_at > 0
        growth.withdrawing |= pool.size > size or growth.given_up or elsewhere or try_all_again
        if growth.withdrawing or pool.failures:
            return ScaleUpAction.WITHDRAW if growth.withdrawing else ScaleUpAction.WAIT
    growth.withdrawing = False
    if pool.size >= size or growth.given_up or now < growth.retry_at or pool.state is PoolState.DELETING:
        return ScaleUpAction.WAIT
    if growth.retry_at:
        growth.exhausted, growth.retry_at = [], 0
    return ScaleUpAction.BUY


def record_shortage(growth: ScaleUpProgress, failure: ProvisionFailure, market: StockRetryPolicy, now: float) -> None:
    """Stock may come back, or be elsewhere. Nothing else that stops a purchase passes by itself."""
    if failure.outcome is CloudErrorKind.RETRY or growth.given_up:
        return
    way_out = _WAYS_OUT.get(failure.outcome, "See to what it says.")
    growth.shortage = Blocker(code=failure.outcome.code, cause=as_sentence(failure.cause), way_out=way_out)
    growth.short_since = growth.short_since or now
    growth.given_up = failure.outcome is not CloudErrorKind.OUT_OF_STOCK or now >= growth.short_since + market.timeout
    tried = [failure.place] if failure.place else market.places
    growth.exhausted = sorted({*growth.exhausted, *tried})
    if not untried_places(growth, market) and not growth.retry_at and (market.places or not market.keeps_trying):
        growth.retry_at = now + market.pause
        growth.given_up |= market.one_round


def untried_places(growth: ScaleUpProgress, market: StockRetryPolicy) -> list[str]:
    return [place for place in market.places if place not in growth.exhausted]


def describe_provisioned(growth: ScaleUpProgress) -> str:
    if not growth.bought_count:
        return "Nothing was bought."
    ids = [f"{view.id} ({view.node})" if view.node else view.id for view in growth.bought]
    return f"Bought {pluralise(growth.bought_count, 'machine')}: {join_some(ids, 10, total=growth.bought_count)}."


def shortfall_error(group: str, growth: ScaleUpProgress, size: int, *, withdrawn: bool) -> DroverError:
    """For a growth that has ended below its size."""
    words = [f"Group {group} has {growth.ready} of {pluralise(size, 'node')} ready.", describe_provisioned(growth)]
    shortage = growth.shortage if growth.size < size else None
    words += [f"Why not more: {shortage.cause}"] if shortage else []
    if growth.unserved_zones:
        words.append(f"It lacks a node in {join_some(growth.unserved_zones)}, where a pod has its disk.")
    elif growth.size < size and not shortage:
        words.append("The cloud had not filled the rest by the deadline.")
    words += ["No request is left open."] * (growth.size < size and withdrawn)
    words += describe_late_machines(growth)
    way_out = f"Run it again to wait longer; `drover scale {group} {growth.ready}` releases those that are not ready."
    if growth.unserved_zones:
        way_out = "Run it again later, when that zone may have stock."
    details = growth.model_dump(mode="json", include={"size", "ready", "bought", "late", "unserved_zones"})
    if shortage:
        return DroverError(shortage.code, " ".join(words), shortage.way_out, details)
    return DroverError(Code.MACHINES_NOT_READY, " ".join(words), way_out, details)


def unfilled_error(round: ScaleUpInput) -> DroverError:
    """For a purchase that does not wait for its machines to boot."""
    growth, got = round.growth, f"The cloud gave {round.growth.bought_count} of {pluralise(round.more, 'machine')}"
    if shortage := growth.shortage:
        return DroverError(shortage.code, f"{got}: {shortage.cause}", "The autoscaler will try again.")
    return DroverError(Code.OUT_OF_STOCK, f"{got} by the deadline.", "The autoscaler will try again.")


def describe_late_machines(growth: ScaleUpProgress) -> list[str]:
    words = []
    for state, what in ((Arrival.BOOTING, "Never joined the cluster"), (Arrival.JOINED, "Not Ready with all GPUs")):
        if ids := [" ".join(filter(None, [view.id, view.node])) for view in growth.late if view.state is state]:
            words.append(f"{what}, and still billed: {join_some(ids, 10)}.")
    if held := [f"{view.id} {view.node} ({view.why})" for view in growth.late if view.state is Arrival.CHECKING]:
        words.append(f"Held, as their checks have not passed, and still billed: {join_some(held)}.")
    return words


def _line(view: MachineView) -> str:
    return f"{view.id}{f' ({view.node})' if view.node else ''}: {view.state.label}{f': {view.why}' if view.why else ''}"
