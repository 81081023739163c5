"""Tests the emulators themselves, with requests that no provider sends."""

import asyncio
import logging

import aiohttp
import pytest
from yarl import URL

from drover.lab.clouds.fake_api import CLUSTER
from drover.lab.clouds.gcp import sign_in
from drover.lab.clouds.gcp.compute import zone_of
from drover.lab.clouds.gcp.protocol import PROJECT, REGION, A, B
from drover.model.common.enums import Cloud

POOLS = f"/v1/projects/{PROJECT}/locations/{REGION}/clusters/{CLUSTER}/nodePools"


@pytest.fixture
async def rig(rig_for):
    return await rig_for(Cloud.GCP)


async def ask(rig, method, path, body=None):
    async with (
        aiohttp.ClientSession(headers={"Authorization": f"Bearer {sign_in.TOKEN}"}) as session,
        session.request(method, rig.api.url + path, json=body) as response,
    ):
        return response.status


async def test_a_request_that_is_cut_off_is_dropped_quietly(rig, caplog):
    pool, url = rig.api.add_external_pool("theirs"), URL(rig.api.url)
    reader, writer = await asyncio.open_connection(url.host, url.port)
    head = [
        f"DELETE {POOLS}/theirs HTTP/1.1",
        f"Host: {url.host}",
        f"Authorization: Bearer {sign_in.TOKEN}",
        "Content-Length: 10",
        "Expect: 100-continue",  # the answer to it shows that the server waits for the body
    ]
    writer.write("\r\n".join([*head, "", ""]).encode())
    assert b"100 Continue" in await reader.readuntil(b"\r\n\r\n")
    writer.write(b"{}")
    writer.write_eof()
    assert await reader.read() == b""
    writer.close()
    await writer.wait_closed()
    assert await ask(rig, "GET", POOLS.removesuffix("/nodePools")) == 200
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []
    assert (rig.writes(), pool.deleting) == ([], False)


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", f"/compute/v1/projects/{PROJECT}/zones/{A}/instances?pageToken=what", None),
        ("POST", POOLS, {"nodePool": []}),
        ("POST", POOLS, {"nodePool": {"name": "h100", "config": "large"}}),
    ],
)
async def test_gcp_refuses_a_malformed_value_and_does_not_break(rig, method, path, body):
    assert await ask(rig, method, path, body) == 400
    assert rig.model.pools == {}


async def test_a_rolling_update_leaves_an_unfilled_request_in_its_zone(rig):
    rig.conditions.stock[B] = 0
    pool = rig.api.add_external_pool("theirs")
    rig.model.request(pool, zone=B)
    assert await ask(rig, "PUT", f"{POOLS}/theirs", {"imageType": "UBUNTU_CONTAINERD"}) == 200
    assert [zone_of(machine) for machine in pool.counted] == [B]
