"""Changes of size. They go to Auto Scaling, which acts at once, and EKS follows."""

from collections.abc import Sequence

from drover.clouds.aws.api import Api
from drover.clouds.aws.errors import AwsCloudError, classify_launch_failure, suppress_gone
from drover.clouds.aws.pools import MIN_SIZE_FACT, SCALING_GROUP_FACT
from drover.clouds.aws.scaling_group import WITHDRAWN_TAG, ScalingGroup
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, Pool, PoolSpec, PoolState
from drover.model.common.text import fingerprint, shorten

_PROTECTED_A_CALL = 50
_LAUNCHED_A_CALL = 100
_TRIES_TO_MATCH = 4


def scaling_group_name(pool: Pool) -> str:
    if name := pool.cloud_facts.get(SCALING_GROUP_FACT):
        return name
    if pool.state is PoolState.CREATING:
        raise CloudError(CloudErrorKind.RETRY, f"EKS is still creating {pool.name}.", "Try again in a moment.")
    way_out = "Delete the node group and create it again."
    raise CloudError(CloudErrorKind.GONE, f"The node group {pool.name} has no Auto Scaling group.", way_out)


def scale_up(api: Api, wanted: PoolSpec, pool: Pool, size: int) -> None:
    if size <= pool.size:
        return
    name, bounds = scaling_group_name(pool), {}
    if size > (pool.max_nodes or 0):
        bounds["MaxSize"] = max(size, wanted.max_nodes)
    if not wanted.spec.adopt and (floor := min(size, wanted.spec.min_nodes)) > int(pool.cloud_facts[MIN_SIZE_FACT]):
        bounds["MinSize"] = floor
    _update(api, name, DesiredCapacity=size, **bounds)


def launch_in_zone(api: Api, zone: str, wanted: PoolSpec, pool: Pool, size: int, token: str) -> None:
    """Auto Scaling launches at once or not at all, and raises the desired capacity by what it launched."""
    if (more := min(size - pool.size, _LAUNCHED_A_CALL)) <= 0:
        return
    name = scaling_group_name(pool)
    if size > (pool.max_nodes or 0):
        _update(api, name, MaxSize=max(size, wanted.max_nodes))
    reply = api.send(
        "autoscaling:LaunchInstances",
        AutoScalingGroupName=name,
        RequestedCapacity=more,
        AvailabilityZones=[zone],
        ClientToken=f"{token}-{fingerprint(f'{zone} {more}')}",
    )
    if not reply.get("Instances"):
        why = " ".join(f"{error.get('ErrorCode')}: {error.get('ErrorMessage')}" for error in reply.get("Errors", ()))
        raise CloudError(
            classify_launch_failure(why), shorten(f"Auto Scaling launched nothing in {zone}. {why}".strip(), 400)
        )


def release_machine(api: Api, pool: Pool, machine: Machine) -> None:
    if all(each.id != machine.id for each in pool.live):  # a repeat could lower the size again
        return None
    if int(pool.cloud_facts[MIN_SIZE_FACT]) < pool.size:
        try:
            return _terminate(api, machine)
        except AwsCloudError as refusal:  # releases beside this one may have taken it to its minimum
            if "min size" not in refusal.cause:
                raise
    # Any other minimum could be above the size by the time that it lands, and would then buy a machine.
    _update(api, scaling_group_name(pool), MinSize=0)
    return _terminate(api, machine)


def _terminate(api: Api, machine: Machine) -> None:
    with suppress_gone():
        api.send(
            "autoscaling:TerminateInstanceInAutoScalingGroup",
            InstanceId=machine.id,
            ShouldDecrementDesiredCapacity=True,
        )


def withdraw_requests(api: Api, pool: Pool) -> None:
    """The only way is a lower size, and if a machine arrives just then, Auto Scaling picks any other to end."""
    name = pool.cloud_facts.get(SCALING_GROUP_FACT)
    if not name or not (group := ScalingGroup.read(api, name)):
        return
    if group.desired > group.live_count:
        exposed = group.in_service_ids(protected=False)
        try:
            set_scale_in_protection(api, name, exposed, protected=True)
            _match_size_to_members(api, name)
        finally:
            if (
                now := ScalingGroup.read(api, name)
            ) and now.desired >= now.live_count:  # else one is about to be picked
                set_scale_in_protection(
                    api, name, sorted(set(exposed) & set(now.in_service_ids(protected=True))), protected=False
                )
    if (failures := group.read_failures(api)) and (last := failures[-1].at):
        tag = group.tag_ref(WITHDRAWN_TAG) | {"Value": last.isoformat(), "PropagateAtLaunch": False}
        api.send("autoscaling:CreateOrUpdateTags", Tags=[tag])


def _match_size_to_members(api: Api, name: str) -> None:
    """Read again after each change, so that a machine that slipped in is kept."""
    for _ in range(_TRIES_TO_MATCH):
        group = ScalingGroup.read(api, name)
        if group is None or group.desired == group.live_count:
            return
        _update(api, name, DesiredCapacity=group.live_count, MinSize=min(group.described["MinSize"], group.live_count))
    raise CloudError(CloudErrorKind.RETRY, f"Machines are still arriving in {name}.", "Try again in a moment.")


def set_scale_in_protection(api: Api, name: str, instances: Sequence[str], *, protected: bool) -> None:
    for start in range(0, len(instances), _PROTECTED_A_CALL):
        api.send(
            "autoscaling:SetInstanceProtection",
            AutoScalingGroupName=name,
            InstanceIds=instances[start : start + _PROTECTED_A_CALL],
            ProtectedFromScaleIn=protected,
        )


def _update(api: Api, name: str, **sizes: int) -> None:
    api.send("autoscaling:UpdateAutoScalingGroup", AutoScalingGroupName=name, **sizes)
