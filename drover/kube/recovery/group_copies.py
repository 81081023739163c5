"""Keeps a copy of what each NodeGroup knows of its pools, from which `apply` takes them back if it is deleted.

A cloud cannot tell the size that a hibernated group wakes to, nor the manifest that each pool was made for.
"""

from pydantic import ValidationError

from drover.kube.client import ApiError, Json, KubeClient
from drover.model.common import marks
from drover.model.groups.status import Group, GroupStatus
from drover.plan.recovery.restore_group import status_to_copy

_KEY = "group"


class GroupCopies:
    def __init__(self, client: KubeClient, namespace: str) -> None:
        self._client = client
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"

    async def all(self) -> dict[str, GroupStatus]:
        items = await self._client.items(self._collection, labelSelector=marks.COPY_OF)
        return {item["metadata"]["labels"][marks.COPY_OF]: status for item in items if (status := _decode(item))}

    async def save(self, group: Group) -> None:
        """Of two workers that write at once, the one that saw the later version of the group wins."""
        if not group.status.applied:  # made again with kubectl, and not yet applied
            return
        if (status := status_to_copy(group.status)) is None:
            await self.remove(group.name)
            return
        data = {_KEY: status.model_dump_json(exclude_defaults=True), "version": str(group.version), "uid": group.uid}
        meta = {"name": _name(group.name), "labels": {marks.COPY_OF: group.name}}
        while True:
            found = await self._client.find(f"{self._collection}/{_name(group.name)}")
            if found and _is_later(found.get("data") or {}, group):
                return
            try:
                if found:
                    same = {**meta, "resourceVersion": found["metadata"]["resourceVersion"]}
                    await self._client.patch(
                        f"{self._collection}/{_name(group.name)}", {"metadata": same, "data": data}
                    )
                else:
                    await self._client.create(self._collection, {"metadata": meta, "data": data})
                return
            except ApiError as error:
                if error.status != 409:
                    raise

    async def remove(self, group: str) -> None:
        if found := await self._client.find(path := f"{self._collection}/{_name(group)}"):
            await self._client.delete(path, uid=found["metadata"]["uid"])


def _name(group: str) -> str:
    return f"drover-group.{group}"


def _is_later(data: dict[str, str], group: Group) -> bool:
    version = data.get("version", "")
    return data.get("uid") == group.uid and version.isdecimal() and int(version) > group.version


def _decode(item: Json) -> GroupStatus | None:
    try:
        status = GroupStatus.model_validate_json((item.get("data") or {}).get(_KEY, ""))
    except ValidationError:
        return None
    return status if status.applied else None
