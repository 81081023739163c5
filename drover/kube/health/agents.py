"""Calls a node's agent, directly or through the API server's proxy. Its answers are validated as untrusted input."""

import asyncio
import os
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager, aclosing, suppress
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
from drover.model.health.agent_api import AgentGpu, AgentGpus, AgentInfo, Connections, GpuClient, GpuClients
from drover.model.health.agent_identity import AgentCaller
from drover.model.health.results import HealthReport
from drover.model.health.rules import CheckConfig
from drover.settings import Settings

Answer = TypeVar("Answer", HealthReport, AgentInfo, AgentGpus, Connections, GpuClients)

_LARGEST_ANSWER = 2 * 2**20
_CONNECT_SECONDS = 3
_LIST_GPUS_SECONDS = 6  # This is short because a drain waits for the answer.
_MAX_CONNECTIONS = 700  # This stays within the usual limit of 1,024 open files.
_NO_NODE = "-"  # No Node can have this name, so an agent gains nothing from a token issued for it.


class AgentClient:
    """Use this as an async context manager. Calls raise `AgentSilent`, or `AgentFailed` if the agent refuses."""

    def __init__(self, client: KubeClient, settings: Settings, caller: AgentCaller = AgentCaller.OPERATOR) -> None:
        self._client = client
        self._settings = settings.agent
        self._namespace = settings.namespace
        self._tokens = AgentTokens(client, settings.namespace, caller)

    async def __aenter__(self) -> Self:
        connector = aiohttp.TCPConnector(limit=_MAX_CONNECTIONS, force_close=True)
        timeout = aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS)
        self._session = aiohttp.ClientSession(connector=connector, timeout=timeout, auto_decompress=False)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._session.close()

    async def run_checks(
        self, node: Node, config: CheckConfig, *, faults_only: bool = False, seconds: float | None = None
    ) -> HealthReport:
        path = f"{agent_api.CHECKS_PATH}?{agent_api.FAULTS_ONLY}=1" if faults_only else agent_api.CHECKS_PATH
        return await self._call(node, path, config, HealthReport, seconds)

    async def latest_report(self, node: Node) -> HealthReport:
        return await self._call(node, agent_api.CHECKS_PATH, None, HealthReport, _CONNECT_SECONDS)

    async def info(self, node: Node) -> AgentInfo:
        return await self._call(node, agent_api.ABOUT_PATH, None, AgentInfo, _CONNECT_SECONDS)

    async def list_gpus(self, node: Node) -> list[AgentGpu]:
        """Return the node's GPUs and the pods on each, or an empty list if the agent cannot tell."""
        with suppress(DroverError):
            return (await self._call(node, agent_api.GPUS_PATH, None, AgentGpus, _LIST_GPUS_SECONDS)).cards
        return []

    async def gpu_clients(self, node: Node) -> list[GpuClient]:
        """Return the processes that have a GPU open, or an empty list if the agent cannot tell."""
        with suppress(DroverError):
            return (await self._call(node, agent_api.CLIENTS_PATH, None, GpuClients, None)).clients
        return []

    async def connections(self, node: Node, query: agent_api.ConnectionsQuery) -> Connections:
        return await self._call(node, agent_api.CONNECTIONS_PATH, query, Connections, _CONNECT_SECONDS)

    async def reset_gpu(self, node: Node, gpu_uuid: str, token: str = "") -> None:
        """Reset the GPU with this UUID or PCI address. A repeat with the same token in the same boot does nothing."""
        boot_id, token = (await self.info(node)).boot_id, token or uuid4().hex
        try:
            request = agent_api.AgentResetRequest(node=node.name, boot_id=boot_id, gpu=gpu_uuid, token=token)
        except ValidationError as error:
            problems = describe_errors(agent_api.AgentResetRequest, error.errors())
            raise DroverError(Code.AGENT_FAILED, f"No GPU of {node.name} can be reset: {problems}") from None
        await self._call(node, agent_api.RESET_PATH, request, AgentInfo, agent_api.RESET_SECONDS)

    async def reboot(self, node: Node, boot_id: str) -> None:
        request = agent_api.AgentRebootRequest(node=node.name, boot_id=boot_id)
        await self._call(node, agent_api.REBOOT_PATH, request, AgentInfo, None)

    async def accepts_other_nodes_tokens(self, node: Node) -> bool:
        """Return whether the agent accepts a valid token that was issued for another node."""
        token = await self._token_for(node, _NO_NODE)
        status, _ = await self._exchange(node, agent_api.ABOUT_PATH, None, token, _CONNECT_SECONDS)
        return status == 200

    async def _call(
        self, node: Node, path: str, body: BaseModel | None, answer_type: type[Answer], seconds: float | None
    ) -> Answer:
        if not (seconds and path == agent_api.RESET_PATH):  # A timeout would not stop a reset, so it gets longer.
            seconds = min(seconds or float("inf"), self._settings.timeout.total_seconds())
        data = body.model_dump_json(exclude_unset=True).encode() if body else None
        async with aclosing(self._tokens_to_try(node)) as tokens:
            async for token in tokens:
                status, text = await self._exchange(node, path, data, token, seconds)
                if status != 401:
                    break
        if status != 200:
            raise _refusal_error(node, status, text)
        try:
            answer = answer_type.model_validate_json(text)
        except ValidationError:
            raise _silent_error(node, "gave an answer that makes no sense") from None
        if answer.node != node.name:
            raise _silent_error(node, f"answered as {shorten(printable(answer.node), 80) or 'nobody'}")
        return answer

    async def _tokens_to_try(self, node: Node) -> AsyncGenerator[str, None]:
        """Yield the tokens in turn. The caller asks for the next only if the agent has refused the last."""
        if self._settings.token_file:
            yield read_token(self._settings.token_file)
        yield await self._token_for(node, node.name)
        self._tokens.forget(node.name)  # The service account may have been recreated, or the cluster's keys rotated.
        yield await self._token_for(node, node.name)

    async def _token_for(self, node: Node, name: str) -> str:
        try:
            return await self._tokens.for_node(name)
        except DroverError as error:
            refused = "refused `agent.token_file`, and " if self._settings.token_file else ""
            raise _silent_error(node, f"{refused}cannot be sent a token: {error.cause.rstrip('.')}") from None

    async def _exchange(
        self, node: Node, path: str, data: bytes | None, token: str, seconds: float
    ) -> tuple[int, bytes]:
        try:
            async with asyncio.timeout(seconds):
                return await self._send(node, path, data, token)
        except TimeoutError:
            raise _silent_error(node, f"did not answer within {seconds:g} s") from None
        except (aiohttp.ClientError, ValueError) as error:
            errno = (error.errno or 0) if isinstance(error, aiohttp.ClientConnectorError) else 0
            why = os.strerror(errno).lower() if errno > 0 else type(error).__name__
            raise _silent_error(node, f"cannot be reached: {why}") from None

    async def _send(self, node: Node, path: str, data: bytes | None, token: str) -> tuple[int, bytes]:
        settings, method = self._settings, "GET" if data is None else "POST"
        headers = {agent_api.TOKEN_HEADER: token, "Accept-Encoding": "identity"}
        opening: AbstractAsyncContextManager[aiohttp.ClientResponse]
        if settings.through_api_server:
            opening = self._client.open_raw(method, f"{await self._proxy_of(node)}{path}", data, headers)
        elif "{address}" in settings.url and not node.address:
            raise _silent_error(node, "cannot be reached: the Node has no address")
        else:
            address = f"[{node.address}]" if ":" in node.address else node.address
            url = settings.url.format(address=address, node=node.name, port=settings.port).rstrip("/") + path
            opening = self._session.request(method, url, data=data, headers=headers, allow_redirects=False)
        async with opening as response:
            text = bytearray()
            async for chunk in response.content.iter_any():
                if len(text := text + chunk) > _LARGEST_ANSWER:
                    raise _silent_error(node, f"gave an answer of more than {_LARGEST_ANSWER // 2**20} MiB")
            return response.status, bytes(text)

    async def _proxy_of(self, node: Node) -> str:
        selectors = {"labelSelector": AGENT_LABEL, "fieldSelector": f"spec.nodeName={node.name},status.phase=Running"}
        try:
            pods = await self._client.items(PODS.path(self._namespace), resourceVersion="0", **selectors)
        except DroverError as error:
            raise _silent_error(node, f"cannot be looked up: {error.cause.rstrip('.')}") from None
        if not pods:
            raise _silent_error(node, f"is not running: {self._namespace} has no pod with {AGENT_LABEL} there")
        return f"{PODS.path(self._namespace, pods[0]['metadata']['name'])}:{self._settings.port}/proxy"


def _silent_error(node: Node, what: str) -> DroverError:
    return DroverError(Code.AGENT_SILENT, f"The agent of {node.name} {what}.", "Check its pod's log and `agent.url`.")


def _refusal_error(node: Node, status: int, text: bytes) -> DroverError:
    if status == 401:
        return _silent_error(node, "refused the token. It may be set up for a shared token or for another cluster")
    try:
        body = from_json(text)
        cause = as_sentence(shorten(printable(body.get("cause") or body["message"]), 300))
    except (ValueError, KeyError, AttributeError, TypeError):
        return _silent_error(node, f"answered with status {status}")
    if status in (400, 403, 409) and "code" in body and "cause" in body:
        return DroverError(Code.AGENT_FAILED, f"The agent of {node.name} refused: {cause}")
    return _silent_error(node, f"answered with status {status}: {cause.rstrip('.')}")
