"""The labels and taints that a node should have after its group has changed, and their effect on its pods."""

from collections.abc import Sequence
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
    return any(other.selects(node.labels) for other in group.status.other_pools)


def desired_labels_and_taints(group: Group, node: Node, *, in_place: bool) -> tuple[Labels, list[Term]]:
    """Return the node's labels and taints. An outgoing node discourages new pods, so that few have to move twice."""
    outgoing, pool = is_outgoing(group, node), group.status.pool
    if in_place and pool and pool.outdated and not outgoing:
        node = with_pool_changes(node, pool)
    taints = [taint for taint in node.taints if outgoing or taint["key"] != OUTGOING_TAINT]
    return node.labels, [*taints, _OUTGOING] if outgoing and _OUTGOING not in taints else taints


def with_pool_changes(node: Node, pool: PoolSpec) -> Node:
    wanted = {taint.identity: taint.model_dump(mode="json", exclude_defaults=True) for taint in pool.spec.taints}
    gone = {taint.identity for taint in (pool.outdated.taints if pool.outdated else ())}
    taints: list[Term] = []
    for taint in node.taints:
        if new := wanted.pop(identity := (taint["key"], taint["effect"]), None):
            taints.append(taint if taint.get("value", "") == new.get("value", "") else new)
        elif identity not in gone:
            taints.append(taint)
    return replace(node, labels=pool.merged_labels(node.labels), taints=[*taints, *wanted.values()])


def check_effect_on_pods(fleet: Fleet, nodes: Sequence[Node], pool: PoolSpec) -> tuple[list[Blocker], list[str]]:
    """Check a change in place. Kubernetes itself evicts pods for a NoExecute taint, and ignores their PDBs."""
    evicted, stranded = [], []
    for before in nodes:
        after = with_pool_changes(before, pool)
        added = [taint for taint in after.taints if taint not in before.taints]
        for pod in (pod for pod in fleet.pods_to_drain(before.name) if pod.live):
            if any(taint["effect"] == Effect.NO_EXECUTE for taint in untolerated_taints(pod, added)):
                evicted.append(pod.key)
            elif untolerated_taints(pod, added) or (pod_selects_node(pod, before) and not pod_selects_node(pod, after)):
                stranded.append(pod.key)
    cause = f"The new NoExecute taint would evict {pluralise(len(evicted), 'pod')} at once, with no drain"
    way_out = "Add a toleration to those pods, move them away first, or use NoSchedule."
    blocker = Blocker(code=Code.CHANGE_NOT_SUPPORTED, cause=f"{cause}: {join_some(evicted)}.", way_out=way_out)
    warning = f"These pods keep running, but the change keeps their replacements off the group: {join_some(stranded)}."
    return [blocker] if evicted else [], [warning] if stranded else []


def oversized_pod_warnings(fleet: Fleet, nodes: Sequence[Node], pool: PoolSpec) -> list[str]:
    offered = {pool.gpu.resource: pool.gpu.count} if pool.gpu else {}
    pods = [pod.key for node in nodes for pod in fleet.pods_to_drain(node.name) if _needs_more_gpus(pod, offered)]
    warning = f"A new node has too few GPUs for {join_some(pods)}, whose nodes stay unless the pods fit elsewhere."
    return [warning] if pods else []


def _needs_more_gpus(pod: Pod, offered: dict[str, int]) -> bool:
    if any(amount > offered.get(name, 0) for name, amount in pod.needs.requests.items() if name.endswith(".com/gpu")):
        return True
    return sum(device.is_gpu and not device.is_partition for device in pod.devices) > sum(offered.values())
