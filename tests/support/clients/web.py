"""A client of the server's API and pages, and a list of all the server's routes."""

import json
import re
from contextlib import asynccontextmanager
from dataclasses import dataclass

import aiohttp
from yarl import URL

from drover.control.cluster_watch import ClusterWatch
from drover.control.temporal_connection import TemporalConnection
from drover.settings import Settings
from workers.server import create_app

OWN_SITE = {"Sec-Fetch-Site": "same-origin"}


@dataclass(frozen=True)
class WebResponse:
    status: int
    text: str
    headers: dict

    @property
    def json(self):
        return json.loads(self.text)

    @property
    def code(self):
        return self.json["error"]["code"]

    @property
    def words(self):
        """Return the page's text without its HTML tags."""
        return " ".join(re.sub(r"<[^>]*>", " ", self.text).split())


class WebClient:
    def __init__(self, session, url, token=None):
        self._session = session
        self._url = url
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def with_token(self, token):
        return WebClient(self._session, self._url, token)

    async def ask(self, method, path, headers=(), **options):
        url, headers = URL(self._url + path, encoded=True), [*self._headers.items(), *dict(headers).items()]
        async with self._session.request(method, url, headers=headers, allow_redirects=False, **options) as response:
            return WebResponse(response.status, await response.text(), response.headers)

    async def get(self, path, status=200):
        return _expected(await self.ask("GET", path), status)

    async def post(self, path, status=200, **body):
        return _expected(await self.ask("POST", path, json=body), status)

    async def submit(self, path, status=200, **fields):
        return _expected(await self.ask("POST", path, OWN_SITE, data=fields), status)


def _expected(reply, status):
    assert status in (None, reply.status), f"{reply.status}: {reply.words[:2000]}"
    return reply


@asynccontextmanager
async def web_client(url, token=None):
    async with aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar()) as session:
        yield WebClient(session, url, token)


def every_route():
    """Return each method and path that the application serves."""
    settings = Settings()
    app = create_app(settings, TemporalConnection(settings), ClusterWatch(settings))

    def within(routes):
        for route in routes:
            if included := getattr(route, "original_router", None):
                yield from within(included.routes)
            else:
                yield from ((method, route.path_format) for method in route.methods)

    return sorted(within(app.routes))
