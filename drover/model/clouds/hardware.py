"""GPUs and machine types, described in the same way for every cloud."""

import re
from dataclasses import dataclass
from datetime import datetime

from pydantic import BaseModel

from drover.model.common.enums import Capacity, Cloud, Vendor
from drover.model.common.record_base import StoredValue

_MEMORY = re.compile(r"(\d+) ?gi?b\b")
_NOT_THE_MODEL = re.compile(r"tesla|radeon|instinct|gpu|sxm\d*|pcie|nvl|mega|hbm\d*e?|server|edition|blackwell|oam")


@dataclass(frozen=True)
class GpuName:
    model: str
    vendor: Vendor | None = None
    memory_gib: int | None = None

    @classmethod
    def parse(cls, text: str) -> "GpuName":
        """Parse a GPU's name. `H100`, `nvidia-h100-80gb` and `H100 (80 GB SXM5)` all have the model `H100`."""
        text = re.sub(r"[^a-z0-9]+", " ", text.lower())
        memory = _MEMORY.search(text)
        words = _MEMORY.sub(" ", text).split()
        vendor = next((Vendor(word) for word in words if word in set(Vendor)), None)
        words = [word for word in words if word not in set(Vendor) and not _NOT_THE_MODEL.fullmatch(word)]
        if "rtx" not in words:  # Radeon Pro V520 is the V520, but RTX 6000 and RTX PRO 6000 are different cards.
            words = [word for word in words if word != "pro"]
        return cls("-".join(words).upper(), vendor, int(memory[1]) if memory else None)

    def matches(self, gpu: "Gpu") -> bool:
        same_model = self.model.replace("-", "") == gpu.model.replace("-", "")
        return same_model and self.vendor in (None, gpu.vendor) and self.memory_gib in (None, gpu.memory_gib)


class Gpu(StoredValue, frozen=True):
    """The GPUs of one machine."""

    vendor: Vendor
    model: str  # As `GpuName.parse` spells it.
    memory_gib: int | None = None  # The memory of each device, as its maker rounds it.
    count: int  # The number of devices that Kubernetes will see.
    share: float = 1  # This is below 1 if a device is a slice of a card.

    @property
    def resource(self) -> str:
        return f"{self.vendor}.com/gpu"

    def __str__(self) -> str:
        amount = f"{self.count} x" if self.share == 1 else f"1/{round(1 / self.share)} of an"
        return f"{amount} {self.model}" + (f" {self.memory_gib} GB" if self.memory_gib else "")


class MachineType(StoredValue, frozen=True):
    name: str
    gpu: Gpu | None = None
    cpus: int
    memory_gib: float
    architecture: str = "amd64"
    zones: list[str] = []  # The zones that sell it, as the cloud's API spells them. Some clouds have no zones.
    in_stock: bool | None = None  # This is None unless the cloud reports stock.
    in_stock_in: list[str] = []  # The regions that have it now, if the cloud reports stock.
    on_demand_price: float | None = None  # The lowest price in the region in US dollars per hour, if it is known.
    spot_price: float | None = None
    cloud_facts: dict[str, str] = {}  # What the provider needs later to create a pool or find a quota.

    def price(self, capacity: Capacity) -> float | None:
        """Return the hourly price, if it is known. A reservation's price is private to its holder."""
        return {Capacity.ON_DEMAND: self.on_demand_price, Capacity.SPOT: self.spot_price}.get(capacity)


class Catalog(BaseModel):
    provider: Cloud
    region: str
    read_at: datetime
    machine_types: list[MachineType]  # This includes those without a GPU.
    notes: list[str] = []  # For example, why prices are missing.
