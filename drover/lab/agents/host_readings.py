"""What the host's sources read on a simulated machine. The kernel log is simulated with the GPUs."""

from collections.abc import Collection

from drover.health.check import NotApplicable
from drover.health.host.acs import SWITCH_PORTS
from drover.health.host.cpu import CPUS, Cpus
from drover.health.host.disks import MOUNTS, SPACE, DiskSpace, Mount
from drover.health.host.driver_files import LIBRARIES, MODULES, DriverFiles
from drover.health.host.fuse import FUSE, FuseConnection
from drover.health.host.infiniband import PORTS, InfinibandPort
from drover.health.host.memory import MEMORY, MEMORY_ERRORS, Memory, MemoryErrors
from drover.health.host.network import LINKS, NetworkLink
from drover.health.host.pci import BUS_ERRORS, BUS_GPUS, BusErrors, BusGpu
from drover.health.host.services import KUBELET, RUNTIME, TAILSCALE, RuntimeStatus, ServiceStatus
from drover.health.host.system import PROCESSES, SYSTEM, ProcessStats, SystemStats
from drover.lab.agents.faults import fault_kind, gpus_left, pci_of

_KUBELET = "http://127.0.0.1:10248/healthz"
_CONTAINERD = "/run/containerd/containerd.sock"
_LIBRARIES = (("libnvidia-ml.so.1", "libnvidia-ml.so.1"), ("libcuda.so.1", "libcuda.so.1"))
_PORTS = tuple(InfinibandPort(f"mlx5_{number}/1", "ACTIVE", "LinkUp", "InfiniBand", 400, 0) for number in range(4))
_PORT_DOWN = InfinibandPort(_PORTS[-1].name, "DOWN", "Polling", "InfiniBand", None, 1)
_HEALTHY: dict[str, object] = {
    CPUS.name: Cpus(online=96, load=12.5, stolen_percent=0),
    MEMORY.name: Memory(total_gib=1000, available_gib=800),
    MEMORY_ERRORS.name: MemoryErrors(corrected=0, uncorrected=0),
    SPACE.name: (DiskSpace("/", free_mb=700_000, free_percent=70, inodes_free_percent=95),),
    MOUNTS.name: (Mount("/", read_only=False, forced=False),),
    LINKS.name: (NetworkLink("eth0", "up", errors=0, carrier_changes=2),),
    PORTS.name: _PORTS,
    BUS_ERRORS.name: BusErrors(devices=24, fatal=()),
    FUSE.name: (FuseConnection("52", waiting=0, congestion_threshold=9, max_background=12),),
    SYSTEM.name: SystemStats(file_handles=9000, max_file_handles=10**7, crash_records=0),
    PROCESSES.name: ProcessStats(total=900, zombies=0, blocked=()),
    LIBRARIES.name: DriverFiles(_LIBRARIES, has_gpu=True),
    MODULES.name: DriverFiles((("nvidia", "loaded"), ("nvidia_uvm", "loaded")), has_gpu=True),
    KUBELET.name: ServiceStatus(_KUBELET, "HTTP 200", healthy=True),
    RUNTIME.name: RuntimeStatus(ServiceStatus(_CONTAINERD, "ready", healthy=True), network_ready=True),
}
_FAULTY: dict[str, dict[str, object]] = {
    "disk-full": {SPACE.name: (DiskSpace("/", free_mb=0, free_percent=0, inodes_free_percent=95),)},
    "disk-read-only": {MOUNTS.name: (Mount("/", read_only=True, forced=True),)},
    "infiniband-down": {PORTS.name: (*_PORTS[:-1], _PORT_DOWN)},
    "memory-error": {MEMORY_ERRORS.name: MemoryErrors(corrected=0, uncorrected=1)},
    "kubelet-down": {KUBELET.name: ServiceStatus(_KUBELET, "Connection refused", healthy=False)},
    "runtime-down": {RUNTIME.name: RuntimeStatus(ServiceStatus(_CONTAINERD, "Connection refused", healthy=False))},
}

HOST_FAULTS = tuple(_FAULTY)


def host_readings(gpus: int, faults: Collection[str]) -> dict[str, object]:
    """Return the readings by source name. Each exception is new, because raising one lengthens its traceback."""
    readings = _HEALTHY | {
        BUS_GPUS.name: tuple(BusGpu(f"{pci_of(gpu)}.0", responds=True) for gpu in range(gpus_left(faults, gpus))),
        SWITCH_PORTS.name: NotApplicable("This is a virtual machine, which needs ACS"),
        TAILSCALE.name: NotApplicable("Tailscale is not installed"),
    }
    for fault in faults:
        readings |= _FAULTY.get(fault_kind(fault), {})
    return readings
