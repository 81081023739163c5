"""Looks up a cloud's conventions."""

from drover.model.clouds.aws import AwsConventions
from drover.model.clouds.azure import AzureConventions
from drover.model.clouds.common import CloudConventions
from drover.model.clouds.gcp import GcpConventions
from drover.model.clouds.lambda_cloud import LambdaConventions
from drover.model.common.enums import Cloud

_CONVENTIONS = {
    None: CloudConventions(),
    Cloud.AWS: AwsConventions(),
    Cloud.AZURE: AzureConventions(),
    Cloud.GCP: GcpConventions(),
    Cloud.LAMBDA: LambdaConventions(),
}


def conventions_of(cloud: Cloud | None) -> CloudConventions:
    return _CONVENTIONS[cloud]
