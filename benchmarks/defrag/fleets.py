"""Seeded packing problems, as plain numbers and as the `Fleet` that the planner reads."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from random import Random

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import KubeObject, Node, OwnerRef, Pdb, Pod, SchedulingNeeds, Service, Workload
from drover.model.common import marks
from drover.model.defrag.plan import Goal
from drover.plan.defrag.inputs import DefragInputs

RESOURCES = ("nvidia.com/gpu", "cpu")
Size = tuple[int, int]  # GPUs and cores


@dataclass(frozen=True)
class Task:
    """A pod. `node` is None while it is Pending."""

    name: str
    size: Size
    node: int | None = None
    movable: bool = True
    app: str = ""  # its Deployment, if it has siblings
    apart: bool = False  # It has an anti-affinity to its siblings.


@dataclass
class Puzzle:
    capacities: list[Size]
    running: list[Task] = field(default_factory=list)
    pending: list[Task] = field(default_factory=list)
    free: int = 0  # If this is 0, the goal is that the Pending pods fit.

    @property
    def inputs(self) -> DefragInputs:
        return DefragInputs(goal=Goal.FREE if self.free else Goal.PENDING, free=self.free)

    def room(self) -> list[list[int]]:
        room = [list(capacity) for capacity in self.capacities]
        for task in self.running:
            assert task.node is not None
            take(room[task.node], task.size)
        return room

    def free_nodes(self) -> set[int]:
        return set(range(len(self.capacities))) - {task.node for task in self.running if task.size[0]}

    def fleet(self) -> Fleet:
        apps: dict[str, list[Task]] = {}
        for task in (*self.running, *self.pending):
            apps.setdefault(task.app or task.name, []).append(task)
        nodes = [_node(number, capacity) for number, capacity in enumerate(self.capacities)]
        return Fleet([*nodes, *(item for app, tasks in apps.items() for item in _deployment(app, tasks))])


def has_room(room: Sequence[int], size: Size) -> bool:
    return room[0] >= size[0] and room[1] >= size[1]


def take(room: list[int], size: Size, times: int = 1) -> None:
    room[:] = room[0] - times * size[0], room[1] - times * size[1]


def node_name(number: int) -> str:
    return f"node-{number}"


def small_puzzle(seed: int) -> Puzzle:
    """Return 5 to 9 nodes whose free GPUs are enough for the goal, often only just, but are in the wrong places."""
    random = Random(seed)
    while True:
        puzzle = _small_cluster(random)
        room = puzzle.room()
        spare = sum(gpus for gpus, _ in room)
        if seed % 3 == 0:
            puzzle.free = random.choice((1, 2, 2, 3))
            if sum(sorted(gpus for gpus, _ in puzzle.capacities)[: puzzle.free]) <= spare and not puzzle.free_nodes():
                return puzzle
            continue
        for number in range(random.randint(2, 6)):
            size = (gpus := random.choice((2, 3, 4, 4, 5, 6, 7, 8, 8, 8))), gpus * random.randint(2, 7)
            if gpus <= spare and not any(has_room(free, size) for free in room):
                puzzle.pending.append(Task(f"waiting-{number}", size))
                spare -= gpus
        if puzzle.pending and any(gpus == 8 for gpus, _ in puzzle.capacities):
            return puzzle


def _small_cluster(random: Random) -> Puzzle:
    kinds = random.choice(([(8, 64)], [(8, 64)], [(8, 64), (8, 96), (4, 48)]))
    puzzle = Puzzle([random.choice(kinds) for _ in range(random.randint(5, 9))])
    sizes = random.choice(((1, 1, 2, 4), (1, 2, 3, 4, 5, 6, 7, 8), (1, 2, 2, 3, 3, 5), (0, 1, 1, 2, 3, 4, 6)))
    immovable, cores, load = random.choice((0, 0.1, 0.2)), random.choice((4, 10, 14)), random.uniform(0.55, 0.9)
    for node, capacity in enumerate(puzzle.capacities):
        room, target = list(capacity), min(1, random.gauss(load, 0.15)) * capacity[0]
        for _ in range(12):
            size = (gpus := random.choice(sizes)), max(gpus, 2) * random.randint(1, cores)
            if has_room(room, size) and capacity[0] - room[0] + gpus <= target + 0.5:
                take(room, size)
                puzzle.running.append(Task(f"pod-{len(puzzle.running)}", size, node, random.random() >= immovable))
    return puzzle


def large_puzzle(
    load: float, *, pending: int = 0, free: int = 0, immovable: float = 0.05, nodes: int = 1000, seed: int = 1
) -> Puzzle:
    """Return 8-GPU nodes with five pods each, which use about `load` of the GPUs. The rest are pods without a GPU.

    The Deployments have up to 12 replicas, and a tenth of them have an anti-affinity.
    """
    random, puzzle = Random(seed), Puzzle([(8, 96)] * nodes, free=free)
    places = []
    for node in range(nodes):
        sizes, left = list[int](), max(1, min(8, round(random.gauss(8 * load, 1))))
        while left and len(sizes) < 5:
            sizes.append(random.choice([size for size in (1, 1, 1, 2, 2, 4) if size <= left]))
            left -= sizes[-1]
        places += [(gpus, random.random(), node) for gpus in (*sizes, *[0] * (5 - len(sizes)))]
    hosts: set[int] = set()
    app, replicas = Task("", (-1, 0)), 0
    for number, (gpus, _, node) in enumerate(sorted(places)):
        if len(hosts) == replicas or gpus != app.size[0] or node in hosts:
            size, movable = (gpus, max(gpus, 1) * random.randint(2, 8)), random.random() >= immovable
            app = Task(f"app-{number}", size, movable=movable, apart=random.random() < 0.1)
            hosts, replicas = set(), random.randint(1, 12)
        hosts.add(node)
        puzzle.running.append(Task(f"pod-{number}", app.size, node, app.movable, app.name, app.apart))
    for number in range(pending):
        gpus = random.choice((4, 8, 8))
        puzzle.pending.append(Task(f"waiting-{number:04}", (gpus, random.randint(4 * gpus, 8 * gpus))))
    return puzzle


def _node(number: int, capacity: Size) -> Node:
    name, resources = node_name(number), dict(zip(RESOURCES, capacity, strict=True)) | {"pods": 110}
    return Node(name=name, uid=name, labels={marks.HOSTNAME: name}, capacity=resources, allocatable=resources)


def _deployment(app: str, tasks: Sequence[Task]) -> Iterator[KubeObject]:
    """Yield a Deployment with its pods, and with a Service and a PDB for the planner to look up."""
    labels, selector = {"app": app, marks.TEMPLATE_HASH: "h"}, {"matchLabels": {"app": app}}
    yield Workload(kind="Deployment", namespace="ns", name=app, uid=app, replicas=len(tasks), selector=selector)
    yield Workload(
        kind="ReplicaSet",
        namespace="ns",
        name=f"{app}-h",
        uid=f"{app}-h",
        owner=OwnerRef("Deployment", app, app),
        replicas=len(tasks),
        selector={"matchLabels": labels},
    )
    yield Service(namespace="ns", name=app, uid=app, selector={"app": app})
    yield Pdb(namespace="ns", name=app, uid=app, selector=selector, max_disruptions=0)
    for task in tasks:
        requests = {name: amount for name, amount in zip(RESOURCES, task.size, strict=True) if amount} | {"pods": 1}
        apart = [{"topologyKey": marks.HOSTNAME, "labelSelector": selector}] if task.apart else []
        yield Pod(
            namespace="ns",
            name=task.name,
            uid=task.name,
            labels=labels,
            owner=OwnerRef("ReplicaSet", f"{app}-h", f"{app}-h"),
            needs=SchedulingNeeds(requests=requests, anti_affinity=apart),
            node="" if task.node is None else node_name(task.node),
            ready_since=None if task.node is None else 0,
            unschedulable="Insufficient nvidia.com/gpu" if task.node is None else "",
            do_not_disrupt="" if task.movable else "karpenter.sh/do-not-disrupt",
        )
