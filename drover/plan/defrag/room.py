"""Lists the ways to make room for a pod on one node."""

from collections.abc import Callable, Sequence
from operator import gt

from drover.plan.defrag.effort import Effort
from drover.plan.defrag.problem import Bundle, Vector, Way, fits, plus

_MAX_WAYS, _MAX_STEPS, _MAX_DEVICE_WAYS = 24, 200, 4


def cost_of(way: Way) -> int:
    return sum(bundle.cost for bundle in way)


def preference(way: Way) -> tuple[int, int]:
    """Prefer few pods, and then small ones, which fit in the most places whichever the scheduler chooses."""
    return cost_of(way), sum(bundle.need[0] for bundle in way)


def ways_to_fit(need: Vector, room: Vector, bundles: Sequence[Bundle], effort: Effort) -> list[Way]:
    """Return sets of pods whose leaving makes room, best first. No pod of a set could stay."""
    found: list[Way] = []
    steps = 0

    def extend(chosen: Way, free: Vector, others: list[Bundle]) -> None:
        nonlocal steps
        steps += 1
        short = list(map(gt, need, free))
        if True not in short:
            if not any(fits(plus(need, bundle.need), free) for bundle in chosen):
                found.append(chosen)
            return
        resource = short.index(True)
        useful = sorted((one for one in others if one.need[resource]), key=lambda one: -one.need[resource])
        rest = [one for one in others if not one.need[resource]]
        within_reach, tried = free[resource] + sum(one.need[resource] for one in useful), set()
        for number, bundle in enumerate(useful):
            if within_reach < need[resource] or len(found) >= _MAX_WAYS or steps > _MAX_STEPS + len(bundles):
                return
            within_reach -= bundle.need[resource]
            if (shape := bundle.together or bundle.items[0].shape) not in tried:
                tried.add(shape)
                extend((*chosen, bundle), plus(free, bundle.need), useful[number + 1 :] + rest)

    extend((), room, list(bundles))
    effort.spent += steps * (6 + len(bundles) // 2)
    return sorted(found, key=preference)


def ways_to_free_devices(ways: Sequence[Way], bundles: Sequence[Bundle], is_enough: Callable[[Way], bool]) -> list[Way]:
    """Add the pods that must also leave for a pod to get its devices, which a count cannot tell."""
    if enough := [way for way in ways if is_enough(way)]:
        return enough
    holders = [one for one in bundles if ways and one not in ways[0] and any(item.uses_devices for item in one.items)]
    if not holders or not is_enough((*ways[0], *holders)):
        return []
    found: dict[frozenset[Bundle], Way] = {}
    for start in range(0, len(holders), -(-len(holders) // _MAX_DEVICE_WAYS)):
        leaving = holders[start:] + holders[:start]
        for bundle in list(leaving):
            if is_enough((*ways[0], *(fewer := [other for other in leaving if other is not bundle]))):
                leaving = fewer
        found[frozenset(leaving)] = (*ways[0], *leaving)
    return sorted(found.values(), key=preference)
