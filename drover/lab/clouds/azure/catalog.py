"""Sizes, quotas and the retail price list."""

import re

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.azure.arm import ArmError, ArmRequest, paged
from drover.lab.clouds.azure.offers import ALL_ZONES, ARM_SIZE, REGION, REGIONAL_QUOTA, SPOT_QUOTA, has_local_disk
from drover.lab.clouds.fake_api import FakeCloudApi
from drover.lab.clouds.models import MachineOffer
from drover.lab.clouds.state import CloudState

_TITLES = {REGIONAL_QUOTA: "Total Regional vCPUs", SPOT_QUOTA: "Total Regional Low-priority vCPUs"}
_DISK = {"resourceType": "disks", "name": "Premium_LRS", "locations": [REGION], "restrictions": []}


def list_skus(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    here = _clauses(request).get("location", REGION).lower() == REGION
    return paged(api, request, [_DISK, *map(_sku, api.offers), _restricted_sku()] if here else [], dict)


def list_usages(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    def usage(name: str) -> Json:
        names = {"value": name, "localizedValue": _TITLES.get(name, f"{name} vCPUs")}
        limit, used = int(api.model.limit(name)), int(quota_used(api.model, name))
        return {"name": names, "unit": "Count", "limit": limit, "currentValue": used}

    if (location := request.path["location"]).lower() != REGION:
        raise ArmError(400, "NoRegisteredProviderFound", f"No resource provider was found for location '{location}'.")
    return paged(api, request, [*_TITLES, *dict.fromkeys(offer.quota for offer in api.offers)], usage)


def quota_used(model: CloudState, quota: str) -> float:
    if quota == REGIONAL_QUOTA:
        return sum(cpus for name, cpus in model.used.items() if name != SPOT_QUOTA)
    return model.used[quota]


def list_prices(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    clauses = {"type" if name == "priceType" else name: value for name, value in _clauses(request).items()}
    rows = [row for offer in api.offers for row in _price_rows(offer) if clauses.items() <= row.items()]
    page, token = api.page(rows, request.url.query.get("$skip"))
    link = token and str(request.url.update_query({"$skip": token}))
    return web.json_response({"BillingCurrency": "USD", "Items": page, "NextPageLink": link, "Count": len(page)})


def _clauses(request: ArmRequest) -> dict[str, str]:
    clauses = filter(None, request.url.query.get("$filter", "").split(" and "))
    found = [re.fullmatch(r"(\w+) eq '([^']*)'", clause) for clause in clauses]
    if not all(found):
        raise ArmError(400, "BadRequest", "Invalid OData parameters supplied.")
    return {match[1]: match[2] for match in found if match}


def _sku(offer: MachineOffer) -> Json:
    """Describe a VM size. A zone that does not sell the size is still listed, with a restriction."""
    capabilities = {
        "vCPUs": offer.cpus,
        "vCPUsAvailable": offer.cpus,
        "MemoryGB": offer.memory_gib,
        "CpuArchitectureType": "Arm64" if offer.name == ARM_SIZE else "x64",
        "LowPriorityCapable": True,
        "EphemeralOSDiskSupported": has_local_disk(offer),
        **({"GPUs": offer.gpus} if offer.gpus else {}),
    }
    closed = [zone for zone in ALL_ZONES if zone not in offer.zones]
    return {
        "resourceType": "virtualMachines",
        "name": offer.name,
        "tier": "Standard",
        "size": offer.name.removeprefix("Standard_"),
        "family": offer.quota,
        "locations": [REGION],
        "locationInfo": [{"location": REGION, "zones": ALL_ZONES[::-1]}],
        "capabilities": [{"name": name, "value": str(value)} for name, value in capabilities.items()],
        "restrictions": [_restriction("Zone", zones=closed)] if closed else [],
    }


def _restricted_sku() -> Json:
    family = "standardNCSv3Family"
    offer = MachineOffer(name="Standard_NC6s_v3", cpus=6, memory_gib=112, zones=ALL_ZONES, gpus=1, quota=family)
    return _sku(offer) | {"restrictions": [_restriction("Location")]}


def _restriction(kind: str, **where: list[str]) -> Json:
    details = {"locations": [REGION], **where}
    return {"type": kind, "values": [REGION], "restrictionInfo": details, "reasonCode": "NotAvailableForSubscription"}


def _price_rows(offer: MachineOffer) -> list[Json]:
    """Return the size's prices, including rows (some cheaper) that are not what a Linux node costs."""
    if offer.price is None:
        return []
    size = offer.name.removeprefix("Standard_").replace("_", " ")
    kinds = [
        ("", "", "Consumption", offer.price),
        (" Spot", "", "Consumption", offer.spot_price),
        (" Low Priority", "", "Consumption", offer.price / 5),
        (" Spot", " Windows", "Consumption", offer.price / 4),
        ("", " Windows", "DevTestConsumption", offer.price / 2),
    ]
    return [
        {
            "currencyCode": "USD",
            "retailPrice": price,
            "armRegionName": REGION,
            "productName": f"Virtual Machines {size} Series{system}",
            "skuName": f"{size}{priority}",
            "serviceName": "Virtual Machines",
            "unitOfMeasure": "1 Hour",
            "type": kind,
            "armSkuName": offer.name,
        }
        for priority, system, kind, price in kinds
    ]
