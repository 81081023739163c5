"""Reads prices from Azure's public retail price list."""

import re
from functools import partial
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

from azure.core.rest import HttpRequest

from drover.clouds.azure.api import Api, read_resource
from drover.model.common.enums import Capacity

PriceTable = dict[tuple[str, Capacity], float]  # The VM size in the key is in lower case.

_NOT_A_LINUX_NODE = re.compile(r"Windows|Cloud ?Services|Low Priority|Dedicated ?Host", re.IGNORECASE)


def read_prices(api: Api, region: str) -> PriceTable:
    rows = f"serviceName eq 'Virtual Machines' and armRegionName eq '{region}' and priceType eq 'Consumption'"
    query = urlencode({"$filter": rows}, quote_via=quote)
    prices: PriceTable = {}
    while query:
        page = read_resource("list prices", partial(_page, api, query))
        for row in filter(_is_hourly_linux_price, page["Items"]):
            key = row["armSkuName"].lower(), Capacity.SPOT if "Spot" in row.get("skuName", "") else Capacity.ON_DEMAND
            prices[key] = min(row["retailPrice"], prices.get(key, row["retailPrice"]))
        query = urlsplit(page.get("NextPageLink") or "").query  # The link names Azure's host, even behind a mirror.
    return prices


def _page(api: Api, query: str) -> dict[str, Any]:
    address = f"{api.account.prices_endpoint}/api/retail/prices?{query}"
    response = api.prices.send_request(HttpRequest("GET", address))
    response.raise_for_status()
    page = response.json()
    if not isinstance(page, dict) or not isinstance(page.get("Items"), list):
        raise ValueError("not a page of prices")
    return page


def _is_hourly_linux_price(row: dict[str, Any]) -> bool:
    """Return False also for a price of 0, at which Azure may list a size that is not on sale yet."""
    hourly = row.get("unitOfMeasure") == "1 Hour" and row.get("armSkuName") and (row.get("retailPrice") or 0) > 0
    return bool(hourly) and not _NOT_A_LINUX_NODE.search(f"{row.get('productName')} {row.get('skuName')}")
