"""A node group as its operator describes it. The CRD and the JSON Schema are generated from this."""

import re
from enum import StrEnum
from keyword import iskeyword
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from drover.model.alerts.rules import Automation
from drover.model.autoscaling.spec import AutoscalingTimes, GpuPool, Scaler, expand_boolean_shorthand
from drover.model.budgets.rules import BudgetRules
from drover.model.clouds.aws import AwsOptions
from drover.model.clouds.azure import AzureOptions
from drover.model.clouds.common import BaseOptions, Region
from drover.model.clouds.gcp import GcpOptions
from drover.model.clouds.lambda_cloud import LambdaOptions
from drover.model.common.config_base import ONE_OR_MORE, TEXT_VALUES, ManifestModel, any_spelling
from drover.model.common.enums import Capacity, Cloud, DriverOwner, GroupKind, Vendor
from drover.model.common.text import shorten
from drover.model.common.validation import must_match
from drover.model.groups.bmc import Bmc
from drover.model.nodes.local_data import HostPath

MAX_NODES = 10_000
_WORD = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError(f"should be a whole number, not {str(value).lower()}")
    return value


def _reject_fraction(value: object) -> object:
    if re.fullmatch(r"0?\.[0-9]+|1 ?/ ?[0-9]+", str(value)):
        raise ValueError("a fraction of a GPU cannot be asked for by model: pin its machine in `machineTypes`")
    return value


LabelKey = Annotated[str, must_match(rf"([a-z0-9]([-a-z0-9.]{{0,251}}[a-z0-9])?/)?{_WORD}", "a label's key")]
LabelValue = Annotated[str, must_match(rf"({_WORD})?", "a label's value")]
Labels = Annotated[dict[LabelKey, LabelValue], Field(max_length=100), TEXT_VALUES]
Text = Annotated[str, Field(max_length=500)]
Names = Annotated[list[Text], Field(max_length=50), ONE_OR_MORE]
Version = Annotated[
    str,
    AfterValidator(lambda text: text.lower().removeprefix("v")),
    must_match(r"([0-9]{1,3}\.[0-9]{1,3}(\.[0-9]{1,4}(-gke\.[0-9]{1,9})?)?)?", "a version such as 1.34 or 1.34.2"),
]
Whole = BeforeValidator(_reject_boolean)
NodeCount = Annotated[int, Field(ge=0, le=MAX_NODES), Whole]


class Effect(StrEnum):
    NO_SCHEDULE = "NoSchedule"
    PREFER_NO_SCHEDULE = "PreferNoSchedule"
    NO_EXECUTE = "NoExecute"


class Taint(ManifestModel):
    """A node taint. It can also be written as kubectl writes it: `key=value:NoSchedule`."""

    key: LabelKey
    value: LabelValue = ""
    effect: Annotated[Effect, any_spelling(Effect)]

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, taint: Any) -> Any:
        if isinstance(taint, str):
            if not (parts := re.fullmatch(r"([^=:]+)(?:=([^:]*))?:(.+)", taint.strip())):
                raise ValueError(f"{shorten(taint, 60)!r} is not a taint such as key=value:NoSchedule")
            return {"key": parts[1], "value": parts[2], "effect": parts[3]}
        if isinstance(taint, dict):
            return {key: str(value).lower() if isinstance(value, bool) else value for key, value in taint.items()}
        return taint

    @property
    def identity(self) -> tuple[str, str]:
        return self.key, self.effect.value  # Kubernetes tells taints apart by these two.

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class WantedGpu(ManifestModel):
    model: Annotated[str, Field(min_length=1, max_length=100)]
    """The GPU model, such as H100. Add the memory if the model comes in two sizes, as in A100-80GB."""
    count_per_node: Annotated[int, Field(ge=1, le=1024), Whole, BeforeValidator(_reject_fraction)] = 1
    vendor: Annotated[Vendor, any_spelling(Vendor)] | None = None


class Accelerator(ManifestModel):
    gpu: WantedGpu


class Disk(ManifestModel):
    size_gb: Annotated[int, Field(ge=1, le=65_536), Whole] | None = None
    type: Text = ""
    """The disk type, as the cloud names it, such as gp3, Ephemeral or hyperdisk-balanced."""


class Driver(ManifestModel):
    owner: Annotated[DriverOwner, any_spelling(DriverOwner)] | None = None
    """Who installs the driver and the device plugin. Default: the cloud."""
    version: Text = ""


class Autoscaling(AutoscalingTimes):
    enabled: bool = True
    owner: Annotated[Scaler, any_spelling(Scaler)] = Scaler.DROVER
    """Which autoscaler sizes the group. With `cloud`, Drover only passes the bounds to GKE's or AKS's own."""
    consolidate: bool = False
    """Whether to move pods without downtime: to make room before buying a node, and to release underused nodes."""
    node_labels: Labels = {}
    """Labels that pods select by, and that something else adds to a node after it has joined."""
    node_resources: Annotated[dict[LabelKey, Annotated[int, Field(ge=0), Whole]], Field(max_length=20)] = {}
    """Resources that something else adds to a node after it has joined, such as network adapters or GPU slices."""


class GroupSpec(ManifestModel):
    kind: Annotated[GroupKind, any_spelling(GroupKind)] = GroupKind.CUSTOMER
    """What Drover may do to the group's nodes."""
    account: Text = ""
    """The name of a cloud account in the settings. Default: `default_account`, or the only account."""
    provider: Annotated[Cloud, any_spelling(Cloud)] | None = None
    """The cloud to use. If `account` is not set, this chooses the account."""
    region: Region | None = None
    """The region of the group's machines. Default: the account's region."""
    adopt: Text = ""
    """The name of an existing cloud pool to manage as this group. Adopting a pool changes nothing in it."""
    node_selector: Labels = {}
    """Makes the group the existing nodes that have these labels. Such a group has no cloud pool."""
    bmc: Bmc | None = None
    """Lets Drover reboot, power off and power-cycle bare-metal nodes through their BMCs, by Redfish."""
    accelerator: Accelerator | None = None
    machine_types: Names = []
    """The machine types to use. Default: the cheapest that have the accelerator."""
    availability_zones: Names = []
    """The zones of the group's machines. Default: the cluster's zones."""
    capacity_type: Annotated[Capacity, any_spelling(Capacity)] = Capacity.ON_DEMAND
    reservation: Text = ""
    """The id of the reservation or Capacity Block."""
    min_nodes: NodeCount = 0
    """The minimum number of nodes, which is also the size at which the group is created."""
    max_nodes: NodeCount | None = None
    """The maximum number of nodes. Default: 10, or the group's size if that is more."""
    autoscaling: Annotated[Autoscaling | None, BeforeValidator(expand_boolean_shorthand)] = None
    """Scales the group up for pending pods, and releases its idle nodes."""
    gpu_limit: Annotated[int, Field(ge=0, le=1_000_000), Whole] | None = None
    """The maximum number of GPUs to which autoscaling may take the group."""
    gpu_pool: GpuPool | None = None
    """Makes the group a GPU pool, which provisions the cheapest machine type that fits the pending pods."""
    part_of: Text = ""
    """The GPU pool for which Drover created this group."""
    labels: Labels = {}
    taints: Annotated[list[Taint], Field(max_length=50), ONE_OR_MORE] = []
    tags: Annotated[dict[Text, Text], Field(max_length=45), TEXT_VALUES] = {}
    """The cloud tags to put on the machines."""
    disk: Disk = Field(default_factory=Disk)
    image: Text = ""
    """The node image, as the cloud names it."""
    driver: Driver = Field(default_factory=Driver)
    kubernetes_version: Version = ""
    """The nodes' Kubernetes version. Default: the control plane's version at the time when their pool is created."""
    auto_repair: bool = False
    """Lets the cloud replace a node that it considers broken, without a graceful drain."""
    auto_upgrade: bool = False
    """Lets the cloud replace nodes to upgrade them, without a graceful drain."""
    zone_rebalancing: bool = False
    """Lets the cloud terminate a node to even out the zones, without a graceful drain."""
    budget: BudgetRules = Field(default_factory=BudgetRules)
    automation: Automation = Field(default_factory=Automation)
    surge: bool = False
    """Whether a graceful drain that finds no free capacity for its pods provisions an extra node first."""
    cache_paths: Annotated[list[HostPath], Field(max_length=50), ONE_OR_MORE] = []
    """Host paths whose data may be lost with a machine, such as caches and mounts of a shared file system."""
    aws: AwsOptions = Field(default_factory=AwsOptions)
    azure: AzureOptions = Field(default_factory=AzureOptions)
    gcp: GcpOptions = Field(default_factory=GcpOptions)
    lambda_: LambdaOptions = Field(default_factory=LambdaOptions)

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.max_nodes is not None and self.min_nodes > self.max_nodes:
            raise ValueError(f"minNodes ({self.min_nodes}) is above maxNodes ({self.max_nodes})")
        return self

    @property
    def scaler(self) -> Scaler | None:
        """Return which autoscaler sizes the group, if any. A GPU pool is autoscaled by default."""
        if self.autoscaling:
            return self.autoscaling.owner if self.autoscaling.enabled else None
        return Scaler.DROVER if self.gpu_pool else None

    @property
    def consolidates(self) -> bool:
        return bool(self.autoscaling and self.autoscaling.consolidate and self.scaler is Scaler.DROVER)

    def options_for(self, cloud: Cloud) -> BaseOptions:
        options: BaseOptions = getattr(self, f"{cloud}_" if iskeyword(cloud) else cloud)
        return options

    def cap_by_gpu_limit(self, nodes: int, gpus_per_node: int) -> int:
        return nodes if self.gpu_limit is None or not gpus_per_node else min(nodes, self.gpu_limit // gpus_per_node)

    def non_default_fields(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as a manifest spells them."""
        return self.model_dump(mode="json", exclude_defaults=True)
