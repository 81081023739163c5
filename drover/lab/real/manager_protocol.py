"""The configuration and requests that the lab sends to the manager of its real nodes."""

from pathlib import Path

from pydantic import BaseModel

from drover.kube.client import Json
from drover.lab.folder import LabFolder
from drover.lab.real.layout import RealFolder

READY_LINE = "The real nodes' network is ready."
# Both sockets are in the lab's data folder. A socket's path may have only 107 bytes, so each path is relative to the
# log folder, which is the working directory of the lab's servers.
CONTROL_SOCKET = "../data/real-control.sock"
EGRESS_SOCKET = "../data/real-egress.sock"


def real_folder(folder: LabFolder) -> RealFolder:
    return RealFolder(folder.data / "real")


class ManagerConfig(BaseModel):
    """The manager's command-line argument. The ports are on the host's loopback."""

    folder: LabFolder
    programs: Path
    cgroups: dict[str, Path]  # the lab's own, as from `cgroups.paths_for_lab`
    gateway_port: int
    simulated_agents_port: int
    server_port: int  # where agents report faults
    exposed_ports: list[int]
    agents: bool

    @property
    def files(self) -> RealFolder:
        return real_folder(self.folder)


class DesiredMachine(BaseModel):
    """The state that a machine has in its fake cloud."""

    provider_id: str
    boot: int | None  # A new number means a reboot, and None means that the machine is off.
    labels: dict[str, str]
    taints: list[Json]
    joins: bool
    has_gpus: bool
