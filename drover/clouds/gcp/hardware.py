"""Facts about machine types and GPUs that Google's API does not report."""

from dataclasses import dataclass

from drover.model.clouds.hardware import Gpu, GpuName
from drover.model.common.enums import Vendor


@dataclass(frozen=True)
class AcceleratorFacts:
    memory_gib: int
    sku: str = ""  # This is its description in the billing catalog.
    quota: str = ""  # This is its metric among a region's quotas, without `_GPUS`.
    on_n1: tuple[tuple[int, int], ...] = ()  # Each pair is a GPU count that an N1 can attach, and its maximum vCPUs.


ACCELERATORS = {
    "nvidia-tesla-p4": AcceleratorFacts(8, "Nvidia Tesla P4 GPU", "NVIDIA_P4", ((1, 24), (2, 48), (4, 96))),
    "nvidia-tesla-p100": AcceleratorFacts(16, "Nvidia Tesla P100 GPU", "NVIDIA_P100", ((1, 16), (2, 32), (4, 64))),
    "nvidia-tesla-t4": AcceleratorFacts(16, "Nvidia Tesla T4 GPU", "NVIDIA_T4", ((1, 48), (2, 48), (4, 96))),
    "nvidia-tesla-v100": AcceleratorFacts(
        16, "Nvidia Tesla V100 GPU", "NVIDIA_V100", ((1, 12), (2, 24), (4, 48), (8, 96))
    ),
    "nvidia-l4": AcceleratorFacts(24, "Nvidia L4 GPU", "NVIDIA_L4"),
    "nvidia-tesla-a100": AcceleratorFacts(40, "Nvidia Tesla A100 GPU", "NVIDIA_A100"),
    "nvidia-a100-80gb": AcceleratorFacts(80, "Nvidia Tesla A100 80GB GPU", "NVIDIA_A100_80GB"),
    "nvidia-h100-80gb": AcceleratorFacts(80, "Nvidia H100 80GB GPU", "NVIDIA_H100"),
    "nvidia-h100-mega-80gb": AcceleratorFacts(80, "Nvidia H100 80GB Mega GPU", "NVIDIA_H100_MEGA"),
    "nvidia-h200-141gb": AcceleratorFacts(141, "H200 141GB GPU", "NVIDIA_H200"),
    "nvidia-b200": AcceleratorFacts(180, quota="NVIDIA_B200"),
    "nvidia-rtx-pro-6000": AcceleratorFacts(96, "RTX 6000 96GB", "NVIDIA_RTX_PRO_6000"),
}
_SHARES = {"g4-standard-6": 1 / 8, "g4-standard-12": 1 / 4, "g4-standard-24": 1 / 2}
_ARM_FAMILIES = {"t2a", "c4a", "n4a", "a4x"}


def machine_family(machine_type: str) -> str:
    return machine_type.partition("-")[0]


def is_arm(machine_type: str) -> bool:
    return machine_family(machine_type) in _ARM_FAMILIES


def gpu_of(machine_type: str, accelerator: str, count: int) -> Gpu | None:
    """Return the machine type's GPUs, or None if it has none or has TPUs."""
    name, share = GpuName.parse(accelerator), _SHARES.get(machine_type, 1)
    if name.vendor is not Vendor.NVIDIA:
        return None
    memory = ACCELERATORS[accelerator].memory_gib if accelerator in ACCELERATORS else name.memory_gib
    memory = memory and round(memory * share)
    return Gpu(vendor=name.vendor, model=name.model, memory_gib=memory, count=max(count, 1), share=share)


def catalog_name(machine_type: str, accelerator: str, count: int) -> str:
    """Return the type's name, with attached GPUs added for an N1, as in `n1-standard-8.t4x1`."""
    if machine_family(machine_type) != "n1" or not accelerator:
        return machine_type
    return f"{machine_type}.{GpuName.parse(accelerator).model.lower()}x{count}"


def gce_machine_type(name: str) -> str:
    return name.partition(".")[0]
