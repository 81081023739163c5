"""Compute's view of the pools: a scale set each, and its instances."""

from datetime import UTC, datetime
from string import ascii_lowercase, digits
from uuid import NAMESPACE_URL, uuid5
from zlib import crc32

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.azure.arm import NODE_GROUP, SUBSCRIPTION, ArmError, ArmRequest, paged
from drover.lab.clouds.azure.offers import REGION
from drover.lab.clouds.fake_api import FakeCloudApi
from drover.lab.clouds.models import FakeMachine, FakePool, LaunchFailure, MachinePhase, ShortageKind

_BASE_36 = digits + ascii_lowercase
_STATUSES = {
    MachinePhase.REQUESTED: ("Creating", ""),
    MachinePhase.BOOTING: ("Creating", "starting"),
    MachinePhase.RUNNING: ("Succeeded", "running"),
    MachinePhase.STOPPED: ("Succeeded", "stopped"),
    MachinePhase.TERMINATING: ("Deleting", "running"),
}


def assign_identity(machine: FakeMachine) -> None:
    machine.id, machine.name = _vm_id(machine), computer_name(machine)
    # The Node has the resource group in lower case, and Compute does not.
    machine.provider_id = f"azure://{_instance_id(machine)}".replace(NODE_GROUP, NODE_GROUP.lower())
    machine.labels["topology.kubernetes.io/zone"] = f"{REGION}-{machine.zone}" if _is_zonal(machine.pool) else "0"


def computer_name(machine: FakeMachine) -> str:
    return _name(machine.pool) + "".join(_BASE_36[machine.number // 36**place % 36] for place in range(5, -1, -1))


def instances(pool: FakePool) -> list[FakeMachine]:
    """Return the instances. A request without stock is a failed instance, but one over quota is no instance at all."""
    failures = {machine: machine.launch_failure for machine in pool.machines.values()}
    return [machine for machine, failure in failures.items() if not failure or failure.shortage is ShortageKind.STOCK]


def error_of(failure: LaunchFailure) -> Json:
    if failure.shortage is ShortageKind.QUOTA:
        quota = failure.offer.quota
        message = f"Operation could not be completed as it results in exceeding approved {quota} Cores quota."
        return {"code": "OperationNotAllowed", "message": message}
    message = f"Allocation failed. We do not have sufficient capacity for {failure.offer.name} in this zone."
    return {"code": "ZonalAllocationFailed", "message": message}


def list_scale_sets(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    return paged(api, request, _pools(api, request), _scale_set)


def list_instances(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    expanded = request.url.query.get("$expand") == "instanceView"
    return paged(api, request, instances(_pool(api, request)), lambda machine: _instance(machine, expanded))


def restart(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    machine = _machine(api, request)
    if machine.phase is MachinePhase.STOPPED:
        raise ArmError(409, "OperationNotAllowed", "Operation 'restart' is not allowed since the VM is not running.")
    api.model.reboot(machine)
    return web.Response(status=202)


def power_off(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    api.model.power_off(_machine(api, request))
    return web.Response(status=202)


def start(api: FakeCloudApi, request: ArmRequest) -> web.Response:
    api.model.start(_machine(api, request))
    return web.Response(status=202)


def _pools(api: FakeCloudApi, request: ArmRequest) -> list[FakePool]:
    if request.path["group"].lower() != NODE_GROUP.lower():
        return []
    return [pool for pool in api.model.pools.values() if pool.record["has_scale_set"]]


def _pool(api: FakeCloudApi, request: ArmRequest) -> FakePool:
    name = request.path["scale_set"]
    if pool := next((pool for pool in _pools(api, request) if _name(pool) == name.lower()), None):
        return pool
    raise ArmError(404, "ResourceNotFound", f"The Resource 'virtualMachineScaleSets/{name}' was not found.")


def _machine(api: FakeCloudApi, request: ArmRequest) -> FakeMachine:
    number = request.path["instance"]
    machine = next((machine for machine in instances(_pool(api, request)) if str(machine.number) == number), None)
    if machine is None or machine.phase is MachinePhase.TERMINATING:
        message = f"The provided instanceId {number} is not an active Virtual Machine Scale Set VM instanceId."
        raise ArmError(400, "InvalidParameter", message)
    return machine


def _is_zonal(pool: FakePool) -> bool:
    return bool(pool.record["properties"].get("availabilityZones"))


def _name(pool: FakePool) -> str:
    return f"aks-{pool.name}-{crc32(pool.name.encode()) % 10**8:08}-vmss"


def _id(pool: FakePool) -> str:
    group = f"/subscriptions/{SUBSCRIPTION}/resourceGroups/{NODE_GROUP}"
    return f"{group}/providers/Microsoft.Compute/virtualMachineScaleSets/{_name(pool)}"


def _instance_id(machine: FakeMachine) -> str:
    return f"{_id(machine.pool)}/virtualMachines/{machine.number}"


def _vm_id(machine: FakeMachine) -> str:
    return machine.id or str(uuid5(NAMESPACE_URL, f"{machine.serial}/{machine.requested_at}"))


def _tags(pool: FakePool) -> Json:
    return {**pool.record["properties"].get("tags", {}), "aks-managed-poolName": pool.name}


def _scale_set(pool: FakePool) -> Json:
    capacity = sum(machine.phase is not MachinePhase.TERMINATING for machine in instances(pool))
    return {
        "id": _id(pool),
        "name": _name(pool),
        "location": REGION,
        "tags": _tags(pool),
        "sku": {"name": pool.offers[0].name, "tier": "Standard", "capacity": capacity},
        "properties": {"provisioningState": "Succeeded", "orchestrationMode": "Uniform"},
    }


def _instance(machine: FakeMachine, expanded: bool) -> Json:
    progress, power = _STATUSES[machine.phase]
    if machine.phase is MachinePhase.BOOTING and machine.boots:
        progress = "Updating"
    statuses = [{"code": f"ProvisioningState/{progress.lower()}", "level": "Info"}]
    if failure := machine.launch_failure:
        progress, error = "Failed", error_of(failure)
        code = f"ProvisioningState/failed/{error['code']}"
        statuses = [{"code": code, "level": "Error", "message": error["message"], "time": _time(failure.at)}]
    if power:
        statuses.append({"code": f"PowerState/{power}", "level": "Info"})
    return {
        "id": _instance_id(machine),
        "name": f"{_name(machine.pool)}_{machine.number}",
        "instanceId": str(machine.number),
        "location": REGION,
        "tags": _tags(machine.pool),
        "sku": {"name": machine.offer.name, "tier": "Standard"},
        **({"zones": [machine.zone or machine.zones[0]]} if _is_zonal(machine.pool) else {}),
        "properties": {
            "vmId": _vm_id(machine),
            "provisioningState": progress,
            "timeCreated": _time(machine.requested_at),
            "osProfile": {"computerName": _name(machine.pool) + computer_name(machine)[-6:].upper()},
            **({"instanceView": {"statuses": statuses}} if expanded else {}),
        },
    }


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat()
