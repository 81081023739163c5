"""Stops and resumes a job through one field of an object. The field and Drover's mark change in one write."""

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
        """That very object."""
        found = await self._client.find(object_path(ref))
        return found if found and found["metadata"]["uid"] == ref.uid else None

    async def suspend(
        self, switch: Switch, version: int, mark: str | None, key: str = marks.SUSPENDED_BY
    ) -> Json | None:
        """Only that version: someone else may have stopped it since, and it is then theirs to resume."""
        return await self._patch(switch, version, _body(switch, {key: mark}, switch.stops_at))

    async def resume(self, switch: Switch, version: int, key: str = marks.SUSPENDED_BY) -> Json | None:
        return await self._patch(switch, version, _body(switch, {key: None}, not switch.stops_at))

    async def bump_version(self, switch: Switch, version: int) -> None:
        """Gives it another version, so that a `stop` which is still on its way fails."""
        if touched := await self._patch(switch, version, {"metadata": {"annotations": {marks.SUSPENDED_BY: ""}}}):
            clean = {"metadata": {"annotations": {marks.SUSPENDED_BY: None}}}
            while touched and not await self._patch(switch, int(touched["metadata"]["resourceVersion"]), clean):
                touched = await self.read(switch)

    async def dry_run_suspend(self, switch: Switch) -> bool:
        """In a dry run. A CRD that lacks the field drops it without a word. Raises what the server refuses."""
        body = _body(switch, {}, switch.stops_at)
        body["metadata"]["uid"] = switch.uid
        answer = await self._client.request(
            "PATCH", object_path(switch), body, {"dryRun": "All"}, "application/merge-patch+json"
        )
        return is_suspended(switch, answer)

    async def _patch(self, switch: Switch, version: int, body: Json) -> Json | None:
        """None if it has changed or gone."""
        meta = {**body["metadata"], "uid": switch.uid, "resourceVersion": str(version)}
        with ignore_status(404, 409):
            return await self._client.patch(object_path(switch), {**body, "metadata": meta})
        return None


def _body(switch: Switch, annotations: Json, value: bool) -> Json:
    nested: Any = value
    for name in reversed(switch.field):
        nested = {name: nested}
    return {**nested, "metadata": {"annotations": annotations}}
