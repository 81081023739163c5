"""One real machine as its manager sees it: a persistent disk, and namespaces that last for one boot."""

import asyncio
import json
import os
import shutil
import signal
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from uuid import NAMESPACE_OID, uuid4, uuid5

import psutil

import drover
from drover.kube.client import Json, KubeClient
from drover.lab.agents.faults import AGENT_DOWN, AGENT_HANG, fault_kind, faults_of
from drover.lab.agents.identities import token_bound_to
from drover.lab.kube import objects
from drover.lab.real import cgroups, init, layout, services
from drover.lab.real.hardware import FakeGpuHardware
from drover.lab.real.manager_protocol import DesiredMachine, ManagerConfig
from drover.lab.real.network import LabNetwork
from drover.lab.real.prerequisites import PATH, cni_folder, program_path
from drover.lab.real.shell import nsenter_prefix, run_command
from drover.model.common.errors import DroverError
from drover.model.health.agent_identity import SERVER_AUDIENCE
from drover.servers.process import ChildProcess

_NAMESPACES = ("--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child")
_STOPPED_BY = {"kubelet": "kubelet-down", "containerd": "runtime-down", "agent": AGENT_DOWN}
_CONTAINERD_SOCKET = "run/containerd/containerd.sock"


@dataclass
class _Boot:
    id: str
    unshare: ChildProcess  # It exits only after every process of the machine has exited.
    init: psutil.Process
    hardware: FakeGpuHardware
    has_images: bool = False


class RealMachine:
    def __init__(
        self, name: str, slot: int, desired: DesiredMachine, config: ManagerConfig, network: LabNetwork
    ) -> None:
        self.name = name
        self.slot = slot
        self.node: Json | None = None  # its Node, whose annotation lists its faults
        self._desired = desired.model_copy(update={"boot": None})
        self._config = config
        self._network = network
        self._cgroups = {controllers: folder / name for controllers, folder in config.cgroups.items()}
        self._folder = config.files.node(name)
        self._boot: _Boot | None = None
        self._tokens_for = ""  # the UID of the Node that its agent's tokens are bound to
        self._changing = asyncio.Lock()

    @property
    def is_on(self) -> bool:
        return self._boot is not None

    def reset_requests(self) -> list[Path]:
        return list((self._config.folder.logs / self.name / layout.RESET_REQUESTS.name).glob("*"))

    async def reconcile(self, desired: DesiredMachine) -> None:
        async with self._changing:
            before, self._desired = self._desired, desired
            if (before.boot, before.provider_id) != (desired.boot, desired.provider_id):
                await self._power_off()
                if desired.boot is not None:
                    await self._power_on()
            self.refresh()

    async def remove(self, *, keep_disk: bool) -> None:
        await self.reconcile(self._desired.model_copy(update={"boot": None}))
        if not keep_disk:
            await asyncio.to_thread(shutil.rmtree, self._folder.path, ignore_errors=True)

    async def issue_tokens(self, kube: KubeClient) -> None:
        """Give the agent tokens bound to its Node, once the Node has registered. The next call retries a failure."""
        if not (node := self.node) or objects.uid(node) == self._tokens_for:
            return
        with suppress(DroverError):
            credentials, identity = await token_bound_to(kube, node), await token_bound_to(kube, node, SERVER_AUDIENCE)
            if self.is_on:
                layout.write_file(self._folder.on_disk(layout.AGENT_CREDENTIALS), credentials)
                layout.write_file(self._folder.on_disk(layout.AGENT_IDENTITY), identity)
                self._tokens_for = objects.uid(node)

    async def restart_if_halted(self) -> None:
        """Restart the machine if its first process has exited, which means that it was rebooted from the inside."""
        if self._boot and not self._boot.unshare.running:
            async with self._changing:
                if self._boot and not self._boot.unshare.running:
                    await self._power_off()
                    await self._power_on()

    async def import_image(self, archive: Path) -> None:
        """Import the archive if the machine is on. A machine that is off imports it when it next boots."""
        async with self._changing:
            if self._boot:
                await self._import(self._boot, archive)

    def refresh(self) -> None:
        """Update the machine's hardware and services to match its faults."""
        if boot := self._boot:
            faults = faults_of(self.node, boot.id) if self.node else frozenset()
            boot.hardware.apply_faults(faults)
            self._write_services(set(map(fault_kind, faults)) if boot.has_images else None)
            with suppress(psutil.NoSuchProcess):
                boot.init.send_signal(signal.SIGHUP)

    def _write_services(self, faults: set[str] | None) -> None:
        """Write the list of services to run. `faults` is None while the machine boots, when only containerd runs."""
        commands, desired = services.commands(self._config, self.name, self.slot), self._desired
        commands["kubelet"].append(f"--node-labels={','.join(map('='.join, desired.labels.items()))}")
        if faults is None:
            commands = {"containerd": commands["containerd"]}
        else:
            enabled = {"kubelet": desired.joins, "device-plugin": desired.has_gpus, "agent": self._config.agents}
            wanted_names = (name for name in commands if enabled.get(name, True))
            commands = {name: commands[name] for name in wanted_names if _STOPPED_BY.get(name) not in faults}
        wanted = init.WantedServices(commands=commands, frozen=["agent"] if AGENT_HANG in (faults or ()) else [])
        layout.write_file(self._folder.on_disk(layout.SERVICES), json.dumps(wanted))

    async def _power_on(self) -> None:
        files = services.files(self._config, self.name, self.slot, self._desired)
        files[Path("/etc/machine-id")] = f"{uuid5(NAMESPACE_OID, self._desired.provider_id).hex}\n"
        for path, text in files.items():
            layout.write_file(self._folder.on_disk(path), text)
        self._write_services(None)
        hardware = FakeGpuHardware(self.name, self._folder, self._config.files.stub_nvml)
        hardware.apply_faults(())
        cgroups.create(self._cgroups.values())
        boot_id = str(uuid4())
        unshare = await self._start_init(boot_id)
        [init_process] = psutil.Process(unshare.pid).children()
        boot = self._boot = _Boot(boot_id, unshare, init_process, hardware)
        await self._network.connect_machine(self.slot, init_process.pid)
        self._folder.pid_file.write_text(str(init_process.pid))
        socket = Path(f"/proc/{init_process.pid}/root", _CONTAINERD_SOCKET)
        await unshare.wait_until_ready(lambda: asyncio.to_thread(socket.exists))
        for archive in sorted(self._config.files.images.iterdir()):
            await self._import(boot, archive)
        boot.has_images = True
        self.refresh()

    async def _start_init(self, boot_id: str) -> ChildProcess:
        logs = self._config.folder.logs / self.name
        logs.mkdir(exist_ok=True)
        plan = init.BootPlan(
            hostname=self.name,
            boot_id=boot_id,
            cgroups={controllers: str(folder) for controllers, folder in self._cgroups.items()},
            logs=str(logs),
            shared=sorted(map(str, {*_python_folders(), self._config.programs, cni_folder()})),
        )
        tuning = [f"{name}={os.environ[name]}" for name in ("GOMAXPROCS", "GOGC") if name in os.environ]
        command = [program_path("env"), "-i", f"PATH={PATH}", *tuning, "unshare", *_NAMESPACES]
        command += [sys.executable, "-P", "-m", init.__name__, str(self._folder.path), json.dumps(plan)]
        child = await ChildProcess.start(f"The machine {self.name}", command, logs / "init.log")
        await child.wait_until_logged(init.READY_LINE)
        return child

    async def _import(self, boot: _Boot, archive: Path) -> None:
        imported = self._folder.path / "imported" / archive.name
        if not imported.exists():
            with archive.open("rb") as content:
                importing = ("ctr", "--namespace=k8s.io", "--connect-timeout=90s", "images", "import", "-")
                await run_command(*nsenter_prefix(boot.init.pid), *importing, stdin=content)
            layout.write_file(imported, "")

    async def _power_off(self) -> None:
        """Cut the network link first, because a machine that loses power closes none of its connections."""
        boot, self._boot = self._boot, None
        if boot:
            self._folder.pid_file.unlink(missing_ok=True)
            await self._network.disconnect_machine(self.slot)
            with suppress(psutil.NoSuchProcess):
                boot.init.kill()
            await boot.unshare.wait()
            await asyncio.to_thread(cgroups.remove, self._cgroups.values())


def _python_folders() -> set[Path]:
    """Return the folders that a node needs to run this Python and Drover. A venv's Python is a chain of symlinks."""
    folders, python = {Path(sys.prefix), Path(sys.base_prefix), Path(drover.__file__).parents[1]}, Path(sys.executable)
    while python.is_symlink():
        python = Path(os.path.normpath(python.parent / python.readlink()))
        folders.add(python.parents[1])
    return folders - {Path("/"), Path("/etc")}
