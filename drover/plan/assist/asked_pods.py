"""Keeps a Node's record of the pods that other tools have asked to evict. Every server answers from that record."""

from collections.abc import Collection, Iterable

from drover.model.assist.evictions import MAX_ASKED_PODS, MAX_CALLERS, AskedPod, AskState
from drover.model.assist.payloads import Ask
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.nodes.record import Assist, NodeRecord, Operation
from drover.plan.assist.eligibility import cordon_of

LEASE_SECONDS = 20  # This outlasts the takeover of a killed worker's activities.
RENEW_SECONDS = 5
_STALE_SECONDS = 30  # Every drainer retries sooner, so nobody is waiting for an older request.
_SAME_DRAIN_SECONDS = 300  # Karpenter asks for a node's pods in groups, one after another.
MEMORY_SECONDS = 24 * 3600


def entry_for(node: Node, uid: str) -> AskedPod | None:
    return next((entry for entry in node.record.evictions if entry.uid == uid), None)


def is_current(node: Node, entry: AskedPod) -> bool:
    """Tell whether the entry is about the present drain. A later drain starts afresh."""
    return entry.is_moving or (entry.state is AskState.PASSED and entry.cordon == cordon_of(node))


def wait_until(node: Node, pod: Pod, own_limit: float, now: float) -> float:
    """Return the end of a newly asked pod's wait. The pods of one drain share one limit."""
    cordon = cordon_of(node)
    same_drain = (
        entry for entry in node.record.evictions if cordon and entry.cordon == cordon and entry.uid != pod.uid
    )
    recent = (entry for entry in same_drain if entry.is_moving or now < entry.at + _SAME_DRAIN_SECONDS)
    return min([own_limit, *(entry.until for entry in recent if entry.state is not AskState.UNDONE)])


def pods_to_move(fleet: Fleet, record: NodeRecord) -> list[str]:
    return [entry.uid for entry in record.evictions if entry.is_moving and _is_live(fleet, entry)]


def add_asks(
    fleet: Fleet, node: Node, record: NodeRecord, operation: Operation, asks: Iterable[Ask], limit: float, now: float
) -> None:
    """Record the pods as being moved, except those for which nobody is waiting any more."""
    if not record.assist:
        record.evictions = remembered(fleet, node, now)
    entries, cordon = {entry.uid: entry for entry in record.evictions}, cordon_of(node)
    for ask in asks:
        pod, entry = fleet.pods.get(ask.uid), entries.get(ask.uid)
        if not pod or pod.node != node.name or now > ask.last_at + _STALE_SECONDS or (ask.cordoned and not cordon):
            continue
        if not (entry and is_current(node, entry)):
            until = wait_until(node, pod, ask.ends_at(limit), now)
            if until <= now or not pod.live or not (entry or len(entries) < MAX_ASKED_PODS):
                continue
            persists = bool(entry and (entry.persists or entry.state is AskState.UNDONE))
            entry = entries[pod.uid] = AskedPod(
                pod=pod.key, uid=pod.uid, state=AskState.MOVING, at=int(now), until=until, cordon=cordon
            )
            entry.persists = persists
        if ask.caller and ask.caller not in entry.callers:
            entry.callers = [*entry.callers, ask.caller][:MAX_CALLERS]
    record.evictions = list(entries.values())
    if any(entry.is_moving for entry in record.evictions):
        record.assist = Assist(operation=operation, lease_until=int(now) + LEASE_SECONDS)


def is_due_for_renewal(record: NodeRecord, operation: Operation, now: float) -> bool:
    if not (record.assist and record.is_assisted_by(operation)):
        return False
    waiting = any(entry.is_moving and now < entry.until for entry in record.evictions)
    return waiting and record.assist.lease_until - now <= LEASE_SECONDS - RENEW_SECONDS


def let_pass(record: NodeRecord, uids: Collection[str], now: float) -> None:
    for entry in record.evictions:
        if entry.is_moving and entry.uid in uids:
            entry.state, entry.at = AskState.PASSED, int(now)


def was_uncordoned(node: Node) -> bool:
    """Tell whether the tool that asked for the moving pods has since opened the node again."""
    return not cordon_of(node) and any(entry.is_moving and entry.cordon for entry in node.record.evictions)


def persists(fleet: Fleet, node: Node) -> bool:
    return any(entry.is_moving and entry.persists and _is_live(fleet, entry) for entry in node.record.evictions)


def end_assist(fleet: Fleet, node: Node, record: NodeRecord, now: float, *, gives_up: bool) -> None:
    """Record what became of each pod. Unless it `gives_up`, the assist goes on for pods that were asked for since."""
    for entry in record.evictions:
        if entry.is_moving and not _is_live(fleet, entry):
            entry.state, entry.at = AskState.MOVED, int(now)
        elif entry.is_moving and gives_up:
            entry.state = AskState.UNDONE if entry.cordon and not cordon_of(node) else AskState.PASSED
            entry.at = int(now)
    if not any(entry.is_moving for entry in record.evictions):
        record.assist = None


def remembered(fleet: Fleet, node: Node, now: float) -> list[AskedPod]:
    """Return the entries that are still of use. While an assist runs, all of them are."""

    def is_of_use(entry: AskedPod) -> bool:
        if entry.is_moving:  # Someone has removed the assist's mark.
            return False
        may_be_asked_again = _is_live(fleet, entry) and (entry.state is AskState.UNDONE or is_current(node, entry))
        return now < entry.at + (MEMORY_SECONDS if may_be_asked_again else _SAME_DRAIN_SECONDS)

    return [entry.model_copy() for entry in node.record.evictions if node.record.assist or is_of_use(entry)]


def _is_live(fleet: Fleet, entry: AskedPod) -> bool:
    return bool((pod := fleet.pods.get(entry.uid)) and pod.live)
