"""Indexes the free capacity of existing and planned nodes, so that the packer tries only those that may fit a pod."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import ge

from drover.model.cluster.objects import Node, Resources, gpu_resources
from drover.plan.autoscaling.pending_pods import PodShape
from drover.plan.autoscaling.supply import NodeSource
from drover.plan.scheduling.device_allocation import DeviceInventory
from drover.plan.scheduling.predicates import persistent_taints

_SizeClass = tuple[int, int, int]  # The number of GPUs, and the bit lengths of the CPU and the memory.


@dataclass(eq=False, slots=True)
class Bin:
    node: Node  # For a planned node, this is the likeliest one.
    free: dict[str, int]
    ports: frozenset[tuple[str, int]] = frozenset()
    source: NodeSource | None = None  # This is None if the node exists.
    free_devices: DeviceInventory | None = None  # For a node that exists, it is worked out when a pod first needs it.
    bucket: dict["Bin", None] | None = None  # The ordered set in which the index keeps this bin.
    millicores: int = 0  # The free CPU and memory when it was indexed. Near misses are common, and must be cheap.
    memory: int = 0


def how_many_fit(requests: Resources, free: Resources, most: int) -> int:
    for name, amount in requests.items():
        if amount and (fit := free.get(name, 0) // amount) < most:
            if fit <= 0:
                return 0
            most = fit
    return most


class _NodeClass:
    """Bins that differ, for every pending pod, only in their free capacity."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.buckets: dict[_SizeClass, dict[Bin, None]] = {}
        self._nodes = nodes
        self._suits: dict[int, bool] = {}

    def suits(self, shape: PodShape) -> bool:
        if shape.fit_class not in self._suits:
            self._suits[shape.fit_class] = not any(map(shape.why_node_unsuitable, self._nodes))
        return self._suits[shape.fit_class]


class BinIndex:
    def __init__(self, shapes: Iterable[PodShape]) -> None:
        self._classes: dict[Hashable, _NodeClass] = {}
        self._class_of: dict[Bin, _NodeClass] = {}
        self._selected_values: defaultdict[str, set[str]] = defaultdict(set)  # The values that pods name, by label.
        self._numeric_labels: set[str] = set()
        for shape in {shape.fit_class: shape for shape in shapes}.values():
            self._collect_selectors(shape)
        self._selected_names = self._selected_values.pop("metadata.name", set())

    def add(self, bin: Bin) -> None:
        key = bin.source or self._class_key(bin.node)
        if key not in self._classes:
            self._classes[key] = _NodeClass(bin.source.nodes if bin.source else [bin.node])
        self._class_of[bin] = self._classes[key]
        self.reindex(bin)

    def remove(self, bin: Bin) -> None:
        if bin.bucket is not None:
            del bin.bucket[bin]
        bin.bucket = None

    def reindex(self, bin: Bin) -> None:
        self.remove(bin)
        bin.bucket = self._class_of[bin].buckets.setdefault(_size_class(bin.free), {})
        bin.bucket[bin] = None
        bin.millicores, bin.memory = max(0, bin.free.get("cpu", 0)), max(0, bin.free.get("memory", 0))

    def candidates(self, shape: PodShape) -> Iterator[Bin]:
        """Yield existing nodes first, and the fullest first within a class. Do not reindex while iterating."""
        requests = shape.pod.needs.requests
        needed, millicores, memory = _size_class(requests), requests.get("cpu", 0), requests.get("memory", 0)
        for node_class in self._classes.values():
            buckets = node_class.buckets
            sizes = [size for size, bins in buckets.items() if bins and all(map(ge, size, needed))]
            for size in sorted(sizes) if sizes and node_class.suits(shape) else ():
                yield from (bin for bin in buckets[size] if bin.millicores >= millicores and bin.memory >= memory)

    def _collect_selectors(self, shape: PodShape) -> None:
        needs = shape.pod.needs
        for key, value in needs.node_selector.items():
            self._selected_values[key].add(value)
        for volume in shape.volumes:
            for key, zones in volume.zones.items():
                self._selected_values[key].update(zones)
        for term in (*needs.node_affinity, *(term for volume in shape.volumes for term in volume.node_affinity)):
            for requirement in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())):
                self._selected_values[requirement["key"]].update(requirement.get("values") or ())
                if requirement["operator"] in ("Gt", "Lt"):
                    self._numeric_labels.add(requirement["key"])

    def _class_key(self, node: Node) -> Hashable:
        values = [
            value if (value := node.labels.get(key)) is None or value in named or key in self._numeric_labels else "?"
            for key, named in self._selected_values.items()
        ]
        persistent = persistent_taints(node) if node.taints else []
        taints = [(taint["key"], taint.get("value", ""), taint["effect"]) for taint in persistent]
        return node.name in self._selected_names and node.name, *values, *taints


def _size_class(resources: Resources) -> _SizeClass:
    cpu, memory = max(0, resources.get("cpu", 0)), max(0, resources.get("memory", 0))
    return sum(gpu_resources(resources).values()), cpu.bit_length(), memory.bit_length()
