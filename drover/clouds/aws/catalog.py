"""Reads a region's instance types, with their zones and prices."""

from collections import defaultdict
from datetime import UTC, datetime

from drover.clouds.aws.api import Api, Json
from drover.clouds.aws.prices import lowest_prices
from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.enums import Cloud, Vendor
from drover.model.common.errors import did_you_mean

USAGE_CLASSES = "usageClasses"
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_ADVERTISED_GB_BY_MIB = {183_359: 180}  # This is the B200.


def read_catalog(api: Api, region: str) -> Catalog:
    if region != api.account.region:
        _check_region(api, region)
    zones = defaultdict(set)
    query = {"LocationType": "availability-zone", "MaxResults": 1000}
    for offering in api.paginate("ec2:DescribeInstanceTypeOfferings", "InstanceTypeOfferings", region, **query):
        zones[offering["InstanceType"]].add(offering["Location"])
    notes: list[str] = []
    on_demand = lowest_prices(api, region, "On-Demand", notes)
    spot = lowest_prices(api, region, "Spot", notes)
    types = []
    for described in api.paginate("ec2:DescribeInstanceTypes", "InstanceTypes", region, MaxResults=100):
        if (found := parse_machine_type(described)) and found.name in zones:
            prices = {"on_demand_price": on_demand.get(found.name), "spot_price": spot.get(found.name)}
            types.append(found.model_copy(update={"zones": sorted(zones[found.name]), **prices}))
    return Catalog(provider=Cloud.AWS, region=region, read_at=datetime.now(UTC), machine_types=types, notes=notes)


def _check_region(api: Api, region: str) -> None:
    """Raise if the region is not enabled. A misspelt region has no endpoint, and would look like an outage."""
    enabled = sorted(entry["RegionName"] for entry in api.read("ec2:DescribeRegions")["Regions"])
    if region not in enabled:
        way_out = did_you_mean(region, enabled) or f"Its regions are {', '.join(enabled)}."
        raise CloudError(CloudErrorKind.INVALID, f"The AWS account has no region {region} enabled.", way_out)


def parse_machine_type(described: Json) -> MachineType | None:
    """Convert an EC2 instance type, or return None for a Mac, which EKS cannot use."""
    supported = described["ProcessorInfo"]["SupportedArchitectures"]
    architecture = next((name for ec2_name, name in _ARCHITECTURES.items() if ec2_name in supported), None)
    if architecture is None:
        return None
    return MachineType(
        name=described["InstanceType"],
        gpu=next(filter(None, map(_gpu, described.get("GpuInfo", {}).get("Gpus", []))), None),
        cpus=described["VCpuInfo"]["DefaultVCpus"],
        memory_gib=described["MemoryInfo"]["SizeInMiB"] / 1024,
        architecture=architecture,
        cloud_facts={USAGE_CLASSES: ",".join(described.get("SupportedUsageClasses", []))},
    )


def _gpu(device: Json) -> Gpu | None:
    """Return None for Trainium and Gaudi, which EC2 also lists as GPUs. A fractional GPU has a `Count` of 0."""
    vendor = device.get("Manufacturer", "").lower()
    if vendor not in set(Vendor):
        return None
    mebibytes = device.get("MemoryInfo", {}).get("SizeInMiB")
    return Gpu(
        vendor=Vendor(vendor),
        model=GpuName.parse(device["Name"]).model,
        memory_gib=_advertised_gb(mebibytes) if mebibytes else None,
        count=device.get("LogicalGpuCount") or device.get("Count") or 1,
        share=device.get("GpuPartitionSize") or 1,
    )


def _advertised_gb(mebibytes: int) -> int:
    """Undo EC2's conversion, which treats some GB as binary (80 is 81,920 MiB) and some as decimal (24 is 22,888)."""
    if mebibytes % 1024 == 0:
        return mebibytes // 1024
    return _ADVERTISED_GB_BY_MIB.get(mebibytes) or round(mebibytes * 2**20 / 10**9)
