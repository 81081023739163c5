"""Finds each cloud's provider class, and imports it on first use."""

from importlib import import_module

from drover.clouds.provider import Provider
from drover.model.clouds.accounts import Account
from drover.model.common.enums import Cloud

_PROVIDERS = {
    Cloud.AWS: "drover.clouds.aws.provider:AwsProvider",
    Cloud.AZURE: "drover.clouds.azure.provider:AzureProvider",
    Cloud.GCP: "drover.clouds.gcp.provider:GcpProvider",
    Cloud.LAMBDA: "drover.clouds.lambda_cloud.provider:LambdaProvider",
}


def provider_class(cloud: Cloud) -> type[Provider]:
    """Return the cloud's provider class. This imports its SDK, which takes seconds."""
    module, _, name = _PROVIDERS[cloud].partition(":")
    found: type[Provider] = getattr(import_module(module), name)
    return found


def provider_for(account: Account) -> Provider:
    return provider_class(Cloud(account.provider))(account)  # type: ignore[call-arg]
