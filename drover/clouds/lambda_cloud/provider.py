"""Lambda's On-Demand Cloud. It has only instances: pools, joining and safe repeats are made here."""

from collections.abc import Collection
from typing import ClassVar

from drover.clouds.lambda_cloud import catalog, launch, pools, validation
from drover.clouds.lambda_cloud.api import Api
from drover.clouds.lambda_cloud.errors import CHECK_MANIFEST_HINT
from drover.clouds.lambda_cloud.rate_limit import CallRateLimiter
from drover.clouds.lambda_cloud.startup import StartupScript
from drover.clouds.provider import Provider
from drover.model.clouds.hardware import Catalog
from drover.model.clouds.lambda_cloud import LambdaAccount
from drover.model.clouds.pools import (
    CloudError,
    CloudErrorKind,
    CloudGpuSoftware,
    CloudTraits,
    Machine,
    Pool,
    PoolSpec,
    Quota,
)
from drover.model.common.enums import Capacity
from drover.model.common.text import printable
from drover.model.drain.plan import Blocker

_PASSING_REASONS = ("vm-has-not-launched", "vm-action-in-progress")


class LambdaProvider(Provider):
    traits: ClassVar[CloudTraits] = CloudTraits(
        title="Lambda",
        service="",
        name_pattern=rf"[a-z0-9]([-a-z0-9]{{0,{launch.MAX_GROUP_NAME_LENGTH - 2}}}[a-z0-9])?",
        name_rule=f"at most {launch.MAX_GROUP_NAME_LENGTH} lowercase letters, digits and inner hyphens",
        capacity_types=(Capacity.ON_DEMAND,),
        many_machine_types=True,
        has_zones=False,
        reads_quota=False,
        repeats_are_safe=False,
        can_retag_machines=False,
        one_machine_per_call=True,
        unsupported_fields={
            "reservation": "its API launches only on demand",
            "disk.sizeGb": "the disk comes with the machine type",
            "disk.type": "the disk comes with the machine type",
            "autoRepair": "it replaces no machine by itself",
            "autoUpgrade": "it upgrades no machine",
            "zoneRebalancing": "it has no zones",
        },
    )

    def __init__(self, account: LambdaAccount) -> None:
        self._account = account
        self._api = Api(account)
        self._launches = CallRateLimiter("launch", account.launch_interval, longest_wait=1)

    def identity(self) -> str:
        """No call names a key's owner."""
        self._api.list_all("ssh-keys", "list the SSH keys")
        return f"the API key in {self._api.key_source}"

    def cluster(self) -> None:
        return None

    def catalog(self, region: str) -> Catalog:
        return catalog.read_catalog(self._api, region)

    def quotas(self, wanted: PoolSpec) -> list[Quota]:
        return []

    def vet(self, wanted: PoolSpec) -> list[Blocker]:
        return validation.validate_pool(self._api, self._account, wanted)

    def installs(self, wanted: PoolSpec) -> CloudGpuSoftware:
        return CloudGpuSoftware(driver=False, device_plugin=False)

    def pool(self, name: str) -> Pool:
        return pools.read_pool(self._api, name)

    def create_pool(self, wanted: PoolSpec, token: str) -> None:
        """There is a pool of every name already. `grow` buys its first machines."""

    def update_pool(self, wanted: PoolSpec, pool: Pool) -> bool:
        """Each launch is told everything anew."""
        return True

    def delete_pool(self, name: str) -> None:
        machines = self.pool(name).live
        if machines and not self._terminate(machines):
            for machine in machines:  # one that had just gone made Lambda refuse them all
                self._terminate([machine])

    def places(self, wanted: PoolSpec, pool: Pool) -> list[str]:
        return [each.name for each in wanted.machine_types]

    def grow(self, wanted: PoolSpec, pool: Pool, size: int, token: str, places: Collection[str] = ()) -> None:
        name = launch.instance_name(wanted.name, token)
        if pool.size >= size or any(machine.name == name for machine in pool.machines):
            return
        self._launches.raise_if_throttled()
        script = StartupScript(self._account.startup_script)
        machine_type = self._best_type(
            wanted, [each for each in self.places(wanted, pool) if not places or each in places]
        )
        request = launch.launch_request(self._account, wanted, script, name, machine_type)
        try:
            with self._launches.throttle():
                self._api.run_operation(
                    "launch", f"launch a {machine_type} in {wanted.region}", request, script.secrets
                )
        except CloudError as error:
            if error.outcome is CloudErrorKind.GONE:  # an SSH key, image or file system, and not the pool
                raise CloudError(CloudErrorKind.INVALID, error.cause, CHECK_MANIFEST_HINT) from None
            raise

    def grow_in(self, zone: str, wanted: PoolSpec, pool: Pool, size: int, token: str) -> None:
        self.grow(wanted.model_copy(update={"region": zone}), pool, size, token)

    def withdraw(self, pool: Pool, token: str) -> None:
        """A launch is filled at once or refused, so no request ever waits."""

    def release(self, pool: Pool, machine: Machine, token: str) -> None:
        self._terminate([machine])

    def reboot(self, pool: Pool, machine: Machine, token: str) -> None:
        instance = self._api.get(f"instances/{machine.id}", f"show {machine.name}")
        if instance["status"] in ("terminating", *pools.ENDED_STATUSES):
            raise CloudError(
                CloudErrorKind.GONE, f"{machine.name} is {instance['status']}.", "Scale the group to replace it."
            )
        restart = instance["actions"]["restart"]
        if not restart["available"]:
            reason = restart.get("reason_code", "no reason given")
            cause = printable(
                f"Lambda cannot restart {machine.name} ({reason}). {restart.get('reason_description', '')}"
            )
            if reason in _PASSING_REASONS:
                raise CloudError(CloudErrorKind.RETRY, cause.strip(), "Try again in a moment.")
            raise CloudError(CloudErrorKind.INVALID, cause.strip(), "Reboot it over SSH, or release it.")
        self._api.run_operation("restart", f"restart {machine.name}", {"instance_ids": [machine.id]})

    def _best_type(self, wanted: PoolSpec, allowed: list[str]) -> str:
        """The cheapest in stock, as a refused launch costs a whole turn. Stock is a hint, so one is always tried."""
        if not allowed:
            raise CloudError(
                CloudErrorKind.INVALID, f"Group {wanted.name} has no machine type to buy.", "Set `machineTypes`."
            )
        if len(allowed) == 1:
            return allowed[0]
        in_stock = {each.name for each in catalog.read_machine_types(self._api, wanted.region) if each.in_stock}
        return next((name for name in allowed if name in in_stock), allowed[0])

    def _terminate(self, machines: list[Machine]) -> bool:
        """By id, which twins do not share. False if Lambda no longer knows one of them."""
        action = f"terminate {machines[0].name if len(machines) == 1 else f'{len(machines)} instances'}"
        try:
            self._api.run_operation("terminate", action, {"instance_ids": [machine.id for machine in machines]})
        except CloudError as error:
            if error.outcome is CloudErrorKind.INVALID and (
                waits := next(filter(self._cannot_end_yet, machines), None)
            ):
                cause = f"Lambda cannot terminate {waits.name} yet. {error.cause}"
                raise CloudError(CloudErrorKind.RETRY, cause, "Try again in a moment.") from None
            if error.outcome is not CloudErrorKind.GONE:
                raise
            return False
        return True

    def _cannot_end_yet(self, machine: Machine) -> bool:
        """The refusal has no code of its own; the instance says why, as for a restart."""
        actions = self._api.get(f"instances/{machine.id}", f"show {machine.name}")["actions"]
        return actions["terminate"].get("reason_code") in _PASSING_REASONS
