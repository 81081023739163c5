"""Keeps each job's move in a ConfigMap. Its name makes it a lock, and each change is a compare-and-set."""

from drover.kube.cache import ClusterCache
from drover.kube.client import ApiError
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
        """False if another has written first."""
        data = {MOVE_DATA_KEY: move.model_dump_json(exclude_defaults=True)}
        try:
            if seen:
                same = {"uid": seen.uid, "resourceVersion": str(seen.version)}
                answer = await self._client.patch(JOB_RECORDS.path_of(seen), {"metadata": same, "data": data})
            else:
                body = {"metadata": {"name": move.name, "labels": {marks.JOB_MOVE: move.mark.key}}, "data": data}
                answer = await self._client.create(JOB_RECORDS.path(self._namespace), body)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self.read(move.name)
            return False
        self._cache.update_from(JOB_RECORDS, answer)
        return True

    async def remove(self, record: JobRecord) -> None:
        """Only that version of it."""
        same = {"preconditions": {"uid": record.uid, "resourceVersion": str(record.version)}}
        try:
            await self._client.request("DELETE", JOB_RECORDS.path_of(record), same)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            await self.read(record.name)
        else:
            self._cache.forget(JOB_RECORDS, record)
