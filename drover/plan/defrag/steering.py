"""Chooses the moves that run together, and the nodes to fence so that the scheduler cannot spoil the plan.

The scheduler places each replacement, and it prefers the emptiest node. A replacement that lands on a node which the
plan does not use does no harm. So only the plan's own nodes and the free ones are fenced, and moves run together only
if it would not matter that one took another's destination. A destination whose room other pods could take keeps its
fence, and the replacement is let through.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod
from drover.model.defrag.payloads import PartialDrain
from drover.model.defrag.plan import DefragMove, DefragPlan, Goal
from drover.model.drain.plan import Method
from drover.plan.autoscaling.pending_pods import pod_rules
from drover.plan.jobs.discovery import job_of, ranks_of
from drover.plan.scheduling.device_capacity import needs_devices
from drover.plan.scheduling.gpu_usage import gpus_offered
from drover.plan.scheduling.preemption import preemption_victim
from drover.plan.scheduling.simulator import SchedulingSimulator, insufficient_resource

_MAX_MOVES_AT_ONCE = 200


class Steering:
    def __init__(self, fleet: Fleet, plan: DefragPlan, kept: Collection[str]) -> None:
        """`kept` has the nodes on which room is being made, or has been made."""
        self._fleet, self._plan, self._kept = fleet, plan, set(kept)
        self._pods = {move.uid: pod for move in plan.moves if (pod := fleet.pods.get(move.uid))}
        self._simulator = SchedulingSimulator(fleet, closed=())
        self._arrivals: defaultdict[str, list[DefragMove]] = defaultdict(list)
        for move in plan.moves:
            self._arrivals[move.destination].append(move)
        # Pods of one kind can take each other's places.
        kinds: dict[tuple[str, str], int] = {}
        self._kinds = {
            move.uid: kinds.setdefault((repr(pod.needs), move.workload if pod_rules(pod) else ""), len(kinds))
            for move in plan.moves
            if (pod := self._pods.get(move.uid))
        }
        self._fits: dict[tuple[int, str], bool] = {}

    def choose(self, slots: Mapping[str, int]) -> list[PartialDrain]:
        """Return the next drains. `slots` says how many nodes each group may have disrupted at once."""
        chosen: dict[str, DefragMove] = {}
        sources: defaultdict[str, set[str]] = defaultdict(set)
        for move in self._ready_moves():
            group = self._fleet.group_name(self._node(move.source))
            if len(sources[group] | {move.source}) > slots.get(group, 0) or len(chosen) == _MAX_MOVES_AT_ONCE:
                continue
            if move.method is Method.JOB and not chosen:  # Its nodes are claimed together, so that it restarts once.
                return self._as_drains([other for other in self._plan.moves if other.workload == move.workload])
            if move.method is not Method.JOB and self._can_join(move, chosen):
                chosen[move.uid] = move
                sources[group].add(move.source)
        return self._as_drains(list(chosen.values()))

    def fences(self, drains: Sequence[PartialDrain], closed: Collection[str], fenced: Collection[str]) -> set[str]:
        """Return the nodes to fence while the drains run. A fence stays up for as long as it may be needed again."""
        moves = [move for drain in drains for move in drain.moves]
        arriving = [move for move in moves if move.destination]
        kinds = list({self._kinds[move.uid]: move for move in arriving}.values())
        vacated = {move.source for move in moves} & self._arrivals.keys()
        guarded = {*self._arrivals, *closed, *(node.name for node in self._fleet.nodes if self._is_free(node))} - {""}
        at_risk = {name for name in guarded if name in fenced or any(self._could_land(move, name) for move in kinds)}
        # A rank that does not move must be able to start again on its node.
        jobs = filter(None, (job_of(self._fleet, self._pods[move.uid]) for move in moves if move.method is Method.JOB))
        restarting = {rank.node for job in jobs for rank in ranks_of(self._fleet, job)}
        passing = self.passing_fences(drains, fenced)
        opened = {move.destination for move in arriving if move not in passing}
        return (self._kept | vacated | (at_risk - restarting) | {move.destination for move in passing}) - opened

    def passing_fences(self, drains: Sequence[PartialDrain], fenced: Collection[str]) -> list[DefragMove]:
        """Return the moves whose destinations stay fenced.

        Such a replacement is Pending until it gets its toleration, so it must not be able to preempt a pod meanwhile.
        """
        moves = [move for drain in drains for move in drain.moves if move.method is Method.LABEL]
        shielded = {move.destination for move in moves if move.destination in fenced}
        contested = self._kept | set(filter(self._would_attract_pending_pods, shielded))
        guarded = (move for move in moves if move.destination in contested)
        return [move for move in guarded if not preemption_victim(self._fleet, self._simulator, self._pods[move.uid])]

    def _would_attract_pending_pods(self, name: str) -> bool:
        return any(self._could_take(pod, name) for pod in self._fleet.pending_pods)

    def _ready_moves(self) -> list[DefragMove]:
        """Return the moves that need no earlier move to make room, node by node, with the largest pods first."""
        ready, order = [], dict[str, int]()
        for move in self._plan.moves:
            if move.destination not in order:
                ready.append(move)
            order.setdefault(move.source, len(order))
        return sorted(ready, key=lambda move: (order[move.source], self._smallness(move)))

    def _can_join(self, move: DefragMove, chosen: Mapping[str, DefragMove]) -> bool:
        # A drain's taint keeps every pod off its node.
        if any(move.source == other.destination or move.destination == other.source for other in chosen.values()):
            return False
        together = {**chosen, move.uid: move}
        open_nodes = {other.destination for other in together.values()} - {""}
        affected = (name for name in open_nodes if name == move.destination or self._crowds(move, name, together))
        return not move.destination or all(self._survives_strays(name, together) for name in affected)

    def _survives_strays(self, node: str, together: Mapping[str, DefragMove]) -> bool:
        """Tell whether the node's planned arrivals still find room if every other replacement that can lands there."""
        crowding = [move for move in together.values() if self._crowds(move, node, together)]
        if not crowding or node in self._kept:
            return not crowding
        pods = [self._pods[move.uid] for move in (*crowding, *self._arrivals[node])]
        if any(pod_rules(pod) or pod.needs.host_ports or needs_devices(self._fleet, pod) for pod in pods):
            return False
        demand = sum((Counter(pod.needs.requests) for pod in pods), Counter[str]())
        return not insufficient_resource(demand, self._simulator.free_capacity(node))

    def _crowds(self, move: DefragMove, node: str, together: Mapping[str, DefragMove]) -> bool:
        """Tell whether the replacement could land on another's destination, in room that is needed there."""
        if move.destination in ("", node) or not self._could_land(move, node):
            return False
        return node in self._kept or not all(self._may_take_room_of(move, m, together) for m in self._arrivals[node])

    def _may_take_room_of(self, stray: DefragMove, other: DefragMove, together: Mapping[str, DefragMove]) -> bool:
        """The other pod loses nothing if it can have the stray's place instead, or if it has its node by then."""
        if self._kinds[stray.uid] == self._kinds[other.uid]:
            return True
        same_drain = other.uid in together and other.source == stray.source
        in_waves = stray.method is Method.LABEL and other.method is Method.LABEL
        return same_drain and in_waves and self._smallness(other) < self._smallness(stray)

    def _could_land(self, move: DefragMove, name: str) -> bool:
        if (key := (self._kinds[move.uid], name)) not in self._fits:
            self._fits[key] = self._could_take(self._pods[move.uid], name)
        return self._fits[key]

    def _could_take(self, pod: Pod, name: str) -> bool:
        """Ignore the rules about other pods, which may stop applying while the pods move."""
        node, free = self._fleet.nodes.get(name), self._simulator.free_capacity(name)
        is_full = insufficient_resource(pod.needs.requests, free)
        return not (node is None or is_full or self._simulator.why_unsuitable(pod, node))

    def _is_free(self, node: Node) -> bool:
        if gpus_offered(node) and not any(pod.uses_gpu for pod in self._fleet.active_pods_on(node.name)):
            return True
        return self._plan.goal is Goal.EMPTY and not self._fleet.pods_to_drain(node.name)

    def _as_drains(self, moves: Sequence[DefragMove]) -> list[PartialDrain]:
        by_node: defaultdict[str, list[DefragMove]] = defaultdict(list)
        for move in moves:
            by_node[move.source].append(move)
        drains = []
        for name, leaving in by_node.items():
            sizes = sorted(set(map(self._smallness, leaving)))
            waves = {move.uid: sizes.index(self._smallness(move)) for move in leaving}
            drains.append(PartialDrain(node=self._node(name).ref, moves=leaving, waves=waves))
        return drains

    def _smallness(self, move: DefragMove) -> tuple[int, int, int]:
        pod: Pod = self._pods[move.uid]
        return -pod.gpus, -pod.needs.requests.get("memory", 0), -pod.needs.requests.get("cpu", 0)

    def _node(self, name: str) -> Node:
        node = self._fleet.nodes.get(name)
        assert node
        return node
