"""Prices a machine type as the sum of its parts in the Cloud Billing catalog, which names them only in prose."""

import re
from collections import defaultdict
from collections.abc import Iterable

from drover.clouds.gcp.api import Api, Json
from drover.clouds.gcp.hardware import ACCELERATORS, machine_family
from drover.model.clouds.hardware import MachineType

_COMPUTE_ENGINE_SKUS = "v1/services/6F81-5844-456A/skus"
_DESCRIPTION = re.compile(
    r"(?:Spot )?(?:Preemptible )?(?P<part>.+?)(?: attached to (?:Spot )?Preemptible VMs)?(?: (?:running )?in .+)?", re.I
)
_HOURS = {"h": 1, "GiBy.h": 1, "GBy.h": 1, "GiBy.mo": 730}
_LOCAL_SSD, _LOCAL_SSD_GIB = "SSD backed Local Storage", 375
_ALIASES = {"nvidia h100 80gb plus gpu": "nvidia h100 80gb mega gpu"}  # The name differs by region.
_PLAIN_SERIES = ("a2", "c3", "c3d", "c4", "c4d", "e2", "g2", "g4", "h3", "n2", "n4")
# The keys are prefixes of machine type names. Other series get no price, because they may have unknown parts.
_SERIES = {
    **{f"{name}-": f"{name.upper()} Instance" for name in _PLAIN_SERIES},
    **{f"{name}-": f"{name.upper()} AMD Instance" for name in ("c2d", "n2d", "t2d")},
    **{f"{name}-": f"{name.upper()} Arm Instance" for name in ("c4a", "t2a")},
    "a3-highgpu-": "A3 Instance",
    "a3-megagpu-": "A3Plus Instance",
    "a3-ultragpu-": "A3Ultra Instance",
    "c2-": "Compute optimized",
    "n1-": "N1 Predefined Instance",
}


class SkuPrices:
    def __init__(self, skus: Iterable[Json], region: str) -> None:
        self._rates: defaultdict[tuple[str, str], set[float]] = defaultdict(set)
        for sku in skus:
            parsed = _DESCRIPTION.fullmatch(sku.get("description", ""))
            if parsed and region in sku.get("serviceRegions", ()) and (rate := _hourly_rate(sku)):
                part = parsed["part"].lower()
                self._rates[sku.get("category", {}).get("usageType", ""), _ALIASES.get(part, part)].add(rate)

    @classmethod
    def read(cls, api: Api, region: str) -> "SkuPrices":
        return cls(api.get_all("cloudbilling", _COMPUTE_ENGINE_SKUS, "skus", currencyCode="USD"), region)

    def add_prices(self, machine: MachineType) -> MachineType:
        parts = _parts(machine)
        prices = {"on_demand_price": self._sum(parts, "OnDemand"), "spot_price": self._sum(parts, "Preemptible")}
        return machine.model_copy(update=prices)

    def _sum(self, parts: dict[str, float], usage: str) -> float | None:
        """Return the total, or None unless every part has exactly one rate."""
        rates = [(self._rates.get((usage, part.lower()), set()), amount) for part, amount in parts.items()]
        if not rates or any(len(found) != 1 for found, _ in rates):
            return None
        return round(sum(min(found) * amount for found, amount in rates), 6)


def _hourly_rate(sku: Json) -> float | None:
    """Return the rate of the last tier, which is past any free allowance."""
    expression = (sku.get("pricingInfo") or [{}])[-1].get("pricingExpression", {})
    if not expression.get("tieredRates") or expression.get("usageUnit") not in _HOURS:
        return None
    price = expression["tieredRates"][-1].get("unitPrice", {})
    return (int(price.get("units", 0)) + int(price.get("nanos", 0)) / 1e9) / _HOURS[expression["usageUnit"]]


def _parts(machine: MachineType) -> dict[str, float]:
    """Return how much of each SKU the machine type is billed for, or nothing if that is not known."""
    series = next((name for start, name in _SERIES.items() if machine.name.startswith(start)), None)
    if not series or "shared_cpu" in machine.cloud_facts:
        return {}
    parts = {f"{series} Core": machine.cpus, f"{series} Ram": machine.memory_gib}
    if machine.gpu:
        card = ACCELERATORS.get(machine.cloud_facts["accelerator"])
        if not card or not card.sku or machine.gpu.share != 1:
            return {}
        parts[card.sku] = machine.gpu.count
    if disks := int(machine.cloud_facts.get("local_ssds", 0)):
        if machine_family(machine.name) not in ("a2", "a3", "c3", "c3d"):  # Newer series have their own SSD SKUs.
            return {}
        parts[_LOCAL_SSD] = disks * _LOCAL_SSD_GIB
    return parts
