"""A depth-first search that finds a node for each pod, and moves other pods out of its way where it must."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Iterator, Sequence
from heapq import merge
from itertools import chain, islice

from drover.plan.defrag.layout import IMPOSSIBLE, TIERS, Change, Layout, Rank
from drover.plan.defrag.ordering import Assignment, order_moves
from drover.plan.defrag.problem import NOWHERE, Bundle, Item, Vector, Way, fits, minus, plus
from drover.plan.defrag.room import cost_of, preference, ways_to_fit, ways_to_free_devices

_WIDTH = 10  # the nodes that are tried for one pod, both as they are and with room made on them
_NODES_CONSIDERED = 100  # for making room for one pod
_MAX_REFUSALS = 12
_STARTING, _A_STEP, _ORDERING_A_MOVE, _CHECKING_DEVICES = 20, 12, 10, 200


class Search:
    """One attempt to extend a layout. `slack` is always how many more pods may be moved."""

    def __init__(self, layout: Layout, effort: int) -> None:
        self._layout, self._problem, self._effort = layout, layout.problem, layout.problem.effort
        self._stop_at = self._effort.spent + effort
        self._refused: set[Assignment] = set()
        self._freed: Collection[int] = ()
        self._room: dict[int, Vector] = {}  # of the nodes that this search has changed, once every move is done
        self._leaving: list[Bundle] = []
        self._assigned: list[Assignment] = []
        self._change = Change()
        self.needs_slack = IMPOSSIBLE  # After a failure, this is the least further slack that could help.

    @property
    def gave_up(self) -> bool:
        return self._effort.has_reached(self._stop_at)

    def place(self, items: Sequence[Item], slack: int) -> Layout | None:
        """Make room for Pending pods, on any nodes."""
        return self._run(items, (), None, slack)

    def place_on(self, item: Item, node: int, way: Way, slack: int) -> Layout | None:
        """Make room for a Pending pod by moving these pods, which the slack does not have to cover."""
        return self._run((), way, (item, node), slack)

    def free(self, nodes: Collection[int], way: Way, slack: int) -> Layout | None:
        """Move these pods, and put no pod on these nodes."""
        self._freed = nodes
        return self._run((), way, None, slack)

    def ways(self, item: Item, node: int) -> list[Way]:
        """Return the ways to make room for the pod on the node. An empty way means that it fits as things are."""
        if not self._admits(item, node):
            return []
        room = self._room_for(item, node)
        if fits(item.need, room) and self._has_devices(item, node, ()):
            return [()]
        bundles = self._movable(node)
        known, key = self._problem.known_ways, (item.need, room, *bundles)
        if (ways := known.get(key)) is None:
            ways = known[key] = ways_to_fit(item.need, room, bundles, self._effort)
        if item.uses_devices:
            return ways_to_free_devices(ways, bundles, lambda way: self._has_devices(item, node, way))
        return ways

    def _run(self, items: Sequence[Item], way: Way, first: Assignment | None, slack: int) -> Layout | None:
        """Search by the numbers, and search again without any assignment that the simulator then refuses."""
        while len(self._refused) < _MAX_REFUSALS and first not in self._refused:
            self._effort.spent += _STARTING
            self._room, self._leaving, self._assigned = {}, [], []
            agenda = _largest_first([*items, *self._take_out(way)])
            if first:
                self._assign(*first)
            if not self._solve(agenda, slack):
                break
            if isinstance(outcome := self._layout.after(self._change), Layout):
                return outcome
            self._refused.add(outcome)
        return None

    def _solve(self, agenda: list[Item], slack: int) -> bool:
        self._effort.spent += _A_STEP
        if not agenda:
            return self._finish(slack)
        item, rest = agenda[0], agenda[1:]
        for node, way in self._options(item, rest, slack):
            if self.gave_up:
                break
            saved = dict(self._room), len(self._leaving), len(self._assigned)
            displaced = self._take_out(way)
            self._assign(item, node)
            if self._solve(_largest_first([*rest, *displaced]) if way else rest, slack - cost_of(way)):
                return True
            self._restore(*saved)
        return False

    def _finish(self, slack: int) -> bool:
        """Order the moves. If some wait for one another, move one more pod out of their way."""
        moves = [move for move in self._assigned if move[0].source != NOWHERE]
        self._effort.spent += _ORDERING_A_MOVE * len(moves)
        ordered, stuck = order_moves(moves, self._layout.room_for_moves(node for _, node in moves))
        if not stuck:
            self._change = Change(ordered, [one for one in self._assigned if one[0].source == NOWHERE], self._freed)
            return True
        for bundle in (one for node in sorted({node for _, node in stuck} - {NOWHERE}) for one in self._movable(node)):
            if self._affords(bundle.cost, slack) and not self.gave_up:
                saved = dict(self._room), len(self._leaving), len(self._assigned)
                if self._solve(self._take_out((bundle,)), slack - bundle.cost):
                    return True
                self._restore(*saved)
        return False

    def _options(self, item: Item, rest: list[Item], slack: int) -> Iterator[tuple[int, Way]]:
        if item.is_evicted:
            yield NOWHERE, ()
            return
        for node in islice(self._destinations(item), _WIDTH):
            yield node, ()
            if not slack and any(self._is_homeless(other) for other in rest):
                break
        if self._affords(1, slack):
            yield from sorted(self._ways_anywhere(item, slack), key=lambda option: preference(option[1]))

    def _is_homeless(self, item: Item) -> bool:
        return not item.is_evicted and next(self._destinations(item), None) is None

    def _destinations(self, item: Item) -> Iterator[int]:
        """Yield the nodes on which the pod fits as things are, the tightest first."""
        layout, changed = self._layout, self._room
        near = sorted(layout.tightness(node, room) for node, room in changed.items() if fits(item.need, room))
        self._effort.spent += 4 + len(changed)
        far = (rank for rank in self._with_room_before(item) if rank[-1] not in self._room)
        for *_, node in merge(near, far) if near else far:
            has_room = node not in self._problem.ending or fits(item.need, self._room_for(item, node))
            if has_room and self._admits(item, node) and self._has_devices(item, node, ()):
                yield node

    def _with_room_before(self, item: Item) -> Iterator[Rank]:
        layout, need, found = self._layout, item.need, False
        if item.shape in layout.homeless:
            return
        ranks = layout.by_tightness
        for tier in TIERS:
            for at in range(bisect_left(ranks, (tier, need[0])), bisect_left(ranks, (tier + 1,))):
                self._effort.spent += 1
                if fits(need, layout.room[node := ranks[at][-1]]) and self._problem.suits(item, node):
                    found = True
                    yield ranks[at]
        if not found:
            layout.homeless.add(item.shape)

    def _ways_anywhere(self, item: Item, slack: int) -> Iterator[tuple[int, Way]]:
        ranked = (rank for rank in self._layout.by_effort(item.need[0]) if rank[-1] not in self._room)
        ranks = chain([(0, node) for node in self._room], ranked)
        nodes = 0
        for least, *_, node in islice((rank for rank in ranks if self._admits(item, rank[-1])), _NODES_CONSIDERED):
            if nodes == _WIDTH or least == IMPOSSIBLE or not self._affords(least, slack):
                return
            self._effort.spent += 8
            ways = [way for way in self.ways(item, node) if way and self._affords(cost_of(way), slack)]
            nodes += bool(ways)
            yield from ((node, way) for way in ways)

    def _affords(self, cost: int, slack: int) -> bool:
        if cost > slack:
            self.needs_slack = min(self.needs_slack, cost - slack)
        return cost <= slack

    def _admits(self, item: Item, node: int) -> bool:
        layout = self._layout
        self._effort.spent += 1
        if item.source != NOWHERE and (node == item.source or node in layout.closed or node in self._freed):
            return False
        if (item, node) in self._refused or not self._problem.suits(item, node):
            return False
        return not item.related or layout.obeys_rules(item, node)

    def _room_for(self, item: Item, node: int) -> Vector:
        room, ending = self._room.get(node) or self._layout.room[node], self._problem.ending.get(node)
        return minus(room, ending) if ending and item.source != NOWHERE else room

    def _has_devices(self, item: Item, node: int, way: Way) -> bool:
        if not item.uses_devices:
            return True
        self._effort.spent += _CHECKING_DEVICES
        simulator, target = self._layout.simulator, self._problem.nodes[node]
        if way or node in self._room:
            simulator = simulator.fork()
            leaving = (other for bundle in (*self._leaving, *way) for other in bundle.items)
            simulator.remove([other.pod for other in leaving if other.source == node], target)
            for other in (other for other, destination in self._assigned if destination == node):
                simulator.place(other.pod, target.name, surge=other.surges)
        return simulator.has_devices(item.pod, target)

    def _movable(self, node: int) -> list[Bundle]:
        return [bundle for bundle in self._layout.bundles(node) if bundle not in self._leaving]

    def _take_out(self, way: Way) -> list[Item]:
        for bundle in way:
            source = bundle.items[0].source
            self._room[source] = plus(self._room.get(source) or self._layout.room[source], bundle.need)
        self._leaving += way
        return [item for bundle in way for item in bundle.items]

    def _assign(self, item: Item, node: int) -> None:
        self._assigned.append((item, node))
        if node != NOWHERE:
            self._room[node] = minus(self._room.get(node) or self._layout.room[node], item.need)

    def _restore(self, room: dict[int, Vector], leaving: int, assigned: int) -> None:
        self._room = room
        del self._leaving[leaving:], self._assigned[assigned:]


def _largest_first(items: Iterable[Item]) -> list[Item]:
    """Put the Pending pods first, so that no pod is moved into the room that one of them needs."""
    return sorted(items, key=lambda item: (item.source == NOWHERE, item.need), reverse=True)
