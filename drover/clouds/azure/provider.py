"""Azure: AKS agent pools, and the scale sets behind them."""

from collections.abc import Collection
from contextlib import suppress
from typing import Any

from azure.core import MatchConditions

from drover.clouds.azure import machines, updating
from drover.clouds.azure.catalog import read_catalog, read_quotas
from drover.clouds.azure.cluster import as_hosted_cluster, read_cluster
from drover.clouds.azure.api import Api, list_resources
from drover.clouds.azure.lifecycle import agent_pool_body, aks_can_install_driver
from drover.clouds.azure.errors import StaleEtagError, as_cloud_errors
from drover.clouds.azure.scale_sets import instance_address
from drover.clouds.azure.pools import read_agent_pool, read_pool
from drover.clouds.azure.validation import validate_pool
from drover.clouds.provider import Provider
from drover.model.clouds.azure import AzureAccount
from drover.model.clouds.hardware import Catalog
from drover.model.clouds.pools import (
    CloudError,
    CloudErrorKind,
    CloudGpuSoftware,
    CloudTraits,
    HostedCluster,
    Machine,
    Pool,
    PoolSpec,
    Quota,
)
from drover.model.common.enums import Capacity
from drover.model.drain.plan import Blocker


class AzureProvider(Provider):
    traits = CloudTraits(
        title="Azure",
        service="AKS",
        name_pattern=r"[a-z][a-z0-9]{0,11}",
        name_rule="at most 12 lower-case letters and digits, beginning with a letter",
        capacity_types=(Capacity.ON_DEMAND, Capacity.SPOT, Capacity.RESERVED),
        many_machine_types=False,
        has_zones=True,
        reads_quota=True,
        repeats_are_safe=False,
        retries_unfilled=False,
        unavoidable_hazard="AKS reboots, reimages and then redeploys a node that stays NotReady for 5 to 10 minutes.",
        unsupported_fields={
            "driver.version": "AKS installs the driver version that belongs to its node image.",
            "zoneRebalancing": "AKS never ends a node to even out the zones.",
        },
    )

    def __init__(self, account: AzureAccount) -> None:
        self._account = account
        self._api = Api(account)

    def identity(self) -> str:
        region = self._account.region
        next(list_resources(f"list the quotas in {region}", self._api.compute.usage.list(region)), None)
        return f"{self._api.credential.principal} in subscription {self._account.subscription}"

    def cluster(self) -> HostedCluster | None:
        return as_hosted_cluster(read_cluster(self._api)) if self._account.cluster else None

    def catalog(self, region: str) -> Catalog:
        return read_catalog(self._api, region.lower())

    def quotas(self, wanted: PoolSpec) -> list[Quota]:
        return read_quotas(self._api, wanted)

    def vet(self, wanted: PoolSpec) -> list[Blocker]:
        return validate_pool(self._api, wanted)

    def installs(self, wanted: PoolSpec) -> CloudGpuSoftware:
        return CloudGpuSoftware(driver=aks_can_install_driver(wanted), device_plugin=aks_can_install_driver(wanted))

    def pool(self, name: str) -> Pool | None:
        reading = read_pool(self._api, name)
        return reading.as_pool() if reading else None

    def create_pool(self, wanted: PoolSpec, token: str) -> None:
        api, name = self._api, wanted.name
        if existing := read_agent_pool(api, name):
            if existing["properties"].get("provisioningState") == "Deleting":
                raise CloudError(CloudErrorKind.RETRY, f"An earlier pool {name} is being deleted.", "Try again soon.")
            return
        body: Any = agent_pool_body(wanted, read_cluster(api))
        with suppress(StaleEtagError), as_cloud_errors(f"create pool {name}"):
            api.aks.agent_pools.begin_create_or_update(
                *api.cluster_path, name, body, match_condition=MatchConditions.IfMissing, polling=False
            )

    def update_pool(self, wanted: PoolSpec, pool: Pool) -> bool:
        return updating.update_pool(self._api, wanted)

    def delete_pool(self, name: str) -> None:
        api = self._api
        read_cluster(api)  # a misnamed cluster must not pass for a deleted pool
        existing = read_agent_pool(api, name)
        if existing is None or existing["properties"].get("provisioningState") == "Deleting":
            return
        try:
            with as_cloud_errors(f"delete pool {name}"):
                api.aks.agent_pools.begin_delete(*api.cluster_path, name, polling=False)
        except CloudError as error:
            if error.outcome is not CloudErrorKind.GONE:
                raise

    def grow(self, wanted: PoolSpec, pool: Pool, size: int, token: str, places: Collection[str] = ()) -> None:
        machines.scale_up(self._api, pool, size)

    def withdraw(self, pool: Pool, token: str) -> None:
        machines.withdraw_requests(self._api, pool.name)

    def release(self, pool: Pool, machine: Machine, token: str) -> None:
        machines.release_machine(self._api, pool, machine)

    def reboot(self, pool: Pool, machine: Machine, token: str) -> None:
        instances = self._api.compute.virtual_machine_scale_set_vms
        with as_cloud_errors(f"restart {machine.name}"):
            instances.begin_restart(*_address(pool, machine), polling=False)

    def power_off(self, pool: Pool, machine: Machine, token: str) -> None:
        """It keeps its host, which may not be to be had again, and so it is still billed."""
        instances = self._api.compute.virtual_machine_scale_set_vms
        with as_cloud_errors(f"power off {machine.name}"):
            instances.begin_power_off(*_address(pool, machine), skip_shutdown=True, polling=False)

    def start(self, pool: Pool, machine: Machine, token: str) -> None:
        instances = self._api.compute.virtual_machine_scale_set_vms
        with as_cloud_errors(f"start {machine.name}"):
            instances.begin_start(*_address(pool, machine), polling=False)


def _address(pool: Pool, machine: Machine) -> tuple[str, str, str]:
    """Another machine may have taken the instance id of one that is gone."""
    if all(each.id != machine.id for each in pool.live):
        raise CloudError(
            CloudErrorKind.GONE, f"{machine.name} is no longer in pool {pool.name}.", "Read the pool again."
        )
    return instance_address(machine)
