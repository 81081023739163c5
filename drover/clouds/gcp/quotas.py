"""Reads the regional quotas that a machine counts against."""

from drover.clouds.gcp.api import Api, Json, resource_name
from drover.clouds.gcp.errors import QUOTA_PAGE
from drover.clouds.gcp.hardware import ACCELERATORS, machine_family
from drover.model.clouds.pools import CloudError, PoolSpec, Quota
from drover.model.common.enums import Capacity

_BY_GPU_FAMILY = "locations/global/services/compute.googleapis.com/quotaInfos/GPUS-PER-GPU-FAMILY-per-project-region"
_INSTANCE_FIELDS = "items(status,guestAccelerators,scheduling/preemptible),nextPageToken"


def read_quotas(api: Api, wanted: PoolSpec) -> list[Quota]:
    capacity = wanted.spec.capacity_type
    if not wanted.machine_types or capacity.is_reserved:
        return []  # A reservation used its quota when it was made.
    machine, region = wanted.machine_types[0], api.read_region(wanted.region)
    quotas = {quota["metric"]: quota for quota in region.get("quotas", ())}
    way_out = f"Ask for more in {wanted.region} at {QUOTA_PAGE}?project={api.account.project}."

    def regional(metric: str, spot_metric: str, unit: str, amount: float) -> Quota | None:
        # Spot machines draw on the ordinary quota until the project is granted one for them.
        if capacity is Capacity.SPOT and quotas.get(spot_metric, {}).get("limit"):
            metric = spot_metric
        if metric not in quotas:
            return None
        return Quota(metric, unit, quotas[metric].get("limit", 0), quotas[metric].get("usage", 0), amount, way_out)

    found, series = [], machine_family(machine.name)
    if not machine.gpu or series == "n1":  # A machine with built-in GPUs needs no CPU quota.
        metric = "CPUS" if series in ("n1", "e2") else f"{series.upper()}_CPUS"
        found.append(regional(metric, "PREEMPTIBLE_CPUS", "vCPUs", machine.cpus))
    accelerator = machine.cloud_facts.get("accelerator", "")
    if machine.gpu and (card := ACCELERATORS.get(accelerator)):
        gpus = machine.gpu.count * machine.gpu.share
        quota = regional(f"{card.quota}_GPUS", f"PREEMPTIBLE_{card.quota}_GPUS", "GPUs", gpus)
        if not quota and capacity is Capacity.ON_DEMAND and (use := _family_use(api, region, accelerator)):
            quota = Quota(f"GPUS_PER_GPU_FAMILY ({card.quota})", "GPUs", *use, gpus, way_out)
        found.append(quota)
    return [quota for quota in found if quota and quota.limit >= 0]  # A limit of -1 means unlimited.


def _family_use(api: Api, region: Json, accelerator: str) -> tuple[int, int] | None:
    """Return the limit and usage. Newer GPUs' limits are only in the Cloud Quotas API, which is often disabled."""
    try:
        limit = _family_limit(api, region["name"], ACCELERATORS[accelerator].quota)
        return None if limit is None else (limit, _gpus_in_use(api, region, accelerator))
    except CloudError as error:
        if error.transient:
            raise
        return None


def _family_limit(api: Api, region: str, gpu_family: str) -> int | None:
    scope = {"region": region, "gpu_family": gpu_family}
    quota = api.get("cloudquotas", f"v1/projects/{api.account.project}/{_BY_GPU_FAMILY}")
    for rule in quota.get("dimensionsInfos", ()):  # The most specific rule comes first.
        if rule.get("dimensions", {}).items() <= scope.items() and region in rule.get("applicableLocations", [region]):
            return int(rule.get("details", {}).get("value", 0))
    return None


def _gpus_in_use(api: Api, region: Json, accelerator: str) -> int:
    """Count GPUs from the instances, because the Cloud Quotas API does not report usage."""
    return sum(
        attached["acceleratorCount"]
        for zone in region.get("zones", ())
        for instance in api.list_in_zone(resource_name(zone), "instances", fields=_INSTANCE_FIELDS)
        if instance.get("status") != "TERMINATED" and not instance.get("scheduling", {}).get("preemptible")
        for attached in instance.get("guestAccelerators", ())
        if resource_name(attached["acceleratorType"]) == accelerator
    )
