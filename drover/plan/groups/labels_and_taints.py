"""The labels and taints that a node should have after its group has changed, and what they would do to its pods."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from drover.model.clouds.pools import PoolSpec
from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Labels, Node, Pod, Term
from drover.model.common.errors import Code
from drover.model.common.marks import OUTGOING_TAINT
from drover.model.common.text import join_some, pluralise
from drover.model.drain.plan import Blocker
from drover.model.groups.spec import Effect
from drover.model.groups.status import Group
from drover.plan.scheduling.predicates import pod_selects_node, untolerated_taints

_OUTGOING: Term = {"key": OUTGOING_TAINT, "effect": Effect.PREFER_NO_SCHEDULE.value}


def is_outgoing(group: Group, node: Node) -> bool:
    return any(each.selects(node.labels) for each in group.status.other_pools)


def desired_labels_and_taints(group: Group, node: Node, *, in_place: bool) -> tuple[Labels, list[Term]]:
    """An outgoing node repels new pods a little, so that few move twice. `in_place`: with its pool's changes too."""
    outgoing, pool = is_outgoing(group, node), group.status.pool
    if in_place and pool and pool.outdated and not outgoing:
        node = with_pool_changes(node, pool)
    taints = [each for each in node.taints if outgoing or each["key"] != OUTGOING_TAINT]
    return node.labels, taints + [_OUTGOING] * (outgoing and _OUTGOING not in taints)


def with_pool_changes(node: Node, pool: PoolSpec) -> Node:
    wanted = {
        (each.key, each.effect.value): each.model_dump(mode="json", exclude_defaults=True) for each in pool.spec.taints
    }
    gone = {(each.key, each.effect.value) for each in (pool.outdated.taints if pool.outdated else ())}
    taints: list[Term] = []
    for taint in node.taints:
        if new := wanted.pop(identity := (taint["key"], taint["effect"]), None):
            taints.append(taint if taint.get("value", "") == new.get("value", "") else new)
        elif identity not in gone:
            taints.append(taint)
    return replace(node, labels=pool.merged_labels(node.labels), taints=[*taints, *wanted.values()])


def check_effect_on_pods(fleet: Fleet, nodes: Sequence[Node], pool: PoolSpec) -> tuple[list[Blocker], list[str]]:
    """Of a change in place. Kubernetes itself evicts for a NoExecute taint, past every budget."""
    evicted, stranded = [], []
    for before in nodes:
        after = with_pool_changes(before, pool)
        added = [each for each in after.taints if each not in before.taints]
        for pod in (each for each in fleet.pods_to_drain(before.name) if each.live):
            if any(each["effect"] == Effect.NO_EXECUTE for each in untolerated_taints(pod, added)):
                evicted.append(pod.key)
            elif untolerated_taints(pod, added) or (pod_selects_node(pod, before) and not pod_selects_node(pod, after)):
                stranded.append(pod.key)
    how_many = pluralise(len(evicted), "pod")
    cause = f"The new NoExecute taint would evict {how_many} at once, with no drain: {join_some(evicted)}."
    way_out = "Let them tolerate it, move them away first, or use NoSchedule."
    warning = f"These run on, but the new labels or taints keep their successors off the group: {join_some(stranded)}."
    return [Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=cause, way_out=way_out)] * bool(evicted), [warning] * bool(
        stranded
    )


def oversized_pod_warnings(fleet: Fleet, nodes: Sequence[Node], pool: PoolSpec) -> list[str]:
    """A warning of the pods that no new node could hold, as far as its GPUs tell."""
    offered = {pool.gpu.resource: pool.gpu.count} if pool.gpu else {}
    misfits = [pod.key for node in nodes for pod in fleet.pods_to_drain(node.name) if any(_lacking(pod, offered))]
    return [
        f"A new node has too few GPUs for {join_some(misfits)}, whose nodes stay unless there is room elsewhere."
    ] * bool(misfits)


def _lacking(pod: Pod, offered: dict[str, int]) -> Iterator[bool]:
    yield from (
        amount > offered.get(name, 0) for name, amount in pod.needs.requests.items() if name.endswith(".com/gpu")
    )
    yield sum(device.is_gpu and not device.is_partition for device in pod.devices) > sum(offered.values())
