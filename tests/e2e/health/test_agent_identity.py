"""Tests each node's identity against the real API server, with real agent processes that the tests start."""

import json
import os
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import replace

import aiohttp
import pytest
from aiohttp import web

from drover.kube.auth.kubeconfig import choose_context
from drover.kube.auth.tokens import AgentTokens, issue_token
from drover.kube.client import ApiError, KubeClient
from drover.kube.decode.nodes import decode_node
from drover.kube.health.agents import AgentClient
from drover.lab.agents.identities import token_bound_to
from drover.lab.runtime.control_plane import write_kubeconfig
from drover.model.common.errors import DroverError
from drover.model.health.agent_api import TOKEN_HEADER
from drover.model.health.agent_identity import AGENT_ACCOUNT, SERVER_AUDIENCE, AgentCaller, agent_audience
from drover.settings import DEFAULT_NAMESPACE, Settings
from drover.temporal.router import RouterClient
from tests.support.health import health_of, sweep, with_agents
from tests.support.processes import server as servers
from tests.support.processes.agents import AgentHost, serving

OWN, OTHER = "gpu-0", "gpu-1"
ONLY_XID = {"only": ["xid"]}


@asynccontextmanager
async def running_agent(fleet, folder, name, **settings):
    """Run an agent with the credentials that the chart gives it on that node, unless `token_file` is given."""
    host, node = AgentHost(folder / name, name), await fleet.node(name)
    host.credentials = await token_bound_to(fleet.kube, node)
    host.identity = await token_bound_to(fleet.kube, node, SERVER_AUDIENCE)
    host.as_node = replace(decode_node(node), address="127.0.0.1")
    cluster = choose_context(str(fleet.lab.folder.kubeconfig)).cluster
    host.kubeconfig = write_kubeconfig(host.root / "agent.kubeconfig", cluster, {"token": host.credentials})
    commands = {"reset_command": host.stand_in("reset"), "reboot_command": host.stand_in("reboot")}
    try:
        async with host.agent(**{"token_file": None, **commands, **settings}):
            yield host
    finally:
        os.close(host.kmsg)


@asynccontextmanager
async def as_worker(fleet, **agent):
    async with (
        KubeClient.from_kubeconfig(str(fleet.lab.folder.worker_kubeconfig)) as kube,
        AgentClient(kube, Settings(agent=agent)) as agents,
    ):
        yield agents


async def token_that_a_worker_sends(fleet, node):
    received = []

    async def record(request):
        received.append(request.headers[TOKEN_HEADER])
        return web.json_response({"node": node.name, "boot_id": "boot-1", "can_reset": True, "can_reboot": True})

    async with serving(record) as port, as_worker(fleet, port=port) as agents:
        await agents.reboot(node, "boot-1")
        await agents.info(node)
    assert len(set(received)) == 1, "A worker asks the API server for a node's token only once."
    return received[0]


async def statuses_of_orders(host, token):
    order = {"node": host.node, "boot_id": "boot-1", "gpu": "0000:3b:00", "token": "first"}
    orders = {"/v1/checks": ONLY_XID, "/v1/reset": order, "/v1/reboot": order}
    return [(await host.post(path, body, token))[0] for path, body in orders.items()]


async def test_nothing_that_a_node_holds_or_receives_lets_it_check_reset_reboot_or_report_another(fleet, tmp_path):
    async with AsyncExitStack() as stack:
        own = await stack.enter_async_context(running_agent(fleet, tmp_path, OWN))
        other = await stack.enter_async_context(running_agent(fleet, tmp_path, OTHER))
        received = await token_that_a_worker_sends(fleet, own.as_node)
        # A kubelet may ask for a token of its own pods' service account with any audience.
        self_made = await token_bound_to(fleet.kube, await fleet.node(OWN), agent_audience(OTHER))

        for token in (own.credentials, own.identity, received, self_made):
            assert await statuses_of_orders(other, token) == [401] * 3
        async with KubeClient.from_kubeconfig(str(own.kubeconfig)) as kube:
            for account in (AGENT_ACCOUNT, *AgentCaller):
                with pytest.raises(ApiError, match="cannot create"):
                    await issue_token(kube, DEFAULT_NAMESPACE, account, {"audiences": [agent_audience(OTHER)]})
        cluster = choose_context(str(own.kubeconfig)).cluster
        borrowed = write_kubeconfig(tmp_path / "borrowed", cluster, {"token": received})
        async with KubeClient.from_kubeconfig(str(borrowed)) as kube:
            with pytest.raises(ApiError, match="refused our credentials"):
                await kube.get("/api")
        reader = await AgentTokens(fleet.kube, DEFAULT_NAMESPACE, AgentCaller.READER).for_node(OTHER)
        assert await statuses_of_orders(other, reader) == [403] * 3
        assert other.deeds.read_text() == ""

        assert await statuses_of_orders(own, received) == [200] * 3
        assert own.deeds.read_text() == "reset\nreboot\n"
        async with as_worker(fleet, port=other.port) as agents:
            await agents.reboot(other.as_node, "boot-1")
        assert other.deeds.read_text() == "reboot\n"

        queue = f"{fleet.task_queue}-reports"
        server = await stack.enter_async_context(servers.serving(fleet.lab, queue))

        async def report(source, node, token):
            return (await server.post(source, {"node": node}, headers={"Authorization": f"Bearer {token}"})).status

        unbound = await issue_token(fleet.kube, DEFAULT_NAMESPACE, AGENT_ACCOUNT, {"audiences": [SERVER_AUDIENCE]})
        for token in (own.credentials, own.identity, received, self_made, unbound.text):
            assert [await report(source, OTHER, token) for source in ("agent", "generic")] == [401, 401]
        router = fleet.temporal.get_workflow_handle(RouterClient(fleet.temporal, queue).id)
        assert await report("agent", OWN, own.identity) == 200
        stack.push_async_callback(router.terminate)
        assert [(alert["source"], alert["node"]) for alert in await servers.alerts_to(router)] == [("agent", OWN)]


async def test_while_workers_and_agents_are_mismatched_a_node_is_checked_or_unknown_but_never_faulty(fleet, tmp_path):
    shared = tmp_path / OWN / "token"
    async with (
        running_agent(fleet, tmp_path, OWN, token_file=shared) as old,
        running_agent(fleet, tmp_path, OTHER) as new,
    ):
        for host in (old, new):
            async with as_worker(fleet, port=host.port, token_file=shared) as agents:
                assert (await agents.info(host.as_node)).node == host.node
        async with as_worker(fleet, port=old.port) as agents:
            with pytest.raises(DroverError, match="set up for a shared token"):
                await agents.info(old.as_node)

        async def to_old_agent(request):
            url, headers = f"http://127.0.0.1:{old.port}{request.path}", dict(request.headers)
            async with aiohttp.request(request.method, url, data=await request.read(), headers=headers) as answer:
                return web.Response(status=answer.status, body=await answer.read())

        await with_agents(fleet)
        async with serving(to_old_agent) as port:
            await fleet.start_worker(
                agent=json.dumps({"url": f"http://127.0.0.1:{port}"}), automation=json.dumps({"enabled": True})
            )
            assert (await sweep(fleet))["nodes"] == {"unknown": 4}
    assert set((await health_of(fleet, OWN)).values()) == {"Unknown"}
    assert not any(node.cordoned or node.actions for node in await fleet.nodes())
    assert (
        await servers.alerts_to(fleet.temporal.get_workflow_handle(RouterClient(fleet.temporal, fleet.task_queue).id))
        == []
    )


async def test_doctor_finds_a_shared_token_and_an_agent_that_takes_any_token(fleet, tmp_path):
    async def careless(request):
        node = request.path.split("/")[1]
        return web.json_response({"node": node, "boot_id": "boot-1", "can_reset": True, "can_reboot": True})

    async def identity_with(**agent):
        worker = await fleet.start_worker(agent=json.dumps(agent, default=str))
        checks = (await fleet.drover("doctor", "--json", status=None)).json["checks"]
        await worker.stop()
        return [(check["state"], check["detail"]) for check in checks if check["check"] == "identity"]

    await with_agents(fleet)
    (tmp_path / "token").write_text("a-token-that-all-nodes-share")
    [(state, detail)] = await identity_with(token_file=tmp_path / "token")
    assert (state, "can reset or reboot any other" in detail) == ("warning", True)
    async with serving(careless) as port:
        [(state, detail)] = await identity_with(url=f"http://127.0.0.1:{port}/{{node}}")
    assert (state, "for another node was accepted" in detail) == ("failed", True)
