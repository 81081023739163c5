"""Buys, ends and resets machines, always by name. Only the `_unary` calls are used: the others start a poller."""

from collections import Counter
from collections.abc import Collection
from uuid import NAMESPACE_URL, uuid5

from drover.clouds.gcp.api import Api, none_if_gone
from drover.clouds.gcp.instance_groups import GroupMember, InstanceGroup, instance_groups_of, read_members
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, Pool, PoolSpec, PoolState

_MOST_IN_A_DELETE = 1000
_LONGEST_BASE_NAME = 52  # of a VM name's 63 characters


def scale_up(api: Api, wanted: PoolSpec, pool: Pool, size: int, token: str, places: Collection[str]) -> None:
    """One call a zone. The names carry a mark of the token, so a repeat sees which zones have had theirs."""
    if size <= pool.size:
        return
    groups = instance_groups_of(pool)
    if pool.state is PoolState.FAILED or pool.state is PoolState.DELETING:
        raise CloudError(
            CloudErrorKind.INVALID, f"Pool {pool.name} cannot grow: it is {pool.state}.", "Create it again."
        )
    if pool.state is not PoolState.READY or not groups:
        raise CloudError(CloudErrorKind.RETRY, f"GKE is at work on pool {pool.name}.", "Try again shortly.")
    allowed = [group for group in groups if not places or group.zone in places]
    if not allowed:
        cause = f"Pool {pool.name} is not in {', '.join(places)}."
        raise CloudError(CloudErrorKind.INVALID, cause, f"Its zones are {', '.join(pool.zones)}.")
    members, mark = read_members(api, groups), _request_id(token, size)[:7]
    counted = [member for member in members if not member.leaving]
    served = {member.group for member in members if f"-{mark}" in member.name}
    shares = _spread(
        size - max(pool.size, len(counted)),
        [group for group in allowed if group not in served],
        counted,
        evenly=wanted.spec.gcp.location_policy != "ANY",
    )
    for group, count in shares.items():
        base = api.read(api.instance_groups.get, project=api.account.project, **group.address).base_instance_name
        instances = [{"name": f"{base[:_LONGEST_BASE_NAME]}-{mark}{number:x}"} for number in range(count)]
        api.run_operation(
            api.instance_groups.create_instances_unary,
            **group.address,
            request_id=_request_id(token, size, group.path),
            instance_group_managers_create_instances_request_resource={"instances": instances},
        )


def _spread(
    count: int, groups: list[InstanceGroup], members: list[GroupMember], *, evenly: bool
) -> Counter[InstanceGroup]:
    """Evenly, or all where stock is likeliest: in a zone that is not failing, and has the most machines."""
    shares: Counter[InstanceGroup] = Counter()
    if count <= 0 or not groups:
        return shares
    if not evenly:
        failing = {member.group for member in members if member.failures}
        filled = Counter(member.group for member in members if member.state)
        return Counter({min(groups, key=lambda group: (group in failing, -filled[group])): count})
    sizes = Counter(member.group for member in members)
    for _ in range(count):
        shares[min(groups, key=lambda group: sizes[group] + shares[group])] += 1
    return shares


def withdraw_requests(api: Api, pool: Pool, token: str) -> None:
    """Each group is read just before its requests are deleted, as one may have been filled since the pool was."""
    for group in instance_groups_of(pool):
        requests = [member for member in read_members(api, [group]) if not member.state and not member.leaving]
        for start in range(0, len(requests), _MOST_IN_A_DELETE):
            _delete(api, group, requests[start : start + _MOST_IN_A_DELETE], token)


def release_machine(api: Api, pool: Pool, machine: Machine, token: str) -> None:
    """Found by id: under its name there may be a new VM by now."""
    for member in read_members(api, [group for group in instance_groups_of(pool) if group.zone == machine.zone]):
        if member.id == machine.id and not member.leaving:
            _delete(api, member.group, [member], token)


def reboot_machine(api: Api, machine: Machine, token: str) -> None:
    address = {"zone": machine.zone, "instance": machine.name}
    instance = none_if_gone(lambda: api.read(api.instances.get, project=api.account.project, **address))
    if instance is None or str(instance.id) != machine.id:
        cause = f"The VM {machine.name} with id {machine.id} is gone."
        raise CloudError(CloudErrorKind.GONE, cause, "Its instance group may have made a new one of that name.")
    if instance.status in ("TERMINATED", "STOPPED", "SUSPENDED"):
        cause = f"The VM {machine.name} is stopped, and only a running one can be reset."
        raise CloudError(CloudErrorKind.INVALID, cause, "Wait for its instance group to recreate it, or release it.")
    api.run_operation(api.instances.reset_unary, **address, request_id=_request_id(token, "reset", machine.id))


def _delete(api: Api, group: InstanceGroup, members: list[GroupMember], token: str) -> None:
    """The group lowers its size by as many."""
    urls = [f"zones/{group.zone}/instances/{member.name}" for member in members]
    none_if_gone(
        lambda: api.run_operation(
            api.instance_groups.delete_instances_unary,
            **group.address,
            request_id=_request_id(token, "delete", *urls),
            instance_group_managers_delete_instances_request_resource={
                "instances": urls,
                "skip_instances_on_validation_error": True,
            },
        )
    )


def _request_id(token: str, *intent: object) -> str:
    return str(uuid5(NAMESPACE_URL, " ".join(map(str, (token, *intent)))))
