"""Reads the regional vCPU quotas that a machine counts against."""

from drover.clouds.azure.api import Api, list_resources
from drover.clouds.azure.errors import QUOTA_HINT
from drover.clouds.azure.hardware import family_key
from drover.model.clouds.pools import PoolSpec, Quota
from drover.model.common.enums import Capacity


def read_quotas(api: Api, wanted: PoolSpec) -> list[Quota]:
    if not wanted.machine_types or wanted.spec.capacity_type is Capacity.RESERVED:
        return []  # A reservation used its quota when it was made.
    size, is_spot = wanted.machine_types[0], wanted.spec.capacity_type is Capacity.SPOT
    relevant = {"lowprioritycores"} if is_spot else {"cores", family_key(size.cloud_facts.get("family", ""))}
    cpus, quotas = float(size.cloud_facts.get("quota_cpus", size.cpus)), []
    for usage in list_resources(f"list the quotas in {wanted.region}", api.compute.usage.list(wanted.region)):
        if family_key(usage["name"]["value"]) in relevant:
            name = f"{usage['name']['localizedValue']} ({usage['name']['value']})"
            quotas.append(Quota(name, "vCPUs", float(usage["limit"]), float(usage["currentValue"]), cpus, QUOTA_HINT))
    return quotas
