"""The addresses and credentials of a running lab, which any process can use."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated
from uuid import uuid4

from pydantic import BaseModel, Field

from drover.kube.client import KubeClient
from drover.lab.clouds.fake_clouds import FakeClouds
from drover.lab.folder import LabFolder
from drover.lab.kube.cluster import FIELD_MANAGER
from drover.lab.real.access import RealNodes
from drover.model.common.errors import Code, DroverError
from drover.model.settings.server import ALERT_TOKEN_VARIABLE
from drover.servers.ports import LOOPBACK
from drover.servers.process import ChildProcess, clean_environment

WORKER_READY = '"worker ready"'
SERVER_READY = '"server ready"'


class Lab(BaseModel, arbitrary_types_allowed=True):
    folder: LabFolder
    temporal_address: str
    ui_url: str
    server_port: int  # kept free for `drover serve`
    alert_token: str
    operator_token: str
    viewer_token: str
    console_link: str = ""  # signs a browser in; empty if the lab has no server
    kubectl: Path
    temporal_cli: Path
    cloud_tls_ports: dict[str, int] = {}  # by cloud; its certificate is CLOUD.crt in the data folder
    real: RealNodes | None = None  # only in a lab with real nodes
    clouds: Annotated[FakeClouds | None, Field(exclude=True)] = None  # only in the process that runs the lab

    @property
    def server_url(self) -> str:
        return f"http://{LOOPBACK}:{self.server_port}"

    def require_real(self) -> RealNodes:
        if not self.real:
            way_out = "Stop it, and start it again with `drover lab up --real-nodes N`."
            raise DroverError(Code.BAD_INPUT, "This lab has no real nodes.", way_out)
        return self.real

    def admin(self) -> KubeClient:
        return KubeClient.from_kubeconfig(str(self.folder.kubeconfig), field_manager=FIELD_MANAGER)

    def variables(self) -> dict[str, str]:
        """Return the environment variables that point `drover`, `kubectl` and `temporal` at the lab."""
        tool_folders = [str(self.kubectl.parent), str(self.temporal_cli.parent)]
        path = dict.fromkeys([*tool_folders, *os.environ.get("PATH", os.defpath).split(os.pathsep)])
        return {
            "KUBECONFIG": str(self.folder.kubeconfig),
            "TEMPORAL_ADDRESS": self.temporal_address,
            "DROVER_CONFIG": str(self.folder.settings),
            "DROVER_URL": self.server_url,
            "DROVER_API_TOKEN": self.operator_token,
            ALERT_TOKEN_VARIABLE: self.alert_token,
            "PATH": os.pathsep.join(path),
        }

    def environment(self) -> dict[str, str]:
        """Return the whole environment for a command that must reach the lab and nothing else."""
        return clean_environment() | self.variables() | {"KUBECACHEDIR": str(self.folder.data / "kubectl")}

    def worker_variables(self) -> dict[str, str]:
        return self.variables() | {"KUBECONFIG": str(self.folder.worker_kubeconfig)}

    def server_variables(self) -> dict[str, str]:
        return self.variables() | {"KUBECONFIG": str(self.folder.server_kubeconfig)}

    def new_worker_log(self) -> Path:
        return self.folder.logs / f"worker-{uuid4().hex[:6]}.log"

    async def start_worker(self, env: Mapping[str, str] = {}, *, wait: bool = True) -> ChildProcess:
        """Start a Drover worker. It ends when this process does, unless you `kill` or `stop` it sooner."""
        command, log = [sys.executable, "-m", "starters.worker"], self.new_worker_log()
        worker = await ChildProcess.start("The worker", command, log, {**self.worker_variables(), **env})
        try:
            if wait:
                await until_worker_ready(worker)
        except BaseException:
            await worker.kill()
            raise
        return worker

    async def start_server(self, env: Mapping[str, str] = {}) -> ChildProcess:
        """Start `drover serve` at `server_url` without waiting. The server logs `SERVER_READY` when it is ready."""
        command = [sys.executable, "-m", "starters.serve", f"--listen={LOOPBACK}", f"--port={self.server_port}"]
        log = self.folder.logs / f"server-{uuid4().hex[:6]}.log"
        return await ChildProcess.start("The server", command, log, {**self.server_variables(), **env})


async def until_worker_ready(worker: ChildProcess) -> None:
    await worker.wait_until_logged(WORKER_READY)
