"""Tests `drover serve` with a real Temporal. No worker polls the task queue, so the signals remain to be read."""

import asyncio
import json
import time
from contextlib import suppress

import pytest
from temporalio.service import RPCError

from drover.lab.waiting import until
from drover.model.alerts.alert import MAX_ALERTS_PER_SIGNAL, MAX_BYTES_PER_SIGNAL, Alert
from drover.model.common.errors import DroverError
from drover.temporal import outbox
from drover.temporal.router import HistorySize, RouterClient
from tests.support.clients.alert_senders import alertmanager_alert, alertmanager_group, json_bytes, spot_warning
from tests.support.processes.commands import Command
from tests.support.processes.server import alerts_to, serving, signals_to
from tests.support.servers.relay import relaying

QUEUE = "unpolled"
NODE = {"node": "gpu-7"}
MIB = 1024 * 1024


@pytest.fixture(scope="module")
async def server(bench):
    async with serving(bench.lab, QUEUE) as server:
        yield server


@pytest.fixture
async def router(bench):
    handle = bench.temporal.get_workflow_handle(RouterClient(bench.temporal, QUEUE).id)
    yield handle
    with suppress(RPCError):
        await handle.terminate()


async def test_each_source_is_acknowledged_once_temporal_has_it(bench, server, router):
    for source, body, options in (
        ("alertmanager", alertmanager_group(alertmanager_alert()), {}),
        ("grafana", alertmanager_group(alertmanager_alert()), {"method": "PUT"}),
        ("aws", spot_warning(), {}),
        ("generic", b"\xef\xbb\xbf" + json_bytes(NODE), {}),
    ):
        answer = await server.post(source, body, **options)
        assert (answer.status, answer.json["accepted"]) == (200, 1)
        assert (await alerts_to(router))[-1]["source"] == source

    mixed = await server.post("generic/", [{"nod": "\ud800"}, NODE])
    assert mixed.json == {"accepted": 1, "unusable": 1, "causes": ["There is no field `nod`. Did you mean node?"]}
    assert [(await server.get(path)).status for path in ("/healthz", "/readyz")] == [200, 200]


async def test_a_refusal_names_its_cause_and_no_secret_is_logged(server, router):
    async def chunks():
        for _ in range(5):
            yield b" " * MIB

    await server.post("generic", NODE)
    for source, body, headers, status, cause in (
        ("alertmanager", b"not even JSON", {}, 401, "token is missing"),
        (f"generic?token={server.token}", NODE, {"Authorization": f"Bearer {server.token}x"}, 401, "token is wrong"),
        ("alertmanager", b"{", None, 400, "not JSON"),
        ("alertmanager", NODE, None, 400, "`alerts` is missing"),
        ("generic", {"node": "gpu-7", "\x1b\ud800": 1}, None, 400, ""),
        ("generic", chunks(), None, 413, "over 4,194,304 bytes"),
        ("pagerduty", NODE, None, 404, "no source 'pagerduty'"),
    ):
        answer = await server.post(source, body, headers)
        assert answer.status == status, answer
        assert cause in answer.json["error"]["cause"]
    assert len(await alerts_to(router)) == 1
    log = server.process.log.read_text()
    assert "token is wrong" in log
    assert server.token not in log
    assert "Traceback" not in log


async def test_a_body_that_is_announced_as_too_large_is_refused_before_it_is_sent(server):
    reader, writer = await asyncio.open_connection("127.0.0.1", server.port)
    headers = f"Host: test\r\nAuthorization: Bearer {server.token}\r\nContent-Length: {1024 * MIB}"
    writer.write(f"POST /alerts/generic HTTP/1.1\r\n{headers}\r\n\r\n".encode())
    assert b" 413 " in await reader.readline()
    writer.close()


async def test_requests_that_come_together_share_signals_and_a_large_one_is_split(server, router):
    answers = await asyncio.gather(*(server.post("generic", NODE | {"id": f"a{number}"}) for number in range(200)))
    assert {answer.status for answer in answers} == {200}
    assert len(await signals_to(router)) < 100

    long = {f"label-{number}": "é" * 300 for number in range(20)}
    for name, many, more in (("b", 1100, {}), ("c", 60, {"labels": long})):
        body = [NODE | {"id": f"{name}{number}"} | more for number in range(many)]
        assert (await server.post("generic", body)).status == 200
    signals = await signals_to(router)
    ids = [alert["id"] for signal in signals for alert in json.loads(signal)]
    assert len(ids) == len(set(ids)) == 200 + 1100 + 60
    assert max(len(json.loads(signal)) for signal in signals) == MAX_ALERTS_PER_SIGNAL
    assert MAX_BYTES_PER_SIGNAL * 0.9 < max(map(len, signals)) <= MAX_BYTES_PER_SIGNAL


@pytest.mark.parametrize("full", [HistorySize(50, 100 * MIB), HistorySize(10_000, 5000)], ids=["events", "bytes"])
async def test_a_router_that_no_worker_runs_accepts_a_bounded_number_of_signals(bench, router, monkeypatch, full):
    async def reach():
        return RouterClient(bench.temporal, QUEUE)

    async def send(many):
        for _ in range(many):
            await box.send([Alert(**NODE)])

    monkeypatch.setattr(outbox, "ROUTER_HISTORY_LIMIT", full)  # the real limits take 3,000 signals to reach
    box = outbox.AlertOutbox(reach)
    with pytest.raises(DroverError, match="router is behind"):
        await send(101)
    box = outbox.AlertOutbox(reach)  # as after a restart
    with pytest.raises(DroverError, match="router is behind"):
        await send(1)
    assert (await (await reach()).history_size()).reaches(full)
    await router.terminate()
    await send(1)
    assert len(await alerts_to(router)) == 1


async def test_without_temporal_the_server_starts_asks_for_retries_recovers_and_stops_promptly(bench, router):
    async def timed(status):
        began = time.monotonic()
        answer = await server.post("generic", NODE)
        assert answer.status == status, answer
        assert time.monotonic() - began < 5

    async def is_ready():
        return (await server.get("/readyz")).status == 200

    async with relaying(bench.lab.temporal_address) as relay:
        relay.down()
        async with serving(bench.lab, QUEUE, TEMPORAL_ADDRESS=relay.address) as server:
            assert (await server.get("/healthz")).status == 200
            assert not (await asyncio.gather(is_ready(), timed(503)))[0]
            await relay.up()
            await timed(200)
            relay.down()
            assert not (await asyncio.gather(is_ready(), timed(503)))[0]
            await relay.up()
            await until(is_ready, "the server to find Temporal again")
            await timed(200)

            await server.process.stop(grace=3)
            assert await server.process.wait() == 0


async def test_the_server_does_not_start_without_a_token_or_on_a_port_in_use(bench, server, tmp_path):
    async def refusal(**variables):
        env = bench.lab.environment() | variables
        command = await Command.start_module("starters.serve", f"--port={server.port}", env=env, cwd=tmp_path)
        return (await command.finished(2)).output

    no_token, in_use = await asyncio.gather(refusal(DROVER_ALERT_TOKEN=" "), refusal())
    assert "Set DROVER_ALERT_TOKEN" in no_token
    assert f"cannot listen on 127.0.0.1:{server.port}" in in_use
