import aiohttp
import pytest
from temporalio.client import Client

from drover.model.common.errors import DroverError
from drover.servers.temporal import running_temporal


async def test_workflows_outlast_a_restart_on_the_same_ports(tmp_path):
    async with running_temporal(tmp_path) as first:
        client = await Client.connect(first.address)
        started = await client.start_workflow("Waiting", id="kept", task_queue="nobody")
    assert not first.process.running

    ports = (int(address.rpartition(":")[2]) for address in (first.address, first.ui_url))
    async with running_temporal(tmp_path, *ports) as second:
        assert (second.address, second.ui_url) == (first.address, first.ui_url)
        client = await Client.connect(second.address)
        assert (await client.get_workflow_handle("kept").describe()).run_id == started.result_run_id


async def test_the_ui_does_not_look_for_new_versions(bench):
    async with aiohttp.ClientSession() as session, session.get(f"{bench.lab.ui_url}/api/v1/settings") as response:
        assert not (await response.json()).get("NotifyOnNewVersion")


async def test_a_state_file_or_a_port_that_is_in_use_is_refused(bench, tmp_path):
    with pytest.raises(DroverError, match="Another Temporal server"):
        await running_temporal(bench.lab.folder.data).__aenter__()
    port = int(bench.lab.temporal_address.rpartition(":")[2])
    with pytest.raises(DroverError, match=f"Port {port} .* cannot be used"):
        await running_temporal(tmp_path, port).__aenter__()
