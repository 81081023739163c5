"""Reaches a node's agent, directly or through the API server's proxy. An agent's word is checked like any input."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing
from typing import Self, TypeVar
from uuid import uuid4

import aiohttp
from pydantic import BaseModel, ValidationError
from pydantic_core import from_json

from drover.agent_token import read_token
from drover.kube.auth.tokens import AgentTokens
from drover.kube.client import KubeClient
from drover.kube.kinds import PODS
from drover.model.cluster.objects import Node
from drover.model.common.errors import Code, DroverError
from drover.model.common.marks import AGENT_LABEL
from drover.model.common.text import as_sentence, printable, shorten
from drover.model.common.validation import describe_errors
from drover.model.health import agent_api
from drover.model.health.agent_api import (
    AgentGpu,
    AgentGpus,
    AgentInfo,
    AgentRebootRequest,
    AgentResetRequest,
    Connections,
    ConnectionsQuery,
    GpuClient,
    GpuClients,
)
from drover.model.health.agent_identity import AgentCaller
from drover.model.health.results import HealthReport
from drover.model.health.rules import CheckConfig
from drover.settings import Settings

Answer = TypeVar("Answer", HealthReport, AgentInfo, AgentGpus, Connections, GpuClients)

_LARGEST_ANSWER = 2 * 2**20
_CONNECT_SECONDS = 3
_CARDS_SECONDS = 6  # a drain waits for this
_CONNECTIONS = 700  # within the usual limit of 1,024 open files
_NO_NODE = "-"  # no Node can have this name, so an agent that is sent its token gains nothing


class AgentClient:
    """Use as an async context manager. Raises `AgentSilent`, or `AgentFailed` where the agent refuses."""

    def __init__(self, client: KubeClient, settings: Settings, caller: AgentCaller = AgentCaller.OPERATOR) -> None:
        self._client = client
        self._settings = settings.agent
        self._namespace = settings.namespace
        self._tokens = AgentTokens(client, settings.namespace, caller)

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=_CONNECTIONS, force_close=True)
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout, auto_decompress=False)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def run_checks(
        self, node: Node, brief: CheckConfig, *, faults_only: bool = False, seconds: float | None = None
    ) -> HealthReport:
        path = agent_api.CHECKS_PATH + f"?{agent_api.FAULTS_ONLY}=1" * faults_only
        return await self._call(node, path, brief, HealthReport, seconds)

    async def latest_report(self, node: Node) -> HealthReport:
        return await self._call(node, agent_api.CHECKS_PATH, None, HealthReport, _CONNECT_SECONDS)

    async def info(self, node: Node) -> AgentInfo:
        return await self._call(node, agent_api.ABOUT_PATH, None, AgentInfo, _CONNECT_SECONDS)

    async def list_gpus(self, node: Node) -> list[AgentGpu]:
        """Its GPUs, and the pods on each. Empty when that cannot be known."""
        try:
            return (await self._call(node, agent_api.GPUS_PATH, None, AgentGpus, _CARDS_SECONDS)).cards
        except DroverError:
            return []

    async def gpu_clients(self, node: Node) -> list[GpuClient]:
        """The processes that have one of its GPUs open. Empty when that cannot be known."""
        try:
            return (await self._call(node, agent_api.CLIENTS_PATH, None, GpuClients, None)).clients
        except DroverError:
            return []

    async def connections(self, node: Node, query: ConnectionsQuery) -> Connections:
        return await self._call(node, agent_api.CONNECTIONS_PATH, query, Connections, _CONNECT_SECONDS)

    async def reset_gpu(self, node: Node, gpu_uuid: str, token: str = "") -> None:
        """A PCI address also names a GPU. A repeat with the same token, in the same boot, does nothing."""
        boot_id = (await self.info(node)).boot_id
        try:
            order = AgentResetRequest(node=node.name, boot_id=boot_id, gpu=gpu_uuid, token=token or uuid4().hex)
        except ValidationError as error:
            cause = f"No GPU of {node.name} can be reset: {describe_errors(AgentResetRequest, error.errors())}"
            raise DroverError(Code.AGENT_FAILED, cause) from None
        await self._call(node, agent_api.RESET_PATH, order, AgentInfo, agent_api.RESET_SECONDS)

    async def reboot(self, node: Node, boot_id: str) -> None:
        await self._call(
            node, agent_api.REBOOT_PATH, AgentRebootRequest(node=node.name, boot_id=boot_id), AgentInfo, None
        )

    async def accepts_other_nodes_tokens(self, node: Node) -> bool:
        """Whether its agent answers to a valid token that was issued for another node."""
        token = await self._token_for(node, _NO_NODE)
        status, _ = await self._exchange(node, agent_api.ABOUT_PATH, None, token, _CONNECT_SECONDS)
        return status == 200

    async def _call(
        self, node: Node, path: str, body: BaseModel | None, kind: type[Answer], seconds: float | None
    ) -> Answer:
        if not (seconds and path == agent_api.RESET_PATH):  # giving up on a reset would not stop it
            seconds = min(seconds or float("inf"), self._settings.timeout.total_seconds())
        data = body.model_dump_json(exclude_unset=True).encode() if body else None
        async with aclosing(self._tokens_to_try(node)) as tokens:
            async for token in tokens:
                status, text = await self._exchange(node, path, data, token, seconds)
                if status != 401:
                    break
        if status != 200:
            raise _refusal(node, status, text)
        try:
            answer = kind.model_validate_json(text)
        except ValidationError:
            raise _silent(node, "gave an answer that makes no sense") from None
        if answer.node != node.name:
            raise _silent(node, f"answered as {shorten(printable(answer.node), 80) or 'nobody'}")
        return answer

    async def _tokens_to_try(self, node: Node) -> AsyncGenerator[str, None]:
        """Each is tried if the agent has refused the one before."""
        if self._settings.token_file:
            yield read_token(self._settings.token_file)
        yield await self._token_for(node, node.name)
        self._tokens.forget(node.name)  # its service account may have been made anew, or the cluster's keys changed
        yield await self._token_for(node, node.name)

    async def _token_for(self, node: Node, name: str) -> str:
        try:
            return await self._tokens.for_node(name)
        except DroverError as error:
            refused = "refused `agent.token_file`, and " if self._settings.token_file else ""
            raise _silent(node, f"{refused}cannot be sent a token: {error.cause.rstrip('.')}") from None

    async def _exchange(
        self, node: Node, path: str, data: bytes | None, token: str, seconds: float
    ) -> tuple[int, bytes]:
        try:
            async with asyncio.timeout(seconds):
                return await self._send(node, path, data, token)
        except TimeoutError:
            raise _silent(node, f"did not answer within {seconds:g} s") from None
        except (aiohttp.ClientError, ValueError) as error:
            refused = isinstance(error, aiohttp.ClientConnectorError) and (error.errno or 0) > 0
            why = (
                os.strerror(error.errno or 0).lower()
                if refused and isinstance(error, OSError)
                else type(error).__name__
            )
            raise _silent(node, f"cannot be reached: {why}") from None

    async def _send(self, node: Node, path: str, data: bytes | None, token: str) -> tuple[int, bytes]:
        settings, method = self._settings, "GET" if data is None else "POST"
        headers = {agent_api.TOKEN_HEADER: token, "Accept-Encoding": "identity"}
        opening: AbstractAsyncContextManager[aiohttp.ClientResponse]
        if settings.through_api_server:
            opening = self._client.open_raw(method, f"{await self._proxy_of(node)}{path}", data, headers)
        elif "{address}" in settings.url and not node.address:
            raise _silent(node, "cannot be reached: the Node has no address")
        else:
            address = f"[{node.address}]" if ":" in node.address else node.address
            url = settings.url.format(address=address, node=node.name, port=settings.port).rstrip("/") + path
            opening = self._session.request(method, url, data=data, headers=headers, allow_redirects=False)
        async with opening as response:
            text = bytearray()
            async for chunk in response.content.iter_any():
                if len(text := text + chunk) > _LARGEST_ANSWER:
                    raise _silent(node, f"gave an answer of more than {_LARGEST_ANSWER // 2**20} MiB")
            return response.status, bytes(text)

    async def _proxy_of(self, node: Node) -> str:
        selectors = {"labelSelector": AGENT_LABEL, "fieldSelector": f"spec.nodeName={node.name},status.phase=Running"}
        try:
            pods = await self._client.items(PODS.path(self._namespace), resourceVersion="0", **selectors)
        except DroverError as error:
            raise _silent(node, f"cannot be looked up: {error.cause.rstrip('.')}") from None
        if not pods:
            raise _silent(node, f"is not running: {self._namespace} has no pod with {AGENT_LABEL} there")
        return f"{PODS.path(self._namespace, pods[0]['metadata']['name'])}:{self._settings.port}/proxy"


def _silent(node: Node, what: str) -> DroverError:
    return DroverError(Code.AGENT_SILENT, f"The agent of {node.name} {what}.", "See its pod's log, and `agent.url`.")


def _refusal(node: Node, status: int, text: bytes) -> DroverError:
    if status == 401:
        return _silent(node, "refused the token, as one does that is set up for a shared token or another cluster")
    try:
        said = from_json(text)
        cause = as_sentence(shorten(printable(said.get("cause") or said["message"]), 300))
    except (ValueError, KeyError, AttributeError, TypeError):
        return _silent(node, f"answered with status {status}")
    if status in (400, 403, 409) and "code" in said and "cause" in said:
        return DroverError(Code.AGENT_FAILED, f"The agent of {node.name} refused: {cause}")
    return _silent(node, f"answered with status {status}: {cause.rstrip('.')}")
