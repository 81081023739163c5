"""`python -m drover.lab.real.manager CONFIG`: the process that owns a lab's real nodes and their network.

It takes requests on a Unix socket (see `access`). However it ends, its machines end with it.
"""

import asyncio
import base64
import itertools
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

import yaml
from aiohttp import web

from drover.kube.client import Json, KubeClient
from drover.lab import lab_marks
from drover.lab.agents.faults import cured_by_reset, faults_annotation
from drover.lab.kube import objects
from drover.lab.kube.cluster import FIELD_MANAGER, NODES, LabCluster
from drover.lab.kube.mirror import Mirror, mirroring
from drover.lab.measuring.outage import SERVICE_NAME
from drover.lab.real import archives, cgroups, images, layout, services
from drover.lab.real.gateway import serving_gateway
from drover.lab.real.machine import RealMachine
from drover.lab.real.manager_protocol import CONTROL_SOCKET, EGRESS_SOCKET, READY_LINE, DesiredMachine, ManagerConfig
from drover.lab.real.network import LabNetwork
from drover.lab.real.prerequisites import PATH
from drover.lab.runtime.control_plane import SERVICE_NETWORK, write_kubeconfig
from drover.lab.waiting import until
from drover.model.common.errors import Code, DroverError
from drover.servers.ports import LOOPBACK, responds_ok
from drover.servers.process import ChildProcess

_POLL_SECONDS = 0.5
_API_SERVER_BY_SERVICE = f"https://{IPv4Network(SERVICE_NETWORK)[1]}/readyz"


class RealNodeManager:
    def __init__(self, config: ManagerConfig, network: LabNetwork, kube: KubeClient) -> None:
        self.nodes = Mirror(kube, NODES, self._node_changed, labelSelector=layout.LABEL)
        self.failure: Exception | None = None
        self.machines: dict[str, RealMachine] = {}
        self._kube = kube
        self._config = config
        self._network = network
        self._locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)  # by machine name
        self._image_numbers = itertools.count(1)

    def address_of(self, name: str) -> IPv4Address | None:
        return layout.node_address(self.machines[name].slot) if name in self.machines else None

    def _node_changed(self, node: Json, deleted: bool) -> None:
        if machine := self.machines.get(objects.name(node)):
            machine.node = None if deleted else node
            machine.refresh()

    async def poll(self, machine: RealMachine) -> None:
        """Issue the agent's tokens, and carry out a reboot or GPU reset that was requested inside the machine."""
        await machine.issue_tokens(self._kube)
        await machine.restart_if_halted()
        for request in machine.reset_requests():
            if node := machine.node:
                left = faults_annotation(node, without=cured_by_reset(node, layout.GPUS, request.name))
                patch = {"metadata": {"annotations": {lab_marks.FAULTS: left}}}
                await self._kube.patch(f"{NODES}/{machine.name}", patch)
                await self.nodes.catch_up()
            request.unlink(missing_ok=True)

    def app(self) -> web.Application:
        app = web.Application()
        app.router.add_put("/machines/{name}", _as_json(self._set_machine))
        app.router.add_delete("/machines/{name}", _as_json(self._remove_machine))
        app.router.add_put("/ports/{port}", _as_json(self._expose))
        app.router.add_post("/images", _as_json(self._load_image))
        app.router.add_put("/agents", _as_json(self._run_agents))
        app.router.add_post("/catch-up", _as_json(lambda _: self.nodes.catch_up()))
        app.router.add_get("/reaches-services", _as_json(lambda _: responds_ok(_API_SERVER_BY_SERVICE)))
        return app

    async def _set_machine(self, request: web.Request) -> None:
        name, desired = request.match_info["name"], DesiredMachine.model_validate(await request.json())
        async with self._locks[name]:
            await self._reconcile(name, desired)

    async def _reconcile(self, name: str, desired: DesiredMachine) -> None:
        if name not in self.machines:
            free = set(range(layout.MOST_NODES)) - {machine.slot for machine in self.machines.values()}
            if not free:
                raise DroverError(Code.LAB_FAILED, f"A lab has at most {layout.MOST_NODES} real nodes.")
            number = int(name.rpartition("-")[2])
            slot = number if number in free else min(free)
            self.machines[name] = RealMachine(name, slot, desired, self._config, self._network)
        try:
            await self.machines[name].reconcile(desired)
        except Exception as error:  # A machine that cannot boot means a broken lab, which stops and reports why.
            self.failure = error
            raise

    async def _remove_machine(self, request: web.Request) -> None:
        name, keep_disk = request.match_info["name"], await request.json()
        async with self._locks[name]:
            if machine := self.machines.get(name):
                await machine.remove(keep_disk=keep_disk)
                del self.machines[name]

    async def _expose(self, request: web.Request) -> None:
        await self._network.expose(int(request.match_info["port"]))

    async def _load_image(self, request: web.Request) -> list[str]:
        """Import an archive. It is kept for later machines only once the running machines have accepted it."""
        if not any(machine.is_on for machine in self.machines.values()):
            raise DroverError(Code.BAD_INPUT, "No real node is powered on to take the image.", "Start one first.")
        kept = self._config.files.images / f"{next(self._image_numbers):06}.tar"
        trial = self._config.files.path / kept.name
        try:
            names = await asyncio.to_thread(archives.copy_image_archive, Path(await request.json()), trial)
            await asyncio.gather(*(machine.import_image(trial) for machine in self.machines.values()))
            trial.rename(kept)
        finally:
            trial.unlink(missing_ok=True)
        await asyncio.gather(*(machine.import_image(kept) for machine in self.machines.values()))
        return names

    async def _run_agents(self, request: web.Request) -> None:
        self._config.agents = await request.json()
        for machine in self.machines.values():
            machine.refresh()


def _as_json(handler: Callable[[web.Request], Awaitable[object]]) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(request: web.Request) -> web.Response:
        try:
            return web.json_response(await handler(request))
        except DroverError as error:
            return web.json_response(error.to_json(), status=400)

    return handle


def _write_node_kubeconfig(config: ManagerConfig) -> int:
    """Write the admin's kubeconfig with the address at which nodes reach the API server. Return that server's port."""
    admin = yaml.safe_load(config.folder.kubeconfig.read_text())
    server: str = admin["clusters"][0]["cluster"]["server"]
    cluster = {
        "server": server.replace(LOOPBACK, str(layout.ROUTER)),
        "tls-server-name": "kubernetes",
        "certificate-authority-data": base64.b64encode(config.folder.certificate.read_bytes()).decode(),
    }
    write_kubeconfig(config.files.kubeconfig, cluster, admin["users"][0]["user"])
    return int(server.rpartition(":")[2])


async def _publish_api_server(cluster: LabCluster, port: int) -> None:
    """Give the `kubernetes` Service its endpoint, which an API server on loopback cannot do for itself."""
    await until(lambda: cluster.kube.find("/api/v1/namespaces/default"), "the API server to make its namespaces")
    endpoint_slice = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "namespace": "default", "labels": {SERVICE_NAME: "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [str(layout.ROUTER)], "conditions": {"ready": True}}],
        "ports": [{"name": "https", "port": port}],
    }
    await cluster.create(endpoint_slice)


async def _start_router_services(config: ManagerConfig) -> list[ChildProcess]:
    corefile, logs = config.files.path / "Corefile", config.folder.logs
    corefile.write_text(services.corefile(config.files.kubeconfig))
    proxy = services.kube_proxy(config, config.files.kubeconfig, f"{layout.GROUP}-0")
    return [
        await ChildProcess.start("kube-proxy", proxy, logs / "kube-proxy.log", {"PATH": PATH}),
        await ChildProcess.start("CoreDNS", [config.programs / "coredns", "-conf", corefile], logs / "coredns.log"),
    ]


async def manage(config: ManagerConfig, network: LabNetwork) -> None:
    await images.build(config.files)
    await network.bring_up(SERVICE_NETWORK)
    api_port = _write_node_kubeconfig(config)
    for port in (api_port, config.gateway_port, *config.exposed_ports):
        await network.expose(port)
    await network.serve_egress(EGRESS_SOCKET)
    router_services = await _start_router_services(config)
    async with AsyncExitStack() as stack:
        admin = KubeClient.from_kubeconfig(str(config.folder.kubeconfig), field_manager=FIELD_MANAGER)
        kube = await stack.enter_async_context(admin)
        await _publish_api_server(LabCluster(kube), api_port)
        manager = RealNodeManager(config, network, kube)
        await stack.enter_async_context(mirroring(manager.nodes))
        gateway = serving_gateway(network, config.gateway_port, config.simulated_agents_port, manager.address_of)
        await stack.enter_async_context(gateway)
        runner = web.AppRunner(manager.app(), access_log=None)
        await runner.setup()
        await web.UnixSite(runner, CONTROL_SOCKET).start()
        print(READY_LINE, flush=True)
        while not manager.failure:
            await asyncio.sleep(_POLL_SECONDS)
            await asyncio.gather(*map(manager.poll, manager.machines.values()))
            for service in router_services:
                if not service.running:
                    raise service.exit_error()
        raise manager.failure


def main(config: ManagerConfig) -> None:
    os.umask(0o022)
    cgroups.remove(config.cgroups.values())
    # The remover's standard input closes when this process ends, whatever ends it.
    remover = [sys.executable, "-P", "-m", cgroups.__name__, *map(str, config.cgroups.values())]
    pipe, _ = os.pipe()
    subprocess.Popen(remover, stdin=pipe, cwd="/", start_new_session=True)
    cgroups.create(config.cgroups.values(), for_children=True)
    asyncio.run(manage(config, LabNetwork(config.files.path / "resolv.conf")))


if __name__ == "__main__":
    try:
        main(ManagerConfig.model_validate_json(sys.argv[1]))
    except DroverError as error:
        sys.exit(str(error))
