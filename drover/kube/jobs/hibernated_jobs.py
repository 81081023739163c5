"""Jobs that a hibernation has suspended. The mark outlasts its operation, and names the groups that must wake first."""

from collections.abc import Awaitable, Callable, Iterable

from drover.kube.client import Json, KubeClient, ignore_status
from drover.kube.decode.meta import read_mark
from drover.kube.jobs.suspend import JobSuspender, is_suspended
from drover.model.common.marks import HIBERNATED
from drover.model.drain.plan import OperationMark
from drover.model.groups.status import GroupRef
from drover.model.jobs.job import SuspendableKind, Switch


class HibernationMark(OperationMark, frozen=True):
    job: str
    groups: tuple[GroupRef, ...]
    overrides_budgets: bool = False

    def waits_for(self, group: str) -> bool:
        """By name: a group that was taken back after its NodeGroup was deleted has another UID."""
        return any(ref.name == group for ref in self.groups)


class HibernatedJobs:
    def __init__(self, client: KubeClient) -> None:
        self._client = client
        self._switches = JobSuspender(client)

    async def suspend(self, switch: Switch, resting: HibernationMark) -> None:
        """One that someone else has stopped is left as it is, and so is not resumed either."""
        while item := await self._switches.read(switch):
            earlier, stopped = read_mark(item, HIBERNATED, HibernationMark), is_suspended(switch, item)
            groups = tuple(dict.fromkeys([*(earlier.groups if earlier else ()), *resting.groups]))
            if stopped and (earlier is None or earlier.groups == groups):
                return
            text = resting.model_copy(update={"groups": groups}).model_dump_json(exclude_defaults=True)
            if await self._switches.suspend(switch, _version(item), text, HIBERNATED):
                return

    async def suspended_for(
        self, group: GroupRef, kinds: Iterable[SuspendableKind]
    ) -> list[tuple[Switch, HibernationMark]]:
        return [
            (kind.for_object(item["metadata"]), resting)
            for kind in kinds
            for item in await self._items(kind)
            if (resting := read_mark(item, HIBERNATED, HibernationMark)) and resting.waits_for(group.name)
        ]

    async def resume_or_unmark(
        self,
        switch: Switch,
        sleeps_on: Callable[[GroupRef], bool],
        before_resuming: Callable[[Switch], Awaitable[None]],
        *,
        resume: bool,
    ) -> bool:
        """Keeps it for the groups that sleep on. With none it loses the mark, and says whether it was resumed."""
        while (item := await self._switches.read(switch)) and (resting := read_mark(item, HIBERNATED, HibernationMark)):
            stopped, others = is_suspended(switch, item), tuple(filter(sleeps_on, resting.groups))
            if stopped and (others or not resume):
                text = resting.model_copy(update={"groups": others}).model_dump_json(exclude_defaults=True)
                if await self._switches.suspend(switch, _version(item), text if others else None, HIBERNATED):
                    break
                continue
            if stopped:
                await before_resuming(switch)
            if await self._switches.resume(switch, _version(item), HIBERNATED):
                return stopped
        return False

    async def _items(self, kind: SuspendableKind) -> list[Json]:
        with ignore_status(404):  # its CRD has been removed, and its jobs with it
            return await self._client.items(kind.path)
        return []


def _version(item: Json) -> int:
    return int(item["metadata"]["resourceVersion"])
