"""How a group's nodes are judged."""

from typing import Annotated, Any

from pydantic import BaseModel, Field

from drover.model.common.config_base import ONE_OR_MORE, Written, any_spelling
from drover.model.common.enums import Vendor
from drover.model.health.gpu_thresholds import GpuLimits
from drover.model.health.host_thresholds import HostLimits
from drover.model.health.results import XidClass

Classes = dict[Annotated[int, Field(ge=0)], Annotated[XidClass, any_spelling(XidClass)]]


class Limits(Written):
    gpu: GpuLimits = Field(default_factory=GpuLimits)
    """The thresholds of the GPU checks."""
    host: HostLimits = Field(default_factory=HostLimits)
    """The thresholds of the host checks. Paths are the host's own."""
    xids: Classes = {}
    """A class for each Xid's number, laid over the built-in table."""
    sxids: Classes = {}
    """Likewise for SXids."""
    skip: Annotated[list[str], ONE_OR_MORE] = []
    """Checks or dimensions that are not run."""


class Brief(BaseModel):
    """What the checks are told. They know nothing of groups or settings."""

    limits: Limits = Field(default_factory=Limits)
    only: list[str] = []  # checks or dimensions
    gpus: int | None = None  # how many cards the machine should have; None: nobody knows
    vendor: Vendor | None = None  # None: nobody knows, or it has no GPU

    @property
    def expects_nvidia_gpus(self) -> bool:
        """It may be known that the machine has some without its being known how many."""
        return self.vendor is Vendor.NVIDIA if self.gpus is None else self.gpus > 0


def laid_over(base: dict[str, Any], more: dict[str, Any]) -> dict[str, Any]:
    return base | {
        key: laid_over(base[key], value) if isinstance(value, dict) and isinstance(base.get(key), dict) else value
        for key, value in more.items()
    }
