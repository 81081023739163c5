"""Records in a ConfigMap how much of each ended alert router's unfinished work has been handed to the next router."""

from contextlib import suppress
from datetime import UTC, datetime, timedelta

from pydantic import ValidationError

from drover.kube.client import KubeClient, config_maps_path
from drover.model.common.record_base import StoredModel

CONFIG_MAP_NAME = "drover-ended-routers"
MAX_RUNS_KEPT = 1000
# An older alert says little about its node's state now. Temporal keeps a closed workflow's history at least this long.
KEPT_FOR = timedelta(days=1)
_LEASE = timedelta(seconds=30)


class HandoverProgress(StoredModel):
    closed_at: datetime
    sent: int = 0  # How many of the run's alerts the next router has received.
    done: bool = False
    worker: str = ""  # The worker that is handing the alerts over, until its lease ends.
    leased_until: datetime | None = None


class EndedRouters:
    """Holds one key for each router run that left work unfinished. Every write is a compare-and-set."""

    def __init__(self, client: KubeClient, namespace: str, worker: str) -> None:
        self._client = client
        self._collection = config_maps_path(namespace)
        self._worker = worker

    async def finished_run_ids(self) -> set[str]:
        """Return the ids of the runs that need nothing more."""
        return {run_id for run_id, progress in (await self._read())[1].items() if progress.done}

    async def advance(
        self, run_id: str, closed_at: datetime, *, sent: int = 0, done: bool = False
    ) -> HandoverProgress | None:
        """Record progress and take or renew the lease on the run. Return None if it is done or leased to another."""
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
            body = {"metadata": {"name": CONFIG_MAP_NAME}, "data": {**dropped, run_id: progress.model_dump_json()}}
            if await self._client.compare_and_set(self._collection, body, version):
                return progress

    async def _read(self) -> tuple[str | None, dict[str, HandoverProgress]]:
        found = await self._client.find(f"{self._collection}/{CONFIG_MAP_NAME}")
        if found is None:
            return None, {}
        runs = {}
        for run_id, text in (found.get("data") or {}).items():
            with suppress(ValidationError):  # The run's alerts are then sent again, and are recognised as repeats.
                runs[run_id] = HandoverProgress.model_validate_json(text)
        return found["metadata"]["resourceVersion"], runs
