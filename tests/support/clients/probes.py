"""Asks a process of ours what a kubelet would."""

import json

import aiohttp

from drover.servers.ports import LOOPBACK

ANY_PORT = json.dumps({"port": 0})  # for the setting `worker`


def worker_port(worker):
    lines = map(json.loads, worker.log.read_text().splitlines())
    return next(line["port"] for line in lines if line["event"] == "worker ready")


async def probe(port, path):
    """`ok`, the code of what is wrong, or None where nothing listens."""
    try:
        async with aiohttp.ClientSession() as session, session.get(f"http://{LOOPBACK}:{port}{path}") as response:
            assert response.status in (200, 503)
            return await response.text() if response.status == 200 else (await response.json())["code"]
    except aiohttp.ClientConnectionError:
        return None
