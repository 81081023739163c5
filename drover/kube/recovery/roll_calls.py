"""Asks whether another Temporal namespace has running workers, and records who has taken its marks over.

Each namespace that was ever asked has one Lease. They are in Kubernetes' `default` namespace, where two installations
of Drover both find them, and which nobody can delete. A Drover that is alone on its cluster has none.
"""

from datetime import UTC, datetime

from pydantic import ValidationError

from drover.kube.client import ApiError, Json, KubeClient
from drover.model.common import marks
from drover.model.common.text import fingerprint
from drover.model.recovery.payloads import RollCall

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
_KEPT = 50


class RollCalls:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, namespace_id: str) -> RollCall:
        return _decode(await self._client.find(f"{LEASES}/{_name(namespace_id)}"))

    async def ask(self, namespace_id: str) -> None:
        """A call that is still unanswered stands: a worker that started since would have answered it."""
        call = await self.read(namespace_id)
        if call.answered_by or not call.asked_at:
            await self._change(namespace_id, asked_at=datetime.now(UTC), answered_by="")

    async def answer(self, namespace_id: str, place: str) -> None:
        await self._change(namespace_id, answered_by=place)

    async def record_takeover(self, namespace_id: str, to: str) -> None:
        """With an empty `to`, the namespace has its own marks again."""
        await self._change(namespace_id, taken_over_by=to)

    async def remove_oldest(self) -> None:
        leases = await self._client.items(LEASES, labelSelector=marks.ROLL_CALL)
        leases.sort(key=lambda lease: lease["metadata"]["creationTimestamp"])
        for lease in leases[:-_KEPT]:
            await self._client.delete(f"{LEASES}/{lease['metadata']['name']}", uid=lease["metadata"]["uid"])

    async def _change(self, namespace_id: str, **fields: object) -> None:
        name = _name(namespace_id)
        while True:
            found = await self._client.find(f"{LEASES}/{name}")
            text = _decode(found).model_copy(update=fields).model_dump_json(exclude_defaults=True)
            meta: Json = {"name": name, "labels": {marks.ROLL_CALL: ""}, "annotations": {marks.ROLL_CALL: text}}
            try:
                if found:
                    meta["resourceVersion"] = found["metadata"]["resourceVersion"]
                    await self._client.patch(f"{LEASES}/{name}", {"metadata": meta})
                else:
                    await self._client.create(LEASES, {"metadata": meta, "spec": {"holderIdentity": namespace_id}})
                return
            except ApiError as error:
                if error.status != 409:
                    raise


def _name(namespace_id: str) -> str:
    return f"drover-temporal.{fingerprint(namespace_id)}"


def _decode(lease: Json | None) -> RollCall:
    text = lease["metadata"].get("annotations", {}).get(marks.ROLL_CALL, "{}") if lease else "{}"
    try:
        return RollCall.model_validate_json(text)
    except ValidationError:
        return RollCall()
