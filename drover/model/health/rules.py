"""The configuration of a node's health checks."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from drover.model.common.config_base import ONE_OR_MORE, ConfigModel, any_spelling
from drover.model.common.enums import Vendor
from drover.model.health.gpu_thresholds import GpuThresholds
from drover.model.health.host_thresholds import HostThresholds
from drover.model.health.results import XidClass

XidClasses = dict[Annotated[int, Field(ge=0)], Annotated[XidClass, any_spelling(XidClass)]]


class HealthThresholds(ConfigModel):
    gpu: GpuThresholds = Field(default_factory=GpuThresholds)
    """The thresholds of the GPU checks."""
    host: HostThresholds = Field(default_factory=HostThresholds)
    """The thresholds of the host checks. Paths are the host's own."""
    xids: XidClasses = {}
    """The class of each listed Xid, which overrides the built-in table."""
    sxids: XidClasses = {}
    """The class of each listed SXid, which overrides the built-in table."""
    skip: Annotated[list[str], ONE_OR_MORE] = []
    """Checks or dimensions that are not run."""


class CheckConfig(BaseModel):
    """The input of the checks, which know nothing about groups or settings."""

    limits: HealthThresholds = Field(default_factory=HealthThresholds)
    only: list[str] = []  # The names of checks or dimensions.
    gpus: int | None = None  # How many cards the machine should have, if that is known.
    vendor: Vendor | None = None  # None if the vendor is unknown or the machine has no GPU.

    @property
    def expects_nvidia_gpus(self) -> bool:
        """Return whether GPUs are expected, going by the vendor if their number is unknown."""
        return self.vendor is Vendor.NVIDIA if self.gpus is None else self.gpus > 0


def deep_merge(base: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: deep_merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in more.items()
    }
