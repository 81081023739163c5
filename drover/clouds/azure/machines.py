"""The writes that change how many machines a pool has. None starts one of the SDK's polling threads."""

from typing import Any

from azure.core import MatchConditions

from drover.clouds.azure.api import Api, Resource
from drover.clouds.azure.errors import as_cloud_errors
from drover.clouds.azure.pools import read_agent_pool, read_pool
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, MachineState, Pool, PoolState
from drover.model.common.text import join_some


def scale_up(api: Api, pool: Pool, size: int) -> None:
    if size <= pool.size:
        return
    if (agent_pool := read_agent_pool(api, pool.name)) is None:
        raise CloudError(CloudErrorKind.GONE, f"Pool {pool.name} no longer exists.", "Apply its manifest again.")
    if agent_pool["properties"].get("enableAutoScaling"):
        way_out = "Turn it off: `az aks nodepool update --disable-cluster-autoscaler`."
        raise CloudError(
            CloudErrorKind.INVALID, f"AKS's cluster autoscaler owns the size of pool {pool.name}.", way_out
        )
    _require_none_parked(pool, agent_pool["properties"])
    # The ETag is that of the reading which found the pool too small: since then it may have passed `size`.
    _set_count(api, agent_pool, size, pool.cloud_facts["etag"])


def _require_none_parked(pool: Pool, properties: Resource) -> None:
    """They are in the pool's size and not in AKS's count, so a count for one more machine would start them all."""
    stopped = [each.name for each in pool.live if each.state is MachineState.STOPPED]
    if properties.get("scaleDownMode") == "Deallocate" and stopped and properties["count"] < len(pool.live):
        cause = f"Pool {pool.name} keeps deallocated machines, and AKS would start them all: {join_some(stopped)}."
        raise CloudError(
            CloudErrorKind.INVALID, cause, "Remove them: `az aks nodepool update --scale-down-mode Delete`."
        )


def withdraw_requests(api: Api, name: str) -> None:
    """One step a call, each from a new reading. While another step remains, it raises RETRY."""
    now = read_pool(api, name)
    if now is None or now.state is PoolState.DELETING or not (now.members.unfilled or now.unallocated_count):
        return
    properties = now.agent_pool["properties"]
    # A count that is not below the scale set's leaves Azure no victim to choose, even if the list of members lags.
    safe_count = max(now.members.capacity, len(now.members))
    if now.provisioning_state == "Scaling":
        _abort(api, name)
    elif now.state in (PoolState.READY, PoolState.FAILED) and now.members.unfilled:
        _delete_machines(api, name, now.members.unfilled)
        if not now.unallocated_count:
            return
    elif now.state in (PoolState.READY, PoolState.FAILED) and safe_count < properties["count"]:
        _set_count(api, now.agent_pool, safe_count, properties.get("eTag"))
        return
    cause = f"Pool {name} has requests that can be withdrawn only when its running operation has ended."
    raise CloudError(CloudErrorKind.RETRY, cause, "Try again soon.")


def release_machine(api: Api, pool: Pool, machine: Machine) -> None:
    """A scale set may give a name to a second machine, so the name is used only while the id is in the pool."""
    if not _holds(pool, machine):
        return
    try:
        _delete_machines(api, pool.name, [machine.name])
    except CloudError as error:
        if error.outcome not in (CloudErrorKind.GONE, CloudErrorKind.INVALID):
            raise
        now = read_pool(api, pool.name)  # AKS has no code of its own for a machine that is gone
        if now and _holds(now.as_pool(), machine):
            raise


def _holds(pool: Pool, machine: Machine) -> bool:
    return any(each.id == machine.id for each in pool.live)


def _set_count(api: Api, agent_pool: Resource, count: int, etag: str | None) -> None:
    put_pool(api, agent_pool, {"count": count}, etag, f"set the size of pool {agent_pool['name']} to {count}")


def put_pool(api: Api, agent_pool: Resource, changes: Resource, etag: str | None, action: str) -> None:
    """A PUT replaces the whole pool, so all else is sent as it was read."""
    name = agent_pool["name"]
    if not etag:
        cause = f"AKS gave no ETag for pool {name}, and without one a new count could undo another's change."
        raise CloudError(CloudErrorKind.INVALID, cause, "Run `az aks nodepool update` on it once, with no change.")
    for field, value in changes.items():
        if value is None:
            agent_pool["properties"].pop(field, None)
        else:
            agent_pool["properties"][field] = value
    agent_pool["properties"].pop("nodeImageVersion", None)  # to send one is to ask for a rollback
    with as_cloud_errors(action):
        api.aks.agent_pools.begin_create_or_update(
            *api.cluster_path,
            name,
            agent_pool,
            etag=etag,
            match_condition=MatchConditions.IfNotModified,
            polling=False,
        )


def _delete_machines(api: Api, pool: str, names: list[str]) -> None:
    body: Any = {"machineNames": names}
    with as_cloud_errors(f"delete machines of pool {pool}"):
        api.aks.agent_pools.begin_delete_machines(*api.cluster_path, pool, body, polling=False)


def _abort(api: Api, pool: str) -> None:
    try:
        with as_cloud_errors(f"stop scaling pool {pool}"):
            api.aks.agent_pools.begin_abort_latest_operation(*api.cluster_path, pool, polling=False)
    except CloudError as error:
        # It is refused also when the operation has ended meanwhile.
        now = read_agent_pool(api, pool) if error.outcome is CloudErrorKind.INVALID else None
        if now is None or now["properties"].get("provisioningState") == "Scaling":
            raise
