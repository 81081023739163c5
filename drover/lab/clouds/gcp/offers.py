"""What the emulated region sells. The hardware is real; the rates are made up, and a price is the sum of its parts."""

from drover.lab.clouds.gcp.protocol import ZONES, A, B, C
from drover.lab.clouds.models import MachineOffer

SPOT_SHARE = 0.4
HOURS_A_MONTH = 730
LOCAL_SSD, LOCAL_SSD_RATE = "SSD backed Local Storage", 0.073  # the rate is per GiB and month
CORE_RATE, RAM_RATE = 0.03, 0.004
SERIES = ("A2", "A3", "A3Ultra", "E2", "G2", "N1 Predefined", "T2A Arm")
# The values are the memory in GiB, the quota metric, the SKU and the hourly rate.
CARDS = {
    "nvidia-h100-80gb": (80, "NVIDIA_H100", "Nvidia H100 80GB GPU", 9.0),
    "nvidia-h200-141gb": (141, "NVIDIA_H200", "H200 141GB GPU", 10.0),
    "nvidia-b200": (180, "NVIDIA_B200", "", 0),
    "nvidia-rtx-pro-6000": (24, "NVIDIA_RTX_PRO_6000", "", 0),  # sold here only as a quarter of a card
    "nvidia-tesla-a100": (40, "NVIDIA_A100", "Nvidia Tesla A100 GPU", 2.5),
    "nvidia-a100-80gb": (80, "NVIDIA_A100_80GB", "Nvidia Tesla A100 80GB GPU", 3.5),
    "nvidia-l4": (24, "NVIDIA_L4", "Nvidia L4 GPU", 0.5),
    "nvidia-tesla-t4": (16, "NVIDIA_T4", "Nvidia Tesla T4 GPU", 0.3),
}
# The region does not list an on-demand quota for these families. Only the Cloud Quotas API has one.
GPU_FAMILIES = ("NVIDIA_H100", "NVIDIA_H200", "NVIDIA_B200", "NVIDIA_RTX_PRO_6000")
LOCAL_SSDS = {"a3-highgpu-8g": 16, "a3-ultragpu-8g": 32, "a4-highgpu-8g": 32, "a2-ultragpu-1g": 1}


def family_quota(gpu_family: str) -> str:
    return f"GPUS_PER_GPU_FAMILY ({gpu_family})"


def machine_type(offer: MachineOffer) -> str:
    """Return the machine type. An offer with a dot in its name is an N1 machine with GPUs attached."""
    return offer.name.partition(".")[0]


def _offer(name: str, cpus: int, memory: float, zones: tuple[str, ...], gpus: int = 0, gpu: str = "") -> MachineOffer:
    gpu_memory, metric, sku, rate = CARDS.get(gpu, (0, "", "", 0))
    disks = LOCAL_SSDS.get(name, 0) * 375 * LOCAL_SSD_RATE / HOURS_A_MONTH
    price = None if gpu and not sku else cpus * CORE_RATE + memory * RAM_RATE + gpus * rate + disks
    if gpu:
        quota = family_quota(metric) if metric in GPU_FAMILIES else f"{metric}_GPUS"
    else:
        quota = "T2A_CPUS" if name.startswith("t2a") else "CPUS"
    return MachineOffer(
        name=name,
        cpus=cpus,
        memory_gib=memory,
        zones=zones,
        gpus=gpus,
        gpu=gpu,
        gpu_memory_gib=gpu_memory,
        price=price,
        spot_price=price and price * SPOT_SHARE,
        quota=quota,
        spot_quota=f"PREEMPTIBLE_{metric}_GPUS" if gpu else "PREEMPTIBLE_CPUS",
        quota_cost=gpus or cpus,
    )


OFFERS = (
    _offer("a3-highgpu-8g", 208, 1872, ZONES, 8, "nvidia-h100-80gb"),
    _offer("g2-standard-8", 8, 32, ZONES, 1, "nvidia-l4"),
    _offer("a3-ultragpu-8g", 224, 2952, (B, C), 8, "nvidia-h200-141gb"),
    _offer("a4-highgpu-8g", 224, 3968, (C,), 8, "nvidia-b200"),
    _offer("a2-highgpu-1g", 12, 85, ZONES, 1, "nvidia-tesla-a100"),
    _offer("a2-highgpu-8g", 96, 680, ZONES, 8, "nvidia-tesla-a100"),
    _offer("a2-ultragpu-1g", 12, 170, ZONES, 1, "nvidia-a100-80gb"),
    _offer("g4-standard-12", 12, 45, (A, B), 1, "nvidia-rtx-pro-6000"),
    _offer("n1-standard-4.t4x1", 4, 15, (A, B), 1, "nvidia-tesla-t4"),
    _offer("n1-standard-4", 4, 15, ZONES),
    _offer("e2-standard-8", 8, 32, ZONES),
    _offer("t2a-standard-4", 4, 16, (A, B)),
)
