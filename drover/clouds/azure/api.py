"""Builds the Azure SDK's clients for one account, and sends reads through them."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any
from urllib.parse import urlsplit

from azure.core import PipelineClient
from azure.core.paging import ItemPaged
from azure.core.pipeline.policies import ContentDecodePolicy, RequestIdPolicy, UserAgentPolicy
from azure.core.rest import HttpRequest, HttpResponse
from azure.mgmt.compute import ComputeManagementClient
from azure.mgmt.compute.operations import VirtualMachineScaleSetVMsOperations
from azure.mgmt.containerservice import ContainerServiceClient
from azure.mgmt.core.policies import ARMChallengeAuthenticationPolicy

from drover.clouds.azure.credentials import AzureCredential
from drover.clouds.azure.errors import as_cloud_errors
from drover.clouds.azure.transport import transport_to
from drover.clouds.calls import Answer, retry_read
from drover.model.clouds.azure import AzureAccount
from drover.model.clouds.pools import CloudError, CloudErrorKind

Resource = Any  # This is one of the SDK's models, indexed by the REST API's field names.

_PUBLIC_CLOUD = "https://management.azure.com"


class Api:
    """The clients, built on first use. If two threads both build one, the spare is dropped harmlessly."""

    def __init__(self, account: AzureAccount) -> None:
        self.account = account
        self.credential = AzureCredential(account)

    @cached_property
    def aks(self) -> ContainerServiceClient:
        return ContainerServiceClient(**self._client_settings)

    @cached_property
    def compute(self) -> ComputeManagementClient:
        return ComputeManagementClient(**self._client_settings)

    @property
    def instances(self) -> VirtualMachineScaleSetVMsOperations:
        return self.compute.virtual_machine_scale_set_vms

    @cached_property
    def prices(self) -> PipelineClient[HttpRequest, HttpResponse]:
        """Return the client for the retail price list, which needs no credentials."""
        address = self.account.prices_endpoint
        policies = [UserAgentPolicy(user_agent="drover")]
        return PipelineClient(address, policies=policies, transport=transport_to(address, self.account.ca_bundle))

    @property
    def cluster_path(self) -> tuple[str, str]:
        """Return the resource group and the cluster's name, which every AKS call takes first."""
        if not (self.account.resource_group and self.account.cluster):
            way_out = "Set its `resource_group` and `cluster`."
            raise CloudError(CloudErrorKind.INVALID, "The account names no AKS cluster.", way_out)
        return self.account.resource_group, self.account.cluster

    @property
    def _client_settings(self) -> dict[str, Any]:
        address = self.account.endpoint or _PUBLIC_CLOUD
        if not address.startswith("https:"):
            raise CloudError(CloudErrorKind.NOT_ALLOWED, "Azure requires TLS.", "Use https:// in `endpoint`.")
        # A national cloud has its own token audience, but a relay in front of the public cloud does not.
        audience = address if urlsplit(address).netloc.startswith("management.") else _PUBLIC_CLOUD
        credential: Any = self.credential
        # The SDK's default policies would also retry, log, and resend a write after registering a resource provider.
        policies = [
            RequestIdPolicy(),
            UserAgentPolicy(user_agent="drover"),
            ContentDecodePolicy(),
            ARMChallengeAuthenticationPolicy(credential, f"{audience}/.default"),
        ]
        return {
            "credential": credential,
            "subscription_id": self.account.subscription,
            "base_url": address,
            "policies": policies,
            "transport": transport_to(address, self.account.ca_bundle),
        }


def read_resource(action: str, request: Callable[[], Answer]) -> Answer:
    def once() -> Answer:
        with as_cloud_errors(action):
            return request()

    return retry_read(once)


def list_resources(action: str, listing: ItemPaged[Any]) -> Iterator[Resource]:
    pages = listing.by_page()
    while (page := read_resource(action, lambda: next(pages, None))) is not None:
        yield from page
