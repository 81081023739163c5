"""Updates a node group in place. It never calls UpdateNodegroupVersion, which replaces the nodes even for a tag."""

from collections.abc import Sequence

from drover.clouds.aws.api import Api, Json, as_tags, ec2_filters, tags_of
from drover.clouds.aws.cluster import read_nodegroup
from drover.clouds.aws.lifecycle import eks_taint
from drover.clouds.aws.pools import read_scaling_group
from drover.clouds.calls import suppress_gone
from drover.model.clouds.pools import CloudError, CloudErrorKind, Machine, Pool, PoolSpec


def update_pool(api: Api, wanted: PoolSpec, pool: Pool) -> bool:
    if (nodegroup := read_nodegroup(api, wanted.name)) is None:
        raise CloudError(CloudErrorKind.GONE, f"The node group {wanted.name} no longer exists.")
    _tag_nodegroup(api, wanted, nodegroup)
    if (group := read_scaling_group(api, nodegroup)) and group.rebalances_zones != wanted.spec.zone_rebalancing:
        action = "autoscaling:SuspendProcesses" if group.rebalances_zones else "autoscaling:ResumeProcesses"
        api.send(action, AutoScalingGroupName=group.name, ScalingProcesses=["AZRebalance"])
    # Never send `scalingConfig`: EKS's copy of the sizes lags, and a lower size would terminate an instance.
    if changes := _changes(wanted, pool, nodegroup):
        api.send("eks:UpdateNodegroupConfig", clusterName=api.cluster, nodegroupName=wanted.name, **changes)
    return not changes


def _changes(wanted: PoolSpec, pool: Pool, nodegroup: Json) -> Json:
    """Return the next changes. Taints are added before any is removed, so a change of effect leaves no gap."""
    labels, taints = wanted.merged_labels(pool.labels), wanted.merged_taints(pool.taints)
    added = [eks_taint(taint) for taint in taints if taint not in pool.taints]
    removed = [] if added else [eks_taint(taint) for taint in pool.taints if taint not in taints]
    auto_repair = wanted.spec.auto_repair
    parts: dict[str, Json] = {
        "labels": {
            "addOrUpdateLabels": dict(labels.items() - pool.labels.items()),
            "removeLabels": sorted(pool.labels.keys() - labels.keys()),
        },
        "taints": {"addOrUpdateTaints": added, "removeTaints": removed},
    }
    changes = {name: {key: value for key, value in part.items() if value} for name, part in parts.items()}
    if nodegroup.get("nodeRepairConfig", {}).get("enabled", False) != auto_repair:
        changes["nodeRepairConfig"] = {"enabled": auto_repair}
    return {name: part for name, part in changes.items() if part}


def _tag_nodegroup(api: Api, wanted: PoolSpec, nodegroup: Json) -> None:
    present: dict[str, str] = nodegroup.get("tags", {})
    tags, arn = wanted.merged_tags(present), nodegroup["nodegroupArn"]
    if removed := sorted(present.keys() - tags.keys()):  # Remove first, because a resource holds at most 50 tags.
        api.send("eks:UntagResource", resourceArn=arn, tagKeys=removed)
    if added := dict(tags.items() - present.items()):
        api.send("eks:TagResource", resourceArn=arn, tags=added)


def tag_machines(api: Api, wanted: PoolSpec, machines: Sequence[Machine]) -> None:
    removed: set[str] = set()
    resources: list[str] = []
    for instance in api.describe_instances(Filters=ec2_filters({"instance-id": [machine.id for machine in machines]})):
        if (tags := wanted.merged_tags(present := tags_of(instance))) != present:
            removed |= present.keys() - tags.keys()
            volumes = (mapping.get("Ebs", {}) for mapping in instance.get("BlockDeviceMappings", []))
            # A volume that outlives the instance belongs to a pod, so it is not tagged.
            own_volumes = [volume["VolumeId"] for volume in volumes if volume.get("DeleteOnTermination")]
            resources += [instance["InstanceId"], *own_volumes]
    with suppress_gone():
        if removed:
            api.send("ec2:DeleteTags", Resources=resources, Tags=[{"Key": key} for key in sorted(removed)])
        if resources and wanted.spec.tags:
            api.send("ec2:CreateTags", Resources=resources, Tags=as_tags(wanted.spec.tags))
