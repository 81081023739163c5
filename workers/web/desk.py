"""What the API's and the console's routes have at hand."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request

from drover.control import clouds, operations
from drover.control.changes import Change
from drover.control.link import TemporalLink
from drover.control.operations import OperationView
from drover.control.recent import Recent, Seen
from drover.control.session import Session
from drover.control.shares import Outcome
from drover.control.watching import ClusterWatch, Look
from drover.model.clouds.catalog_query import CatalogQuery
from drover.model.common.errors import Code, DroverError
from drover.model.common.requests import Cancellation, RunDecision
from drover.model.settings.users import Person
from drover.model.views.clouds import AccountView, CatalogView
from drover.settings import Settings

CHANGES_AT_ONCE = 64
ERRANDS_AT_ONCE = 16
PATIENCE_SECONDS = 50  # within the minute that proxies commonly wait
_LIST_SECONDS = 3
_CATALOGS_KEPT = 100


@dataclass
class _AtOnce:
    most: int
    what: str
    now: int = 0

    @asynccontextmanager
    async def one(self) -> AsyncIterator[None]:
        if self.now >= self.most:
            cause = f"This server is waiting on {self.most} {self.what} already."
            raise DroverError(Code.SERVER_BUSY, cause, "Nothing was changed. Send it again in a moment.")
        self.now += 1
        try:
            yield
        finally:
            self.now -= 1


class Desk:
    def __init__(self, settings: Settings, temporal: TemporalLink, cluster: ClusterWatch) -> None:
        self.settings = settings
        self.temporal = temporal
        self.cluster = cluster
        self.running = Recent(self._read_running, fresh_seconds=1.5)
        self.accounts = Recent(self._read_accounts, fresh_seconds=60)
        self._catalogs: dict[str, Recent[CatalogView]] = {}
        self._changes = _AtOnce(CHANGES_AT_ONCE, "changes")
        self._errands = _AtOnce(ERRANDS_AT_ONCE, "reads of a cloud")  # apart, so that no viewer keeps an operator out

    async def reach(self, patience: float | None = None) -> tuple[Look, Seen[list[OperationView]]]:
        """The cluster, and the running operations: what every page needs, and what shows which of the two is away."""
        return await asyncio.gather(self.cluster.look(patience), self.running.get(patience))

    async def catalog(self, query: CatalogQuery) -> Seen[CatalogView]:
        async def read() -> CatalogView:
            async with self._errand() as session:
                return await clouds.read_catalog(session, query)

        key = query.model_dump_json()
        recent = self._catalogs.setdefault(key, Recent(read, fresh_seconds=0 if query.refresh else 300))
        if len(self._catalogs) > _CATALOGS_KEPT:
            del self._catalogs[next(iter(self._catalogs))]
        return await recent.get()

    async def perform(self, change: Change[Any], subject: str, *, dry_run: bool, wait: bool = False) -> Outcome:
        async with self._steering() as session:
            return await change.on(session, subject, dry_run=dry_run, wait=wait, patience=PATIENCE_SECONDS)

    async def decide(self, workflow_id: str, name: str, fields: Mapping[str, Any], person: Person) -> str:
        decision = RunDecision.parse(_signed(fields, person))
        async with self._steering() as session:
            return await operations.decide(session, workflow_id, name, decision)

    async def cancel(self, workflow_id: str, fields: Mapping[str, Any], person: Person) -> str:
        verdict = Cancellation.parse(_signed(fields, person))
        async with self._steering() as session:
            view = await operations.find_running(session, workflow_id, verdict.run_id)
            return await operations.cancel_operation(session, view, verdict, None)

    @asynccontextmanager
    async def listing(self, seconds: float = 10) -> AsyncIterator[Session]:
        """The SDK would retry a Temporal that is away for longer than anyone waits for a page."""
        try:
            async with asyncio.timeout(seconds), self.temporal.session() as session:
                yield session
        except TimeoutError as error:
            raise self.temporal.unreachable(error) from None

    @asynccontextmanager
    async def _steering(self) -> AsyncIterator[Session]:
        try:
            async with self._changes.one(), self.temporal.session() as session:
                yield session
        finally:
            self.running.expire()

    @asynccontextmanager
    async def _errand(self) -> AsyncIterator[Session]:
        try:
            async with asyncio.timeout(PATIENCE_SECONDS), self._errands.one(), self.temporal.session() as session:
                yield session
        except TimeoutError:
            cause = f"The cloud has not answered the worker within {PATIENCE_SECONDS} s."
            raise DroverError(Code.CLOUD_UNAVAILABLE, cause, "Ask again in a moment.") from None

    async def _read_running(self) -> list[OperationView]:
        async with self.listing(_LIST_SECONDS) as session:
            return await operations.list_operations(session, closed_too=False, limit=operations.MOST_LISTED)

    async def _read_accounts(self) -> list[AccountView]:
        async with self._errand() as session:
            return await clouds.read_accounts(session)


def _signed(fields: Mapping[str, Any], person: Person) -> dict[str, Any]:
    """Another spelling of `by` is then refused as given twice."""
    if "by" in fields:
        raise DroverError(Code.BAD_INPUT, "`by` cannot be given: it is always the name that is signed in.")
    return {**fields, "by": person.name}


async def _desk(request: Request) -> Desk:
    desk: Desk = request.app.state.desk
    return desk


async def _person(request: Request) -> Person:
    person: Person = request.state.person
    return person


TheDesk = Annotated[Desk, Depends(_desk)]
Asker = Annotated[Person, Depends(_person)]
