"""The members of a pool's scale set: machines, and requests that Azure has not filled."""

from dataclasses import dataclass, field
from datetime import datetime, timedelta

from drover.clouds.azure.api import Api, Resource, list_resources
from drover.clouds.azure.errors import classify_shortage, shorten_message
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, MachineState, ProvisionFailure

_POOL_TAGS = ("aks-managed-poolname", "poolname")
_LONGEST_ALLOCATION = timedelta(hours=1)
_BY_POWER = {
    "starting": MachineState.BOOTING,
    "stopping": MachineState.STOPPING,
    "deallocating": MachineState.STOPPING,
    "stopped": MachineState.STOPPED,
    "deallocated": MachineState.STOPPED,
}


@dataclass
class ScaleSetMembers:
    has_scale_set: bool = False
    capacity: int = 0  # as the scale set counts
    machines: list[Machine] = field(default_factory=list)
    unfilled: list[str] = field(default_factory=list)  # by the name that their Nodes would have
    failures: list[ProvisionFailure] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.machines) + len(self.unfilled)


def read_members(api: Api, node_group: str, pool: str) -> ScaleSetMembers:
    """From Compute, as AKS's own list of machines has no power state and no id that is never used again."""
    compute, members = api.compute, ScaleSetMembers()
    for scale_set in list_resources(
        f"list the scale sets in {node_group}", compute.virtual_machine_scale_sets.list(node_group)
    ):
        tags = {key.lower(): value for key, value in (scale_set.get("tags") or {}).items()}
        if pool not in map(tags.get, _POOL_TAGS):
            continue
        members.has_scale_set = True
        members.capacity += scale_set["sku"].get("capacity") or 0
        instances = compute.virtual_machine_scale_set_vms.list(node_group, scale_set["name"], expand="instanceView")
        try:
            for instance in list_resources(f"list the machines of pool {pool}", instances):
                _add(members, instance)
        except CloudError as error:
            if error.outcome is not CloudErrorKind.GONE:  # deleted since it was listed
                raise
    return members


def instance_address(machine: Machine) -> tuple[str, str, str]:
    """Its resource group, scale set and instance id."""
    parts = machine.provider_id.split("/")
    return parts[-7], parts[-3], parts[-1]


def _add(members: ScaleSetMembers, instance: Resource) -> None:
    properties = instance["properties"]
    name = properties["osProfile"]["computerName"].lower()
    statuses = (properties.get("instanceView") or {}).get("statuses") or ()
    power = next((each["code"].split("/")[1] for each in statuses if each["code"].startswith("PowerState/")), "")
    progress = properties.get("provisioningState")
    hostless = power in ("", "creating", "deallocated")
    failure = _first_allocation_failure(properties, statuses) if hostless and progress == "Failed" else None
    if failure or (hostless and progress == "Creating"):
        members.unfilled.append(name)
        members.failures += filter(None, [failure])
        return
    # Where Azure does not know the power state, the machine must be taken to have power.
    state = _BY_POWER.get(power, MachineState.BOOTING if progress == "Creating" else MachineState.RUNNING)
    members.machines.append(
        Machine(
            id=properties["vmId"],
            name=name,
            provider_id=f"azure://{instance['id']}",
            state=MachineState.TERMINATING if progress == "Deleting" else state,
            zone=next(iter(instance.get("zones") or ()), ""),
            machine_type=(instance.get("sku") or {}).get("name", ""),
        )
    )


def _first_allocation_failure(properties: Resource, statuses: Resource) -> ProvisionFailure | None:
    """A deallocated machine that finds no host when started again looks alike, but is older, and has a disk."""
    for status in statuses:
        words = f"{status['code'].rpartition('/')[2]}: {status.get('message') or ''}"
        if status["code"].startswith("ProvisioningState/failed") and (shortage := classify_shortage(words)):
            at, made = _moment(status.get("time")), _moment(properties.get("timeCreated"))
            if not (at and made and at - made > _LONGEST_ALLOCATION):
                return ProvisionFailure(shortage, shorten_message(words), at)
    return None


def _moment(value: object) -> datetime | None:
    return datetime.fromisoformat(str(value)) if value else None
