import asyncio
import time

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from drover.kube.auth.kubeconfig import KubeContext
from drover.kube.client import KubeClient
from drover.model.common.errors import Code, DroverError


@pytest.mark.parametrize("busy_for", [0, 2])
async def test_a_connection_that_times_out_is_tried_again_only_while_other_requests_are_answered(busy_for):
    async def time_out(*_):
        tries.append(1)
        if len(tries) <= busy_for:
            kube.last_success_at = time.monotonic()
        raise aiohttp.ConnectionTimeoutError

    tries = []
    async with KubeClient(KubeContext("east", {"server": "https://127.0.0.1:1"}, {"token": "dummy"})) as kube:
        kube._send = time_out
        with pytest.raises(DroverError) as refusal:
            await kube.get("/version")

    assert (refusal.value.code, len(tries)) == (Code.CLUSTER_UNREACHABLE, busy_for + 1)


async def test_a_client_that_stalls_for_seconds_while_it_connects_does_not_blame_the_server(monkeypatch):
    async def answer(_):
        return web.json_response({"gitVersion": "v1"})

    async def stall_and_connect(*where):
        loop.call_soon(time.sleep, 4)  # as a full collection does on a busy machine
        await connect(*where)

    loop = asyncio.get_running_loop()
    connect = loop.sock_connect
    monkeypatch.setattr(loop, "sock_connect", stall_and_connect)
    async with (
        RawTestServer(answer) as server,
        KubeClient(KubeContext("east", {"server": str(server.make_url(""))}, {"token": "dummy"})) as kube,
    ):
        assert await kube.get("/version") == {"gitVersion": "v1"}
