"""The Kubernetes API as plain JSON. The generated client's models would double the time of a large list."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from enum import StrEnum
from typing import Any, Self

import aiohttp
from pydantic_core import from_json, to_json

from drover.kube.auth.credentials import ActiveCredentials, KubeCredentials
from drover.kube.auth.kubeconfig import KubeContext, choose_context
from drover.kube.auth.proxy import proxy_from_environment
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import FIELD_MANAGER

Json = dict[str, Any]

PAGE_SIZE = 2000
_CONNECTIONS = 64
_PROXY_CONNECTIONS = 500
_CONNECT_SECONDS = 10  # a stall of our own counts too; whoever has a person waiting sets a shorter limit
_REQUEST_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=35)  # a webhook may take 30 s
_PROXY_TIMEOUT = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
_WATCH_SECONDS = 120
_CHECK_SECONDS = 5
_ONLY_METADATA = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
_STARTING = "it is not ready, or does not know who we are"
_ADMISSION_NOT_READY = "not yet ready to handle request"  # a 403 as well
_PASSWORD_IN_URL = re.compile(r"//[^/\s]*@")


class PatchType(StrEnum):
    MERGE = "application/merge-patch+json"
    STRATEGIC = "application/strategic-merge-patch+json"
    JSON = "application/json-patch+json"


class ApiError(DroverError):
    """The server answered, and said no."""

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
        """A webhook that is down answers as a server that is, but may stay so for days."""
        return self.transient and "failed calling webhook" not in self.message

    def caused_by(self, reason: str) -> bool:
        return any(cause.get("reason") == reason for cause in self.causes)


class KubeClient:
    """Use as an async context manager. Raises `ApiError`, or `DroverError` where the server cannot be reached."""

    def __init__(self, context: KubeContext, field_manager: str = FIELD_MANAGER) -> None:
        self.context = context
        server = context.cluster["server"].rstrip("/")
        self.server: str = server if "://" in server else f"https://{server}"
        self.requests_in_flight = 0  # requests, but for watches and those that the server passes on
        self.last_success_at = 0.0  # when one last succeeded, by the monotonic clock
        self._field_manager = field_manager
        self._credentials = KubeCredentials(context)
        try:
            self._proxy = context.cluster.get("proxy-url") or proxy_from_environment(self.server)
        except ValueError as error:
            raise DroverError(Code.BAD_KUBECONFIG, f"The `server` of context {context.name} is not a URL.") from error
        if self._proxy and not self._proxy.startswith(("http://", "https://")):
            cause = (
                f"The proxy for context {context.name} is not an http:// or https:// one, and Drover knows no other."
            )
            raise DroverError(Code.BAD_KUBECONFIG, cause, "Change `proxy-url` or HTTPS_PROXY.")

    @classmethod
    def from_kubeconfig(
        cls, kubeconfig: str | None = None, context: str | None = None, field_manager: str = FIELD_MANAGER
    ) -> Self:
        return cls(choose_context(kubeconfig, context), field_manager)

    async def __aenter__(self) -> Self:
        headers = {"User-Agent": self._field_manager, "Accept": "application/json", "Accept-Encoding": "identity"}
        # Agents that hang behind the proxy must not use up the connections that the runbooks need.
        self._session, self._passing_on = (
            aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=limit), headers=headers, trust_env=False)
            for limit in (_CONNECTIONS, _PROXY_CONNECTIONS)
        )
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()
        await self._passing_on.close()
        await self._credentials.close()

    async def check_reachable(self) -> None:
        """Fails within seconds on a server that takes connections and never answers."""
        await self._credentials.current()  # a slow plugin is not a slow server
        try:
            await asyncio.wait_for(self.get("/version"), _CHECK_SECONDS)
        except TimeoutError:
            raise self.unreachable_error("no answer") from None

    async def get(self, path: str, **params: str) -> Json:
        return await self.request("GET", path, params=params)

    async def get_as(self, accept: str, path: str, **params: str) -> bytes:
        async with self._open("GET", path, params, None, {"Accept": accept}, _REQUEST_TIMEOUT) as response:
            return await response.read()

    async def find(self, path: str) -> Json | None:
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(self, path: str, **params: str) -> AsyncIterator[Json]:
        params = {"limit": str(PAGE_SIZE), **params}
        while True:
            page = await self.get(path, **params)
            yield page
            if not (more := page["metadata"].get("continue")):
                return
            params["continue"] = more

    async def items(self, path: str, **params: str) -> list[Json]:
        return [item async for page in self.pages(path, **params) for item in page["items"] or []]

    async def list_metadata(self, path: str) -> AsyncIterator[Json]:
        """Each object of a collection, with only its metadata."""
        params = {"limit": str(PAGE_SIZE)}
        while True:
            page = from_json(await self.get_as(_ONLY_METADATA, path, **params))
            for item in page["items"] or []:
                yield item
            if not (more := page["metadata"].get("continue")):
                return
            params["continue"] = more

    async def create(self, path: str, body: Json, **params: str) -> Json:
        return await self.request("POST", path, body, params)

    async def create_if_missing(self, collection: str, item: Json) -> None:
        if await self.find(f"{collection}/{item['metadata']['name']}") is None:
            try:
                await self.create(collection, item)
            except ApiError as error:
                if error.status != 409:
                    raise

    async def patch(self, path: str, body: Json | list[Json], kind: PatchType = PatchType.MERGE) -> Json:
        return await self.request("PATCH", path, body, content_type=kind)

    async def delete(self, path: str, *, uid: str, grace: int | None = None) -> None:
        """Deletes that very object. Succeeds if it is gone already, or another has taken its name."""
        options: Json = {"preconditions": {"uid": uid}, "propagationPolicy": "Background"}
        if grace is not None:
            options["gracePeriodSeconds"] = grace
        try:
            await self.request("DELETE", path, options)
        except ApiError as error:
            if error.status not in (404, 409):
                raise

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
        headers = {"Content-Type": content_type}
        self.requests_in_flight += 1
        try:
            async with self._open(method, path, params, data, headers, _REQUEST_TIMEOUT) as response:
                answer: Json = from_json(await response.read())
        finally:
            self.requests_in_flight -= 1
        self.last_success_at = time.monotonic()
        return answer

    async def watch(self, path: str, version: str, **params: str) -> AsyncIterator[Json]:
        """Events after `version`, until the server ends the watch."""
        params |= {"watch": "true", "allowWatchBookmarks": "true", "resourceVersion": version}
        params["timeoutSeconds"] = str(_WATCH_SECONDS)
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=_WATCH_SECONDS + 10)
        async with self._open("GET", path, params, None, {}, timeout) as response:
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
        """For a path that the server passes on: the answer is another's, whatever it is. Raises aiohttp's errors."""
        access = await self._credentials.current()
        async with await self._send(access, method, path, None, data, headers, _PROXY_TIMEOUT) as response:
            yield response

    async def _send(
        self,
        access: ActiveCredentials,
        method: str,
        path: str,
        params: dict[str, str] | None,
        data: bytes | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        session = self._passing_on if timeout is _PROXY_TIMEOUT else self._session
        return await session.request(
            method,
            self.server + path,
            params=params,
            data=data,
            headers=[*access.headers, *headers.items()],
            ssl=access.tls,
            server_hostname=self.context.cluster.get("tls-server-name"),
            proxy=self._proxy,
            timeout=timeout,
            allow_redirects=False,
        )

    @asynccontextmanager
    async def _open(
        self,
        method: str,
        path: str,
        params: dict[str, str] | None,
        data: bytes | None,
        headers: dict[str, str],
        timeout: aiohttp.ClientTimeout,
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        async def send(access: ActiveCredentials) -> aiohttp.ClientResponse:
            while True:
                began = time.monotonic()
                try:
                    return await self._send(access, method, path, params, data, headers, timeout)
                except aiohttp.ConnectionTimeoutError:
                    # Nothing was sent, and a server that answered another meanwhile is only slow with its handshakes.
                    if self.last_success_at < began:
                        raise

        try:
            access = await self._credentials.current()
            response = await send(access)
            if response.status == 401:
                response.release()
                self._credentials.invalidate(access)
                response = await send(access := await self._credentials.current())
            if response.status == 403 and (await _refusal(response)).is_rbac_denial:
                await self._require_started(access)
                response = await send(access)  # it may have finished starting only since
            async with response:
                if response.status >= 300:
                    refusal = await _refusal(response)
                    raise self.unreachable_error(_STARTING) if _ADMISSION_NOT_READY in refusal.message else refusal
                yield response
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:  # ValueError: an answer that is not JSON
            if error.__cause__:  # after a failed handshake, its frames keep 256 kB of TLS buffer in a cycle
                error.__cause__.__traceback__ = None
            raise self.unreachable_error(_in_words(error)) from error

    async def _require_started(self, access: ActiveCredentials) -> None:
        """A server that has not loaded its roles yet forbids everything, even `/version`, which `check` needs."""
        for path in ("/readyz", "/version"):
            async with await self._send(access, "GET", path, None, None, {}, _REQUEST_TIMEOUT) as response:
                if response.status >= 500:
                    break
                if response.status != 403:
                    return
        raise self.unreachable_error(_STARTING)

    def unreachable_error(self, why: str) -> DroverError:
        cause = f"The Kubernetes API server at {self.server} cannot be reached: {why}."
        way_out = f"Check the network, and context {self.context.name}."
        return DroverError(Code.CLUSTER_UNREACHABLE, _PASSWORD_IN_URL.sub("//", cause), way_out)


async def _refusal(response: aiohttp.ClientResponse) -> ApiError:
    return ApiError(response.status, _status(await response.read()))


def _in_words(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'unknown')})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"there is no host named {error.host}"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        why = os.strerror(cause.errno).lower() if isinstance(cause, ConnectionError) and cause.errno else str(cause)
        why = why or "it hung up"
        return f"its proxy: {why}" if isinstance(error, aiohttp.ClientProxyConnectionError) else why
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
        return "it hung up"
    if isinstance(error, TimeoutError):
        return "no answer"
    return str(error).rstrip(".") if isinstance(error, aiohttp.ClientError) else f"its answer makes no sense ({error})"


def _status(body: bytes) -> Json:
    try:
        status = from_json(body)
    except ValueError:
        status = None
    return status if isinstance(status, dict) else {"message": body[:200].decode(errors="replace").strip()}
