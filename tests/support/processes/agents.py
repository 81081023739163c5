"""The real `drover agent`, on a made-up host."""

import json
import os
import sys
from contextlib import asynccontextmanager

import aiohttp
from aiohttp import web

from drover.kube.auth.tokens import AgentTokens
from drover.kube.client import KubeClient
from drover.kube.health.agents import AgentClient
from drover.model.health.agent_identity import AgentCaller
from drover.servers.process import running_process
from drover.settings import DEFAULT_NAMESPACE, Settings

TOKEN = "a-token-of-enough-length"


class AgentHost:
    """A host whose kernel log is a pipe, and whose reset and reboot commands only write a line."""

    def __init__(self, root, node="gpu-0"):
        self.node = node
        self.root, self.deeds = root, root / "deeds"
        (root / "dev").mkdir(parents=True)
        os.mkfifo(root / "dev/kmsg")
        self.kmsg = os.open(root / "dev/kmsg", os.O_RDWR)
        (root / "proc/sys/kernel/random").mkdir(parents=True)
        (root / "proc/sys/kernel/random/boot_id").write_text("boot-1\n")
        (root / "token").write_text(f"\ufeff{TOKEN}\r\n")
        self.deeds.touch()

    def logs(self, sequence, text):
        os.write(self.kmsg, f"4,{sequence},{sequence}000000,-;{text}\n".encode())

    def stand_in(self, *words):
        return ["sh", "-c", f'echo "$@" >> {self.deeds}', "sh", *words]

    @asynccontextmanager
    async def agent(self, **more):
        settings = {
            "token_file": self.root / "token",
            "root": self.root,
            "state_dir": self.root,
            "listen": "127.0.0.1",
            "port": 0,
        }
        env = {"DROVER_AGENT": json.dumps(settings | more, default=str), "NODE_NAME": self.node}
        env["KUBECONFIG"] = str(self.root / "agent.kubeconfig")
        async with running_process(
            "The agent", [sys.executable, "-m", "starters.agent"], self.root / "log", env
        ) as agent:
            await agent.wait_until_logged("agent ready")
            [self.port] = [line["port"] for line in self.said("agent ready")]
            yield agent

    def said(self, event):
        lines = map(json.loads, (self.root / "log").read_text().splitlines())
        return [line for line in lines if line["event"] == event]

    async def post(self, path, body, token=TOKEN):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        async with aiohttp.request(
            "POST", f"http://127.0.0.1:{self.port}{path}", json=body, headers=headers
        ) as response:
            return response.status, await response.text()

    @asynccontextmanager
    async def client(self, server="http://127.0.0.1:1", **agent):
        config = {"current-context": "c", "contexts": [{"name": "c", "context": {"cluster": "c"}}]}
        (self.root / "kubeconfig").write_text(
            json.dumps(config | {"clusters": [{"name": "c", "cluster": {"server": server}}]})
        )
        settings = Settings(agent={"token_file": self.root / "token", **agent})
        async with (
            KubeClient.from_kubeconfig(str(self.root / "kubeconfig")) as kube,
            AgentClient(kube, settings) as agents,
        ):
            yield agents


@asynccontextmanager
async def serving(handler):
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    try:
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


async def agent_auth_headers(fleet, node):
    """Return the headers with which a worker would call the node's agent."""
    token = await AgentTokens(fleet.kube, DEFAULT_NAMESPACE, AgentCaller.OPERATOR).for_node(node)
    return {"Authorization": f"Bearer {token}"}
