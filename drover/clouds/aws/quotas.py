"""Reads EC2's quotas, each of which counts the vCPUs of a family of instance types."""

import re
from dataclasses import dataclass

from drover.clouds.aws.api import Api, ec2_filters
from drover.clouds.calls import suppress_gone
from drover.model.clouds.pools import PoolSpec, Quota
from drover.model.common.enums import Capacity


@dataclass(frozen=True)
class _Family:
    series: tuple[str, ...]  # These are the letters before a type's generation number.
    on_demand_code: str
    spot_code: str

    def has(self, instance_type: str) -> bool:
        return re.split(r"[^a-z]", instance_type)[0] in self.series


_FAMILIES = (
    _Family(("p",), "L-417A185B", "L-7212CCBC"),
    _Family(("g", "gr", "vt"), "L-DB2E81BA", "L-3819A6DF"),
    _Family(("a", "c", "d", "h", "i", "im", "is", "m", "r", "t", "z"), "L-1216C47A", "L-34B43A08"),
)


def read_quotas(api: Api, wanted: PoolSpec) -> list[Quota]:
    if not wanted.machine_types or wanted.spec.capacity_type is Capacity.CAPACITY_BLOCK:  # Blocks use no quota.
        return []
    first, is_spot = wanted.machine_types[0], wanted.spec.capacity_type is Capacity.SPOT
    if (family := next((family for family in _FAMILIES if family.has(first.name)), None)) is None:
        return []
    code, lifecycle = (family.spot_code, "spot") if is_spot else (family.on_demand_code, None)
    command = f"aws service-quotas request-service-quota-increase --region {wanted.region} --service-code ec2"
    way_out = f"Ask for more: {command} --quota-code {code} --desired-value N"
    with suppress_gone():  # Not every region reports every quota.
        quota = api.read("servicequotas:GetServiceQuota", wanted.region, ServiceCode="ec2", QuotaCode=code)["Quota"]
        used = _vcpus_in_use(api, wanted.region, family, lifecycle)
        return [Quota(f"{quota['QuotaName']} ({code})", "vCPUs", quota["Value"], used, first.cpus, way_out)]
    return []


def _vcpus_in_use(api: Api, region: str, family: _Family, lifecycle: str | None) -> int:
    """Count vCPUs from the instances, because Service Quotas does not report usage."""
    patterns = [f"{series}*" for series in family.series]
    filters = ec2_filters({"instance-state-name": ["pending", "running"], "instance-type": patterns})
    return sum(
        instance["CpuOptions"]["CoreCount"] * instance["CpuOptions"]["ThreadsPerCore"]
        for instance in api.describe_instances(region, Filters=filters, MaxResults=1000)
        if family.has(instance["InstanceType"]) and instance.get("InstanceLifecycle") == lifecycle
    )
