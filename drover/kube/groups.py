"""Reads and changes NodeGroup objects. Every write is a compare-and-set."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress

from drover.kube.cache import ClusterCache
from drover.kube.client import Json, PatchType, ignore_status
from drover.kube.events import publish_events
from drover.kube.kinds import GROUPS
from drover.kube.recovery.group_copies import GroupCopies
from drover.kube.snapshot import unknown_group_error
from drover.model.common.errors import Code, DroverError
from drover.model.groups.spec import GroupSpec
from drover.model.groups.status import API_VERSION, KIND, Group, GroupRef, GroupStatus
from drover.plan.recovery.restore_group import status_to_copy

GroupStatusEdit = Callable[[Group, GroupStatus], None]


def to_kube_object(name: str, spec: GroupSpec, status: GroupStatus) -> Json:
    return {
        "apiVersion": API_VERSION,
        "kind": KIND,
        "metadata": {"name": name},
        "spec": {"kind": spec.kind, **spec.non_default_fields()},
        "status": status.model_dump(mode="json", exclude_defaults=True),
    }


def require_group(group: Group | None, ref: GroupRef) -> Group:
    if group is None or ref.uid not in ("", group.uid):
        cause = f"Someone deleted the NodeGroup {ref.name}. Its machines were left as they are."
        raise DroverError(Code.GROUP_GONE, cause, "Run `drover apply` with its manifest to manage them again.")
    if group.unreadable:
        way_out = f"Correct it with `kubectl edit nodegroup {group.name}`."
        raise DroverError(Code.RECORD_UNREADABLE, f"NodeGroup {group.name} cannot be read. {group.unreadable}", way_out)
    return group


class GroupStore:
    def __init__(self, cache: ClusterCache, own_namespace: str = "") -> None:
        """With `own_namespace`, also keep a copy of each group's pool records in that namespace."""
        self.copies = GroupCopies(cache.client, own_namespace)
        self._keeps_copies = bool(own_namespace)
        self._cache = cache
        self._client = cache.client

    async def refresh(self) -> None:
        """Re-read every group, so that a decision by group kind counts a group that was applied a moment ago."""
        known = list(self._cache.fleet.groups)
        present = {self._cache.update_from(GROUPS, item).uid for item in await self._client.items(GROUPS.path())}
        for group in known:
            if group.uid not in present:
                self._cache.forget(GROUPS, group)

    async def find(self, name: str) -> Group | None:
        return await self._cache.read(GROUPS, "", name)

    async def read_by_name(self, name: str) -> Group:
        if group := await self.find(name):
            return require_group(group, group.ref)
        raise unknown_group_error(name, [group.name for group in self._cache.fleet.groups])

    async def read(self, ref: GroupRef) -> Group:
        return require_group(await self.find(ref.name), ref)

    async def create(self, name: str, spec: GroupSpec, status: GroupStatus) -> Group | None:
        """Create the NodeGroup. Return None if the name is taken."""
        with ignore_status(409):
            created = await self._client.create(GROUPS.path(), to_kube_object(name, spec, status))
            group = self._cache.update_from(GROUPS, created)
            await asyncio.gather(publish_events(self._client, group, status.history), self._copy(GroupStatus(), group))
            return group
        return None

    async def edit(self, ref: GroupRef, change: GroupStatusEdit, spec: GroupSpec | None = None) -> Group:
        """Apply `change` to a copy of the status and store it, retrying on conflict. Replace the spec if given one."""
        while True:
            group = await self.read(ref)
            status = group.status.model_copy(deep=True)
            change(group, status)
            if status == group.status and spec in (None, group.spec):
                return group
            whole = to_kube_object(group.name, spec or group.spec, status)
            patch: list[Json] = [{"op": "replace", "path": "/metadata/resourceVersion", "value": str(group.version)}]
            parts = ("status", "spec") if spec else ("status",)
            patch += [{"op": "add", "path": f"/{part}", "value": whole[part]} for part in parts]
            with ignore_status(404, 409):
                edited = await self._cache.patch(GROUPS, group, patch, PatchType.JSON)
                break
            await asyncio.sleep(random.uniform(0, 0.05))
        new_entries = [entry for entry in status.history if not group.status.has_entry(entry.key)]
        await publish_events(self._client, edited, new_entries)
        await self._copy(group.status, edited)
        return edited

    async def _copy(self, before: GroupStatus, group: Group) -> None:
        if self._keeps_copies and status_to_copy(before) != status_to_copy(group.status):
            with suppress(DroverError):  # The periodic clean-up saves the copy later.
                await self.copies.save(group)

    async def delete(self, group: Group) -> None:
        if self._keeps_copies and status_to_copy(group.status):
            await self.copies.remove(group.name)
        await self._client.delete(GROUPS.path_of(group), uid=group.uid)
        self._cache.forget(GROUPS, group)
