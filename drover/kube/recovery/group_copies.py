"""Keeps a copy of each NodeGroup's pool records, from which `apply` restores a NodeGroup that was deleted.

The cloud cannot supply them: it knows neither a hibernated group's earlier size nor the manifest behind each pool.
"""

from pydantic import ValidationError

from drover.kube.client import Json, KubeClient, config_maps_path, version_of
from drover.model.common import marks
from drover.model.groups.status import Group, GroupStatus
from drover.plan.recovery.restore_group import status_to_copy

_KEY = "group"


class GroupCopies:
    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._collection = config_maps_path(namespace)

    async def all(self) -> dict[str, GroupStatus]:
        items = await self._client.items(self._collection, labelSelector=marks.COPY_OF)
        return {item["metadata"]["labels"][marks.COPY_OF]: status for item in items if (status := _decode(item))}

    async def save(self, group: Group) -> None:
        """Store the group's status. If two workers write at once, the later version of the group wins."""
        if not group.status.applied:  # The group was recreated with kubectl and has not been applied yet.
            return
        if (status := status_to_copy(group.status)) is None:
            await self.remove(group.name)
            return
        data = {_KEY: status.model_dump_json(exclude_defaults=True), "version": str(group.version), "uid": group.uid}
        body = {"metadata": {"name": _name(group.name), "labels": {marks.COPY_OF: group.name}}, "data": data}
        while True:
            found = await self._client.find(f"{self._collection}/{_name(group.name)}")
            if found and _is_newer_than(found.get("data") or {}, group):
                return
            if await self._client.compare_and_set(self._collection, body, version_of(found)):
                return

    async def remove(self, group: str) -> None:
        if found := await self._client.find(path := f"{self._collection}/{_name(group)}"):
            await self._client.delete(path, uid=found["metadata"]["uid"])


def _name(group: str) -> str:
    return f"drover-group.{group}"


def _is_newer_than(data: dict[str, str], group: Group) -> bool:
    version = data.get("version", "")
    return data.get("uid") == group.uid and version.isdecimal() and int(version) > group.version


def _decode(item: Json) -> GroupStatus | None:
    try:
        status = GroupStatus.model_validate_json((item.get("data") or {}).get(_KEY, ""))
    except ValidationError:
        return None
    return status if status.applied else None
