"""Reads the machine types that a region sells."""

from collections.abc import Iterator
from datetime import UTC, datetime

from drover.clouds.gcp.api import Api, Json, resource_name
from drover.clouds.gcp.hardware import ACCELERATORS, catalog_name, gpu_of, is_arm
from drover.clouds.gcp.prices import SkuPrices
from drover.model.clouds.hardware import Catalog, MachineType
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.enums import Cloud

_MIN_CPUS_PER_GPU = 4  # Google allows 1, but the cheapest GPU machine would then be too weak to keep its GPU busy.
_N1_NOTE = "A name such as n1-standard-8.t4x1 is Drover's, for an n1-standard-8 with one T4 attached."


def read_catalog(api: Api, region: str) -> Catalog:
    sold: dict[str, MachineType] = {}
    for zone in _zones(api, region):
        for machine in _sold_in(api, zone):
            sold.setdefault(machine.name, machine).zones.append(zone)
    machines = list(sold.values())
    notes = [_N1_NOTE] if any("." in name for name in sold) else []
    try:
        machines = list(map(SkuPrices.read(api, region).add_prices, machines))
    except CloudError as error:
        notes.append(f"Prices are unknown, because the Cloud Billing API could not be read. {error.cause}")
    return Catalog(provider=Cloud.GCP, region=region, read_at=datetime.now(UTC), machine_types=machines, notes=notes)


def _zones(api: Api, region: str) -> list[str]:
    try:
        return sorted(map(resource_name, api.read_region(region).get("zones", ())))
    except CloudError as error:
        if error.outcome not in (CloudErrorKind.GONE, CloudErrorKind.INVALID):
            raise
        cause = f"Project {api.account.project} has no region {region}. {error.cause}"
        raise CloudError(CloudErrorKind.INVALID, cause, "List the regions: `gcloud compute regions list`.") from None


def _sold_in(api: Api, zone: str) -> Iterator[MachineType]:
    attachable = [
        (card["name"], count, max_cpus)
        for card in filter(_is_sold, api.list_in_zone(zone, "acceleratorTypes"))
        if card["name"] in ACCELERATORS
        for count, max_cpus in ACCELERATORS[card["name"]].on_n1
        if count <= card.get("maximumCardsPerInstance", count)
    ]
    for shape in filter(_is_sold, api.list_in_zone(zone, "machineTypes")):
        built_in = (shape.get("accelerators") or [{}])[0]
        yield _machine_type(shape, built_in.get("guestAcceleratorType", ""), built_in.get("guestAcceleratorCount", 0))
        if shape["name"].startswith(("n1-standard-", "n1-highmem-")):
            for accelerator, count, max_cpus in attachable:
                if _MIN_CPUS_PER_GPU * count <= shape["guestCpus"] <= max_cpus:
                    yield _machine_type(shape, accelerator, count)


def _is_sold(resource: Json) -> bool:
    return resource.get("deprecated", {}).get("state") not in ("OBSOLETE", "DELETED")


def _machine_type(shape: Json, accelerator: str, count: int) -> MachineType:
    name = shape["name"]
    facts = {
        "accelerator": accelerator,
        "local_ssds": shape.get("bundledLocalSsds", {}).get("partitionCount"),
        "shared_cpu": shape.get("isSharedCpu"),
    }
    return MachineType(
        name=catalog_name(name, accelerator, count),
        gpu=gpu_of(name, accelerator, count),
        cpus=shape["guestCpus"],
        memory_gib=shape["memoryMb"] / 1024,
        architecture="arm64" if shape.get("architecture") == "ARM64" or is_arm(name) else "amd64",
        cloud_facts={key: str(value) for key, value in facts.items() if value},
    )
