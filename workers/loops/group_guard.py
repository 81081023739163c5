"""Recreates the managed and monitoring-only groups after their CustomResourceDefinition was deleted.

Only such a group keeps Drover from changing its nodes. Deleting the NodeGroup gives that protection up on purpose, but
deleting the CRD removes every group, whether or not anyone meant to.
"""

import asyncio
import time

import structlog

from activities.common.dependencies import Dependencies
from drover.kube.crd import is_crd_served
from drover.model.common.enums import GroupKind
from drover.model.groups.status import Group

_POLL_SECONDS = 0.5
_CRD_GONE_SECONDS = 30  # The API server deletes the objects first, and stops serving their kind within this time.
log = structlog.get_logger()


class GroupGuard:
    def __init__(self, deps: Dependencies) -> None:
        self._deps = deps
        self._last_seen: dict[str, tuple[float, Group]] = {}
        self._to_restore: dict[str, Group] = {}

    async def run(self) -> None:
        while True:
            await self.reconcile()
            await asyncio.sleep(_POLL_SECONDS)

    async def reconcile(self) -> None:
        """Restore the groups that went with the CRD. This calls the API server only just after a group has gone."""
        deps, now = self._deps, time.monotonic()
        for group in deps.fleet.groups:
            if group.kind is GroupKind.CUSTOMER or group.status.deletion:
                self._last_seen.pop(group.name, None)
            else:
                self._last_seen[group.name] = now, group
        self._last_seen = {name: seen for name, seen in self._last_seen.items() if now - seen[0] < _CRD_GONE_SECONDS}
        gone = {name: group for name, (seen_at, group) in self._last_seen.items() if seen_at != now}
        if not (gone or self._to_restore):
            return
        if not await is_crd_served(deps.cache.client):
            self._to_restore |= gone
            return
        for name, group in list(self._to_restore.items()):
            await deps.groups.create(name, group.spec, group.status)
            del self._to_restore[name]
            log.warning("group recreated, because it had been deleted with its CustomResourceDefinition", group=name)
