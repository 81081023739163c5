from typing import Annotated, Literal

from pydantic import Field

from drover.model.clouds.common import BaseAccount, BaseOptions, CloudConventions, FilePath
from drover.model.clouds.hardware import MachineType
from drover.model.common.config_base import ONE_OR_MORE
from drover.model.common.enums import Capacity


class AwsAccount(BaseAccount):
    """With neither `profile` nor `credentials_file`, boto3's own chain finds the credentials."""

    provider: Literal["aws"]
    cluster: str = ""
    """The EKS cluster's name. Without it, only the catalog can be read."""
    profile: str = ""
    """A profile of the AWS CLI, or a section of `credentials_file`."""
    credentials_file: FilePath | None = None
    """A shared credentials file, read for each request. With it, nothing else is tried."""
    role_arn: str = ""
    """A role to assume with those credentials."""
    node_role: str = ""
    """The ARN of the nodes' IAM role, for groups that name none."""


class AwsOptions(BaseOptions):
    node_role: str = ""
    """The ARN of the nodes' IAM role. Default: the account's `node_role`."""
    subnets: Annotated[list[str], ONE_OR_MORE] = []
    """Default: the cluster's subnets in the group's zones."""
    subnet_type: Literal["private", "public"] | None = None
    """Whether the subnets give nodes a public address. Default: private, in each zone that has such a subnet."""
    release_version: str = ""
    """The release of the EKS image, which also fixes its driver. Default: the latest."""
    disk_iops: Annotated[int, Field(ge=100, le=256_000)] | None = None
    """Needed by the disk types io1 and io2."""
    disk_throughput: Annotated[int, Field(ge=125, le=2000)] | None = None
    """Of a gp3 disk, in MiB a second."""
    disk_encrypted: bool = False
    """Encrypts the disk even where the account does not do so by default."""
    disk_kms_key: Annotated[str, Field(max_length=2048)] = ""
    """The key for `diskEncrypted`. Default: the account's key for EBS."""
    metadata_tokens: Literal["required", "optional"] | None = None
    """With `required`, the instance metadata service takes only IMDSv2."""
    metadata_hop_limit: Annotated[int, Field(ge=1, le=64)] | None = None
    """With 1, only the host's network reaches the instance metadata service."""
    user_data: Annotated[str, Field(max_length=16_000)] = ""
    """Run at first boot. With an AMI of your own, it must join the cluster. Put no secret in it."""

    def immutable_settings(self) -> object:
        # Drover chooses private subnets anyway, and named ones are not chosen, so there the type is only checked.
        subnet_type = "public" if self.subnet_type == "public" and not self.subnets else None
        return self.model_copy(update={"subnets": sorted(self.subnets), "subnet_type": subnet_type})


class AwsConventions(CloudConventions):
    volume_zone_label = "topology.ebs.csi.aws.com/zone"

    def node_labels(self, pool: str, capacity: Capacity, machine: MachineType) -> dict[str, str]:
        sold_as = {Capacity.SPOT: "SPOT", Capacity.CAPACITY_BLOCK: "CAPACITY_BLOCK"}.get(capacity, "ON_DEMAND")
        return {"eks.amazonaws.com/nodegroup": pool, "eks.amazonaws.com/capacityType": sold_as}
