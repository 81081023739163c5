"""Lists every check that runs on a node, with its dimension, its source and its evaluation."""

from functools import partial
from typing import Any

from drover.health.check import HealthCheck
from drover.health.gpu import links, performance, presence, readings, xids
from drover.health.gpu.evaluation import GpuEvaluator, ReadingT, evaluate_each_gpu
from drover.health.gpu.memory import evaluate_ecc, evaluate_retired_pages, evaluate_row_remap
from drover.health.gpu.nvml import NVML
from drover.health.host import acs, cpu, disks, fuse, infiniband, kernel_errors, memory, network, pci, services
from drover.health.host.driver_files import LIBRARIES, MODULES, evaluate_libraries, evaluate_modules
from drover.health.host.system import PROCESSES, SYSTEM, evaluate_processes, evaluate_system
from drover.health.kernel.log import KERNEL_LOG
from drover.model.health.results import Dimension


def _per_gpu(name: str, kind: type[ReadingT], evaluate: GpuEvaluator[ReadingT]) -> HealthCheck[readings.NvmlSnapshot]:
    evaluate_all = partial(evaluate_each_gpu, kind=kind, evaluate=evaluate)
    return HealthCheck(name, Dimension.GPU, NVML, evaluate_all, nvidia_only=True)


GPU_CHECKS: tuple[HealthCheck[Any], ...] = (
    HealthCheck("presence", Dimension.GPU, NVML, presence.evaluate_presence, nvidia_only=True),
    HealthCheck("driver", Dimension.GPU, NVML, presence.evaluate_driver, nvidia_only=True),
    _per_gpu("recovery-action", readings.RecoveryAction, presence.evaluate_recovery_action),
    _per_gpu("temperature", readings.Temperature, performance.evaluate_temperature),
    _per_gpu("utilization", readings.Utilization, performance.evaluate_utilization),
    _per_gpu("power", readings.Power, performance.evaluate_power),
    _per_gpu("clocks", readings.Clocks, performance.evaluate_clocks),
    _per_gpu("ecc", readings.Ecc, evaluate_ecc),
    _per_gpu("row-remap", readings.RowRemap, evaluate_row_remap),
    _per_gpu("retired-pages", readings.RetiredPages, evaluate_retired_pages),
    HealthCheck("nvlink", Dimension.GPU, NVML, links.evaluate_nvlink, nvidia_only=True),
    _per_gpu("fabric", readings.Fabric, links.evaluate_fabric),
    _per_gpu("pcie-link", readings.Pcie, links.evaluate_pcie_link),
    HealthCheck("xid", Dimension.GPU, KERNEL_LOG, xids.evaluate_xids, nvidia_only=True),
)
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
CHECKS = (*GPU_CHECKS, *HOST_CHECKS)
