"""The ledger of graceful drains that have booked the fleet's free capacity.

A drain joins by compare-and-set on the version that it planned against. If two drains plan at once, one of them must
plan again, and then counts the other's pods.
"""

from contextlib import suppress
from dataclasses import dataclass

from pydantic import BaseModel, ValidationError

from drover.kube.client import KubeClient, config_maps_path, ignore_status
from drover.model.cluster.fleet import Fleet
from drover.model.common.marks import CAPACITY_LEDGER
from drover.model.nodes.record import Operation
from drover.plan.recovery.removed_marks import graceful_drains

NO_NODE = "-"  # No node can have this name.


class CapacityBooking(BaseModel, frozen=True):
    operation: Operation
    node: str
    only: tuple[str, ...] | None = None  # the UIDs of the pods that are being moved, if the others stay
    # A defragmentation books `NO_NODE`, which keeps a second one off these groups. An empty list means every group.
    defragments: tuple[str, ...] | None = None


@dataclass(frozen=True)
class LedgerSnapshot:
    version: str | None  # None if the ledger does not exist yet
    bookings: list[CapacityBooking]


class CapacityLedger:
    def __init__(self, client: KubeClient, namespace: str, fleet: Fleet | None = None) -> None:
        """If `fleet` is given, a missing ledger is rebuilt from the Nodes' claims."""
        self._client = client
        self._fleet = fleet
        self._collection = config_maps_path(namespace)
        self._path = f"{self._collection}/{CAPACITY_LEDGER}"

    async def read(self) -> LedgerSnapshot:
        found = await self._client.find(self._path)
        if found is None:
            drains = graceful_drains(self._fleet) if self._fleet else []
            return LedgerSnapshot(None, [CapacityBooking(operation=operation, node=node) for operation, node in drains])
        bookings = []
        for text in found.get("data", {}).values():
            with suppress(ValidationError):  # Drover did not write this entry
                bookings.append(CapacityBooking.model_validate_json(text))
        return LedgerSnapshot(found["metadata"]["resourceVersion"], bookings)

    async def book(self, snapshot: LedgerSnapshot, booking: CapacityBooking) -> bool:
        """Add the booking, or return False if the ledger has changed since `snapshot`."""
        entries = [*snapshot.bookings, booking] if snapshot.version is None else [booking]
        data = {entry.operation.key: entry.model_dump_json(exclude_none=True) for entry in entries}
        body = {"metadata": {"name": CAPACITY_LEDGER}, "data": data}
        return await self._client.compare_and_set(self._collection, body, snapshot.version) is not None

    async def cancel(self, operation: Operation) -> None:
        snapshot = await self.read()
        if snapshot.version and any(booking.operation.key == operation.key for booking in snapshot.bookings):
            with ignore_status(404):
                await self._client.patch(self._path, {"data": {operation.key: None}})
