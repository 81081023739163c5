"""Stores each group's node budget in one ConfigMap, which is changed by compare-and-set."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress

from pydantic import ValidationError

from drover.kube.client import Json, KubeClient, config_maps_path, ignore_status, version_of
from drover.model.budgets.slots import NodeBudgetState
from drover.model.cluster.fleet import Fleet
from drover.model.common import marks
from drover.model.common.errors import Code, DroverError
from drover.model.nodes.record import Breaker
from drover.plan.recovery.removed_marks import groups_with_budget_marks, rebuild_budget_state

SlotsChange = Callable[[NodeBudgetState], None]
_KEY = "slots"


class NodeBudgetStore:
    def __init__(self, client: KubeClient, namespace: str, fleet: Fleet | None = None) -> None:
        """With a `fleet`, a missing ConfigMap is rebuilt from the Nodes."""
        self.on_breaker_open: Callable[[str, Breaker], Awaitable[None]] | None = None
        self._client = client
        self._fleet = fleet
        self._collection = config_maps_path(namespace)
        self._write_locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._waiting: defaultdict[str, list[tuple[SlotsChange, asyncio.Future[NodeBudgetState]]]] = defaultdict(list)

    async def all(self) -> dict[str, NodeBudgetState]:
        """Return the readable states by group. The nodes in no group are under ""."""
        items = await self._client.items(self._collection, labelSelector=marks.BUDGET_OF)
        found = {item["metadata"]["labels"][marks.BUDGET_OF]: _decode(item) for item in items if _has_slots(item)}
        if self._fleet:
            missing = groups_with_budget_marks(self._fleet) - found.keys()
            found |= {group: rebuild_budget_state(self._fleet, group) for group in sorted(missing)}
        return {group: slots for group, slots in found.items() if slots}

    async def edit(self, group: str, change: SlotsChange) -> NodeBudgetState:
        """Apply a change, batched with others that are waiting. A cancel waits, so that no write follows a rollback."""
        result: asyncio.Future[NodeBudgetState] = asyncio.get_running_loop().create_future()
        self._waiting[group].append((change, result))
        writing = asyncio.ensure_future(self._write_waiting(group))
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await writing
            result.exception()
            raise
        return result.result()

    async def remove(self, group: str) -> None:
        """Delete the state unless it is in use, so that a later group of that name does not inherit the breaker."""
        path = f"{self._collection}/{marks.BUDGET}.{group}"
        if (found := await self._client.find(path)) and not (_decode(found) or NodeBudgetState()).tickets:
            await self._client.delete(path, uid=found["metadata"]["uid"])

    async def _write_waiting(self, group: str) -> None:
        async with self._write_locks[group]:
            batch = self._waiting.pop(group, [])
            try:
                slots = await self._write(group, [change for change, _ in batch]) if batch else NodeBudgetState()
            except Exception as error:
                for _, result in batch:
                    result.set_exception(error)
            else:
                for _, result in batch:
                    result.set_result(slots)

    async def _write(self, group: str, changes: list[SlotsChange]) -> NodeBudgetState:
        name = f"{marks.BUDGET}.{group}" if group else marks.BUDGET
        while True:
            found = await self._client.find(f"{self._collection}/{name}")
            if (slots := _decode(found) if found else NodeBudgetState()) is None:
                way_out = "Delete it. Drover then rebuilds the node budget and the circuit breaker from the Nodes."
                raise DroverError(Code.RECORD_UNREADABLE, f"ConfigMap {name} is not as Drover wrote it.", way_out)
            before = _encode(slots)
            if self._fleet and not (found and _has_slots(found)):
                slots = rebuild_budget_state(self._fleet, group)
            was_open = slots.breaker is not None
            for change in changes:
                change(slots)
            if (data := _encode(slots)) == before and (found or not was_open):
                return slots
            body = {"metadata": {"name": name, "labels": {marks.BUDGET_OF: group}}, "data": data}
            with ignore_status(404):  # The namespace is missing, so try again until it is back.
                if await self._client.compare_and_set(self._collection, body, version_of(found)):
                    break
            await asyncio.sleep(random.uniform(0, 0.05))
        if slots.breaker and not was_open and self.on_breaker_open:
            with suppress(DroverError):  # the periodic clean-up tries again
                await self.on_breaker_open(group, slots.breaker)
        return slots


def _has_slots(item: Json) -> bool:
    return _KEY in (item.get("data") or {})


def _encode(slots: NodeBudgetState) -> dict[str, str]:
    return {_KEY: slots.model_dump_json(exclude_defaults=True)}


def _decode(item: Json) -> NodeBudgetState | None:
    try:
        return NodeBudgetState.model_validate_json((item.get("data") or {}).get(_KEY, "{}"))
    except ValidationError:
        return None
