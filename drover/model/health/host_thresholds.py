"""The thresholds of the hardware, system and other checks. Paths are the host's own, wherever it is mounted."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ONE_OR_MORE, ConfigModel
from drover.model.common.durations import Duration
from drover.model.common.validation import must_match

_Percent = Annotated[float, Field(ge=0, le=100)]
_Amount = Annotated[float, Field(ge=0, le=1e9)]
_Count = Annotated[int, Field(ge=0, le=10**9)]
_Times = Annotated[int, Field(ge=1, le=10**9)]
_Logged = Annotated[int, Field(ge=1, le=50)]  # At most 50 kernel log lines of each kind are kept.
_Path = Annotated[str, must_match(r"/[^\x00]{0,1000}", "an absolute path")]
_Paths = Annotated[list[_Path], Field(max_length=32), ONE_OR_MORE]
_Name = Annotated[str, must_match(r"\w[-\w.+]{0,62}", "a name without slashes or spaces")]
_Names = Annotated[list[_Name], Field(max_length=32), ONE_OR_MORE]
_LocalUrl = Annotated[
    str, must_match(r"http://(127\.0\.0\.1|localhost|\[::1\]):[0-9]{1,5}/[!-~]{0,200}", "http://127.0.0.1:PORT/PATH")
]


class HostThresholds(ConfigModel):
    window: Duration = timedelta(hours=1)
    """How long a rise in a counter, or a line in the kernel log, still counts."""

    min_cpus: _Count = 0
    """The number of logical CPUs that must be online."""
    soft_lockups: _Logged = 3
    """This many soft lockups in the window is a failure."""

    min_memory_gib: _Amount = 0
    """The minimum MemTotal, which is a few percent less than the installed memory."""
    min_memory_available_percent: _Percent = 5
    """Memory is degraded when less than this is available."""

    disk_paths: _Paths = ["/", "/var/lib/kubelet", "/var/lib/containerd", "/var/lib/containers", "/var/lib/rancher"]
    """The file systems to check. Paths that do not exist are skipped."""
    min_disk_free_percent: _Percent = 10
    """A disk is degraded when less than this is free, as `df` counts it."""
    min_disk_free_mb: _Amount = 500
    """A disk is degraded when fewer megabytes than this are free."""
    min_inodes_free_percent: _Percent = 5
    """A disk is degraded when a smaller share of its inodes is free."""
    disk_errors: _Logged = 1
    """This many I/O errors in the window is a failure."""
    network_disks: _Names = ["nbd", "rbd", "drbd"]
    """Kinds of device whose errors are only degraded: an outage of the storage must not reboot every node. Volumes
    over iSCSI, Fibre Channel or NVMe-oF, and those of pods, need not be listed."""

    interfaces: _Names = []
    """Network links that must be up."""
    network_errors: _Times = 100
    """A link is degraded after this many errors in the window."""
    link_flaps: _Times = 3
    """A network link or an InfiniBand port is degraded after this many flaps in the window."""
    infiniband_ports: _Count | None = None
    """How many InfiniBand ports must be active. Set it to catch a port that never came up or whose card vanished.
    Default: the ports seen active since boot."""
    min_infiniband_gbps: _Amount = 0
    """A slower port is degraded."""
    infiniband_down_for: Duration = timedelta(minutes=4)
    """The check fails when too few ports have been active for this long."""

    gpu_silent_for: Duration = timedelta(minutes=1)
    """How long a GPU may be unresponsive on the PCI bus, as it is during a reset."""

    fuse_congestion_percent: _Percent = 90
    """The limit on a FUSE connection's waiting requests, as a percentage of its `congestion_threshold`."""
    fuse_background_percent: _Percent = 80
    """The limit on a FUSE connection's waiting requests, as a percentage of its `max_background`."""
    fuse_congested_for: Duration = timedelta(minutes=2)
    """A FUSE connection is degraded when it has exceeded either limit for this long."""

    max_file_handles_percent: _Percent = 80
    """The system is degraded when more of the kernel's file handles are in use."""
    max_zombies: _Count = 1000
    """The system is degraded when it has more zombie processes than this."""
    process_stuck_for: Duration = timedelta(minutes=10)
    """A process with a GPU open that is in state D for this long is a failure."""

    libraries: _Names = ["libnvidia-ml.so.1", "libcuda.so.1"]
    """The driver libraries that must be installed."""
    driver_roots: _Paths = ["/", "/run/nvidia/driver", "/home/kubernetes/bin/nvidia"]
    """Where a driver may be installed: on the host, by the GPU Operator, by GKE."""
    library_dirs: _Paths = ["/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu", "/usr/lib64", "/lib64"]
    """The directories searched under each driver root, in addition to those in that root's linker cache."""
    modules: _Names = ["nvidia"]
    """Kernel modules that must be loaded. `nvidia_uvm` is not among them, as it loads on first use."""
    driver_grace: Duration = timedelta(minutes=10)
    """How long libraries and modules may be missing after a boot, or while the driver is upgraded."""

    service_timeout: Annotated[Duration, Field(le=timedelta(seconds=4))] = timedelta(seconds=3)
    """The timeout for an answer from the kubelet, the container runtime or Tailscale."""
    service_reboot_after: Duration = timedelta(minutes=10)
    """How long the kubelet or the runtime is down before the remedy becomes a reboot."""
    kubelet_url: _LocalUrl = "http://127.0.0.1:10248/healthz"
    """The kubelet's health endpoint, on loopback."""
    kubelet_paths: _Paths = ["/var/lib/kubelet", "/var/lib/k0s/kubelet", "/var/snap/microk8s/common/var/lib/kubelet"]
    """A kubelet is installed if one of these exists."""
    runtime_sockets: _Paths = [
        "/run/k3s/containerd/containerd.sock",
        "/run/k0s/containerd.sock",
        "/var/snap/microk8s/common/run/containerd.sock",
        "/run/containerd/containerd.sock",
        "/var/run/crio/crio.sock",
    ]
    """The sockets on which the container runtime may listen. The first one that answers is used."""
    runtime_failures: _Times = 3
    """The runtime fails after this many consecutive errors that span at least `runtime_down_for`."""
    runtime_down_for: Duration = timedelta(minutes=1)
    """How long the runtime is down before it has failed."""
    tailscale_socket: _Path = "/var/run/tailscale/tailscaled.sock"
    """The socket of Tailscale's daemon."""
    tailscale_paths: _Paths = ["/usr/sbin/tailscaled", "/usr/bin/tailscaled", "/usr/local/bin/tailscaled"]
    """Tailscale is installed if one of these, or its socket, exists."""
