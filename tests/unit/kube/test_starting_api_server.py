"""Tests requests to a starting API server, which answers Forbidden until it has loaded its roles."""

import asyncio
import gc
from asyncio.sslproto import SSLProtocol
from contextlib import asynccontextmanager, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from drover.kube.client import KubeClient
from drover.lab.runtime.control_plane import write_kubeconfig
from drover.model.common.errors import DroverError

BY_RBAC = 403, 'nodes is forbidden: User "drover" cannot list resource "nodes" in API group "" at the cluster scope'
BY_ADMISSION = 403, 'pods "llm" is forbidden: not yet ready to handle request'
OK, NOT_READY = (200, "ok"), (500, "readyz check failed")


@asynccontextmanager
async def client_of(tmp_path, **answers):
    """Holds the answers for each path in order. The last answer is repeated."""

    async def answer(request):
        left = answers[request.path.strip("/")]
        status, message = left.pop(0) if len(left) > 1 else left[0]
        return web.json_response({"message": message}, status=status)

    app = web.Application()
    app.router.add_get("/{path}", answer)
    async with TestServer(app) as server:
        kubeconfig = write_kubeconfig(tmp_path / "config", {"server": str(server.make_url(""))}, {"token": "dummy"})
        async with KubeClient.from_kubeconfig(str(kubeconfig)) as client:
            yield client


@pytest.mark.parametrize(
    ("nodes", "readyz", "version", "code"),
    [
        (BY_RBAC, BY_RBAC, BY_RBAC, "ClusterUnreachable"),  # it has no role yet
        (BY_RBAC, NOT_READY, OK, "ClusterUnreachable"),  # it has some
        (BY_ADMISSION, OK, OK, "ClusterUnreachable"),
        (BY_RBAC, OK, OK, "Forbidden"),
        (BY_RBAC, BY_RBAC, OK, "Forbidden"),  # its readiness is not public
        (BY_RBAC, (404, "no such page"), OK, "Forbidden"),  # behind a proxy
    ],
)
async def test_a_refusal_is_final_only_from_a_server_that_has_started(tmp_path, nodes, readyz, version, code):
    async with client_of(tmp_path, nodes=[nodes], readyz=[readyz], version=[version]) as client:
        with pytest.raises(DroverError) as refusal:
            await client.get("/nodes")
    assert (refusal.value.code, refusal.value.transient) == (code, code != "Forbidden")


async def test_a_server_that_became_ready_just_after_it_refused_is_asked_again(tmp_path):
    async with client_of(tmp_path, nodes=[BY_RBAC, OK], readyz=[OK]) as client:
        assert await client.get("/nodes") == {"message": "ok"}


async def test_a_handshake_that_a_load_balancer_breaks_off_leaves_no_buffer_for_a_full_collection(tmp_path):
    async def hang_up(reader, writer):
        await reader.read(1)
        writer.transport.abort()

    def connections():
        return sum(type(tracked) is SSLProtocol for tracked in gc.get_objects())

    async with await asyncio.start_server(hang_up, "127.0.0.1") as server:
        cluster = {"server": f"https://127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        async with KubeClient.from_kubeconfig(
            str(write_kubeconfig(tmp_path / "config", cluster, {"token": "x"}))
        ) as kube:
            gc.disable()
            try:
                before = connections()
                for _ in range(20):
                    with suppress(DroverError):
                        await kube.get("/nodes")
                kept = connections() - before
            finally:
                gc.enable()
    assert kept <= 1  # the last may still be closing
