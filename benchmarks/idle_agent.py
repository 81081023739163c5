"""Measures the memory and CPU that the real agent uses between sweeps."""

import asyncio
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import aiohttp
import grpc  # type: ignore[import-untyped]
import psutil

from benchmarks.harness import DROVER, require
from benchmarks.report import BenchmarkRow
from benchmarks.resource_usage import peak_megabytes
from drover.model.health import agent_api
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.process import running_process

_IDLE_SECONDS = 15
_MEGABYTES, _PERCENT = 80, 1
_TOKEN = "only-for-this-benchmark"


async def measure(repeats: int) -> list[BenchmarkRow]:
    """Measure the agent after one run of its checks, on an empty host whose kernel log is a pipe.

    The host has a gRPC server in place of a container runtime, so that the agent loads grpcio as it does on a node.
    """
    with TemporaryDirectory(prefix="drover-bench-") as scratch, reserved_port() as port:
        root, kmsg = _make_host(Path(scratch))
        runtime = await _start_runtime(root / "run/containerd/containerd.sock")
        settings = {"token_file": str(root / "token"), "root": scratch, "listen": LOOPBACK, "port": port}
        command = [str(DROVER), "agent", "--node", "gpu-0"]
        async with (
            running_process("The agent", command, root / "agent.log", {"DROVER_AGENT": json.dumps(settings)}) as agent,
            running_process(
                "Python", [sys.executable, "-c", "import time; time.sleep(600)"], root / "python.log"
            ) as python,
        ):
            await agent.wait_until_logged("agent ready")
            url, headers = f"http://{LOOPBACK}:{port}{agent_api.CHECKS_PATH}", {agent_api.TOKEN_HEADER: _TOKEN}
            async with aiohttp.request(
                "POST", url, headers=headers, json={"gpus": 8, "limits": {"skip": ["kubelet", "tailscale"]}}
            ) as response:
                require(response.status == 200, f"The agent answered {response.status}.")
                require("RuntimeIsAStandIn" in await response.text(), "The agent did not read the runtime's status.")
            process = psutil.Process(agent.pid)
            process.cpu_percent()
            await asyncio.sleep(_IDLE_SECONDS)
            percent, megabytes, floor = process.cpu_percent(), peak_megabytes(agent.pid), peak_megabytes(python.pid)
        os.close(kmsg)
        await runtime.stop(None)
    target, measured = (
        f"under {_MEGABYTES} MB and {_PERCENT}%",
        f"{megabytes:.0f} MB at its peak, {percent:.1f}% of a core",
    )
    baseline = f"a sleeping Python: {floor:.0f} MB"
    return [
        BenchmarkRow(
            f"The agent, idle for {_IDLE_SECONDS} s",
            target,
            measured,
            [baseline],
            met=megabytes < _MEGABYTES and percent < _PERCENT,
        )
    ]


async def _start_runtime(socket: Path) -> Any:
    async def status(_request: bytes, _context: object) -> bytes:
        return b"\x0a\x23\x0a\x21\x0a\x0cRuntimeReady\x1a\x11RuntimeIsAStandIn"  # One condition, with its reason.

    methods = {"Status": grpc.unary_unary_rpc_method_handler(status)}
    server = grpc.aio.server(handlers=[grpc.method_handlers_generic_handler("runtime.v1.RuntimeService", methods)])
    socket.parent.mkdir(parents=True)
    server.add_insecure_port(f"unix:{socket}")
    await server.start()
    return server


def _make_host(root: Path) -> tuple[Path, int]:
    (root / "token").write_text(_TOKEN)
    (root / "dev").mkdir()
    os.mkfifo(root / "dev/kmsg")
    return root, os.open(root / "dev/kmsg", os.O_RDWR)
