"""Tests as much of the compose file as is possible without a container engine."""

import shutil
import signal
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from uuid import uuid4

import aiohttp
import pytest
import yaml

from drover.lab.runtime.control_plane import write_kubeconfig
from drover.servers.ports import LOOPBACK
from tests.support.processes.commands import run
from tests.support.processes.containers import ROOT, compose, container_emulator


@pytest.fixture
def checkout(tmp_path):
    shutil.copytree(ROOT / "deploy" / "compose", tmp_path / "checkout" / "deploy" / "compose")
    shutil.copy(ROOT / "docker-compose.yml", tmp_path / "checkout")
    return tmp_path / "checkout"


async def prepare(checkout, env, status=0):
    return await run(checkout / "deploy" / "compose" / "prepare.sh", env=env, status=status)


async def config(checkout, env, status=0):
    return await run(await compose(), "config", "--format=json", env=env, cwd=checkout, status=status)


async def test_the_compose_files_commands_settings_and_health_checks_work_as_plain_processes(fleet, checkout):
    await fleet.without_shared_worker()
    env = fleet.environment(KUBECONFIG=str(fleet.lab.folder.worker_kubeconfig))
    assert "run deploy/compose/prepare.sh first" in (await config(checkout, env, status=1)).output
    await prepare(checkout, env)
    written = {path: path.read_bytes() for path in (checkout / ".env", *(checkout / ".drover").iterdir())}
    await prepare(checkout, env)
    assert all(path.read_bytes() == data and path.stat().st_mode & 0o077 == 0 for path, data in written.items())

    services = (await config(checkout, env)).json["services"]
    assert {port["host_ip"] for definition in services.values() for port in definition.get("ports", ())} == {LOOPBACK}
    assert all(
        "healthcheck" in definition for definition in services.values() if definition["restart"] == "unless-stopped"
    )

    job = services["temporal-namespace"]
    script = [*job["entrypoint"], job["command"][0].replace("$$", "$")]
    new = {"TEMPORAL_NAMESPACE": f"new-{uuid4().hex[:6]}"}
    assert ["registered" in (await run(*script, env=env | new, status=0)).stdout for _ in range(2)] == [True, False]

    async with AsyncExitStack() as stack:
        here, running = stack.enter_context(container_emulator()), []
        for name in ("worker", "server"):
            service = services[name]
            mounts = {volume["target"]: volume["source"] for volume in service["volumes"]}
            mounts["temporal:7233"] = fleet.lab.temporal_address
            _, _, *check = (here.translate(word, mounts) for word in service["healthcheck"]["test"])
            assert int(check[-1]) == here.ports[str(service["ports"][0]["target"])]
            await run(sys.executable, *check, env=env, status=1)
            running.append(await here.run(stack, service["command"], service["environment"], mounts, env))
            await running[-1].until_printed(f"{name} ready")
            await run(sys.executable, *check, env=env, status=0)

        await fleet.drover("pause", "gpu-0", env={"DROVER_TASK_QUEUE": "drover"}, status=0)
        [person] = yaml.safe_load((checkout / ".drover" / "tokens.yaml").read_text()).values()
        server = f"http://{LOOPBACK}:{here.ports['9420']}"
        async with aiohttp.ClientSession(server) as session:

            async def shown():
                signed = {"Authorization": f"Bearer {person['token']}"}
                return await (await session.get("/api/nodes/gpu-0", headers=signed)).text()

            await fleet.until(shown, lambda text: '"pause"' in text)
            sender = {"Authorization": f"Bearer {(checkout / '.drover' / 'alert-token').read_text().strip()}"}
            assert (await session.post("/alerts/alertmanager", json={"alerts": []}, headers=sender)).status == 200
        for process in running:
            process.signal(signal.SIGTERM)
            await process.finished(0)


@pytest.mark.parametrize(
    ("plugin", "cloud"), [("aws", "aws"), ("kubelogin", "azure"), ("gke-gcloud-auth-plugin", "gcp")]
)
async def test_a_kubeconfigs_plugin_chooses_the_image_and_the_folder_of_its_sign_in(bench, checkout, plugin, cloud):
    env = bench.lab.environment() | {"HOME": str(checkout), "KUBECONFIG": str(checkout / "kubeconfig")}
    await prepare(checkout, env, status=1)
    assert list((checkout / ".drover").iterdir()) == []
    user = {"exec": {"apiVersion": "client.authentication.k8s.io/v1beta1", "command": plugin}}
    write_kubeconfig(checkout / "kubeconfig", {"server": bench.lab.server_url}, user)
    await prepare(checkout, env)

    services = (await config(checkout, env)).json["services"]
    assert f" AS {cloud}\n" in (ROOT / "Dockerfile").read_text()
    for service in (services["worker"], services["server"]):
        assert service["build"]["args"] == {"PLUGIN": cloud}
        settings, sign_in = service["volumes"]
        assert settings["target"] == "/etc/drover"
        assert Path(sign_in["source"]).relative_to(checkout) == Path(sign_in["target"]).relative_to("/tmp")
