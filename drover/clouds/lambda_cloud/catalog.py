"""Reads Lambda's instance types, and the regions that have each one in stock."""

from datetime import UTC, datetime

from drover.clouds.lambda_cloud.api import Api, Json
from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.enums import Cloud, Vendor

_STOCK_NOTE = "Lambda says only where a type is in stock now. One that is not in stock here may never be sold here."
_WITH_GRACE_CPUS = ("GH200", "GB200", "GB300")


def read_catalog(api: Api, region: str) -> Catalog:
    types = read_machine_types(api, region)
    if not any(machine_type.in_stock for machine_type in types):
        _check_region(api, region)
    notes = [_STOCK_NOTE]
    return Catalog(provider=Cloud.LAMBDA, region=region, read_at=datetime.now(UTC), machine_types=types, notes=notes)


def read_machine_types(api: Api, region: str) -> list[MachineType]:
    return [_machine_type(entry, region) for entry in api.get("instance-types", "list its instance types").values()]


def _check_region(api: Api, region: str) -> None:
    regions = sorted(entry["name"] for entry in api.list_all("regions", "list its regions"))
    if region not in regions:
        way_out = f"Its regions are {', '.join(regions)}."
        raise CloudError(CloudErrorKind.INVALID, f"Lambda has no region {region}.", way_out)


def _machine_type(entry: Json, region: str) -> MachineType:
    kind = entry["instance_type"]
    stocked = sorted(place["name"] for place in entry["regions_with_capacity_available"])
    gpu, cents = _gpu(kind), kind.get("price_cents_per_hour")
    # Earlier revisions of the API state no architecture.
    arm = kind.get("architecture") == "arm64" or (gpu is not None and gpu.model in _WITH_GRACE_CPUS)
    return MachineType(
        name=kind["name"],
        gpu=gpu,
        cpus=kind["specs"]["vcpus"],
        memory_gib=kind["specs"]["memory_gib"],
        architecture="arm64" if arm else "amd64",
        in_stock=region in stocked,
        in_stock_in=stocked,
        on_demand_price=cents / 100 if cents else None,
    )


def _gpu(kind: Json) -> Gpu | None:
    if not (count := kind["specs"]["gpus"]):
        return None
    name = GpuName.parse(kind["gpu_description"])
    return Gpu(vendor=name.vendor or Vendor.NVIDIA, model=name.model, memory_gib=name.memory_gib, count=count)
