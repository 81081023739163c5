"""Reads On-Demand prices from the Price List API, and Spot prices from EC2."""

import json
from collections.abc import Iterator
from datetime import UTC, datetime
from typing import Literal

from drover.clouds.aws.api import Api
from drover.model.clouds.pools import CloudError

_PRICING_REGION = "us-east-1"  # This region's endpoint has every region's prices.
_PLAIN_LINUX = {
    "operatingSystem": "Linux",
    "tenancy": "Shared",
    "preInstalledSw": "NA",
    "capacitystatus": "Used",
    "marketoption": "OnDemand",
}


def lowest_prices(api: Api, region: str, kind: Literal["On-Demand", "Spot"], notes: list[str]) -> dict[str, float]:
    """Return each instance type's lowest hourly price. If prices cannot be read, add the reason to `notes`."""
    if region.startswith(("cn-", "eusc-")):
        notes.append(f"{kind} prices are unknown: {region} is not billed in US dollars.")
        return {}
    read = _spot_prices if kind == "Spot" else _on_demand_prices
    try:
        return dict(sorted(((name, price) for name, price in read(api, region) if price > 0), key=lambda row: -row[1]))
    except CloudError as error:
        notes.append(f"{kind} prices are unknown. {error}")
        return {}


def _on_demand_prices(api: Api, region: str) -> Iterator[tuple[str, float]]:
    fields = _PLAIN_LINUX | {"regionCode": region}
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in fields.items()]
    query = {"ServiceCode": "AmazonEC2", "Filters": filters, "MaxResults": 100}
    for listed in map(json.loads, api.paginate("pricing:GetProducts", "PriceList", _PRICING_REGION, **query)):
        name = listed["product"]["attributes"].get("instanceType", "")
        for term in listed.get("terms", {}).get("OnDemand", {}).values():
            for rate in term["priceDimensions"].values():
                if rate["unit"] == "Hrs":
                    yield name, float(rate["pricePerUnit"].get("USD", 0))


def _spot_prices(api: Api, region: str) -> Iterator[tuple[str, float]]:
    # A start time of now selects only the current prices.
    query = {"StartTime": datetime.now(UTC), "ProductDescriptions": ["Linux/UNIX"], "MaxResults": 1000}
    for price in api.paginate("ec2:DescribeSpotPriceHistory", "SpotPriceHistory", region, **query):
        yield price["InstanceType"], float(price["SpotPrice"])
