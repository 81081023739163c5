"""The names, addresses and paths that the parts of a real lab agree on."""

from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

GROUP = "real"
LABEL = "lab.gpu-drover.io/real"
MOST_NODES = 16
GPUS = 8
AGENT_PORT = 9410

# 240.0.0.0/4 is reserved, so no network that the host is on uses these addresses. Simulated pods have others.
NETWORK = IPv4Network("240.0.0.0/15")
POD_NETWORK = IPv4Network("240.1.0.0/16")
ROUTER = IPv4Address("240.0.0.1")
CLUSTER_DOMAIN = "cluster.local"

# These are paths on a node. GKE keeps the driver here, so the agent looks here. The stub NVML stays if the agent stops.
DRIVER_LIBRARIES = Path("/home/kubernetes/bin/nvidia/lib64")
NVIDIA_SMI = DRIVER_LIBRARIES.with_name("bin") / "nvidia-smi"
CONFIGURATION = Path("/etc/lab")
SERVICES = CONFIGURATION / "services.json"
AGENT_CREDENTIALS = CONFIGURATION / "agent-api-token"
AGENT_IDENTITY = CONFIGURATION / "agent-identity"
GPU_HEALTH = CONFIGURATION / "gpu-health.json"
LOGS = Path("/var/log/lab")
# `nvidia-smi.sh` keeps a file here for each GPU, by PCI address, until its reset is done. The logs are a mount of their
# own, so it can write there even from a container that sees the node's root read-only.
RESET_REQUESTS = LOGS / "reset"


def node_address(slot: int) -> IPv4Address:
    return ROUTER + 9 + slot


def pod_network(slot: int) -> IPv4Network:
    return IPv4Network((POD_NETWORK[slot * 256], 24))


class NodeFolder:
    """Where the host keeps one machine's files."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.disk = path / "disk"  # the machine's root file system
        self.hardware = path / "hardware"  # files that are mounted over parts of the machine's /dev, /proc and /sys
        self.pid_file = path / "pid"  # holds the host's pid for the machine's first process, while the machine is on

    def on_disk(self, path: Path | str) -> Path:
        return self.disk / Path(path).relative_to("/")


class RealFolder:
    """Where the host keeps the files of all the real nodes, inside the lab's data folder."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.images = path / "images"
        self.stub_nvml = path / "libnvidia-ml.so.1"
        self.kubeconfig = path / "node.kubeconfig"

    def node(self, name: str) -> NodeFolder:
        return NodeFolder(self.path / "nodes" / name)


def write_file(path: Path, content: str | bytes) -> None:
    """Replace the file atomically, so that a reader never sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.new")
    draft.write_bytes(content.encode() if isinstance(content, str) else content)
    draft.replace(path)
