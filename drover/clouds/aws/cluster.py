"""The cluster, and the subnets that put a group in its zones."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from drover.clouds.aws.api import Api, Json, ec2_filters
from drover.model.clouds.pools import HostedCluster, PoolSpec


def read_cluster(api: Api) -> HostedCluster:
    cluster = _described(api)
    subnets = _subnets(api, cluster, ())
    zones = sorted({subnet["AvailabilityZone"] for subnet in subnets})
    return HostedCluster(zones, urlsplit(cluster.get("endpoint", "")).hostname or "")


def subnet_zones(api: Api, wanted: PoolSpec) -> dict[str, str]:
    """By subnet: those named that are in the cluster's VPC, or else the cluster's own in the group's zones."""
    named = wanted.spec.aws.subnets
    subnets = _subnets(api, _described(api), named)
    if subnet_type := wanted.spec.aws.subnet_type:
        subnets = [subnet for subnet in subnets if bool(subnet.get("MapPublicIpOnLaunch")) == (subnet_type == "public")]
    if not named:
        # Clusters often have a public and a private subnet in each zone, and nodes belong in the private one.
        private = [each for each in subnets if not each.get("MapPublicIpOnLaunch")]
        covered = {each["AvailabilityZone"] for each in private}
        public = [each for each in subnets if each["AvailabilityZone"] not in covered]
        subnets = [each for each in private + public if each["AvailabilityZone"] in wanted.zones]
    return {each["SubnetId"]: each["AvailabilityZone"] for each in subnets}


def _described(api: Api) -> Json:
    cluster: Json = api.read("eks:DescribeCluster", name=api.cluster)["cluster"]
    return cluster


def _subnets(api: Api, cluster: Json, named: Sequence[str]) -> list[Json]:
    network = cluster["resourcesVpcConfig"]
    chosen = ec2_filters({"vpc-id": [network["vpcId"]], "subnet-id": list(named or network["subnetIds"])})
    return list(api.paginate("ec2:DescribeSubnets", "Subnets", Filters=chosen))
