"""The region, its hardware, reservations, quotas and prices."""

from drover.kube.client import Json
from drover.lab.clouds.fake_api import FakeCloudApi
from drover.lab.clouds.gcp import offers
from drover.lab.clouds.gcp.offers import CARDS, GPU_FAMILIES, LOCAL_SSDS, OFFERS, family_quota, machine_type
from drover.lab.clouds.gcp.protocol import COMPUTE, REGION, ZONES, A, GcpRequest, invalid_argument, not_found, paged
from drover.lab.clouds.models import MachineOffer

# Both hold the first offer in the first zone. The value says whether it must be named to be used.
RESERVATIONS = {"lab-reservation": False, "lab-block": True}


class FakeGcpCatalog:
    def __init__(self, api: FakeCloudApi) -> None:
        self._api, self._model = api, api.model

    def region(self, request: GcpRequest) -> Json:
        if request.path["region"] != REGION:
            raise invalid_argument(f"Invalid value for field 'region': '{request.path['region']}'. Unknown region.")
        metrics = {name for offer in OFFERS for name in (offer.quota, offer.spot_quota)}
        quotas = [
            {"metric": name, "limit": self._model.limit(name), "usage": self._model.used[name]}
            for name in sorted(metrics - set(map(family_quota, GPU_FAMILIES)))
        ]
        return {"name": REGION, "status": "UP", "zones": [f"{COMPUTE}/zones/{z}" for z in ZONES], "quotas": quotas}

    def machine_types(self, request: GcpRequest) -> Json:
        sold = [offer for offer in OFFERS if request.path["zone"] in offer.zones and offer.name == machine_type(offer)]
        return paged(self._api, request, "items", sold, lambda offer: _shape(offer, request.path["zone"]))

    def accelerator_types(self, request: GcpRequest) -> Json:
        names = {offer.gpu for offer in OFFERS if offer.gpu and request.path["zone"] in offer.zones}
        cards = [{"name": name, "maximumCardsPerInstance": 4 if name.endswith("t4") else 8} for name in sorted(names)]
        return paged(self._api, request, "items", cards, dict)

    def reservation(self, request: GcpRequest) -> Json:
        zone, name = request.path["zone"], request.path["name"]
        if zone != A or name not in RESERVATIONS:
            raise not_found(f"zones/{zone}/reservations/{name}")
        return {
            "name": name,
            "status": "READY",
            "specificReservationRequired": RESERVATIONS[name],
            "specificReservation": {"count": "16", "instanceProperties": {"machineType": OFFERS[0].name}},
        }

    def gpu_family_quota(self, request: GcpRequest) -> Json:
        rules: list[Json] = []
        for family in GPU_FAMILIES:
            limit = int(self._model.limit(family_quota(family)))
            dimensions, details = {"region": REGION, "gpu_family": family}, {"value": str(limit)} if limit else {}
            rules.append({"dimensions": dimensions, "details": details, "applicableLocations": [REGION]})
        return {"dimensionsInfos": [*rules, {"details": {}, "applicableLocations": [REGION, "europe-west4"]}]}

    def skus(self, request: GcpRequest) -> Json:
        return paged(self._api, request, "skus", _SKUS, dict)


def _shape(offer: MachineOffer, zone: str) -> Json:
    shape: Json = {"name": offer.name, "zone": zone, "guestCpus": offer.cpus, "memoryMb": int(offer.memory_gib * 1024)}
    if offer.gpus:
        shape["accelerators"] = [{"guestAcceleratorType": offer.gpu, "guestAcceleratorCount": offer.gpus}]
    if offer.name in LOCAL_SSDS:
        shape["bundledLocalSsds"] = {"defaultInterface": "NVME", "partitionCount": LOCAL_SSDS[offer.name]}
    if offer.name.startswith("t2a"):
        shape["architecture"] = "ARM64"
    return shape


def _sku(description: str, usage: str, rate: float, unit: str, region: str = REGION) -> Json:
    units, nanos = divmod(round(rate * 1e9), 10**9)
    tier = {"startUsageAmount": 0, "unitPrice": {"currencyCode": "USD", "units": str(units), "nanos": nanos}}
    return {
        "description": description,
        "category": {"serviceDisplayName": "Compute Engine", "usageType": usage},
        "serviceRegions": [region],
        "pricingInfo": [{"pricingExpression": {"usageUnit": unit, "tieredRates": [tier]}}],
    }


def _skus() -> list[Json]:
    here, spot, attached = "running in Americas", offers.SPOT_SHARE, "attached to Spot Preemptible VMs"
    skus = [
        _sku(offers.LOCAL_SSD, "OnDemand", offers.LOCAL_SSD_RATE, "GiBy.mo"),
        _sku(f"{offers.LOCAL_SSD} {attached}", "Preemptible", offers.LOCAL_SSD_RATE * spot, "GiBy.mo"),
        # Look-alikes that are not the price of an ordinary machine here.
        _sku("Nvidia H100 80GB GPU running in Netherlands", "OnDemand", 1, "h", "europe-west4"),
        _sku(f"Nvidia H100 80GB GPU attached to DWS Defined Duration VMs {here}", "OnDemand", 1, "h"),
        _sku(f"Commitment v1: Nvidia H100 80GB GPU {here} for 1 Year", "Commit1Yr", 1, "h"),
        _sku(f"E2 Custom Instance Core {here}", "OnDemand", 1, "h"),
    ]
    for series in offers.SERIES:
        for part, rate, unit in (("Core", offers.CORE_RATE, "h"), ("Ram", offers.RAM_RATE, "GiBy.h")):
            skus.append(_sku(f"{series} Instance {part} {here}", "OnDemand", rate, unit))
            skus.append(_sku(f"Spot Preemptible {series} Instance {part} {here}", "Preemptible", rate * spot, unit))
    for _, _, name, rate in CARDS.values():
        if name:
            skus.append(_sku(f"{name} {here}", "OnDemand", rate, "h"))
            skus.append(_sku(f"{name} {attached} {here}", "Preemptible", rate * spot, "h"))
    return skus


_SKUS = _skus()
