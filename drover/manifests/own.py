"""Drover's own manifest, which is also the NodeGroup object."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field

from drover.model.common.config_base import ManifestModel
from drover.model.common.requests import strip_and_lower
from drover.model.groups.requests import GroupName
from drover.model.groups.spec import GroupSpec

_ApiVersion = Annotated[Literal["gpu-drover.io/v1alpha1"], BeforeValidator(strip_and_lower)]


class Metadata(ManifestModel):
    model_config = ConfigDict(extra="ignore")  # `kubectl get -o yaml` adds other fields.

    name: GroupName


class NodeGroup(ManifestModel):
    """A named set of nodes of one GPU type."""

    api_version: _ApiVersion = "gpu-drover.io/v1alpha1"
    kind: Literal["NodeGroup"]
    metadata: Metadata
    spec: GroupSpec = Field(default_factory=GroupSpec)
    status: Any = None
    """The state that Drover records. `drover apply` ignores it."""
