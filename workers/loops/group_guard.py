"""Brings back the managed and monitoring-only groups when their CustomResourceDefinition was deleted.

Such a group is all that keeps Drover from changing its nodes. Deleting its NodeGroup says that this is no longer
wanted, but deleting the definition takes every group with it, whatever was wanted.
"""

import asyncio
import time

import structlog

from activities.common.dependencies import Dependencies
from drover.kube.crd import is_crd_served
from drover.model.common.enums import GroupKind
from drover.model.groups.status import Group

_LOOK_SECONDS = 0.5
_CRD_GONE_SECONDS = 30  # the API server deletes the objects first, and then stops serving their kind
log = structlog.get_logger()


class GroupGuard:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._last_seen: dict[str, tuple[float, Group]] = {}
        self._owed: dict[str, Group] = {}

    async def run(self) -> None:
        while True:
            await self.reconcile()
            await asyncio.sleep(_LOOK_SECONDS)

    async def reconcile(self) -> None:
        """Asks the API server only in the moments after such a group has gone."""
        deps, now = self._deps, time.monotonic()
        for group in deps.fleet.groups:
            if group.kind is GroupKind.CUSTOMER or group.status.deletion:
                self._last_seen.pop(group.name, None)
            else:
                self._last_seen[group.name] = now, group
        self._last_seen = {name: seen for name, seen in self._last_seen.items() if now - seen[0] < _CRD_GONE_SECONDS}
        gone = {name: group for name, (seen_at, group) in self._last_seen.items() if seen_at != now}
        if not (gone or self._owed):
            return
        if not await is_crd_served(deps.cache.client):
            self._owed |= gone
            return
        for name, group in list(self._owed.items()):
            await deps.groups.create(name, group.spec, group.status)
            del self._owed[name]
            log.warning("group made again, as it had gone with its CustomResourceDefinition", group=name)
