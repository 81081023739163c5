"""What the real agent costs its node between sweeps."""

import asyncio
import json
import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import aiohttp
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
    """It has run its checks once, on an empty host whose kernel log is a pipe."""
    with TemporaryDirectory(prefix="drover-bench-") as scratch, reserved_port() as port:
        root, kmsg = _make_host(Path(scratch))
        own = {"token_file": str(root / "token"), "root": scratch, "listen": LOOPBACK, "port": port}
        command = [str(DROVER), "agent", "--node", "gpu-0"]
        async with (
            running_process("The agent", command, root / "agent.log", {"DROVER_AGENT": json.dumps(own)}) as agent,
            running_process(
                "Python", [sys.executable, "-c", "import time; time.sleep(600)"], root / "python.log"
            ) as python,
        ):
            await agent.wait_until_logged("agent ready")
            url, headers = f"http://{LOOPBACK}:{port}{agent_api.CHECKS_PATH}", {agent_api.TOKEN_HEADER: _TOKEN}
            async with aiohttp.request(
                "POST", url, headers=headers, json={"gpus": 8, "limits": {"skip": ["others"]}}
            ) as answer:
                require(answer.status == 200, f"The agent answered {answer.status}.")
            process = psutil.Process(agent.pid)
            process.cpu_percent()
            await asyncio.sleep(_IDLE_SECONDS)
            percent, megabytes, floor = process.cpu_percent(), peak_megabytes(agent.pid), peak_megabytes(python.pid)
        os.close(kmsg)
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


def _make_host(root: Path) -> tuple[Path, int]:
    (root / "token").write_text(_TOKEN)
    (root / "dev").mkdir()
    os.mkfifo(root / "dev/kmsg")
    return root, os.open(root / "dev/kmsg", os.O_RDWR)
