"""Real VM sizes at made-up prices."""

from dataclasses import replace

from drover.lab.clouds.models import MachineOffer

REGION = "eastus"
SPOT_QUOTA = "lowPriorityCores"
REGIONAL_QUOTA = "cores"
ARM_SIZE = "Standard_D8ps_v5"
ALL_ZONES = ("1", "2", "3")


def _offer(
    size: str, family: str, cpus: int, memory_gib: float, price: float | None, gpus: tuple[int, str, float] = (0, "", 0)
) -> MachineOffer:
    count, model, gpu_memory_gib = gpus
    return MachineOffer(
        name=f"Standard_{size}",
        cpus=cpus,
        memory_gib=memory_gib,
        zones=ALL_ZONES,
        gpus=count,
        gpu=model,
        vendor="amd" if model.startswith("MI") else "nvidia",
        gpu_memory_gib=gpu_memory_gib,
        price=price,
        spot_price=price and round(price * 0.3, 4),
        quota=family,
        spot_quota=SPOT_QUOTA,
        quota_cost=cpus,
    )


OFFERS = (
    _offer("ND96isr_H100_v5", "standardNDSH100v5Family", 96, 1900, 80, (8, "H100", 80)),
    _offer("NC4as_T4_v3", "Standard NCASv3_T4 Family", 4, 28, 0.5, (1, "T4", 16)),
    _offer("NC40ads_H100_v5", "StandardNCadsH100v5Family", 40, 320, 7, (1, "H100", 94)),
    replace(_offer("ND96isr_H200_v5", "standardNDISRH200V5Family", 96, 1850, 90, (8, "H200", 141)), zones=("2", "3")),
    _offer("ND96asr_v4", "Standard NDASv4_A100 Family", 96, 900, 25, (8, "A100", 40)),
    _offer("ND96amsr_A100_v4", "standard NDAMSv4_A100Family", 96, 1900, 30, (8, "A100", 80)),
    _offer("NC24ads_A100_v4", "StandardNCADSA100v4Family", 24, 220, 4, (1, "A100", 80)),
    replace(
        _offer("ND96isr_MI300X_v5", "standardNDISv5MI300XFamily", 96, 1850, 50, (8, "MI300X", 192)), zones=("1", "2")
    ),
    _offer("NV6ads_A10_v5", "StandardNVADSA10v5Family", 6, 55, 0.4, (1, "A10", 4)),
    _offer("ND40rs_v2", "standardNDSv2Family", 40, 672, None, (8, "V100", 32)),
    _offer("D8s_v5", "standardDSv5Family", 8, 32, 0.35),
    _offer("D8ps_v5", "standardDPSv5Family", 8, 32, 0.3),
)


def has_local_disk(offer: MachineOffer) -> bool:
    return offer.gpus > 0
