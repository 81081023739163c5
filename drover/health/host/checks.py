"""The checks of the machine around the GPUs."""

from typing import Any

from drover.health.check import Check
from drover.health.host import acs, cpu, disks, driver_files, fuse, infiniband, logged, memory, network, pci, services
from drover.health.host.system import PROCESSES, SYSTEM, judge_processes, judge_system
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension

HOST_CHECKS: tuple[Check[Any], ...] = (
    Check("cpu", Dimension.HARDWARE, cpu.CPUS, cpu.judge_cpus),
    Check("cpu-lockups", Dimension.HARDWARE, KERNEL_LOG, logged.judge_lockups),
    Check("memory", Dimension.HARDWARE, memory.MEMORY, memory.judge_memory),
    Check("memory-errors", Dimension.HARDWARE, memory.MEMORY_ERRORS, memory.judge_memory_errors),
    Check("disk-space", Dimension.HARDWARE, disks.SPACE, disks.judge_space),
    Check("disk-writable", Dimension.HARDWARE, disks.MOUNTS, disks.judge_mounts),
    Check("disk-errors", Dimension.HARDWARE, KERNEL_LOG, logged.judge_disk_errors),
    Check("network", Dimension.HARDWARE, network.LINKS, network.judge_links),
    Check("infiniband", Dimension.HARDWARE, infiniband.PORTS, infiniband.judge_ports),
    Check("pci-gpus", Dimension.HARDWARE, pci.BUS_GPUS, pci.judge_bus_gpus, nvidia_only=True),
    Check("pci-errors", Dimension.HARDWARE, pci.BUS_ERRORS, pci.judge_bus_errors),
    Check("pci-acs", Dimension.HARDWARE, acs.SWITCH_PORTS, acs.judge_acs, nvidia_only=True),
    Check("fuse", Dimension.SYSTEM, fuse.FUSE, fuse.judge_connections),
    Check("os", Dimension.SYSTEM, SYSTEM, judge_system),
    Check("processes", Dimension.SYSTEM, PROCESSES, judge_processes),
    Check("libraries", Dimension.SYSTEM, driver_files.LIBRARIES, driver_files.judge_libraries, nvidia_only=True),
    Check("kernel-modules", Dimension.SYSTEM, driver_files.MODULES, driver_files.judge_modules, nvidia_only=True),
    Check("tailscale", Dimension.OTHERS, services.TAILSCALE, services.judge_tailscale),
    Check("kubelet", Dimension.OTHERS, services.KUBELET, services.judge_kubelet),
    Check("runtime", Dimension.OTHERS, services.RUNTIME, services.judge_runtime),
)
