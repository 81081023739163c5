"""Decides, inside `drover serve`, whether another tool's eviction passes or waits while Drover moves the pod."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from drover.control.cluster_watch import ClusterWatch
from drover.control.temporal_connection import TemporalConnection
from drover.settings import Settings


@dataclass(frozen=True)
class Eviction:
    namespace: str
    name: str
    uid: str = ""  # the precondition in `deleteOptions`, if the caller gave one
    user: str = ""
    dry_run: bool = False  # in the admission request or in `deleteOptions`


@dataclass(frozen=True)
class Verdict:
    allowed: bool = True
    code: int = 200  # for a refusal: 429 while the pod is being moved, and 404 once it has gone
    message: str = ""


class EvictionReviewer:
    def __init__(self, settings: Settings, cluster: ClusterWatch, temporal: TemporalConnection) -> None:
        self._settings, self._cluster, self._temporal = settings, cluster, temporal

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Run the background work that reviews depend on."""
        yield

    async def review(self, eviction: Eviction) -> Verdict:
        """Answer from memory. This never raises, and never waits for the network."""
        return Verdict()
