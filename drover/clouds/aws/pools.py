"""A managed node group, its Auto Scaling group and its instances, as one `Pool`."""

from dataclasses import replace

from drover.clouds.aws.api import Api, Json, ec2_filters
from drover.clouds.aws.errors import classify_launch_failure, suppress_gone
from drover.clouds.aws.scaling_group import ScalingGroup
from drover.model.clouds.pools import (
    CloudError,
    CloudErrorKind,
    CloudHazard,
    Machine,
    MachineState,
    Pool,
    PoolState,
    ProvisionFailure,
    without_start_up_taint,
)
from drover.model.common.enums import Capacity
from drover.model.groups.spec import Effect, Taint

RESERVATION_TAG = "gpu-drover.io/reservation"
AUTOSCALER_TAGS = "k8s.io/cluster-autoscaler/"
# Keys of a pool's `cloud_facts`.
SCALING_GROUP_FACT = "autoScalingGroup"
MIN_SIZE_FACT = "minSize"

_POOL_LABEL = "eks.amazonaws.com/nodegroup"
_CAPACITIES = {"SPOT": Capacity.SPOT, "CAPACITY_BLOCK": Capacity.CAPACITY_BLOCK}
_STATES = {
    "CREATING": PoolState.CREATING,
    "ACTIVE": PoolState.READY,
    "DEGRADED": PoolState.READY,  # it can be scaled, and after a shortage only a launch that works ends this state
    "CREATE_FAILED": PoolState.FAILED,
    "DELETING": PoolState.DELETING,
    "DELETE_FAILED": PoolState.DELETING,
}
_WITHOUT_POWER = {
    "stopping": MachineState.STOPPING,
    "stopped": MachineState.STOPPED,
    "shutting-down": MachineState.TERMINATING,
    "terminated": MachineState.TERMINATING,
}


def read_nodegroup(api: Api, name: str) -> Json | None:
    try:
        nodegroup: Json = api.read("eks:DescribeNodegroup", clusterName=api.cluster, nodegroupName=name)["nodegroup"]
    except CloudError as error:
        if error.outcome is CloudErrorKind.GONE and "No cluster found" not in error.cause:
            return None
        raise
    return nodegroup


def read_scaling_group(api: Api, nodegroup: Json) -> ScalingGroup | None:
    """None early in its creation and late in its deletion."""
    groups = nodegroup.get("resources", {}).get("autoScalingGroups")
    return ScalingGroup.read(api, groups[0]["name"]) if groups else None


def read_pool(api: Api, name: str) -> Pool | None:
    if (nodegroup := read_nodegroup(api, name)) is None:
        return None
    pool = _as_eks_has_it(api, nodegroup)
    if (group := read_scaling_group(api, nodegroup)) is None:
        return pool
    zones, failures, autoscaler = sorted(group.described["AvailabilityZones"]), [], ""
    with suppress_gone():  # its deletion may end between two reads
        failures = group.read_failures(api) if group.desired > group.live_count else []
        autoscaler = _autoscaler(api, group)
    return replace(
        pool,
        size=max(group.desired, group.live_count),
        machines=_machines(api, group),
        failures=pool.failures + failures,
        zones=zones,
        max_nodes=group.described["MaxSize"],
        autoscaler=autoscaler,
        autoscaler_discoverable=f"{AUTOSCALER_TAGS}enabled" in group.tags,
        hazards=pool.hazards + ([_rebalancing(group)] if group.rebalances_zones and len(zones) > 1 else []),
        cloud_facts={SCALING_GROUP_FACT: group.name, MIN_SIZE_FACT: str(group.described["MinSize"])},
    )


def _as_eks_has_it(api: Api, nodegroup: Json) -> Pool:
    name, status = nodegroup["nodegroupName"], nodegroup["status"]
    issues = nodegroup.get("health", {}).get("issues", []) if status.endswith("_FAILED") else []
    causes = [f"{issue['code']}: {issue.get('message', '')}" for issue in issues]
    otherwise = Capacity.RESERVED if RESERVATION_TAG in nodegroup.get("tags", {}) else Capacity.ON_DEMAND
    return Pool(
        name=name,
        state=_STATES.get(status, PoolState.BUSY),
        size=0,
        failures=[ProvisionFailure(classify_launch_failure(cause), cause) for cause in causes],
        machine_types=nodegroup.get("instanceTypes") or _types_in_template(api, nodegroup),
        capacity=_CAPACITIES.get(nodegroup.get("capacityType", ""), otherwise),
        labels=nodegroup.get("labels", {}),
        selector={_POOL_LABEL: name},
        taints=without_start_up_taint(
            Taint(key=each["key"], value=each.get("value", ""), effect=Effect[each["effect"]])
            for each in nodegroup.get("taints", [])
        ),
        hazards=[_repair(api, name)] if nodegroup.get("nodeRepairConfig", {}).get("enabled") else [],
    )


def _types_in_template(api: Api, nodegroup: Json) -> list[str]:
    if template := nodegroup.get("launchTemplate"):
        with suppress_gone():
            versions = api.paginate(
                "ec2:DescribeLaunchTemplateVersions",
                "LaunchTemplateVersions",
                LaunchTemplateId=template["id"],
                Versions=[template["version"]],
            )
            return [name for each in versions if (name := each["LaunchTemplateData"].get("InstanceType"))]
    return []


def _machines(api: Api, group: ScalingGroup) -> list[Machine]:
    # Auto Scaling calls a stopped instance in service until its next health check.
    chosen = ec2_filters({"tag:aws:autoscaling:groupName": [group.name], "instance-state-name": list(_WITHOUT_POWER)})
    without_power = {
        instance["InstanceId"]: _WITHOUT_POWER[instance["State"]["Name"]]
        for launch in api.paginate("ec2:DescribeInstances", "Reservations", Filters=chosen, MaxResults=1000)
        for instance in launch["Instances"]
    }
    return [_machine(member, without_power.get(member["InstanceId"])) for member in group.members]


def _machine(member: Json, power: MachineState | None) -> Machine:
    instance, zone, lifecycle = member["InstanceId"], member["AvailabilityZone"], member["LifecycleState"]
    if lifecycle.startswith("Terminating"):
        state = MachineState.TERMINATING
    else:
        state = power or (MachineState.BOOTING if lifecycle.startswith("Pending") else MachineState.RUNNING)
    return Machine(instance, instance, f"aws:///{zone}/{instance}", state, zone, member.get("InstanceType", ""))


def _autoscaler(api: Api, group: ScalingGroup) -> str:
    """EKS gives every group cluster-autoscaler's two discovery tags, so only a tag that someone added is a sign."""
    if any(key.startswith(f"{AUTOSCALER_TAGS}node-template/") for key in group.tags):
        return "cluster-autoscaler"
    policies = api.paginate("autoscaling:DescribePolicies", "ScalingPolicies", AutoScalingGroupName=group.name)
    return next((f"the scaling policy {each['PolicyName']}" for each in policies if each.get("Enabled", True)), "")


def _repair(api: Api, name: str) -> CloudHazard:
    return CloudHazard(
        "autoRepair",
        "EKS replaces a node after 10 minutes of a GPU fault, or 30 minutes NotReady.",
        f"Turn it off: aws eks update-nodegroup-config --region {api.account.region} --cluster-name {api.cluster} "
        f"--nodegroup-name {name} --node-repair-config enabled=false",
    )


def _rebalancing(group: ScalingGroup) -> CloudHazard:
    return CloudHazard(
        "zoneRebalancing",
        "Auto Scaling ends nodes to even out the zones, as it may after any release.",
        f"Turn it off: aws autoscaling suspend-processes --auto-scaling-group-name {group.name} "
        "--scaling-processes AZRebalance",
    )
