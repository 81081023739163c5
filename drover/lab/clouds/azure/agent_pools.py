"""AKS's agent pools. Each runs one long operation at a time, and each change gives it a new ETag."""

from uuid import uuid4

from aiohttp import web

from drover.kube.client import Json
from drover.lab.clouds.azure import pool_rules
from drover.lab.clouds.azure.arm import CLUSTER_ID, NODE_GROUP, ArmError, ArmRequest
from drover.lab.clouds.azure.pool_rules import READ_ONLY, SPOT_LABEL, SPOT_TAINT, TAINT
from drover.lab.clouds.azure.scale_sets import computer_name, error_of, instances
from drover.lab.clouds.fake_api import KUBERNETES, FakeCloudApi
from drover.lab.clouds.models import FakePool, MachineOffer, MachinePhase

POOL_LABEL = "kubernetes.azure.com/agentpool"
VERSION = f"{KUBERNETES}.1"
_AT_REST = ("Succeeded", "Failed", "Canceled")
_ROLLED_FOR = ("orchestratorVersion", "osSKU")
_DEFAULTS = {"type": "VirtualMachineScaleSets", "mode": "User", "osType": "Linux", "osSKU": "Ubuntu", "maxPods": 110}


def new_pool(name: str, offer: MachineOffer, properties: Json) -> FakePool:
    record = {"progress": "Succeeded", "etag": str(uuid4()), "error": None, "has_scale_set": True}
    zones = list(properties.get("availabilityZones") or offer.zones)
    pool = FakePool(
        name=name, zones=zones, offers=[offer], spot=properties.get("scaleSetPriority") == "Spot", record=record
    )
    _configure(pool, {**_DEFAULTS, "orchestratorVersion": VERSION, **properties})
    return pool


def properties_of(pool: FakePool) -> Json:
    record = pool.record
    return {
        **record["properties"],
        "count": sum(not machine.record.get("parked") for machine in pool.counted),  # by `scaleDownMode: Deallocate`
        "eTag": record["etag"],
        "provisioningState": record["progress"],
        "powerState": {"code": "Running"},
        "currentOrchestratorVersion": VERSION,
        "nodeImageVersion": "AKSUbuntu-2204gen2containerd-202601.01.0",
        **({"status": {"provisioningError": record["error"]}} if record["error"] else {}),
    }


def get(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    return _shown(_pool(front, asked))


def put(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    model, name = front.model, asked.path["pool"]
    pool = model.pools.get(name)
    _check_conditions(pool, asked)
    properties = {key: value for key, value in asked.body.get("properties", {}).items() if key not in READ_ONLY}
    pool_rules.check_values(properties)
    if pool is None:
        offer, count = pool_rules.check_new(front, name, properties), properties.get("count", 1)
        pool = new_pool(name, offer, properties)
        pool_rules.check_quota(model, offer, pool.spot, count)
        model.add_pool(pool, size=count)
        operation, status = "Creating", 201
    else:
        _check_at_rest(pool)
        before, count = pool.record["properties"], properties.get("count", len(pool.counted))
        pool_rules.check_change(before, properties)
        pool_rules.check_quota(model, pool.offers[0], pool.spot, count - len(pool.counted))
        before = {field: value for field, value in before.items() if field not in ("minCount", "maxCount")}
        _configure(pool, {**before, "nodeLabels": {}, "nodeTaints": [], "tags": {}, **properties})
        model.set_labels_and_taints(pool, pool.labels, pool.taints)
        if any(pool.record["properties"][field] != before[field] for field in _ROLLED_FOR):
            model.roll(pool)
        operation, status = "Updating" if count == len(pool.counted) else "Scaling", 200
    model.resize(pool, count)
    _begin(front, pool, operation)
    return _shown(pool, status)


def delete(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    if (pool := front.model.pools.get(asked.path["pool"])) is None:
        return web.Response(status=204)
    _check_conditions(pool, asked)
    _check_at_rest(pool)
    _enter(pool, "Deleting")
    front.model.delete_pool(pool)
    return web.Response(status=202)


def delete_machines(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    pool, names = _pool(front, asked), asked.body.get("machineNames")
    _check_at_rest(pool)
    known = {computer_name(each): each for each in instances(pool) if each.phase is not MachinePhase.TERMINATING}
    if not names or not set(names) <= known.keys():
        words = f"Cannot find any valid machines to delete. Please check your input machine names: {names}."
        raise ArmError(400, "InvalidParameter", words, bare=True)
    for name in names:
        front.model.release(known[name])
    _begin(front, pool, "DeletingMachines")
    return web.Response(status=202)


def abort(front: FakeCloudApi, asked: ArmRequest) -> web.Response:
    """It undoes nothing."""
    pool = _pool(front, asked)
    if pool.record["progress"] in (*_AT_REST, "Canceling", "Deleting"):
        raise ArmError(409, "OperationNotAllowed", "There is no operation that can be aborted.", bare=True)
    _begin(front, pool, "Canceling")
    return web.Response(status=202)


def _pool(front: FakeCloudApi, asked: ArmRequest) -> FakePool:
    if pool := front.model.pools.get(asked.path["pool"]):
        return pool
    raise ArmError(404, "NotFound", f"Could not find the agentpool: {asked.path['pool']}.", bare=True)


def _shown(pool: FakePool, status: int = 200) -> web.Response:
    body = {
        "id": f"{CLUSTER_ID}/agentPools/{pool.name}",
        "name": pool.name,
        "type": "Microsoft.ContainerService/managedClusters/agentPools",
        "properties": properties_of(pool),
    }
    return web.json_response(body, status=status)


def _check_conditions(pool: FakePool | None, asked: ArmRequest) -> None:
    etag = asked.conditions.get("If-Match", "").strip('"')
    stale = etag and (pool is None or etag not in ("*", pool.record["etag"]))
    if stale or (pool and asked.conditions.get("If-None-Match") == "*"):
        raise ArmError(412, "PreconditionFailed", "The request's ETag condition does not hold.", bare=True)


def _check_at_rest(pool: FakePool) -> None:
    if (progress := pool.record["progress"]) not in _AT_REST:
        words = (
            f"Operation is not allowed: Another operation ({progress}) is in progress, please wait for it to finish."
        )
        raise ArmError(409, "OperationNotAllowed", words, bare=True)


def _configure(pool: FakePool, properties: Json) -> None:
    labels, taints = properties.get("nodeLabels", {}), properties.get("nodeTaints", [])
    if pool.spot:
        labels, taints = {**labels, SPOT_LABEL: "spot"}, list(dict.fromkeys([*taints, SPOT_TAINT]))
    offer = pool.offers[0]
    pool.record["properties"] = {**properties, "nodeLabels": labels, "nodeTaints": taints}
    pool.labels = {
        **labels,
        POOL_LABEL: pool.name,
        "agentpool": pool.name,
        "kubernetes.azure.com/cluster": NODE_GROUP,
        "kubernetes.azure.com/mode": properties["mode"].lower(),
        **({"kubernetes.azure.com/accelerator": offer.vendor} if offer.gpus else {}),
    }
    parts = [match.groupdict() for match in map(TAINT.fullmatch, taints) if match]
    pool.taints = [{name: part for name, part in taint.items() if part} for taint in parts]


def _enter(pool: FakePool, progress: str, error: Json | None = None) -> None:
    pool.record |= {"progress": progress, "etag": str(uuid4()), "error": error}


def _begin(front: FakeCloudApi, pool: FakePool, operation: str) -> None:
    def end() -> None:
        miss = next((machine.launch_failure for machine in pool.machines.values() if machine.launch_failure), None)
        if operation == "Canceling":
            _enter(pool, "Canceled")
        elif miss:
            words = "The scale set could not be brought to its capacity."
            _enter(
                pool, "Failed", {"code": "ReconcileVMSSAgentPoolFailed", "message": words, "details": [error_of(miss)]}
            )
        else:
            _enter(pool, "Succeeded")

    _enter(pool, operation)
    front.model.later(pool, front.model.conditions.operation_seconds, end)
