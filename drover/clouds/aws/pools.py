"""Reads a managed node group, its Auto Scaling group and its instances as one `Pool`."""

from dataclasses import replace

from drover.clouds.aws.api import Api, Json
from drover.clouds.aws.cluster import read_nodegroup
from drover.clouds.aws.errors import classify_launch_failure
from drover.clouds.aws.scaling_group import ScalingGroup
from drover.clouds.calls import suppress_gone
from drover.model.clouds.pools import CloudHazard, Pool, PoolState, ProvisionFailure, without_start_up_taint
from drover.model.common.enums import Capacity
from drover.model.groups.spec import Effect, Taint

RESERVATION_TAG = "gpu-drover.io/reservation"
AUTOSCALER_TAGS = "k8s.io/cluster-autoscaler/"
# These are keys of `Pool.cloud_facts`.
SCALING_GROUP_FACT = "autoScalingGroup"
MIN_SIZE_FACT = "minSize"

_POOL_LABEL = "eks.amazonaws.com/nodegroup"
_CAPACITIES = {"SPOT": Capacity.SPOT, "CAPACITY_BLOCK": Capacity.CAPACITY_BLOCK}
_STATES = {
    "CREATING": PoolState.CREATING,
    "ACTIVE": PoolState.READY,
    "DEGRADED": PoolState.READY,  # It can be scaled, and after a shortage only a successful launch clears this status.
    "CREATE_FAILED": PoolState.FAILED,
    "DELETING": PoolState.DELETING,
    "DELETE_FAILED": PoolState.DELETING,
}


def read_scaling_group(api: Api, nodegroup: Json) -> ScalingGroup | None:
    """Return None early in the node group's creation and late in its deletion, when it has no Auto Scaling group."""
    groups = nodegroup.get("resources", {}).get("autoScalingGroups")
    return ScalingGroup.read(api, groups[0]["name"]) if groups else None


def read_pool(api: Api, name: str) -> Pool | None:
    if (nodegroup := read_nodegroup(api, name)) is None:
        return None
    pool = _pool_from_nodegroup(api, nodegroup)
    if (group := read_scaling_group(api, nodegroup)) is None:
        return pool
    zones, failures, autoscaler = sorted(group.described["AvailabilityZones"]), [], ""
    with suppress_gone():  # The group may be deleted between two reads.
        failures = group.read_failures(api) if group.desired > group.live_count else []
        autoscaler = _other_autoscaler(api, group)
    return replace(
        pool,
        size=max(group.desired, group.live_count),
        machines=group.read_machines(api),
        failures=pool.failures + failures,
        zones=zones,
        max_nodes=group.described["MaxSize"],
        autoscaler=autoscaler,
        autoscaler_discoverable=f"{AUTOSCALER_TAGS}enabled" in group.tags,
        hazards=pool.hazards + ([_rebalancing_hazard(group)] if group.rebalances_zones and len(zones) > 1 else []),
        cloud_facts={SCALING_GROUP_FACT: group.name, MIN_SIZE_FACT: str(group.described["MinSize"])},
    )


def _pool_from_nodegroup(api: Api, nodegroup: Json) -> Pool:
    name, status = nodegroup["nodegroupName"], nodegroup["status"]
    issues = nodegroup.get("health", {}).get("issues", []) if status.endswith("_FAILED") else []
    causes = [f"{issue['code']}: {issue.get('message', '')}" for issue in issues]
    default_capacity = Capacity.RESERVED if RESERVATION_TAG in nodegroup.get("tags", {}) else Capacity.ON_DEMAND
    return Pool(
        name=name,
        state=_STATES.get(status, PoolState.BUSY),
        size=0,
        failures=[ProvisionFailure(classify_launch_failure(cause), cause) for cause in causes],
        machine_types=nodegroup.get("instanceTypes") or _types_in_template(api, nodegroup),
        capacity=_CAPACITIES.get(nodegroup.get("capacityType", ""), default_capacity),
        labels=nodegroup.get("labels", {}),
        selector={_POOL_LABEL: name},
        taints=without_start_up_taint(
            Taint(key=taint["key"], value=taint.get("value", ""), effect=Effect[taint["effect"]])
            for taint in nodegroup.get("taints", [])
        ),
        hazards=[_repair_hazard(api, name)] if nodegroup.get("nodeRepairConfig", {}).get("enabled") else [],
    )


def _types_in_template(api: Api, nodegroup: Json) -> list[str]:
    if template := nodegroup.get("launchTemplate"):
        with suppress_gone():
            query = {"LaunchTemplateId": template["id"], "Versions": [template["version"]]}
            versions = api.paginate("ec2:DescribeLaunchTemplateVersions", "LaunchTemplateVersions", **query)
            return [name for version in versions if (name := version["LaunchTemplateData"].get("InstanceType"))]
    return []


def _other_autoscaler(api: Api, group: ScalingGroup) -> str:
    """Name whatever else sizes the group. EKS adds cluster-autoscaler's discovery tags itself, so they do not count."""
    if any(key.startswith(f"{AUTOSCALER_TAGS}node-template/") for key in group.tags):
        return "cluster-autoscaler"
    policies = api.paginate("autoscaling:DescribePolicies", "ScalingPolicies", AutoScalingGroupName=group.name)
    enabled = (policy["PolicyName"] for policy in policies if policy.get("Enabled", True))
    return next((f"the scaling policy {name}" for name in enabled), "")


def _repair_hazard(api: Api, name: str) -> CloudHazard:
    cause = "EKS replaces a node after 10 minutes of a GPU fault, or 30 minutes NotReady."
    target = f"--region {api.account.region} --cluster-name {api.cluster} --nodegroup-name {name}"
    way_out = f"Turn it off: aws eks update-nodegroup-config {target} --node-repair-config enabled=false"
    return CloudHazard("autoRepair", cause, way_out)


def _rebalancing_hazard(group: ScalingGroup) -> CloudHazard:
    cause = "Auto Scaling terminates nodes to balance the zones, which can happen after any node is released."
    command = f"aws autoscaling suspend-processes --auto-scaling-group-name {group.name}"
    return CloudHazard("zoneRebalancing", cause, f"Turn it off: {command} --scaling-processes AZRebalance")
