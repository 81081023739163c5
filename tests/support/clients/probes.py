"""Probes a Drover process as a kubelet would."""

import json

import aiohttp

from drover.servers.ports import LOOPBACK

ANY_PORT = json.dumps({"port": 0})  # This is a value for the `worker` setting.


def worker_port(worker):
    lines = map(json.loads, worker.log.read_text().splitlines())
    return next(line["port"] for line in lines if line["event"] == "worker ready")


async def probe(port, path):
    """Return `ok`, the code of the problem, or None if nothing is listening."""
    try:
        async with aiohttp.ClientSession() as session, session.get(f"http://{LOOPBACK}:{port}{path}") as response:
            assert response.status in (200, 503)
            return await response.text() if response.status == 200 else (await response.json())["code"]
    except aiohttp.ClientConnectionError:
        return None
