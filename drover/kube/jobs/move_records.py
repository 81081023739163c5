"""Stores each job's move in a ConfigMap, whose fixed name makes it a lock. Every change is a compare-and-set."""

from drover.kube.cache import ClusterCache
from drover.kube.client import ignore_status
from drover.kube.decode.jobs import MOVE_DATA_KEY
from drover.kube.kinds import JOB_RECORDS
from drover.model.common import marks
from drover.model.jobs.moves import JobMove, JobRecord


class JobRecordStore:
    def __init__(self, cache: ClusterCache, namespace: str) -> None:
        self._cache = cache
        self._client = cache.client
        self._namespace = namespace

    async def read(self, name: str) -> JobRecord | None:
        known = self._cache.fleet.job_records.get(f"{self._namespace}/{name}")
        found = await self._cache.read(JOB_RECORDS, self._namespace, name)
        if known and not found:
            self._cache.forget(JOB_RECORDS, known)
        return found

    async def refresh(self) -> None:
        for item in await self._client.items(JOB_RECORDS.path(self._namespace), labelSelector=marks.JOB_MOVE):
            self._cache.update_from(JOB_RECORDS, item)

    async def write(self, seen: JobRecord | None, move: JobMove) -> bool:
        """Return False if someone else has written since `seen` was read."""
        data = {MOVE_DATA_KEY: move.model_dump_json(exclude_defaults=True)}
        identity = {"uid": seen.uid} if seen else {"labels": {marks.JOB_MOVE: move.mark.key}}
        body = {"metadata": {"name": seen.name if seen else move.name, **identity}, "data": data}
        version = str(seen.version) if seen else None
        with ignore_status(404):  # The namespace is missing.
            if written := await self._client.compare_and_set(JOB_RECORDS.path(self._namespace), body, version):
                self._cache.update_from(JOB_RECORDS, written)
                return True
        await self.read(move.name)
        return False

    async def remove(self, record: JobRecord) -> None:
        """Delete the record, unless it has changed since it was read."""
        same = {"preconditions": {"uid": record.uid, "resourceVersion": str(record.version)}}
        with ignore_status(404, 409):
            await self._client.request("DELETE", JOB_RECORDS.path_of(record), same)
            self._cache.forget(JOB_RECORDS, record)
            return
        await self.read(record.name)
