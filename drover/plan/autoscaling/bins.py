"""The free room on nodes, present and planned, filed so that a shape looks only at those that may hold it."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from drover.model.cluster.objects import Node, Resources, gpu_resources
from drover.plan.autoscaling.pending_pods import PodShape
from drover.plan.autoscaling.supply import NodeSource
from drover.plan.scheduling.device_allocation import DeviceInventory
from drover.plan.scheduling.predicates import persistent_taints

Grade = tuple[int, int, int]


@dataclass(eq=False, slots=True)
class Bin:
    node: Node  # for a planned one, the likeliest
    free: dict[str, int]
    ports: frozenset[tuple[str, int]] = frozenset()
    source: NodeSource | None = None  # None: the node exists
    free_devices: DeviceInventory | None = None  # For a node that exists, it is worked out when a pod first needs it.
    shelf: dict["Bin", None] | None = None  # where it is filed
    millicores: int = 0  # these two were free then: a near miss is common, and must be quick to see
    bytes: int = 0


def how_many_fit(requests: Resources, free: Resources, most: int) -> int:
    for name, amount in requests.items():
        if amount and (fit := free.get(name, 0) // amount) < most:
            if fit <= 0:
                return 0
            most = fit
    return most


class _Rack:
    """Bins that no pending pod can tell apart, but by their room."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.shelves: dict[Grade, dict[Bin, None]] = {}
        self._nodes = nodes
        self._suits: dict[int, bool] = {}

    def suits(self, shape: PodShape) -> bool:
        if shape.fit_class not in self._suits:
            self._suits[shape.fit_class] = not any(map(shape.why_node_unsuitable, self._nodes))
        return self._suits[shape.fit_class]


class BinIndex:
    def __init__(self, shapes: Iterable[PodShape]) -> None:
        self._racks: dict[Hashable, _Rack] = {}
        self._rack_of: dict[Bin, _Rack] = {}
        self._asked: defaultdict[str, set[str]] = defaultdict(set)  # the values that are named, by label
        self._compared: set[str] = set()  # labels that are read as numbers
        for shape in {shape.fit_class: shape for shape in shapes}.values():
            self._note_labels(shape)
        self._names = self._asked.pop("metadata.name", set())

    def add(self, bin: Bin) -> None:
        key = bin.source or self._likeness(bin.node)
        if key not in self._racks:
            self._racks[key] = _Rack(bin.source.nodes if bin.source else [bin.node])
        self._rack_of[bin] = self._racks[key]
        self.reindex(bin)

    def remove(self, bin: Bin) -> None:
        if bin.shelf is not None:
            del bin.shelf[bin]
        bin.shelf = None

    def reindex(self, bin: Bin) -> None:
        self.remove(bin)
        bin.shelf = self._rack_of[bin].shelves.setdefault(_grade(bin.free), {})
        bin.shelf[bin] = None
        bin.millicores, bin.bytes = max(0, bin.free.get("cpu", 0)), max(0, bin.free.get("memory", 0))

    def candidates(self, shape: PodShape) -> Iterator[Bin]:
        """Nodes that exist come first, and among like ones the fullest. Nothing may be refiled meanwhile."""
        requests = shape.pod.needs.requests
        (gpus, cpu, memory), millicores, bytes_ = _grade(requests), requests.get("cpu", 0), requests.get("memory", 0)
        for rack in self._racks.values():
            grades = [
                it for it, bins in rack.shelves.items() if bins and it[0] >= gpus and it[1] >= cpu and it[2] >= memory
            ]
            for grade in sorted(grades) if grades and rack.suits(shape) else ():
                yield from (it for it in rack.shelves[grade] if it.millicores >= millicores and it.bytes >= bytes_)

    def _note_labels(self, shape: PodShape) -> None:
        needs = shape.pod.needs
        for key, value in needs.node_selector.items():
            self._asked[key].add(value)
        for volume in shape.volumes:
            for key, zones in volume.zones.items():
                self._asked[key].update(zones)
        for term in (*needs.node_affinity, *(term for volume in shape.volumes for term in volume.node_affinity)):
            for each in (*(term.get("matchExpressions") or ()), *(term.get("matchFields") or ())):
                self._asked[each["key"]].update(each.get("values") or ())
                if each["operator"] in ("Gt", "Lt"):
                    self._compared.add(each["key"])

    def _likeness(self, node: Node) -> Hashable:
        values = [
            value if (value := node.labels.get(key)) is None or value in named or key in self._compared else "?"
            for key, named in self._asked.items()
        ]
        taints = (
            [(it["key"], it.get("value", ""), it["effect"]) for it in persistent_taints(node)] if node.taints else []
        )
        return node.name in self._names and node.name, *values, *taints


def _grade(resources: Resources) -> Grade:
    cpu, memory = max(0, resources.get("cpu", 0)), max(0, resources.get("memory", 0))
    return sum(gpu_resources(resources).values()), cpu.bit_length(), memory.bit_length()
