"""Starts a whole lab, and runs it for the length of an `async with` block."""

import asyncio
import sys
from collections.abc import AsyncIterator, Awaitable
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from secrets import token_hex

import yaml
from pydantic_core import to_jsonable_python

from drover.kube.client import Json
from drover.kube.crd import install_node_group_crd
from drover.kube.drain.placeholders import create_prerequisites
from drover.lab.access import SERVER_READY, Lab
from drover.lab.clouds.fake_api import SECRET
from drover.lab.clouds.fake_clouds import FakeClouds, running_clouds
from drover.lab.folder import LabFolder
from drover.lab.gpu_setups import SETUPS
from drover.lab.kube import objects
from drover.lab.kube.cluster import LabCluster
from drover.lab.machines import READY_LINE
from drover.lab.manifests import volumes, workloads
from drover.lab.manifests.roles import roles_and_bindings
from drover.lab.owners.running import running_owners
from drover.lab.real import cgroups, layout
from drover.lab.real.manager_protocol import ManagerConfig
from drover.lab.real.prerequisites import require_disk, require_host
from drover.lab.real.running import add_real_group, api_server_flags, running_manager
from drover.lab.runtime import mixed_fleet
from drover.lab.runtime.control_plane import running_control_plane
from drover.lab.runtime.eviction_webhook import prepare_webhook
from drover.lab.runtime.sign_in import lab_token, sign_in_link, write_tokens
from drover.lab.waiting import until
from drover.model.common.enums import Cloud
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.model.settings.users import Role
from drover.servers.ports import LOOPBACK, reserved_port
from drover.servers.process import ChildProcess, running_process
from drover.servers.programs import KUBERNETES, NODE, TEMPORAL, find_programs
from drover.servers.temporal import running_temporal
from drover.settings import DEFAULT_NAMESPACE

MOST_NODES = 10_000
LONGEST_POD_START = 3600
ONE_GROUP, MIXED = FLEETS = "group", "mixed"
_RENEWALS_A_SECOND = 50


@dataclass(frozen=True)
class LabOptions:
    nodes: int = 4
    pod_start: float = 3
    worker: bool = True
    cloud: str = Cloud.AWS  # the cloud of the first nodes
    server: bool = False  # whether to run `drover serve`
    more_nodes: int = 0  # how many nodes will be added later, which the heartbeat interval must allow for
    audit: bool = True  # The invariant checker needs it. It slows only Drover's writes, so benchmarks turn it off.
    temporal_config: tuple[str, ...] = ()  # Temporal's dynamic configuration, each entry as KEY=JSON
    flags: dict[str, list[str]] = field(default_factory=dict)  # extra flags, by the name of a control-plane program
    real_nodes: int = 0  # These run real kubelets and need root; see `drover.lab.real`.
    real_agents: bool = True  # whether each real node runs the agent as a service of its own
    devices: str = ""  # how the simulated nodes offer their GPUs, if not as `nvidia.com/gpu`
    fleet: str = ONE_GROUP  # With MIXED, `nodes` is the size of each pool.
    assist_drains: bool = False  # whether the server answers the webhook on evictions

    def __post_init__(self) -> None:
        if not 0 <= self.nodes <= MOST_NODES:
            raise DroverError(Code.BAD_INPUT, f"--nodes is {self.nodes}.", f"Give 0 to {MOST_NODES}.")
        if not 0 <= self.real_nodes <= layout.MOST_NODES:
            raise DroverError(Code.BAD_INPUT, f"--real-nodes is {self.real_nodes}.", f"Give 0 to {layout.MOST_NODES}.")
        if self.cloud not in list(Cloud):
            raise DroverError(Code.BAD_INPUT, f"--cloud is {shorten(self.cloud, 40)}.", f"Give {', '.join(Cloud)}.")
        if self.devices and self.devices not in SETUPS:
            way_out = f"Give {', '.join(SETUPS)}."
            raise DroverError(Code.BAD_INPUT, f"--devices is {shorten(self.devices, 40)}.", way_out)
        if not 0 <= self.pod_start <= LONGEST_POD_START:
            way_out = f"Give 0 to {LONGEST_POD_START} seconds."
            raise DroverError(Code.BAD_INPUT, f"--pod-start is {self.pod_start:g}.", way_out)
        if self.fleet not in FLEETS:
            raise DroverError(Code.BAD_INPUT, f"--fleet is {shorten(self.fleet, 40)}.", f"Give {' or '.join(FLEETS)}.")
        if self.fleet == MIXED and (self.cloud != Cloud.AWS or self.devices):
            cause = "--fleet mixed runs only on aws, with the default devices."
            raise DroverError(Code.BAD_INPUT, cause, "Leave out --cloud and --devices.")
        if self.fleet == MIXED and self.nodes > mixed_fleet.LARGEST_POOL:
            cause = f"--nodes is {self.nodes}, and with --fleet mixed it is the size of each pool."
            raise DroverError(Code.BAD_INPUT, cause, f"Give 0 to {mixed_fleet.LARGEST_POOL}.")
        if self.assist_drains and not self.server:
            cause = "--assist-drains needs the server, which answers the webhook."
            raise DroverError(Code.BAD_INPUT, cause, "Leave out --no-server.")

    @property
    def simulated_nodes(self) -> int:
        return self.nodes * (mixed_fleet.POOLS if self.fleet == MIXED else 1)

    @property
    def lease_seconds(self) -> float:
        return max(10, (self.simulated_nodes + self.more_nodes) / _RENEWALS_A_SECOND)


@asynccontextmanager
async def running_lab(directory: Path | None, options: LabOptions) -> AsyncIterator[Lab]:
    """Run a lab during the block, which starts once pods can be scheduled. No process is left, however it ends."""
    folder = LabFolder.under(directory)
    with folder.locked():
        async with running_servers(folder, options) as (lab, _):
            yield lab


@asynccontextmanager
async def running_servers(folder: LabFolder, options: LabOptions) -> AsyncIterator[tuple[Lab, list[ChildProcess]]]:
    """Run a lab in a folder that the caller has locked. Yield the lab, and the processes that it cannot do without."""
    if options.real_nodes:
        require_host()
        require_disk(folder.data)
    kubernetes, temporal_programs = await find_programs(KUBERNETES), await find_programs(TEMPORAL)
    async with AsyncExitStack() as stack:
        enter = stack.enter_async_context
        temporal_log, grace = folder.logs / "temporal.log", 5 * options.lease_seconds
        temporal = await enter(running_temporal(folder.data, log=temporal_log, dynamic_config=options.temporal_config))
        flags = options.flags | ({"kube-apiserver": api_server_flags(folder)} if options.real_nodes else {})
        control_plane = await enter(
            running_control_plane(kubernetes, folder, node_grace=grace, audit=options.audit, flags=flags)
        )
        command = [sys.executable, "-m", "drover.lab.machines", str(folder.kubeconfig)]
        agent_port = stack.enter_context(reserved_port())
        command += map(str, (options.pod_start, options.lease_seconds, agent_port, folder.settings))
        machines = await enter(running_process("The machine simulator", command, folder.logs / "machines.log"))
        lab = Lab(
            folder=folder,
            temporal_address=temporal.address,
            ui_url=temporal.ui_url,
            server_port=stack.enter_context(reserved_port()),
            alert_token=f"{SECRET}-{token_hex(16)}",
            operator_token=f"{SECRET}-{token_hex(16)}",
            viewer_token=f"{SECRET}-{token_hex(16)}",
            kubectl=kubernetes / "kubectl",
            temporal_cli=temporal_programs / "temporal",
        )
        kube = await enter(lab.admin())
        lab.clouds = await enter(running_clouds(kube, folder.data))
        lab.cloud_tls_ports = {cloud: emulator.tls_port for cloud, emulator in lab.clouds.emulators.items()}
        servers = [temporal.process, *control_plane, machines]
        if options.real_nodes:
            config = await _manager_config(lab, options, stack.enter_context(reserved_port()), agent_port)
            lab.real, manager = await enter(running_manager(config))
            lab.clouds.registrar.real = lab.real
            servers.append(manager)
        operator, tokens_file = lab_token(Role.OPERATOR, lab.operator_token), folder.data / "tokens.yaml"
        write_tokens(tokens_file, operator, lab_token(Role.VIEWER, lab.viewer_token))
        settings = _settings(lab, options, tokens_file, agent_port) | {"accounts": lab.clouds.accounts()}
        settings["bmc_accounts"] = lab.clouds.bmcs.accounts()
        webhook = prepare_webhook(folder.data, stack.enter_context(reserved_port())) if options.assist_drains else None
        if webhook:
            settings["assist_drains"] = webhook.settings.model_dump(exclude_unset=True)
        folder.settings.write_text(yaml.safe_dump(to_jsonable_python(settings)))
        if server := await lab.start_server() if options.server else None:
            stack.push_async_callback(server.kill)
            lab.console_link = await enter(sign_in_link(operator, lab.server_port))
        await while_alive(servers, _populate(LabCluster(kube), lab.clouds, options, machines))
        if options.fleet == MIXED:
            owners = await enter(running_owners(kube, lab.clouds.emulators[Cloud.AWS]))
            await while_alive(servers, mixed_fleet.add_mixed_fleet(kube, lab.clouds, owners, options.nodes))
        if server:
            await server.wait_until_logged(SERVER_READY)
        if webhook:
            await webhook.register(kube)
        if options.worker:
            stack.push_async_callback((await lab.start_worker()).kill)
        yield lab, servers


async def while_alive(servers: list[ChildProcess], work: Awaitable[object]) -> None:
    """Await the work. If a server dies first, raise the error that explains its exit."""
    task = asyncio.ensure_future(work)
    tasks = [task, *(asyncio.ensure_future(server.wait()) for server in servers)]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for unfinished in tasks:
            unfinished.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    for server in servers:
        if not server.running:
            raise server.exit_error()
    task.result()


def _settings(lab: Lab, options: LabOptions, tokens_file: Path, agent_port: int) -> Json:
    agents_url = lab.real.url if lab.real else f"http://{LOOPBACK}:{agent_port}"
    return {
        "ui_url": lab.ui_url,
        "cache_dir": lab.folder.data,
        "default_account": str(options.cloud),
        "server": {"sign_in": {"tokens_file": tokens_file}},
        "health": {"agent": True},
        "moves": {"metrics_url": f"{agents_url}/pods/{{address}}/{{port}}"},
        "automation": {"enabled": True, "boot_grace": "0s"},
        "agent": {"url": f"{agents_url}/{{node}}"} | ({"report_to": lab.server_url} if options.server else {}),
    }


async def _manager_config(lab: Lab, options: LabOptions, gateway_port: int, agent_port: int) -> ManagerConfig:
    assert lab.clouds
    addresses = [lab.temporal_address, lab.server_url, *(cloud.api.url for cloud in lab.clouds.emulators.values())]
    return ManagerConfig(
        folder=lab.folder,
        programs=await find_programs(NODE),
        cgroups=cgroups.paths_for_lab(lab.folder.root),
        gateway_port=gateway_port,
        simulated_agents_port=agent_port,
        server_port=lab.server_port,
        exposed_ports=[int(address.rpartition(":")[2]) for address in addresses],
        agents=options.real_agents,
    )


async def _populate(cluster: LabCluster, clouds: FakeClouds, options: LabOptions, machines: ChildProcess) -> None:
    kube = cluster.kube
    await create_prerequisites(kube, DEFAULT_NAMESPACE)
    await until(lambda: kube.find("/api/v1/namespaces/default"), "the API server to make its namespaces")
    await cluster.create(*roles_and_bindings(DEFAULT_NAMESPACE), *volumes.driver_and_class())
    await install_node_group_crd(kube)
    if options.fleet == ONE_GROUP:
        await clouds.add_group(Cloud(options.cloud), options.nodes, devices=options.devices)
    await machines.wait_until_logged(READY_LINE)
    await until(lambda: kube.find("/api/v1/namespaces/default/serviceaccounts/default"), "the controllers to start")
    await _until_scheduling(cluster)
    if options.real_nodes:
        await add_real_group(cluster, clouds, Cloud(options.cloud), options.real_nodes, agents=options.real_agents)


async def _until_scheduling(cluster: LabCluster) -> None:
    """Wait until the scheduler rejects a pod that fits nowhere. It serves no port that could be probed instead."""
    nowhere = {"nodeSelector": {objects.ZONE: "nowhere"}}
    [pod] = await cluster.create(workloads.pod("scheduler-probe", pod_spec=nowhere))
    path = await cluster.path(pod)

    async def considered() -> Json:
        return objects.condition(await cluster.kube.get(path), "PodScheduled")

    await until(considered, "the scheduler to start")
    await cluster.kube.delete(path, uid=objects.uid(pod), grace=0)
