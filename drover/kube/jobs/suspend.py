"""Suspends and resumes a job through its suspend field. The field and Drover's mark change in one write."""

from typing import Any
from urllib.parse import quote

from drover.kube.client import Json, KubeClient, ignore_status
from drover.model.common import marks
from drover.model.jobs.job import ObjectRef, Switch
from drover.model.owners.kinds import value_at_path


def object_path(ref: ObjectRef) -> str:
    scope = f"/apis/{quote(ref.api_version)}/namespaces/{quote(ref.namespace, safe='')}/{ref.plural}"
    return f"{scope}/{quote(ref.name, safe='')}"


def is_suspended(switch: Switch, item: Json) -> bool:
    return value_at_path(item, switch.field) is switch.stops_at


class JobSuspender:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, ref: ObjectRef) -> Json | None:
        """Return the object, or None if it is gone or another object has taken its name."""
        found = await self._client.find(object_path(ref))
        return found if found and found["metadata"]["uid"] == ref.uid else None

    async def suspend(
        self, switch: Switch, version: int, mark: str | None, key: str = marks.SUSPENDED_BY
    ) -> Json | None:
        """Patch only this version. If someone else has suspended the job since, Drover must not resume it later."""
        return await self._patch(switch, version, _body(switch, {key: mark}, switch.stops_at))

    async def resume(self, switch: Switch, version: int, key: str = marks.SUSPENDED_BY) -> Json | None:
        return await self._patch(switch, version, _body(switch, {key: None}, not switch.stops_at))

    async def bump_version(self, switch: Switch, version: int) -> None:
        """Change the object's version, so that a `suspend` that is still in flight fails."""
        if touched := await self._patch(switch, version, {"metadata": {"annotations": {marks.SUSPENDED_BY: ""}}}):
            clean = {"metadata": {"annotations": {marks.SUSPENDED_BY: None}}}
            while touched and not await self._patch(switch, int(touched["metadata"]["resourceVersion"]), clean):
                touched = await self.read(switch)

    async def dry_run_suspend(self, switch: Switch) -> bool:
        """Return whether a suspension would take effect, because a CRD that lacks the field silently drops it."""
        body = _body(switch, {}, switch.stops_at)
        body["metadata"]["uid"] = switch.uid
        path, merge_patch = object_path(switch), "application/merge-patch+json"
        return is_suspended(switch, await self._client.request("PATCH", path, body, {"dryRun": "All"}, merge_patch))

    async def _patch(self, switch: Switch, version: int, body: Json) -> Json | None:
        """Return None if the object has changed or is gone."""
        meta = {**body["metadata"], "uid": switch.uid, "resourceVersion": str(version)}
        with ignore_status(404, 409):
            return await self._client.patch(object_path(switch), {**body, "metadata": meta})
        return None


def _body(switch: Switch, annotations: Json, value: bool) -> Json:
    nested: Any = value
    for name in reversed(switch.field):
        nested = {name: nested}
    return {**nested, "metadata": {"annotations": annotations}}
