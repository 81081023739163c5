"""Suspends and resumes jobs for hibernation. A job's mark outlasts the operation, and names the groups it waits for."""

from collections.abc import Awaitable, Callable, Iterable

from drover.kube.client import Json, KubeClient, ignore_status
from drover.kube.decode.meta import read_mark
from drover.kube.jobs.suspend import JobSuspender, is_suspended
from drover.model.common.marks import HIBERNATED
from drover.model.drain.pod_marks import OperationMark
from drover.model.groups.status import GroupRef
from drover.model.jobs.job import SuspendableKind, Switch


class HibernationMark(OperationMark, frozen=True):
    job: str
    groups: tuple[GroupRef, ...]
    overrides_budgets: bool = False

    def waits_for(self, group: str) -> bool:
        """Compare names, because a group that was recovered after its NodeGroup was deleted has another UID."""
        return any(ref.name == group for ref in self.groups)


class HibernatedJobs:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._suspender = JobSuspender(client)

    async def suspend(self, field: Switch, mark: HibernationMark) -> None:
        """Suspend and mark the job. A job that someone else has suspended gets no mark, so a wake leaves it alone."""
        while item := await self._suspender.read(field):
            earlier, stopped = read_mark(item, HIBERNATED, HibernationMark), is_suspended(field, item)
            groups = tuple(dict.fromkeys([*(earlier.groups if earlier else ()), *mark.groups]))
            if stopped and (earlier is None or earlier.groups == groups):
                return
            text = mark.model_copy(update={"groups": groups}).model_dump_json(exclude_defaults=True)
            if await self._suspender.suspend(field, _version(item), text, HIBERNATED):
                return

    async def suspended_for(
        self, group: GroupRef, kinds: Iterable[SuspendableKind]
    ) -> list[tuple[Switch, HibernationMark]]:
        return [
            (kind.for_object(item["metadata"]), mark)
            for kind in kinds
            for item in await self._items(kind)
            if (mark := read_mark(item, HIBERNATED, HibernationMark)) and mark.waits_for(group.name)
        ]

    async def resume_or_unmark(
        self,
        field: Switch,
        is_hibernated: Callable[[GroupRef], bool],
        before_resuming: Callable[[Switch], Awaitable[None]],
        *,
        resume: bool,
    ) -> bool:
        """Take the woken groups off the mark, and remove it if none is left. Return whether the job was resumed."""
        while (item := await self._suspender.read(field)) and (mark := read_mark(item, HIBERNATED, HibernationMark)):
            stopped, others = is_suspended(field, item), tuple(filter(is_hibernated, mark.groups))
            if stopped and (others or not resume):
                text = mark.model_copy(update={"groups": others}).model_dump_json(exclude_defaults=True)
                if await self._suspender.suspend(field, _version(item), text if others else None, HIBERNATED):
                    break
                continue
            if stopped:
                await before_resuming(field)
            if await self._suspender.resume(field, _version(item), HIBERNATED):
                return stopped
        return False

    async def _items(self, kind: SuspendableKind) -> list[Json]:
        with ignore_status(404):  # its CRD has been removed, and its jobs with it
            return await self._client.items(kind.path)
        return []


def _version(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])
