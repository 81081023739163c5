"""The manifest's fields for autoscaling and GPU pools."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from drover.model.common.config_base import ONE_OR_MORE, ManifestModel, any_spelling
from drover.model.common.durations import Duration
from drover.model.common.enums import Capacity


class Scaler(StrEnum):
    DROVER = "drover"
    CLOUD = "cloud"  # GKE's or AKS's own autoscaler.


class ResolvedTimes(BaseModel):
    """An `AutoscalingTimes` with every default filled in."""

    idle_after: timedelta = timedelta(minutes=10)
    ready_within: timedelta = timedelta(minutes=30)
    retry_after: timedelta = timedelta(minutes=1)


class AutoscalingTimes(ManifestModel):
    """The autoscaler's timing. A value that a group leaves out comes from the settings."""

    idle_after: Duration | None = None
    """How long a node must be idle, or with `consolidate` underused, before it is released. Default: 10m."""
    ready_within: Duration | None = None
    """How long to wait for the cloud, and then for a new machine to be ready before it is released. Default: 30m."""
    retry_after: Duration | None = None
    """The delay after a failed node request. It doubles with each failure, up to 32 times as long. Default: 1m."""

    def with_defaults(self, defaults: "AutoscalingTimes") -> ResolvedTimes:
        given = {name: value for times in (defaults, self) for name, value in times if value is not None}
        names = ResolvedTimes.model_fields.keys() & given
        return ResolvedTimes.model_construct(**{name: given[name] for name in names})


def expand_boolean_shorthand(value: Any) -> Any:
    """Expand `autoscaling: true` to `autoscaling: {enabled: true}`."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else ""
    if word in ("true", "on", "yes", "false", "off", "no"):
        return {"enabled": word}
    if not isinstance(value, dict | BaseModel | None):
        raise ValueError("should be true or false, or have fields such as `idleAfter` and `owner`")
    return value


def _reject_reserved(types: list[Capacity]) -> list[Capacity]:
    if reserved := [capacity for capacity in types if capacity.is_reserved]:
        raise ValueError(f"{reserved[0]} capacity is for one machine type: give it an autoscaled group of its own")
    return list(dict.fromkeys(types))


def _unwrap_models(value: Any) -> Any:
    """Accept `{model: H100}` too, which is how a group's `accelerator.gpu` names a model."""
    items = value if isinstance(value, list) else []
    return [item["model"] if isinstance(item, dict) and set(item) == {"model"} else item for item in items] or value


_GpuModels = Annotated[list[Annotated[str, Field(max_length=100)]], Field(min_length=1, max_length=20), ONE_OR_MORE]
_CapacityTypes = Annotated[list[Annotated[Capacity, any_spelling(Capacity)]], Field(min_length=1), ONE_OR_MORE]


class GpuPool(ManifestModel):
    accelerators: Annotated[_GpuModels, BeforeValidator(_unwrap_models)]
    """The GPU models that the GPU pool may provision, such as H100 or A100-80GB."""
    capacity_types: Annotated[_CapacityTypes, AfterValidator(_reject_reserved)] = [Capacity.ON_DEMAND]
    """The capacity types that the GPU pool may use: OnDemand, Spot or both."""
