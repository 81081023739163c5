"""A group's launch template: all that EKS's own call cannot say of a machine."""

import json
from base64 import b64encode
from hashlib import sha256

from drover.clouds.aws.api import Api, Json, as_tags, ec2_filters, tags_of
from drover.clouds.aws.errors import AwsCloudError, suppress_gone
from drover.clouds.aws.images import disk_device, image_of, is_bottlerocket, is_custom_ami
from drover.model.clouds.pools import CloudError, CloudErrorKind, PoolSpec
from drover.model.common import marks
from drover.model.common.enums import Capacity

DEFAULT_DISK_TYPE = "gp3"
_CONTENT_TAG = "gpu-drover.io/content"


def is_resource_group(reservation: str) -> bool:
    return reservation.startswith("arn:") and ":resource-groups:" in reservation


def ensure_template(api: Api, wanted: PoolSpec, token: str) -> Json:
    """As EKS refers to it. Call it only while the node group does not exist: it replaces one that differs."""
    name, data = _name(api, wanted.name), _data(api, wanted)
    content = _digest(json.dumps(data, sort_keys=True))
    template = _find(api, name)
    if template and tags_of(template).get(_CONTENT_TAG) != content:
        delete_template(api, wanted.name)
        template = None
    if template is None:
        tags = as_tags(wanted.spec.tags | {marks.GROUP: wanted.group, _CONTENT_TAG: content})
        try:
            template = api.send(
                "ec2:CreateLaunchTemplate",
                LaunchTemplateName=name,
                LaunchTemplateData=data,
                TagSpecifications=[{"ResourceType": "launch-template", "Tags": tags}],
                ClientToken=f"{token}-{content}",
            )["LaunchTemplate"]
        except AwsCloudError as refusal:
            if "AlreadyExists" in refusal.aws_code:  # EC2's lists lag
                raise CloudError(CloudErrorKind.RETRY, refusal.cause, "Try again in a moment.") from None
            raise
    return {"id": template["LaunchTemplateId"], "version": "1"}


def delete_template(api: Api, group: str) -> None:
    if template := _find(api, _name(api, group)):
        with suppress_gone():
            api.send("ec2:DeleteLaunchTemplate", LaunchTemplateId=template["LaunchTemplateId"])


def _find(api: Api, name: str) -> Json | None:
    chosen = ec2_filters({"launch-template-name": [name]})
    return next(api.paginate("ec2:DescribeLaunchTemplates", "LaunchTemplates", Filters=chosen), None)


def _name(api: Api, group: str) -> str:
    """Templates share one namespace in a region, and the two names may not fit in 128 characters."""
    return f"drover-{group}-{_digest(api.cluster)}"


def _digest(text: str) -> str:
    return sha256(text.encode()).hexdigest()[:16]


def _data(api: Api, wanted: PoolSpec) -> Json:
    spec, image = wanted.spec, image_of(wanted)
    tags = as_tags(spec.tags | {marks.GROUP: wanted.group})
    data: Json = {"TagSpecifications": [{"ResourceType": kind, "Tags": tags} for kind in ("instance", "volume")]}
    aws = spec.aws
    if spec.disk.size_gb or spec.disk.type or aws.disk_iops or aws.disk_throughput or aws.disk_encrypted:
        volume = {
            "VolumeSize": spec.disk.size_gb,
            "VolumeType": spec.disk.type.lower() or DEFAULT_DISK_TYPE,
            "Iops": aws.disk_iops,
            "Throughput": aws.disk_throughput,
            "Encrypted": aws.disk_encrypted,
            "KmsKeyId": aws.disk_kms_key,
            "DeleteOnTermination": True,
        }
        given = {key: value for key, value in volume.items() if value}
        data["BlockDeviceMappings"] = [{"DeviceName": disk_device(api, image), "Ebs": given}]
        if aws.disk_encrypted and is_bottlerocket(image):  # its system has a disk of its own
            encryption = {key: given[key] for key in ("Encrypted", "KmsKeyId") if key in given}
            data["BlockDeviceMappings"].append({"DeviceName": "/dev/xvda", "Ebs": encryption})
    metadata = {"HttpTokens": aws.metadata_tokens, "HttpPutResponseHopLimit": aws.metadata_hop_limit}
    if any(metadata.values()):
        data["MetadataOptions"] = {key: value for key, value in metadata.items() if value}
    if is_custom_ami(image):
        data["ImageId"] = image
    if spec.aws.user_data:
        data["UserData"] = b64encode(f"{spec.aws.user_data}\n".encode()).decode()
    if spec.capacity_type is Capacity.CAPACITY_BLOCK:
        data["InstanceType"] = wanted.machine_types[0].name
        data["InstanceMarketOptions"] = {"MarketType": "capacity-block"}
        data["CapacityReservationSpecification"] = _target(CapacityReservationId=spec.reservation)
    elif spec.capacity_type is Capacity.RESERVED and is_resource_group(spec.reservation):
        data["CapacityReservationSpecification"] = _target(CapacityReservationResourceGroupArn=spec.reservation)
    return data


def _target(**target: str) -> Json:
    return {"CapacityReservationTarget": target}
