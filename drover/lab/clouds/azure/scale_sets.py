"""Compute's view of the pools: a scale set each, and its instances."""

from datetime import UTC, datetime
from string import ascii_lowercase, digits
from uuid import NAMESPACE_URL, uuid5
from zlib import crc32

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.azure.arm import NODE_GROUP, REGION, SUBSCRIPTION, ArmError, ArmRequest, paged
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


def identify(machine: FakeMachine) -> None:
    machine.id, machine.name = _vm_id(machine), computer_name(machine)
    # The Node has the resource group in lower case, and Compute does not.
    machine.provider_id = f"azure://{_instance_id(machine)}".replace(NODE_GROUP, NODE_GROUP.lower())
    machine.labels["topology.kubernetes.io/zone"] = f"{REGION}-{machine.zone}" if _is_zonal(machine.pool) else "0"


def computer_name(machine: FakeMachine) -> str:
    return _name(machine.pool) + "".join(_BASE_36[machine.number // 36**place % 36] for place in range(5, -1, -1))


def instances(pool: FakePool) -> list[FakeMachine]:
    """A request that finds no stock stays as a failed instance; one over quota never becomes an instance."""
    return [
        each
        for each in pool.machines.values()
        if not (each.launch_failure and each.launch_failure.shortage is ShortageKind.QUOTA)
    ]


def error_of(miss: LaunchFailure) -> Json:
    if miss.shortage is ShortageKind.QUOTA:
        words = f"Operation could not be completed as it results in exceeding approved {miss.offer.quota} Cores quota."
        return {"code": "OperationNotAllowed", "message": words}
    words = f"Allocation failed. We do not have sufficient capacity for {miss.offer.name} in this zone."
    return {"code": "ZonalAllocationFailed", "message": words}


def list_scale_sets(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    return paged(front, asked, _pools(front, asked), _scale_set)


def list_instances(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    expanded = asked.url.query.get("$expand") == "instanceView"
    return paged(front, asked, instances(_pool(front, asked)), lambda machine: _instance(machine, expanded))


def restart(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    machine = _machine(front, asked)
    if machine.phase is MachinePhase.STOPPED:
        raise ArmError(409, "OperationNotAllowed", "Operation 'restart' is not allowed since the VM is not running.")
    front.model.reboot(machine)
    return web.Response(status=202)


def power_off(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    front.model.power_off(_machine(front, asked))
    return web.Response(status=202)


def start(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    front.model.start(_machine(front, asked))
    return web.Response(status=202)


def _pools(front: FakeCloudApi, asked: ArmRequest) -> list[FakePool]:
    if asked.path["group"].lower() != NODE_GROUP.lower():
        return []
    return [pool for pool in front.model.pools.values() if pool.record["has_scale_set"]]


def _pool(front: FakeCloudApi, asked: ArmRequest) -> FakePool:
    name = asked.path["scale_set"]
    if pool := next((pool for pool in _pools(front, asked) if _name(pool) == name.lower()), None):
        return pool
    raise ArmError(404, "ResourceNotFound", f"The Resource 'virtualMachineScaleSets/{name}' was not found.")


def _machine(front: FakeCloudApi, asked: ArmRequest) -> FakeMachine:
    number = asked.path["instance"]
    machine = next((each for each in instances(_pool(front, asked)) if str(each.number) == number), None)
    if machine is None or machine.phase is MachinePhase.TERMINATING:
        words = f"The provided instanceId {number} is not an active Virtual Machine Scale Set VM instanceId."
        raise ArmError(400, "InvalidParameter", words)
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
    if machine.launch_failure:
        progress, error = "Failed", error_of(machine.launch_failure)
        code = f"ProvisioningState/failed/{error['code']}"
        statuses = [
            {"code": code, "level": "Error", "message": error["message"], "time": _time(machine.launch_failure.at)}
        ]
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
