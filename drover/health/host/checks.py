"""Lists the checks of the hardware, system and others dimensions."""

from typing import Any

from drover.health.check import HealthCheck
from drover.health.host import acs, cpu, disks, fuse, infiniband, kernel_errors, memory, network, pci, services
from drover.health.host.driver_files import LIBRARIES, MODULES, evaluate_libraries, evaluate_modules
from drover.health.host.system import PROCESSES, SYSTEM, evaluate_processes, evaluate_system
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension

HOST_CHECKS: tuple[HealthCheck[Any], ...] = (
    HealthCheck("cpu", Dimension.HARDWARE, cpu.CPUS, cpu.evaluate_cpus),
    HealthCheck("cpu-lockups", Dimension.HARDWARE, KERNEL_LOG, kernel_errors.evaluate_lockups),
    HealthCheck("memory", Dimension.HARDWARE, memory.MEMORY, memory.evaluate_memory),
    HealthCheck("memory-errors", Dimension.HARDWARE, memory.MEMORY_ERRORS, memory.evaluate_memory_errors),
    HealthCheck("disk-space", Dimension.HARDWARE, disks.SPACE, disks.evaluate_space),
    HealthCheck("disk-writable", Dimension.HARDWARE, disks.MOUNTS, disks.evaluate_mounts),
    HealthCheck("disk-errors", Dimension.HARDWARE, KERNEL_LOG, kernel_errors.evaluate_disk_errors),
    HealthCheck("network", Dimension.HARDWARE, network.LINKS, network.evaluate_links),
    HealthCheck("infiniband", Dimension.HARDWARE, infiniband.PORTS, infiniband.evaluate_ports),
    HealthCheck("pci-gpus", Dimension.HARDWARE, pci.BUS_GPUS, pci.evaluate_bus_gpus, nvidia_only=True),
    HealthCheck("pci-errors", Dimension.HARDWARE, pci.BUS_ERRORS, pci.evaluate_bus_errors),
    HealthCheck("pci-acs", Dimension.HARDWARE, acs.SWITCH_PORTS, acs.evaluate_acs, nvidia_only=True),
    HealthCheck("fuse", Dimension.SYSTEM, fuse.FUSE, fuse.evaluate_connections),
    HealthCheck("os", Dimension.SYSTEM, SYSTEM, evaluate_system),
    HealthCheck("processes", Dimension.SYSTEM, PROCESSES, evaluate_processes),
    HealthCheck("libraries", Dimension.SYSTEM, LIBRARIES, evaluate_libraries, nvidia_only=True),
    HealthCheck("kernel-modules", Dimension.SYSTEM, MODULES, evaluate_modules, nvidia_only=True),
    HealthCheck("tailscale", Dimension.OTHERS, services.TAILSCALE, services.evaluate_tailscale),
    HealthCheck("kubelet", Dimension.OTHERS, services.KUBELET, services.evaluate_kubelet),
    HealthCheck("runtime", Dimension.OTHERS, services.RUNTIME, services.evaluate_runtime),
)
