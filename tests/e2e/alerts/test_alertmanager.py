"""Tests the shipped receiver with the real Alertmanager. Only the address and the token's path are changed."""

import shutil
from contextlib import asynccontextmanager

import aiohttp
import pytest
import yaml

from drover.lab.agents.gpu_readings import gpu_identity
from drover.lab.clouds.models import LedgerAction
from drover.lab.manifests import workloads
from drover.servers.ports import LOOPBACK, reserved_port, responds_ok
from drover.servers.process import running_process
from tests.support.alerts import automation, until_returned
from tests.support.clients.alert_senders import DEPLOY
from tests.support.health import fault
from tests.support.machines import add_cloud_group
from tests.support.operations import model_server
from tests.support.processes.server import serving
from tests.support.shared_lab import AGENT_GROUP

PROGRAM = shutil.which("prometheus-alertmanager") or shutil.which("alertmanager")
SICK = f"{AGENT_GROUP}-0"

pytestmark = pytest.mark.skipif(not PROGRAM, reason="needs Alertmanager, from Debian's prometheus-alertmanager")


@asynccontextmanager
async def alertmanager(server, folder):
    config = yaml.safe_load((DEPLOY / "alertmanager.yaml").read_text())
    [hook] = next(receiver for receiver in config["receivers"] if receiver["name"] == "drover")["webhook_configs"]
    hook["url"] = f"{server.url}/{hook['url'].split('/', 3)[3]}"
    hook["http_config"]["authorization"]["credentials_file"] = str(folder / "token")
    (folder / "token").write_text(f"{server.token}\n")
    (folder / "alertmanager.yaml").write_text(yaml.safe_dump(config))
    with reserved_port() as port:
        command = [PROGRAM, f"--config.file={folder / 'alertmanager.yaml'}", f"--storage.path={folder / 'state'}"]
        command += [f"--web.listen-address={LOOPBACK}:{port}", "--cluster.listen-address="]
        async with running_process("Alertmanager", command, folder / "alertmanager.log") as process:
            await process.wait_until_ready(lambda: responds_ok(f"http://{LOOPBACK}:{port}/-/ready"))
            yield f"http://{LOOPBACK}:{port}"


async def test_an_xid_79_alert_ends_as_a_rebooted_node_in_production_and_the_model_server_never_stops(fleet, tmp_path):
    group = await add_cloud_group(fleet, size=2, name=AGENT_GROUP, **automation())
    await fleet.apply(workloads.deployment("stricken"), on=SICK)
    await fleet.apply(*model_server(), on=SICK)
    await fleet.shared_worker()
    boot_id = (await fleet.node(SICK))["status"]["nodeInfo"]["bootID"]
    [rule] = (shipped_rule for shipped_rule in rules() if shipped_rule["alert"] == "GpuXid")
    exporters = {"Hostname": SICK, "gpu": "0", "UUID": gpu_identity(SICK, 0).uuid, "err_code": "79"}
    pod = {"exported_namespace": fleet.namespace, "exported_pod": (await fleet.pod("stricken")).name}
    labels = {"alertname": rule["alert"], **rule["labels"], "xid": "79", **exporters, **pod}

    async with serving(fleet.lab, fleet.task_queue) as server, alertmanager(server, tmp_path) as url:
        await fault(fleet, SICK, "xid-79", gpu=0)
        async with aiohttp.request("POST", f"{url}/api/v2/alerts", json=[{"labels": labels}]) as answer:
            assert answer.status == 200
        node = await until_returned(fleet, SICK)

    assert (group.done(LedgerAction.REBOOT), node.stage, node.holds) == ([SICK], "production", [])
    assert node["status"]["nodeInfo"]["bootID"] != boot_id
    assert node.history[0]["by"] == "alert from alertmanager"
    assert ((await fleet.pod("llm")).node, await fleet.outages.seconds("llm")) == (f"{AGENT_GROUP}-1", 0)


def rules():
    return yaml.safe_load((DEPLOY / "prometheus-rules.yaml").read_text())["groups"][0]["rules"]
