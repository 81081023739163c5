"""Tests that `drover worker --embedded` needs nothing but a kubeconfig."""

import json
import signal

import psutil
import pytest

from drover.servers.ports import LOOPBACK, responds_ok
from tests.support.processes.embedded import embedded_variables


@pytest.fixture
async def env(fleet, tmp_path):
    async with embedded_variables(fleet, tmp_path) as variables:
        yield variables


async def start(fleet, env):
    """Start the worker, and return it with the process of its embedded Temporal."""
    worker = await fleet.drover_in_background("worker", "--embedded", env=env)
    await worker.until_printed("worker ready")
    [temporal] = psutil.Process(worker.process.pid).children(recursive=True)
    return worker, temporal


async def test_the_commands_find_the_embedded_server_and_an_operation_survives_a_restart(fleet, env):
    worker, temporal = await start(fleet, env)
    [recall] = (await fleet.drover("recall", "gpu-0", "--json", env=env, status=0)).json["operations"]
    assert await responds_ok(recall["link"])

    second = await fleet.drover("worker", "--embedded", env=env, status=1)
    assert f"Port {env['TEMPORAL_ADDRESS'].rpartition(':')[2]} on {LOOPBACK} cannot be used" in second.output
    assert "drop --embedded" in second.output

    worker.signal(signal.SIGTERM)
    await worker.finished(0)
    assert not temporal.is_running()

    await start(fleet, env)
    assert "recall-gpu-0 RecallNode gpu-0 running" in (await fleet.drover("ops", env=env, status=0)).output
    await fleet.drover("recall", "--undo", "gpu-0", env=env, status=0)


async def test_the_worker_ends_with_the_cause_when_its_temporal_dies(fleet, env):
    worker, temporal = await start(fleet, env)
    temporal.kill()
    last = json.loads((await worker.finished(1)).stderr.splitlines()[-1])
    assert "Temporal was ended by signal 9" in last["cause"]
