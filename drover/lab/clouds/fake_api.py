"""The base class of each cloud's fake API. A fake imports no SDK: the tests check it against the SDK's models."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, TypeVar

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.models import FakeMachine, FakePool, MachineOffer
from drover.lab.clouds.state import CloudState

Item = TypeVar("Item")

CLUSTER = "lab"
KUBERNETES = "1.34"
SECRET = "lab-secret"  # in every dummy key and token, so that a test can look for leaks


@dataclass
class ApiCall:
    """A request that has been parsed, but not yet carried out."""

    action: str  # the cloud's own name for it
    answer: Callable[[], web.Response] = field(repr=False)  # carries out the request
    writes: bool = False
    params: Json = field(default_factory=dict)  # everything that the caller sent, except credentials
    is_sign_in: bool = False  # a fault that matches `any_call` leaves sign-ins alone
    service: str = ""  # on AWS, the service that the action belongs to


class FakeCloudApi(ABC):
    region: ClassVar[str]
    zones: ClassVar[tuple[str, ...]]  # the cluster's; the region may have more
    offers: ClassVar[tuple[MachineOffer, ...]]  # the first has 8 H100s, in all the cluster's zones
    pool_label: ClassVar[str]  # the node label that holds the name of the node's pool
    needs_tls: ClassVar[bool] = False
    node_removal_delay: ClassVar[float] = 1  # seconds until the Node of a machine that is gone is removed

    def __init__(self, url: str) -> None:
        self.url = url
        self.model = CloudState(self.assign_identity)

    @abstractmethod
    def account(self, folder: Path, certificate: Path) -> Json:
        """Write dummy credentials into the folder, and return the account settings that only this cloud has."""

    @abstractmethod
    def parse_request(self, request: web.Request, body: bytes) -> ApiCall:
        """Parse a request. With wrong credentials, path or body, the call answers with the real cloud's error."""

    @abstractmethod
    def throttled_response(self, call: ApiCall) -> web.Response: ...

    @abstractmethod
    def denied_response(self, call: ApiCall) -> web.Response: ...

    @abstractmethod
    def server_error_response(self, call: ApiCall) -> web.Response: ...

    @abstractmethod
    def assign_identity(self, machine: FakeMachine) -> None:
        """Give a machine that was just placed in a zone an id, a provider id and, unless it has one, a name."""

    @abstractmethod
    def add_external_pool(self, name: str, *, autoscaled: bool = False, hazards: bool = False) -> FakePool:
        """Add an empty pool of the first offer, as if made outside Drover. `hazards` turns on auto-repair and such."""

    def offer(self, name: str) -> MachineOffer | None:
        return next((offer for offer in self.offers if offer.name == name), None)

    def page(self, items: Sequence[Item], token: str | None) -> tuple[Sequence[Item], str | None]:
        """Return a page and the next page's token. The first page is short, to catch a client that stops at one."""
        start = int(token.removeprefix("page-")) if token else 0
        end = start + (self.model.conditions.page_size if token else max(1, self.model.conditions.page_size - 1))
        return items[start:end], f"page-{end}" if end < len(items) else None


def route_pattern(route: str, flags: int = 0) -> re.Pattern[str]:
    """Compile a route such as `GET /pools/{name}`, with a named group for each name in braces."""
    return re.compile(re.sub(r"\{(\w+)}", r"(?P<\1>[^/]+)", route), flags)


def parse_json_object(body: bytes) -> Json | None:
    try:
        parsed = json.loads(body or b"{}")
    except ValueError:
        return None
    return parsed if isinstance(parsed, dict) else None
