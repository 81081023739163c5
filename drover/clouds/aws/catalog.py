"""The instance types of a region, with their zones and prices."""

import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from datetime import UTC, datetime

from drover.clouds.aws.api import Api, Json
from drover.model.clouds.hardware import Catalog, Gpu, GpuName, MachineType
from drover.model.clouds.pools import CloudError, CloudErrorKind
from drover.model.common.enums import Cloud, Vendor
from drover.model.common.errors import did_you_mean

USAGE_CLASSES = "usageClasses"
_PRICING_REGION = "us-east-1"  # it has every region's prices
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}
_ARCHITECTURES = {"x86_64": "amd64", "arm64": "arm64"}
_SOLD_AS_GB = {183_359: 180}  # by MiB: a B200

Prices = Iterator[tuple[str, float]]


def read_catalog(api: Api, region: str) -> Catalog:
    if region != api.account.region:
        _check_region(api, region)
    zones = defaultdict(set)
    for offering in api.paginate(
        "ec2:DescribeInstanceTypeOfferings",
        "InstanceTypeOfferings",
        region,
        LocationType="availability-zone",
        MaxResults=1000,
    ):
        zones[offering["InstanceType"]].add(offering["Location"])
    notes: list[str] = []
    on_demand = _lowest(api, region, _on_demand_prices, "On-Demand", notes)
    spot = _lowest(api, region, _spot_prices, "Spot", notes)
    machine_types = [
        found.model_copy(
            update={
                "zones": sorted(zones[found.name]),
                "on_demand_price": on_demand.get(found.name),
                "spot_price": spot.get(found.name),
            }
        )
        for described in api.paginate("ec2:DescribeInstanceTypes", "InstanceTypes", region, MaxResults=100)
        if (found := parse_machine_type(described)) and found.name in zones
    ]
    return Catalog(
        provider=Cloud.AWS, region=region, read_at=datetime.now(UTC), machine_types=machine_types, notes=notes
    )


def _check_region(api: Api, region: str) -> None:
    """A region that does not exist has no host to say so, and would look like an outage."""
    enabled = sorted(each["RegionName"] for each in api.read("ec2:DescribeRegions")["Regions"])
    if region not in enabled:
        way_out = did_you_mean(region, enabled) or f"Its regions are {', '.join(enabled)}."
        raise CloudError(CloudErrorKind.INVALID, f"The AWS account has no region {region} enabled.", way_out)


def parse_machine_type(described: Json) -> MachineType | None:
    """None for a Mac, which EKS cannot use."""
    supported = described["ProcessorInfo"]["SupportedArchitectures"]
    architecture = next((ours for theirs, ours in _ARCHITECTURES.items() if theirs in supported), None)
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
    """EC2 also lists Trainium and Gaudi as GPUs. A slice of a card has a `Count` of 0."""
    vendor = device.get("Manufacturer", "").lower()
    if vendor not in set(Vendor):
        return None
    mebibytes = device.get("MemoryInfo", {}).get("SizeInMiB")
    return Gpu(
        vendor=Vendor(vendor),
        model=GpuName.parse(device["Name"]).model,
        memory_gib=_as_sold(mebibytes) if mebibytes else None,
        count=device.get("LogicalGpuCount") or device.get("Count") or 1,
        share=device.get("GpuPartitionSize") or 1,
    )


def _as_sold(mebibytes: int) -> int:
    """EC2 takes some makers' gigabytes as binary (80 is 81,920 MiB) and some as decimal (24 is 22,888 MiB)."""
    if mebibytes % 1024 == 0:
        return mebibytes // 1024
    return _SOLD_AS_GB.get(mebibytes) or round(mebibytes * 2**20 / 10**9)


def _lowest(api: Api, region: str, read: Callable[[Api, str], Prices], kind: str, notes: list[str]) -> dict[str, float]:
    if region.startswith(("cn-", "eusc-")):
        notes.append(f"{kind} prices are unknown: {region} is not billed in US dollars.")
        return {}
    try:
        return dict(sorted((each for each in read(api, region) if each[1] > 0), key=lambda each: -each[1]))
    except CloudError as error:
        notes.append(f"{kind} prices are unknown. {error}")
        return {}


def _on_demand_prices(api: Api, region: str) -> Prices:
    terms = [
        {"Type": "TERM_MATCH", "Field": field, "Value": value}
        for field, value in (_PLAIN_LINUX | {"regionCode": region}).items()
    ]
    for text in api.paginate(
        "pricing:GetProducts", "PriceList", _PRICING_REGION, ServiceCode="AmazonEC2", Filters=terms, MaxResults=100
    ):
        listed = json.loads(text)
        name = listed["product"]["attributes"].get("instanceType", "")
        for term in listed.get("terms", {}).get("OnDemand", {}).values():
            for rate in term["priceDimensions"].values():
                if rate["unit"] == "Hrs":
                    yield name, float(rate["pricePerUnit"].get("USD", 0))


def _spot_prices(api: Api, region: str) -> Prices:
    for price in api.paginate(
        "ec2:DescribeSpotPriceHistory",
        "SpotPriceHistory",
        region,
        StartTime=datetime.now(UTC),  # only the prices in force
        ProductDescriptions=["Linux/UNIX"],
        MaxResults=1000,
    ):
        yield price["InstanceType"], float(price["SpotPrice"])
