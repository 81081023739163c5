"""A lab whose processes can be killed without the invariant checker missing anything.

Drover has its own API server on the lab's etcd, as in a control plane with several. The checker, the controllers and
the machines use the lab's API server, so the cluster keeps changing while Drover cannot see it. Other tools
use that server too, and it adds their evictions to the same audit log.
"""

import asyncio
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import yaml
from temporalio.client import Client
from temporalio.runtime import Runtime, TelemetryConfig

from benchmarks.chaos import scenario
from benchmarks.chaos.forks import start_forked
from benchmarks.chaos.journal import Journal
from benchmarks.chaos.plan import KillTarget
from benchmarks.chaos.relay import LossyRelay
from benchmarks.chaos.supervised_process import SupervisedProcess, has_logged
from drover.kube.client import Json
from drover.lab.access import SERVER_READY, WORKER_READY, Lab
from drover.lab.clouds.fake_clouds import FakeClouds
from drover.lab.folder import LabFolder
from drover.lab.invariants.checker import InvariantChecker, checking_invariants
from drover.lab.kube.cluster import LabCluster
from drover.lab.owners.running import NodeOwners, running_owners
from drover.lab.runtime.control_plane import audit_flags
from drover.lab.runtime.eviction_webhook import LabWebhook, prepare_webhook
from drover.lab.runtime.running import LabOptions, running_servers
from drover.lab.waiting import until
from drover.model.common.enums import Cloud
from drover.servers.ports import LOOPBACK, reserved_port, responds_ok
from drover.servers.process import ChildProcess
from drover.temporal.connection import connect

_POD_START = 0.5
_BOOT_SECONDS = 0.5


@dataclass
class ChaosLab:
    lab: Lab
    clouds: FakeClouds
    owners: NodeOwners
    cluster: LabCluster
    temporal: Client
    checker: InvariantChecker
    journal: Journal
    relay: LossyRelay
    kill_targets: dict[KillTarget, SupervisedProcess]
    # This worker is frozen but never killed, so its memory use reflects the whole run.
    lasting_worker: SupervisedProcess
    other_servers: list[ChildProcess]

    def items(self, resource: str) -> list[Json]:
        return [item for _, item in sorted(self.checker.mirrors[resource].items.items())]

    def selector_of(self, group: str) -> dict[str, str]:
        selector: dict[str, str] = self.checker.mirrors["nodegroups"].items[group]["status"]["node_selector"]
        return selector

    async def kill(self, target: KillTarget, down_for: float) -> None:
        await self.kill_targets[target].kill(down_for, self._all_audited() if target is KillTarget.API_SERVER else None)

    @asynccontextmanager
    async def _all_audited(self) -> AsyncIterator[None]:
        """Stop the API server at a moment when its audit log has all of Drover's requests.

        As in any crash, the last requests take effect and get no reply.
        """
        server = self.kill_targets[KillTarget.API_SERVER]

        async def stopped_with_none_open() -> bool:
            server.send(signal.SIGSTOP)
            await asyncio.sleep(0.02)
            if still_open := self.checker.unanswered_requests():
                server.send(signal.SIGCONT)
            return not still_open

        async with self.relay.cut():
            await until(stopped_with_none_open, "the API server to finish Drover's requests")
            yield


@asynccontextmanager
async def running_chaos_lab(folder: LabFolder) -> AsyncIterator[ChaosLab]:
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.locked())
        options = LabOptions(nodes=0, pod_start=_POD_START, worker=False)
        lab, servers = await stack.enter_async_context(running_servers(folder, options))
        assert lab.clouds
        for model in (*(emulator.model for emulator in lab.clouds.emulators.values()), lab.clouds.metal.model):
            model.conditions.boot_seconds = _BOOT_SECONDS
        kube = await stack.enter_async_context(lab.admin())
        owners = await stack.enter_async_context(running_owners(kube, lab.clouds.emulators[Cloud.AWS]))
        journal, by_name = Journal(folder.logs), {server.name: server for server in servers}
        api_port = stack.enter_context(reserved_port())
        relay = LossyRelay(api_port)
        await stack.enter_async_context(relay.listening())
        webhook = prepare_webhook(folder.data, stack.enter_context(reserved_port()))
        _configure(lab, relay, webhook)
        temporal, first_temporal = _temporal(lab, by_name["Temporal"], journal), by_name.pop("Temporal")
        targets = {
            KillTarget.TEMPORAL: temporal,
            KillTarget.API_SERVER: _api_server(folder, by_name["kube-apiserver"], api_port, journal),
            KillTarget.WORKER: _worker("worker", lab, journal),
            KillTarget.RECEIVER: _receiver(lab, journal),
        }
        lasting = _worker("lasting worker", lab, journal)
        await stack.enter_async_context(temporal.running(first_temporal))
        for target in (
            targets[KillTarget.API_SERVER],
            lasting,
            targets[KillTarget.WORKER],
            targets[KillTarget.RECEIVER],
        ):
            await stack.enter_async_context(target.running())
        checker = await stack.enter_async_context(checking_invariants(kube, folder.audit_log, lab.clouds.ledger))
        checker.eviction_limit = scenario.EVICTION_LIMIT_SECONDS
        await webhook.register(kube)
        client = await connect({"target_host": lab.temporal_address}, Runtime(telemetry=TelemetryConfig(logging=None)))
        cluster, others = LabCluster(kube, scenario.NAMESPACE), list(by_name.values())
        yield ChaosLab(lab, lab.clouds, owners, cluster, client, checker, journal, relay, targets, lasting, others)


def _configure(lab: Lab, relay: LossyRelay, webhook: LabWebhook) -> None:
    folder = lab.folder
    settings = yaml.safe_load(folder.settings.read_text())
    # Keep the lab's own health settings, which say where its agents are.
    settings |= scenario.SETTINGS | {"health": settings["health"] | scenario.SETTINGS["health"]}
    settings["agent"]["report_to"] = lab.server_url
    limit = {"limit": scenario.EVICTION_LIMIT_SECONDS}
    settings["assist_drains"] = webhook.settings.model_dump(mode="json", exclude_unset=True) | limit
    folder.settings.write_text(yaml.safe_dump(settings))
    for path in (folder.worker_kubeconfig, folder.server_kubeconfig, folder.rogue_kubeconfig):
        kubeconfig = yaml.safe_load(path.read_text())
        kubeconfig["clusters"][0]["cluster"]["server"] = f"https://{LOOPBACK}:{relay.port}"
        path.write_text(yaml.safe_dump(kubeconfig))


def _temporal(lab: Lab, first: ChildProcess, journal: Journal) -> SupervisedProcess:
    async def start(log: Path) -> ChildProcess:
        return await ChildProcess.start(first.name, first.command, log, first.env)

    url = f"{lab.ui_url}/api/v1/namespaces/default/workflow-count"
    return SupervisedProcess(KillTarget.TEMPORAL, start, lambda _: responds_ok(url), journal)


def _api_server(folder: LabFolder, lab_server: ChildProcess, port: int, journal: Journal) -> SupervisedProcess:
    command = [*lab_server.command, f"--secure-port={port}", *audit_flags(folder, arrivals=True)]

    async def start(log: Path) -> ChildProcess:
        return await ChildProcess.start(KillTarget.API_SERVER, command, log)

    return SupervisedProcess(
        KillTarget.API_SERVER, start, lambda _: responds_ok(f"https://{LOOPBACK}:{port}/readyz"), journal
    )


def _worker(name: str, lab: Lab, journal: Journal) -> SupervisedProcess:
    async def start(log: Path) -> ChildProcess:
        return await start_forked(["worker"], log, lab.worker_variables())

    return SupervisedProcess(name, start, has_logged(WORKER_READY), journal)


def _receiver(lab: Lab, journal: Journal) -> SupervisedProcess:
    async def start(log: Path) -> ChildProcess:
        args = ["serve", f"--listen={LOOPBACK}", f"--port={lab.server_port}"]
        return await start_forked(args, log, lab.server_variables())

    return SupervisedProcess(KillTarget.RECEIVER, start, has_logged(SERVER_READY), journal)
