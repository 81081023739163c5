"""The ConfigMap that says how far the unfinished work of each ended alert router has been passed on."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from drover.kube.client import ApiError, KubeClient
from drover.model.common.record_base import StoredModel

CONFIG_MAP_NAME = "drover-ended-routers"
MAX_RUNS_KEPT = 1000
# An older alert says little of its node today. Temporal keeps a closed workflow's history for at least this long.
KEPT_FOR = timedelta(days=1)
_LEASE = timedelta(seconds=30)


class HandoverProgress(StoredModel):
    closed_at: datetime
    sent: int = 0  # how many of its alerts the next router has
    done: bool = False
    worker: str = ""  # the one that is passing them on, until its lease ends
    leased_until: datetime | None = None


class EndedRouters:
    """There is a key for each run that left something. Every write is a compare-and-set."""

    def __init__(self, client: KubeClient, namespace: str, worker: str) -> None:
        self._client = client
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._path = f"{self._collection}/{CONFIG_MAP_NAME}"
        self._worker = worker

    async def finished_run_ids(self) -> set[str]:
        """Return the ids of the runs that need nothing more."""
        return {run_id for run_id, progress in (await self._read())[1].items() if progress.done}

    async def advance(
        self, run_id: str, closed_at: datetime, *, sent: int = 0, done: bool = False
    ) -> HandoverProgress | None:
        """Take or renew this worker's lease on the run, and record progress. None if it is done or another has it."""
        while True:
            version, runs = await self._read()
            progress, now = runs.setdefault(run_id, HandoverProgress(closed_at=closed_at)), datetime.now(UTC)
            is_leased = progress.leased_until is not None and progress.leased_until > now
            if progress.done or (is_leased and progress.worker != self._worker):
                return None
            progress.sent, progress.done = max(progress.sent, sent), done
            progress.worker, progress.leased_until = self._worker, now + _LEASE
            newest_first = sorted(runs, key=lambda other: runs[other].closed_at, reverse=True)
            expired = [other for other in runs if runs[other].closed_at < now - KEPT_FOR]
            dropped = dict.fromkeys([*expired, *newest_first[MAX_RUNS_KEPT:]])
            if await self._write(version, {**dropped, run_id: progress.model_dump_json()}):
                return progress

    async def _read(self) -> tuple[str | None, dict[str, HandoverProgress]]:
        found = await self._client.find(self._path)
        if found is None:
            return None, {}
        runs = {}
        for run_id, text in (found.get("data") or {}).items():
            with suppress(ValidationError):  # Its alerts are then sent again, and their Nodes know them.
                runs[run_id] = HandoverProgress.model_validate_json(text)
        return found["metadata"]["resourceVersion"], runs

    async def _write(self, version: str | None, data: dict[str, str | None]) -> bool:
        try:
            if version is None:
                await self._client.create(self._collection, {"metadata": {"name": CONFIG_MAP_NAME}, "data": data})
            else:
                await self._client.patch(self._path, {"metadata": {"resourceVersion": version}, "data": data})
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True
