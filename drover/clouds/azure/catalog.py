"""What a region sells to this subscription, and how much of it the subscription may have."""

from datetime import UTC, datetime

from drover.clouds.azure.api import Api, Resource, list_resources
from drover.clouds.azure.errors import QUOTA_HINT
from drover.clouds.azure.hardware import UNKNOWN_MODEL, family_key, gpu_of, is_gpu_series
from drover.clouds.azure.prices import PriceTable, read_prices
from drover.model.clouds.hardware import Catalog, MachineType
from drover.model.clouds.pools import CloudError, PoolSpec, Quota
from drover.model.common.enums import Capacity, Cloud
from drover.model.common.text import join_some


def read_catalog(api: Api, region: str) -> Catalog:
    skus = list_resources(
        f"list the sizes in {region}", api.compute.resource_skus.list(filter=f"location eq '{region}'")
    )
    sizes = [
        sku
        for sku in skus
        if sku.get("resourceType") == "virtualMachines" and region in map(str.lower, sku.get("locations") or ())
    ]
    notes: list[str] = []
    prices: PriceTable = {}
    try:
        prices = read_prices(api, region) if sizes else {}
    except CloudError as error:
        notes.append(f"Prices are unknown. {error.cause}")
    found = [_machine_type(sku, region, prices) for sku in sizes if not _restrictions(sku, "Location")]
    barred = [sku["name"] for sku in sizes if _restrictions(sku, "Location") and is_gpu_series(sku["name"])]
    uncounted = [each.name for each in found if each.gpu is None and is_gpu_series(each.name)]
    unknown = [each.name for each in found if each.gpu and each.gpu.model == UNKNOWN_MODEL]
    remarks = {
        "Left out, as they are not open to this subscription (Azure support can change that)": barred,
        "Left out, as Azure does not say how many GPUs they have": uncounted,
        "Drover does not know the GPU model of these, so name them in `machineTypes`": unknown,
    }
    return Catalog(
        provider=Cloud.AZURE,
        region=region,
        read_at=datetime.now(UTC),
        machine_types=[each for each in found if each.name not in uncounted],
        notes=notes + [f"{remark}: {join_some(names, 10)}." for remark, names in remarks.items() if names],
    )


def read_quotas(api: Api, wanted: PoolSpec) -> list[Quota]:
    """A reservation took its quota when it was made, and its machines take none again."""
    if not wanted.machine_types or wanted.spec.capacity_type is Capacity.RESERVED:
        return []
    size = wanted.machine_types[0]
    spot = wanted.spec.capacity_type is Capacity.SPOT
    drawn_on = {"lowprioritycores"} if spot else {"cores", family_key(size.cloud_facts.get("family", ""))}
    return [
        Quota(
            name=f"{usage['name']['localizedValue']} ({usage['name']['value']})",
            unit="vCPUs",
            limit=float(usage["limit"]),
            used=float(usage["currentValue"]),
            per_machine=float(size.cloud_facts.get("quota_cpus", size.cpus)),
            way_out=QUOTA_HINT,
        )
        for usage in list_resources(f"list the quotas in {wanted.region}", api.compute.usage.list(wanted.region))
        if family_key(usage["name"]["value"]) in drawn_on
    ]


def _restrictions(sku: Resource, kind: str) -> list[Resource]:
    return [each for each in sku.get("restrictions") or () if each.get("type") == kind]


def _machine_type(sku: Resource, region: str, prices: PriceTable) -> MachineType:
    name, family = sku["name"], sku.get("family") or ""
    has = {each["name"]: each["value"] for each in sku.get("capabilities") or ()}
    places = [each for each in sku.get("locationInfo") or () if each["location"].lower() == region]
    zones = {zone for place in places for zone in place.get("zones") or ()}
    closed = {zone for each in _restrictions(sku, "Zone") for zone in each["restrictionInfo"].get("zones") or ()}
    cpus = int(has.get("vCPUs", 0))
    return MachineType(
        name=name,
        gpu=gpu_of(name, family, int(has.get("GPUs", 0)), cpus),
        cpus=int(has.get("vCPUsAvailable", cpus)),  # a constrained size hides some, and quota counts them all
        memory_gib=float(has.get("MemoryGB", 0)),
        architecture="arm64" if has.get("CpuArchitectureType") == "Arm64" else "amd64",
        zones=sorted(zones - closed),
        on_demand_price=prices.get((name.lower(), Capacity.ON_DEMAND)),
        spot_price=prices.get((name.lower(), Capacity.SPOT)),
        cloud_facts={
            "family": family,
            "quota_cpus": str(cpus),
            "spot": has.get("LowPriorityCapable", ""),
            "ephemeral_disk": has.get("EphemeralOSDiskSupported", ""),
        },
    )
