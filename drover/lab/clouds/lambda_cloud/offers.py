"""What the emulated Lambda sells, and what its account already holds."""

from uuid import NAMESPACE_URL, uuid5

from drover.kube.client import Json
from drover.lab.clouds.models import MachineOffer

EAST, WEST, SOUTH = "us-east-1", "us-west-1", "us-south-2"
REGIONS = {EAST: "Virginia, USA", WEST: "California, USA", SOUTH: "North Texas, USA"}
SSH_KEY = "lab"
_CREATED = "2026-01-01T00:00:00Z"


def _offer(name: str, gpus: int, gpu: str, cpus: int, memory: int, price: float, *regions: str) -> MachineOffer:
    gpu_memory = int(gpu.partition("(")[2].split()[0]) if gpus else 0
    return MachineOffer(
        name=name,
        cpus=cpus,
        memory_gib=memory,
        zones=regions,
        gpus=gpus,
        gpu=gpu,
        gpu_memory_gib=gpu_memory,
        price=price,
        quota="instances",
        quota_cost=1,
    )


OFFERS = (
    _offer("gpu_8x_h100_sxm5", 8, "H100 (80 GB SXM5)", 208, 1800, 24, *REGIONS),
    _offer("gpu_1x_h100_sxm5", 1, "H100 (80 GB SXM5)", 26, 225, 3.5, *REGIONS),
    _offer("gpu_1x_h100_pcie", 1, "H100 (80 GB PCIe)", 26, 200, 2.5, EAST, WEST),
    _offer("gpu_8x_b200_sxm6", 8, "B200 (180 GB SXM6)", 208, 2900, 40, WEST),
    _offer("gpu_8x_a100_80gb_sxm4", 8, "A100 (80 GB SXM4)", 240, 1800, 14, EAST, SOUTH),
    _offer("gpu_8x_a100", 8, "A100 (40 GB SXM4)", 124, 1800, 10, EAST, WEST),
    _offer("gpu_1x_a10", 1, "A10 (24 GB PCIe)", 30, 200, 0.8, *REGIONS),
    _offer("gpu_1x_gh200", 1, "GH200 (96 GB)", 64, 432, 1.5, EAST),
    _offer("gpu_8x_v100", 8, "Tesla V100 (16 GB)", 92, 448, 4.5, SOUTH),
    _offer("cpu_4x_general", 0, "N/A", 4, 16, 0.2, *REGIONS),
)


def fake_id(*parts: object) -> str:
    return uuid5(NAMESPACE_URL, "/".join(map(str, parts))).hex


def region(name: str) -> Json:
    return {"name": name, "description": REGIONS[name]}


def architecture(offer: MachineOffer) -> str:
    return "arm64" if offer.gpu.startswith("GH200") else "x86_64"


def instance_type(offer: MachineOffer) -> Json:
    return {
        "name": offer.name,
        "description": f"{offer.gpus}x {offer.gpu}" if offer.gpus else f"{offer.cpus}x CPU General",
        "gpu_description": offer.gpu,
        "price_cents_per_hour": round((offer.price or 0) * 100),
        "specs": {"vcpus": offer.cpus, "memory_gib": int(offer.memory_gib), "storage_gib": 1024, "gpus": offer.gpus},
        "architecture": architecture(offer),
    }


SSH_KEYS: list[Json] = [
    {"id": fake_id("key", name), "name": name, "public_key": f"ssh-ed25519 AAAA {name}"}
    for name in (SSH_KEY, "ml-team", "on-call")
]
FILE_SYSTEMS: list[Json] = [
    {
        "id": fake_id("file-system", name),
        "name": name,
        "mount_point": f"/lambda/nfs/{name}",
        "created": _CREATED,
        "created_by": {"id": fake_id("user"), "email": "lab@example.com", "status": "active"},
        "is_in_use": False,
        "region": region(place),
    }
    for name, place in (("datasets", EAST), ("checkpoints", EAST), ("datasets-west", WEST))
]
FIREWALL_RULESETS: list[Json] = [
    {
        "id": fake_id("ruleset", place),
        "name": "kubernetes",
        "region": region(place),
        "rules": [],
        "created": _CREATED,
        "instance_ids": [],
    }
    for place in (EAST, WEST)
]
IMAGES: list[Json] = [
    {
        "id": fake_id("image", family, cpu, place),
        "created_time": _CREATED,
        "updated_time": _CREATED,
        "name": family,
        "description": family,
        "family": family,
        "version": "1",
        "architecture": cpu,
        "region": region(place),
    }
    for family, cpus in (
        ("lambda-stack-24-04", ("x86_64", "arm64")),
        ("gpu-base-24-04", ("x86_64", "arm64")),
        ("ubuntu-24-04", ("x86_64", "arm64")),
        ("ubuntu-22-04", ("x86_64",)),
    )
    for cpu in cpus
    for place in REGIONS
]
