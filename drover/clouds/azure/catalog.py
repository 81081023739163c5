"""Reads the VM sizes that a region offers to the subscription."""

from datetime import UTC, datetime

from drover.clouds.azure.api import Api, Resource, list_resources
from drover.clouds.azure.hardware import UNKNOWN_MODEL, gpu_of, is_gpu_series
from drover.clouds.azure.prices import PriceTable, read_prices
from drover.model.clouds.hardware import Catalog, MachineType
from drover.model.clouds.pools import CloudError
from drover.model.common.enums import Capacity, Cloud
from drover.model.common.text import join_some


def read_catalog(api: Api, region: str) -> Catalog:
    listing = api.compute.resource_skus.list(filter=f"location eq '{region}'")
    skus = list_resources(f"list the sizes in {region}", listing)
    vm_skus = [sku for sku in skus if sku.get("resourceType") == "virtualMachines"]
    sizes = [sku for sku in vm_skus if region in map(str.lower, sku.get("locations") or ())]
    notes: list[str] = []
    prices: PriceTable = {}
    try:
        prices = read_prices(api, region) if sizes else {}
    except CloudError as error:
        notes.append(f"Prices are unknown. {error.cause}")
    found = [_machine_type(sku, region, prices) for sku in sizes if not _restrictions(sku, "Location")]
    restricted = [sku["name"] for sku in sizes if _restrictions(sku, "Location") and is_gpu_series(sku["name"])]
    uncounted = [size.name for size in found if size.gpu is None and is_gpu_series(size.name)]
    unknown = [size.name for size in found if size.gpu and size.gpu.model == UNKNOWN_MODEL]
    remarks = {
        "Left out, as they are not open to this subscription (Azure support can change that)": restricted,
        "Left out, as Azure does not say how many GPUs they have": uncounted,
        "Drover does not know the GPU model of these, so name them in `machineTypes`": unknown,
    }
    notes += [f"{remark}: {join_some(names, 10)}." for remark, names in remarks.items() if names]
    types = [size for size in found if size.name not in uncounted]
    return Catalog(provider=Cloud.AZURE, region=region, read_at=datetime.now(UTC), machine_types=types, notes=notes)


def _restrictions(sku: Resource, kind: str) -> list[Resource]:
    return [restriction for restriction in sku.get("restrictions") or () if restriction.get("type") == kind]


def _machine_type(sku: Resource, region: str, prices: PriceTable) -> MachineType:
    name, family = sku["name"], sku.get("family") or ""
    facts = {entry["name"]: entry["value"] for entry in sku.get("capabilities") or ()}
    places = [entry for entry in sku.get("locationInfo") or () if entry["location"].lower() == region]
    zones = {zone for place in places for zone in place.get("zones") or ()}
    closed = {zone for entry in _restrictions(sku, "Zone") for zone in entry["restrictionInfo"].get("zones") or ()}
    cpus = int(facts.get("vCPUs", 0))
    return MachineType(
        name=name,
        gpu=gpu_of(name, family, int(facts.get("GPUs", 0)), cpus),
        cpus=int(facts.get("vCPUsAvailable", cpus)),  # A constrained size hides some vCPUs, but quota counts them all.
        memory_gib=float(facts.get("MemoryGB", 0)),
        architecture="arm64" if facts.get("CpuArchitectureType") == "Arm64" else "amd64",
        zones=sorted(zones - closed),
        on_demand_price=prices.get((name.lower(), Capacity.ON_DEMAND)),
        spot_price=prices.get((name.lower(), Capacity.SPOT)),
        cloud_facts={
            "family": family,
            "quota_cpus": str(cpus),
            "spot": facts.get("LowPriorityCapable", ""),
            "ephemeral_disk": facts.get("EphemeralOSDiskSupported", ""),
        },
    )
