"""Copies the worker's view of the cluster, so that a long plan can be made in a thread."""

from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, Pod
from drover.model.nodes.record import Operation


class FleetSnapshot:
    """Take the snapshot on the event loop, which is quick. `build` may then run in any thread."""

    def __init__(self, fleet: Fleet) -> None:
        self._owners = fleet.owners
        # Nodes and pods come last, because each takes its devices from the other tables when it is added.
        tables = sorted(fleet.tables.items(), key=lambda entry: entry[0] in (Node, Pod))
        self._items: list[KubeObject] = [item for _, table in tables for item in table]
        self._inference_pools = list(fleet.inference_pools)
        self._unreadable = set(fleet.dra.unreadable)
        self._paths = {uid: dict(paths) for uid, paths in fleet.unrecorded_paths.items()}

    def build(self, without: Operation | None = None) -> Fleet:
        """Return the copy. It lacks the fences and the handover marks of the operation `without`."""
        fleet = Fleet((_unmarked(item, without) if without else item for item in self._items), self._owners)
        fleet.dra.unreadable, fleet.unrecorded_paths = self._unreadable, self._paths
        for pool in self._inference_pools:
            fleet.inference_pools.put(pool)
        return fleet


def _unmarked(item: KubeObject, operation: Operation) -> KubeObject:
    if isinstance(item, Pod) and item.handover and item.handover.belongs_to(operation):
        return replace(item, handover=None)
    if isinstance(item, Node) and item.record.fences:
        others = [fence for fence in item.record.fences if fence.key != operation.key]
        return replace(item, record=item.record.model_copy(update={"fences": others}))
    return item
