"""Asks whether another Temporal namespace has running workers, and records who has taken its marks over.

Each namespace that was ever asked has one Lease. They are in Kubernetes' `default` namespace, where two installations
of Drover both find them, and which nobody can delete. A Drover that is alone on its cluster has none.
"""

from datetime import UTC, datetime

from pydantic import ValidationError

from drover.kube.client import Json, KubeClient, version_of
from drover.model.common import marks
from drover.model.common.text import fingerprint
from drover.model.recovery.payloads import RollCall

LEASES = "/apis/coordination.k8s.io/v1/namespaces/default/leases"
_MAX_LEASES = 50


class RollCalls:
    def __init__(self, client: KubeClient) -> None:
        self._client = client

    async def read(self, namespace_id: str) -> RollCall:
        return _decode(await self._client.find(f"{LEASES}/{_name(namespace_id)}"))

    async def ask(self, namespace_id: str) -> None:
        """Start a roll call. An unanswered call is kept, since any worker that started after it would have answered."""
        call = await self.read(namespace_id)
        if call.answered_by or not call.asked_at:
            await self._change(namespace_id, asked_at=datetime.now(UTC), answered_by="")

    async def answer(self, namespace_id: str, place: str) -> None:
        await self._change(namespace_id, answered_by=place)

    async def record_takeover(self, namespace_id: str, to: str) -> None:
        """Record which namespace has taken the marks over. An empty `to` returns them to their own namespace."""
        await self._change(namespace_id, taken_over_by=to)

    async def remove_oldest(self) -> None:
        leases = await self._client.items(LEASES, labelSelector=marks.ROLL_CALL)
        leases.sort(key=lambda lease: lease["metadata"]["creationTimestamp"])
        for lease in leases[:-_MAX_LEASES]:
            await self._client.delete(f"{LEASES}/{lease['metadata']['name']}", uid=lease["metadata"]["uid"])

    async def _change(self, namespace_id: str, **fields: object) -> None:
        name = _name(namespace_id)
        while True:
            found = await self._client.find(f"{LEASES}/{name}")
            text = _decode(found).model_copy(update=fields).model_dump_json(exclude_defaults=True)
            meta = {"name": name, "labels": {marks.ROLL_CALL: ""}, "annotations": {marks.ROLL_CALL: text}}
            lease = {"metadata": meta, "spec": {"holderIdentity": namespace_id}}
            if await self._client.compare_and_set(LEASES, lease, version_of(found)):
                return


def _name(namespace_id: str) -> str:
    return f"drover-temporal.{fingerprint(namespace_id)}"


def _decode(lease: Json | None) -> RollCall:
    text = lease["metadata"].get("annotations", {}).get(marks.ROLL_CALL, "{}") if lease else "{}"
    try:
        return RollCall.model_validate_json(text)
    except ValidationError:
        return RollCall()
