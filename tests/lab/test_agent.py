"""Tests the real `drover agent` on a fake host, and a worker's client against agents that misbehave."""

import asyncio
import json
import os
import sys
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from drover.lab.waiting import until
from drover.model.common.errors import DroverError
from drover.model.health.rules import CheckConfig
from tests.support.fakes.fleet import node
from tests.support.processes.agents import TOKEN, AgentHost, serving
from tests.support.processes.commands import run
from tests.support.servers.webhook_listener import WebhookListener

XID_48 = "NVRM: Xid (PCI:0000:3b:00): 48, pid=1, name=python, An uncorrectable double bit error"
NODE = node("gpu-0", address="127.0.0.1")
ONLY_XID = CheckConfig(only=["xid"], gpus=8)


@pytest.fixture
def host(tmp_path):
    host = AgentHost(tmp_path)
    yield host
    os.close(host.kmsg)


async def test_a_fault_is_seen_immediately_and_only_once_and_counts_until_its_gpu_is_reset(host):
    async with host.agent() as agent:
        host.logs(7, XID_48)
        await agent.wait_until_logged("GPU fault")
    async with (
        host.agent(reset_command=host.stand_in("reset", "{gpu}")) as agent,
        host.client(port=host.port) as agents,
    ):
        host.logs(7, XID_48)  # a kernel gives each new reader its whole log
        host.logs(8, XID_48.replace("3b", "5e").replace("48", "31"))
        await agent.wait_until_logged("GPU fault")
        assert [line["sequence"] for line in host.said("GPU fault")] == [8]
        found = await agents.run_checks(NODE, ONLY_XID, faults_only=True)
        assert [(result.state, result.remedy, result.gpu) for result in found.results] == [
            ("failed", "reset-gpu", "0000:3b:00")
        ]
        order = {"node": "gpu-0", "boot_id": "boot-1", "gpu": "0000:3b:00", "token": "t"}
        assert [(await host.post("/v1/reset", order))[0] for _ in range(2)] == [200, 200]
        assert host.deeds.read_text() == "reset 0000:3b:00.0\n"
        assert (await agents.latest_report(NODE)).dimensions == {"gpu": "failed"}
        assert (await agents.run_checks(NODE, ONLY_XID)).dimensions == {"gpu": "healthy"}


async def test_a_fault_is_reported_immediately_and_retried_until_delivered_and_a_flood_is_reported_once(host):
    async with WebhookListener(503) as server, host.agent(report_to=f"{server.address}/") as agent:
        for sequence in range(1, 100):
            host.logs(sequence, XID_48)
        await until(lambda: server.received, "the report")
        host.logs(100, XID_48.replace("48", "79"))
        await agent.wait_until_logged("Xid 79")
        await asyncio.sleep(0.3)
    assert (len(server.calls), server.received) == (2, [{"node": "gpu-0"}])
    assert {(call.headers["path"], call.headers["Authorization"]) for call in server.calls} == {
        ("/alerts/agent", f"Bearer {TOKEN}")
    }


async def test_the_agent_acts_only_with_a_token_and_enabled_settings_and_reboots_once_per_boot(host):
    reboot = {"node": "gpu-0", "boot_id": "boot-1"}
    async with host.agent(reboot_command=host.stand_in("reboot")), host.client(port=host.port) as agents:
        for path in ("/v1/checks", "/v1/reset", "/v1/reboot"):
            assert [(await host.post(path, reboot, token))[0] for token in ("", "wrong", TOKEN[:-1])] == [401] * 3
        assert await host.post("/v1/reset", reboot | {"gpu": "0000:3b:00", "token": "t"}) == (
            403,
            json.dumps(
                {
                    "code": "ForbiddenBySettings",
                    "cause": "The agent of gpu-0 has no `agent.reset_command`.",
                    "way_out": "",
                }
            ),
        )
        assert (await host.post("/v1/reset", reboot | {"gpu": "0; reboot", "token": "t"}))[0] == 400
        assert (await host.post("/v1/reboot", reboot | {"node": "gpu-1"}))[0] == 409
        assert (await host.post("/v1/checks", {"only": ["x" * 300_000]}))[0] == 413
        with pytest.raises(DroverError, match=r"has no `agent\.reset_command`"):
            await agents.reset_gpu(NODE, "GPU-abc")
        assert await agents.list_gpus(NODE) == []
        await agents.reboot(NODE, "an earlier boot")
        assert host.deeds.read_text() == ""
        await asyncio.gather(agents.reboot(NODE, "boot-1"), agents.reboot(NODE, "boot-1"))
        assert host.deeds.read_text() == "reboot\n"


async def test_the_agent_will_not_start_without_a_way_to_verify_its_callers(tmp_path):
    env = {"KUBECONFIG": str(tmp_path / "none")}
    ended = await run(sys.executable, "-m", "starters.agent", "--node", "gpu-0", env=env, status=2)
    assert "needs Kubernetes credentials" in ended.output


async def test_through_the_api_server_its_pod_is_looked_up_and_the_token_has_a_header_of_its_own(host):
    async def api_server(request):
        if request.path == "/api/v1/namespaces/gpu-drover/pods":
            found = [{"metadata": {"name": "agent-x"}}] * ("spec.nodeName=gpu-0," in request.query["fieldSelector"])
            return web.json_response({"metadata": {}, "items": found})
        rest = request.path_qs.removeprefix(f"/api/v1/namespaces/gpu-drover/pods/agent-x:{host.port}/proxy")
        headers = {"X-Drover-Token": request.headers["X-Drover-Token"]}
        url = f"http://127.0.0.1:{host.port}{rest}"
        async with aiohttp.request(request.method, url, data=await request.read(), headers=headers) as answer:
            return web.Response(status=answer.status, body=await answer.read())

    async with host.agent(), serving(api_server) as port:  # noqa: SIM117
        async with host.client(f"http://127.0.0.1:{port}", port=host.port, through_api_server=True) as agents:
            assert (await agents.run_checks(NODE, ONLY_XID)).dimensions == {"gpu": "healthy"}
            with pytest.raises(DroverError, match="The agent of gpu-1 is not running"):
                await agents.info(replace(NODE, name="gpu-1"))


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (b"\xff\x00<html>", "makes no sense"),
        (b'{"node": "gpu-0", "dimensions": {"gpu": "fine"}}', "makes no sense"),
        (b'{"node": "gpu-9\\u001b[2J"}', r"answered as gpu-9\\x1b"),
        (b" " * 3_000_000, "more than 2 MiB"),
        (None, "did not answer within 0.3 s"),
        (302, "answered with status 302"),
    ],
    ids=["binary", "no such state", "another node", "huge", "slow", "redirect"],
)
async def test_an_agent_that_answers_nonsense_or_slowly_counts_as_unresponsive(host, answer, words):
    async def misbehave(_):
        await asyncio.sleep(60 if answer is None else 0)
        return web.Response(status=answer, headers={"Location": "/"}) if answer == 302 else web.Response(body=answer)

    async with serving(misbehave) as port, host.client(port=port) as agents:
        with pytest.raises(DroverError, match=words) as raised:
            await agents.run_checks(NODE, ONLY_XID, seconds=0.3 if answer is None else None)
    assert raised.value.code == "AgentSilent"
