"""Forecasts which of one node's devices the scheduler would allocate to a pod's claims."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from drover.model.cluster.devices import Device
from drover.model.cluster.dra import ClaimTemplate, DraState, request_options
from drover.model.cluster.objects import Term
from drover.model.cluster.quantities import parse_quantity
from drover.plan.scheduling.device_selectors import SelectorResult, evaluate_selector
from drover.plan.scheduling.predicates import tolerates

_MAX_STEPS = 5_000  # The search is exhaustive, so like the scheduler's it has a limit.


class UnallocatableError(Exception):
    """The devices cannot be allocated. The message must be the same for every node with the same problem."""

    def __init__(self, why: str, *, unknown_selector: bool = False) -> None:
        super().__init__(why)
        self.unknown_selector = unknown_selector


@dataclass(frozen=True)
class DeviceInventory:
    """The devices that a node can reach, and how much of them is in use."""

    devices: Sequence[Device] = ()
    taken: frozenset[str] = frozenset()  # The ids of the allocated devices.
    consumed: Mapping[str, int] = field(default_factory=dict)  # The use of shared counters and shareable capacity.
    claims: frozenset[str] = frozenset()  # The keys of the named claims that the forecast has placed on this node.
    shared_cards: Sequence[float] = ()  # The free fraction of each GPU that KAI's pods share.

    @property
    def free_gpus(self) -> int:
        return sum(device.is_gpu and device.id not in self.taken for device in self.devices)

    def has_free(self, device: Device, share: Mapping[str, int]) -> bool:
        is_free = device.shareable or device.id not in self.taken
        return is_free and all(
            self.consumed.get(name, 0) + amount <= limit for name, amount, limit in self._consumption(device, share)
        )

    def with_allocated(self, device: Device, share: Mapping[str, int]) -> "DeviceInventory":
        consumed = Counter(self.consumed)
        consumed.update({name: amount for name, amount, _ in self._consumption(device, share)})
        return replace(self, taken=self.taken | {device.id}, consumed=consumed)

    def _consumption(self, device: Device, share: Mapping[str, int]) -> Iterator[tuple[str, int, int]]:
        """Yield the name, amount and limit of each counter or capacity that allocating the device would consume."""
        for name, amount in device.counters.items() if device.id not in self.taken else ():
            yield f"{device.driver}/{device.pool} {name}", amount, device.counter_limits.get(name, 0)
        for name, whole in device.capacity.items() if device.shareable else ():
            yield f"{device.id} {name}", share.get(name, device.default_share.get(name, whole)), whole


def allocate_devices(
    dra: DraState, claims: Sequence[ClaimTemplate], inventory: DeviceInventory, models: Collection[str]
) -> DeviceInventory:
    """Allocate devices to the claims and return the remaining inventory, or raise `UnallocatableError`.

    A selector that Drover cannot evaluate is taken to accept only devices of `models`, which the pod holds now.
    """
    return _Search(dra, claims, inventory, models).run()


def _selectors_of(dra: DraState, option: Term) -> list[str]:
    if not (device_class := dra.classes.get(option["deviceClassName"])):
        raise UnallocatableError(f"DeviceClass {option['deviceClassName']} does not exist")
    own = (selector.get("cel", {}).get("expression", "") for selector in option.get("selectors") or ())
    return [*device_class.selectors, *own]


@dataclass(frozen=True)
class _Option:
    """One way to satisfy a request."""

    candidates: list[Device]
    count: int
    shares: dict[str, int]  # The capacity that it requests of each device, by the name that the request uses.
    takes_devices: bool  # Admin access takes none.
    constraints: list[tuple[int, Term]]  # The constraints that apply to this option, each with a unique number.


_Seen = Mapping[int, tuple[object, ...]]  # The attribute values of the devices chosen so far, by constraint number.


class _Search:
    def __init__(
        self, dra: DraState, claims: Sequence[ClaimTemplate], inventory: DeviceInventory, models: Collection[str]
    ) -> None:
        self._dra, self._inventory, self._models = dra, inventory, models
        self._steps = 0
        self._has_unknown_selector = False
        self._requests: list[list[_Option]] = []
        numbered = 0
        for claim in claims:
            constraints = list(enumerate(claim.constraints, numbered))
            numbered += len(constraints)
            for request in claim.requests:
                options = [self._option(request, option, constraints) for option in request_options(request)]
                self._requests.append(options)

    def run(self) -> DeviceInventory:
        if left := self._satisfy(0, self._inventory, {}):
            return left
        if all(any(option.candidates for option in options) for options in self._requests):
            raise UnallocatableError("too few free devices for its claim")
        if self._has_unknown_selector:
            why = "Drover cannot evaluate its device selector, and no device is of a model that the pod has now"
            raise UnallocatableError(why, unknown_selector=True)
        raise UnallocatableError("no device that its claim selects")

    def _option(self, request: Term, option: Term, constraints: list[tuple[int, Term]]) -> _Option:
        selectors = _selectors_of(self._dra, option)
        requested = (option.get("capacity") or {}).get("requests") or {}
        shares = {name: math.ceil(parse_quantity(str(amount))) for name, amount in requested.items()}
        selected = [
            device
            for device in self._inventory.devices
            if all(self._accepts(selector, device) for selector in selectors)
            and all(amount <= device.capacity.get(name, -1) for name, amount in _share_of(device, shares).items())
        ]
        names = {request["name"], f"{request['name']}/{option.get('name')}"}
        return _Option(
            candidates=[device for device in selected if _is_tolerated(device, option)],
            count=max(1, len(selected)) if option.get("allocationMode") == "All" else option.get("count") or 1,
            shares=shares,
            takes_devices=not option.get("adminAccess"),
            constraints=[pair for pair in constraints if not names.isdisjoint(pair[1].get("requests") or names)],
        )

    def _accepts(self, selector: str, device: Device) -> bool:
        result = evaluate_selector(selector, device)
        if result is SelectorResult.FAILS:
            raise UnallocatableError("its device selector reads an attribute that a device lacks")
        self._has_unknown_selector |= result is SelectorResult.UNKNOWN
        return result is SelectorResult.YES or (result is SelectorResult.UNKNOWN and device.model in self._models)

    def _satisfy(self, request: int, inventory: DeviceInventory, seen: _Seen) -> DeviceInventory | None:
        """Satisfy the request at this index and all later ones, or return None."""
        if request == len(self._requests):
            return inventory
        for option in self._requests[request]:
            for left, chosen in self._choices(option, option.candidates, option.count, inventory, seen):
                if result := self._satisfy(request + 1, left, chosen):
                    return result
        return None

    def _choices(
        self, option: _Option, candidates: list[Device], wanted: int, inventory: DeviceInventory, seen: _Seen
    ) -> Iterator[tuple[DeviceInventory, _Seen]]:
        if not wanted:
            yield inventory, seen
            return
        usable = [
            device
            for device in candidates
            if (not option.takes_devices or inventory.has_free(device, _share_of(device, option.shares)))
            and all(_meets(constraint, device, seen.get(number, ())) for number, constraint in option.constraints)
        ]
        for index, device in enumerate(usable[: max(0, len(usable) - wanted + 1)]):
            self._steps += 1
            if self._steps > _MAX_STEPS:
                return
            share = _share_of(device, option.shares)
            left = inventory.with_allocated(device, share) if option.takes_devices else inventory
            values = {number: (*seen.get(number, ()), _value(term, device)) for number, term in option.constraints}
            yield from self._choices(option, usable[index + 1 :], wanted - 1, left, {**seen, **values})


def _share_of(device: Device, shares: Mapping[str, int]) -> dict[str, int]:
    return {name if "/" in name else f"{device.driver}/{name}": amount for name, amount in shares.items()}


def _is_tolerated(device: Device, option: Term) -> bool:
    taints = (taint for taint in device.taints if taint.get("effect") in ("NoSchedule", "NoExecute"))
    return all(tolerates(option.get("tolerations") or (), taint) for taint in taints)


def _value(constraint: Term, device: Device) -> object:
    name = constraint.get("matchAttribute") or constraint.get("distinctAttribute") or ""
    return device.attributes.get(name, device.versions.get(name))


def _meets(constraint: Term, device: Device, earlier: tuple[object, ...]) -> bool:
    if (value := _value(constraint, device)) is None:
        return False
    return value not in earlier if "distinctAttribute" in constraint else all(value == other for other in earlier)
