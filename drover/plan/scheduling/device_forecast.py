"""Tracks the nodes' claimed devices and shared GPUs as the simulator places pods."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import copy
from dataclasses import replace

from drover.model.cluster.fleet import Fleet
from drover.model.cluster.objects import Node, Pod, Resources
from drover.plan.scheduling import device_capacity
from drover.plan.scheduling.device_allocation import DeviceInventory, UnallocatableError


class DeviceForecast:
    def __init__(self, fleet: Fleet, gone: Collection[str]) -> None:
        """Start a forecast in which the devices of the pods whose UIDs are in `gone` count as free."""
        self._fleet = fleet
        self._gone = gone
        self._inventories: dict[str, DeviceInventory] = {}
        self._claimed_on: dict[str, str] = {}  # The destination node of each named claim, by the claim's key.
        self._attached: frozenset[str] = frozenset()  # The allocated devices that several nodes can reach.

    def fork(self) -> "DeviceForecast":
        forked = copy(self)
        forked._inventories, forked._claimed_on = dict(self._inventories), dict(self._claimed_on)
        return forked

    def release(self, uids: Collection[str], node: Node, arrived: Iterable[Pod]) -> None:
        """Free the devices of pods that have left the node. `arrived` are the pods that were placed on it before."""
        self._gone = {*self._gone, *uids}
        self._inventories.pop(node.name, None)
        for pod in arrived:
            self.allocate(pod, node, node.allocatable)

    def why_no_fit(self, pod: Pod, node: Node, free: Resources) -> str:
        fleet = self._fleet
        if not device_capacity.needs_devices(fleet, pod):
            return ""
        if stuck := device_capacity.why_claims_are_stuck(fleet, pod):
            return stuck
        for key in device_capacity.movable_claims(fleet, pod):
            if self._claimed_on.get(key, node.name) != node.name:
                return f"ResourceClaim {key} goes to {self._claimed_on[key]}"
        return device_capacity.why_no_devices(fleet, pod, node, free, self._inventory(node))

    def allocate(self, pod: Pod, node: Node, free: Resources) -> Resources:
        """Return what the pod takes of the node's resources. It takes no devices if they do not fit."""
        if device_capacity.needs_devices(self._fleet, pod):
            with suppress(UnallocatableError):
                before = self._inventory(node)
                placement = device_capacity.place_devices(self._fleet, pod, node, free, before)
                self._attached |= placement.inventory.taken - before.taken - {device.id for device in node.devices}
                self._inventories[node.name] = placement.inventory
                self.record_reserved_claims(pod, node)
                return placement.requests
        return pod.needs.requests

    def record_reserved_claims(self, pod: Pod, node: Node) -> None:
        """Bind the pod's named claims to the node, so that the other pods that name them must go there too."""
        if keys := device_capacity.movable_claims(self._fleet, pod):
            self._claimed_on |= dict.fromkeys(keys, node.name)
            inventory = self._inventory(node)
            self._inventories[node.name] = replace(inventory, claims=inventory.claims.union(keys))

    def free_gpus(self, node: Node) -> int:
        return self._inventory(node).free_gpus if node.devices else 0

    def could_compete(self, other: Pod, pod: Pod, node: Node, free: Resources) -> bool:
        """Return whether `other` could get its devices on the node once those reserved there for `pod` are free."""
        if not device_capacity.needs_devices(self._fleet, other):
            return True
        inventory = self._inventory(node)
        inventory = replace(inventory, taken=frozenset(), consumed={}) if pod.needs.device_claims else inventory
        return not device_capacity.why_no_devices(self._fleet, other, node, free, inventory)

    def _inventory(self, node: Node) -> DeviceInventory:
        if node.name not in self._inventories:
            self._inventories[node.name] = device_capacity.device_inventory(self._fleet, node, self._gone)
        inventory = self._inventories[node.name]
        return replace(inventory, taken=inventory.taken | self._attached) if self._attached else inventory
