"""How a group's nodes are judged."""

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
    """A class for each Xid's number, laid over the built-in table."""
    sxids: XidClasses = {}
    """Likewise for SXids."""
    skip: Annotated[list[str], ONE_OR_MORE] = []
    """Checks or dimensions that are not run."""


class CheckConfig(BaseModel):
    """What the checks are told. They know nothing of groups or settings."""

    limits: HealthThresholds = Field(default_factory=HealthThresholds)
    only: list[str] = []  # checks or dimensions
    gpus: int | None = None  # how many cards the machine should have; None: nobody knows
    vendor: Vendor | None = None  # None: nobody knows, or it has no GPU

    @property
    def expects_nvidia_gpus(self) -> bool:
        """It may be known that the machine has some without its being known how many."""
        return self.vendor is Vendor.NVIDIA if self.gpus is None else self.gpus > 0


def deep_merge(base: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: deep_merge(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in more.items()
    }
