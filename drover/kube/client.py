"""A client for the Kubernetes API, in plain JSON. The generated client's models would double a large list's time."""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from enum import StrEnum
from typing import Any, NamedTuple, Self, TypeVar

import aiohttp
from pydantic_core import from_json, to_json

from drover.kube.auth.credentials import ActiveCredentials, KubeCredentials
from drover.kube.auth.kubeconfig import KubeContext, choose_context
from drover.kube.auth.proxy import proxy_from_environment
from drover.kube.connection_errors import describe_connection_error
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import FIELD_MANAGER

Json = dict[str, Any]
Page = TypeVar("Page")

_PAGE_SIZE = 2000
_CONNECTIONS = 64
_PROXY_CONNECTIONS = 500
_CONNECT_SECONDS = 10  # This includes stalls of this process. Interactive callers set a shorter limit.
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=35)  # A webhook may take 30 s.
_PROXY_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
_WATCH_SECONDS = 120
_CHECK_SECONDS = 5
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_STARTING = "it is not ready, or does not know who we are"
_ADMISSION_NOT_READY = "not yet ready to handle request"  # The server sends this with a 403.
_PASSWORD_IN_URL = re.compile(r"//[^/\s]*@")


class PatchType(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"
    APPLY = "application/apply-patch+yaml"


class _Request(NamedTuple):
    method: str
    path: str
    headers: dict[str, str]
    params: dict[str, str] | None = None
    data: bytes | None = None
    timeout: aiohttp.ClientTimeout = _REQUEST_TIMEOUT
    proxied: bool = False


class ApiError(DroverError):
    """An error response from the API server."""

    def __init__(self, status: int, body: Json) -> None:
        self.status = status
        self.reason: str = body.get("reason") or ""
        self.message: str = body.get("message") or f"HTTP {status}"
        self.causes: list[Json] = (body.get("details") or {}).get("causes") or []
        if status == 401:
            super().__init__(Code.CREDENTIALS_FAILED, "The API server refused our credentials.", "Log in again.")
        elif self.is_rbac_denial:
            super().__init__(Code.FORBIDDEN, f"{self.message}.", "Grant that permission.")
        else:
            cause = f"The API server answered {status}: {self.message}"
            super().__init__(Code.KUBERNETES_ERROR, cause, transient=status in (408, 409, 410, 429) or status >= 500)

    @property
    def is_rbac_denial(self) -> bool:
        return self.status == 403 and " cannot " in self.message and "User " in self.message

    @property
    def is_short_lived(self) -> bool:
        """Whether a retry may soon succeed. A failing webhook looks like a failing server, but can last for days."""
        return self.transient and "failed calling webhook" not in self.message

    def caused_by(self, reason: str) -> bool:
        return any(cause.get("reason") == reason for cause in self.causes)


class ignore_status:
    """Like `contextlib.suppress`, for an `ApiError` with one of these statuses, such as 404 (gone) or 409 (changed)."""

    def __init__(self, *statuses: int) -> None:
        self._statuses = statuses

    def __enter__(self) -> None:
        pass

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> bool:
        return isinstance(error, ApiError) and error.status in self._statuses


def config_maps_path(namespace: str) -> str:
    return f"/api/v1/namespaces/{namespace}/configmaps"


def version_of(item: Json | None) -> str | None:
    return item["metadata"]["resourceVersion"] if item else None


async def paginate(read: Callable[..., Awaitable[tuple[Page, str | None]]], **params: str) -> AsyncIterator[Page]:
    """Yield each page of a list. `read` takes the query parameters, and returns a page and its `continue` token."""
    params = {"limit": str(_PAGE_SIZE), **params}
    while True:
        page, token = await read(**params)
        yield page
        if not token:
            return
        params["continue"] = token


class KubeClient:
    """An async context manager. Calls raise `ApiError`, or `DroverError` if the server cannot be reached."""

    def __init__(self, context: KubeContext, field_manager: str = FIELD_MANAGER) -> None:
        self.context = context
        server = context.cluster["server"].rstrip("/")
        self.server: str = server if "://" in server else f"https://{server}"
        self.requests_in_flight = 0  # Watches and proxied requests are not counted.
        self.last_success_at = 0.0  # This is read from the monotonic clock.
        self._field_manager = field_manager
        self._credentials = KubeCredentials(context)
        try:
            self._proxy = context.cluster.get("proxy-url") or proxy_from_environment(self.server)
        except ValueError as error:
            raise DroverError(Code.BAD_KUBECONFIG, f"The `server` of context {context.name} is not a URL.") from error
        if self._proxy and not self._proxy.startswith(("http://", "https://")):
            cause = f"The proxy for context {context.name} must be an http:// or https:// address."
            raise DroverError(Code.BAD_KUBECONFIG, cause, "Change `proxy-url` or HTTPS_PROXY.")

    @classmethod
    def from_kubeconfig(
        cls, kubeconfig: str | None = None, context: str | None = None, field_manager: str = FIELD_MANAGER
    ) -> Self:
        return cls(choose_context(kubeconfig, context), field_manager)

    async def __aenter__(self) -> Self:
        headers = {"User-Agent": self._field_manager, "Accept": "application/json", "Accept-Encoding": "identity"}
        # Agents that hang behind the proxy must not use up the connections that the runbooks need.
        self._session, self._proxy_session = (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=limit), headers=headers, trust_env=False)
            for limit in (_CONNECTIONS, _PROXY_CONNECTIONS)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._proxy_session.close()
        await self._credentials.close()

    async def check_reachable(self) -> None:
        """Raise within seconds if the server is unreachable, even if it accepts connections and never answers."""
        await self._credentials.current()  # A slow credential plugin must not count against the server.
        try:
            async with asyncio.timeout(_CHECK_SECONDS):
                await self.get("/version")
        except TimeoutError:
            raise self.unreachable_error("no answer") from None

    async def get(self, path: str, **params: str) -> Json:
        return await self.request("GET", path, params=params)

    async def get_as(self, accept: str, path: str, **params: str) -> bytes:
        async with self._open(_Request("GET", path, {"Accept": accept}, params)) as response:
            return await response.read()

    async def find(self, path: str) -> Json | None:
        with ignore_status(404):
            return await self.get(path)
        return None

    def pages(self, path: str, **params: str) -> AsyncIterator[Json]:
        async def read(**query: str) -> tuple[Json, str | None]:
            page = await self.get(path, **query)
            return page, page["metadata"].get("continue")

        return paginate(read, **params)

    async def items(self, path: str, **params: str) -> list[Json]:
        return [item async for page in self.pages(path, **params) for item in page["items"] or []]

    def list_metadata(self, path: str) -> AsyncIterator[Json]:
        async def read(**query: str) -> tuple[list[Json], str | None]:
            page = from_json(await self.get_as(_ONLY_METADATA, path, **query))
            return page["items"] or [], page["metadata"].get("continue")

        return (item async for items in paginate(read) for item in items)

    async def create(self, path: str, body: Json, **params: str) -> Json:
        return await self.request("POST", path, body, params)

    async def create_if_missing(self, collection: str, item: Json) -> None:
        if await self.find(f"{collection}/{item['metadata']['name']}") is None:
            with ignore_status(409):
                await self.create(collection, item)

    async def compare_and_set(self, collection: str, item: Json, version: str | None) -> Json | None:
        """Merge `item` into the object if that is still at `version`, or create the object if `version` is None.

        Return the stored object, or None if another writer has created, changed or deleted it in the meantime.
        """
        if version is None:
            with ignore_status(409):
                return await self.create(collection, item)
        else:
            patch = {**item, "metadata": {**item["metadata"], "resourceVersion": version}}
            with ignore_status(404, 409):
                return await self.patch(f"{collection}/{item['metadata']['name']}", patch)
        return None

    async def patch(self, path: str, body: Json | list[Json], kind: PatchType = PatchType.MERGE) -> Json:
        return await self.request("PATCH", path, body, content_type=kind)

    async def delete(self, path: str, *, uid: str, grace: int | None = None) -> None:
        """Delete the object with this UID. Succeed if it is already gone, or another object has taken its name."""
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        with ignore_status(404, 409):
            await self.request("DELETE", path, options)

    async def request(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        if method in ("POST", "PUT", "PATCH"):
            params = {"fieldManager": self._field_manager, **(params or {})}
        data = None if body is None else to_json(body)
        self.requests_in_flight += 1
        try:
            async with self._open(_Request(method, path, {"Content-Type": content_type}, params, data)) as response:
                answer: Json = from_json(await response.read())
        finally:
            self.requests_in_flight -= 1
        self.last_success_at = time.monotonic()
        return answer

    async def watch(self, path: str, version: str, **params: str) -> AsyncIterator[Json]:
        """Yield the events after `version`, until the server ends the watch."""
        params |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        params["timeoutSeconds"] = str(_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_WATCH_SECONDS + 10)
        async with self._open(_Request("GET", path, {}, params, timeout=timeout)) as response:
            rest = b""
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = from_json(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"].get("code", 500), event["object"])
                    yield event

    @asynccontextmanager
    async def open_raw(
        self, method: str, path: str, data: bytes | None, headers: dict[str, str]
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield the response to a request that the server proxies, whatever its status. Raise aiohttp's own errors."""
        request = _Request(method, path, headers, data=data, timeout=_PROXY_TIMEOUT, proxied=True)
        async with await self._send(await self._credentials.current(), request) as response:
            yield response

    async def _send(self, credentials: ActiveCredentials, request: _Request) -> aiohttp.ClientResponse:
        session = self._proxy_session if request.proxied else self._session
        return await session.request(
            request.method,
            self.server + request.path,
            params=request.params,
            data=request.data,
            headers=[*credentials.headers, *request.headers.items()],
            ssl=credentials.tls,
            server_hostname=self.context.cluster.get("tls-server-name"),
            proxy=self._proxy,
            timeout=request.timeout,
            allow_redirects=False,
        )

    @asynccontextmanager
    async def _open(self, request: _Request) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(credentials: ActiveCredentials) -> aiohttp.ClientResponse:
            while True:
                began = time.monotonic()
                try:
                    return await self._send(credentials, request)
                except aiohttp.ConnectionTimeoutError:
                    # Nothing was sent. If another request succeeded meanwhile, the server is only slow to connect.
                    if self.last_success_at < began:
                        raise

        try:
            credentials = await self._credentials.current()
            response = await send(credentials)
            if response.status == 401:
                response.release()
                self._credentials.invalidate(credentials)
                response = await send(credentials := await self._credentials.current())
            if response.status == 403 and (await _read_error(response)).is_rbac_denial:
                await self._require_started(credentials)
                response = await send(credentials)  # The server may have finished starting since the first attempt.
            async with response:
                if response.status >= 300:
                    refusal = await _read_error(response)
                    raise self.unreachable_error(_STARTING) if _ADMISSION_NOT_READY in refusal.message else refusal
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:  # ValueError means the body is not JSON.
            if error.__cause__:  # After a failed handshake, the traceback keeps 256 kB of TLS buffer in a cycle.
                error.__cause__.__traceback__ = None
            raise self.unreachable_error(describe_connection_error(error)) from error

    async def _require_started(self, credentials: ActiveCredentials) -> None:
        """Raise if the server is still starting. Until its roles are loaded it forbids everything, even `/version`."""
        for path in ("/readyz", "/version"):
            async with await self._send(credentials, _Request("GET", path, {})) as response:
                if response.status >= 500:
                    break
                if response.status != 403:
                    return
        raise self.unreachable_error(_STARTING)

    def unreachable_error(self, why: str) -> DroverError:
        cause = f"The Kubernetes API server at {self.server} cannot be reached: {why}."
        way_out = f"Check the network, and context {self.context.name}."
        return DroverError(Code.CLUSTER_UNREACHABLE, _PASSWORD_IN_URL.sub("//", cause), way_out)


async def _read_error(response: aiohttp.ClientResponse) -> ApiError:
    body = await response.read()
    with suppress(ValueError):
        if isinstance(status := from_json(body), dict):
            return ApiError(response.status, status)
    return ApiError(response.status, {"message": body[:200].decode(errors="replace").strip()})
