"""The GPU model of each VM size. Azure's API reports only how many GPUs a size has."""

import re
from dataclasses import dataclass

from drover.model.clouds.hardware import Gpu, GpuName
from drover.model.common.enums import Vendor

UNKNOWN_MODEL = "UNKNOWN"


@dataclass(frozen=True)
class _Card:
    name: str
    memory_gib: int
    cpus_per_whole_gpu: int = 1  # A size with fewer vCPUs gets a proportional fraction of the GPU.


_BY_FAMILY = {
    "nc": _Card("NVIDIA K80", 12),
    "ncpromo": _Card("NVIDIA K80", 12),
    "ncsv2": _Card("NVIDIA P100", 16),
    "ncsv3": _Card("NVIDIA V100", 16),
    "ncasv3t4": _Card("NVIDIA T4", 16),
    "ncadsa10v4": _Card("NVIDIA A10", 24, 32),
    "ncadsa100v4": _Card("NVIDIA A100", 80),
    "ncadsh100v5": _Card("NVIDIA H100", 94),
    "nccads2023": _Card("NVIDIA H100", 94),
    "nds": _Card("NVIDIA P40", 24),
    "ndsv2": _Card("NVIDIA V100", 32),
    "ndasv4a100": _Card("NVIDIA A100", 40),
    "ndamsv4a100": _Card("NVIDIA A100", 80),
    "ndsh100v5": _Card("NVIDIA H100", 80),
    "ndisrh200v5": _Card("NVIDIA H200", 141),
    "ndisrgb200v6ndr": _Card("NVIDIA GB200", 192),
    "ndisrgb300v6": _Card("NVIDIA GB300", 288),
    "ndisv5mi300x": _Card("AMD MI300X", 192),
    "ngadsv620v1": _Card("AMD V620", 32, 32),
    "nv": _Card("NVIDIA M60", 8),
    "nvpromo": _Card("NVIDIA M60", 8),
    "nvsv2": _Card("NVIDIA M60", 8),
    "nvsv3": _Card("NVIDIA M60", 8),
    "nvsv4": _Card("AMD MI25", 16, 32),
    "nvadsa10v5": _Card("NVIDIA A10", 24, 36),
    "nvadsv710v5": _Card("AMD V710", 24, 24),
}


def family_key(family: str) -> str:
    """Normalise a family's name, which Azure spells as `Standard NCASv3_T4 Family` or `standardNCASv3T4Family`."""
    return re.sub(r"[^a-z0-9]", "", family.lower()).removeprefix("standard").removesuffix("family")


def is_gpu_series(size: str) -> bool:
    return re.match(r"Standard_N[CDGV]", size, re.IGNORECASE) is not None


def gpu_of(size: str, family: str, count: int, cpus: int) -> Gpu | None:
    if not count or size.startswith("Standard_NP"):  # The NP series has FPGAs.
        return None
    card = _BY_FAMILY.get(family_key(family))
    if card is None:
        vendor = Vendor.AMD if re.search(r"_(MI\d|V[67]\d\d)", size) else Vendor.NVIDIA
        return Gpu(vendor=vendor, model=UNKNOWN_MODEL, count=count)
    name, share = GpuName.parse(card.name), min(1, cpus / card.cpus_per_whole_gpu)
    memory_gib = round(card.memory_gib * share)
    return Gpu(vendor=name.vendor or Vendor.NVIDIA, model=name.model, memory_gib=memory_gib, count=count, share=share)
