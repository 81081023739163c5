"""Makes a halt survive the deletion of Drover's namespace.

Deleting the ConfigMap alone lifts a halt, as `drover unhalt` does. Deleting the namespace must not, so workers keep a
copy in a Lease outside it. The copy names the namespace's UID, which tells the two apart.
"""

import asyncio

from drover.kube.budgets.halt import Halt, HaltStore
from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError, Json
from drover.kube.installation import not_installed_error
from drover.kube.kinds import NAMESPACES
from drover.kube.recovery.roll_calls import LEASES
from drover.model.common import marks

_BY, _REASON = "gpu-drover.io/halted-by", "gpu-drover.io/halted-for"


class DurableHaltStore(HaltStore):
    def __init__(self, cache: ClusterCache, namespace: str) -> None:
        super().__init__(cache.client, namespace)
        self._cache = cache
        self._namespace = namespace
        self._name = f"{marks.HALT}.{namespace}"
        self._restored_in = ""  # the UID of the namespace in which the copy has been honoured
        self._restoring = asyncio.Lock()

    async def read(self) -> Halt | None:
        """Raise if the namespace is missing, because no halt, slot or placeholder can be stored without it."""
        if halt := await super().read():
            return halt
        uid = await self._namespace_uid()
        if uid == self._restored_in:
            return None
        async with self._restoring:
            if uid != self._restored_in:
                await self._restore(uid)
                self._restored_in = uid
        return await super().read()

    async def sync_copy(self) -> None:
        halt, copy = await self.read(), await self._read_copy()
        if not (halt or copy):
            return
        uid = await self._namespace_uid(from_server=True)
        if copy and (copy["spec"].get("holderIdentity") == uid) is (halt is None):
            await self._client.delete(f"{LEASES}/{self._name}", uid=copy["metadata"]["uid"])
        if halt:
            meta = {"name": self._name, "annotations": {_BY: halt.by, _REASON: halt.reason}}
            await self._client.create_if_missing(LEASES, {"metadata": meta, "spec": {"holderIdentity": uid}})

    async def _restore(self, uid: str) -> None:
        copy = await self._read_copy()
        if copy and copy["spec"].get("holderIdentity") != uid:
            annotations = copy["metadata"].get("annotations", {})
            await self.set(annotations.get(_BY, ""), annotations.get(_REASON, ""))
            await self._client.patch(f"{LEASES}/{self._name}", {"spec": {"holderIdentity": uid}})

    async def _read_copy(self) -> Json | None:
        """Treat a denied read as no copy: this worker never wrote one, and `drover doctor` names the permission."""
        try:
            return await self._client.find(f"{LEASES}/{self._name}")
        except ApiError as error:
            if not error.is_rbac_denial:
                raise
            return None

    async def _namespace_uid(self, *, from_server: bool = False) -> str:
        found = None if from_server else self._cache.fleet.namespaces.get(self._namespace)
        if not found or found.terminating:
            found = await self._cache.read(NAMESPACES, "", self._namespace)
        if not found or found.terminating:
            raise not_installed_error([f"namespace {self._namespace}"])
        return found.uid
