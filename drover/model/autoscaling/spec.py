"""Autoscaling and GPU pools, as people set them."""

from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field

from drover.model.common.config_base import ONE_OR_MORE, ManifestModel, any_spelling
from drover.model.common.durations import Duration
from drover.model.common.enums import Capacity


class Scaler(StrEnum):
    DROVER = "drover"
    CLOUD = "cloud"  # GKE's or AKS's own


class ResolvedTimes(BaseModel):
    """An `AutoscalingTimes` with nothing left out."""

    idle_after: timedelta = timedelta(minutes=10)
    ready_within: timedelta = timedelta(minutes=30)
    retry_after: timedelta = timedelta(minutes=1)


class AutoscalingTimes(ManifestModel):
    """What a group leaves out comes from the settings."""

    idle_after: Duration | None = None
    """For how long a node is idle before it is released. Default: 10m."""
    ready_within: Duration | None = None
    """For how long the cloud is waited for, and then a new machine before it is given back. Default: 30m."""
    retry_after: Duration | None = None
    """The pause after a purchase that failed. It doubles with each further one, up to 32 times as long. Default: 1m."""

    def with_defaults(self, defaults: "AutoscalingTimes") -> ResolvedTimes:
        said = {name: value for part in (defaults, self) for name, value in part if value is not None}
        return ResolvedTimes.model_construct(
            **{name: said[name] for name in ResolvedTimes.model_fields if name in said}
        )


def expand_boolean_shorthand(value: Any) -> Any:
    """`autoscaling: true` is `autoscaling: {enabled: true}`."""
    word = str(value).strip().lower() if isinstance(value, bool | str) else ""
    if word in ("true", "on", "yes", "false", "off", "no"):
        return {"enabled": word}
    if not isinstance(value, dict | BaseModel | None):
        raise ValueError("should be true or false, or have fields such as `idleAfter` and `owner`")
    return value


def _sold_to_anyone(types: list[Capacity]) -> list[Capacity]:
    if reserved := [each for each in types if each.is_reserved]:
        raise ValueError(f"{reserved[0]} capacity is for one machine type: give it an autoscaled group of its own")
    return list(dict.fromkeys(types))


def _by_model(value: Any) -> Any:
    """As a group's `accelerator.gpu` names one."""
    items = value if isinstance(value, list) else []
    return [each["model"] if isinstance(each, dict) and set(each) == {"model"} else each for each in items] or value


class GpuPool(ManifestModel):
    accelerators: Annotated[
        list[Annotated[str, Field(max_length=100)]],
        Field(min_length=1, max_length=20),
        ONE_OR_MORE,
        BeforeValidator(_by_model),
    ]
    """The GPU models that may be bought, such as H100 or A100-80GB."""
    capacity_types: Annotated[
        list[Annotated[Capacity, any_spelling(Capacity)]],
        Field(min_length=1),
        ONE_OR_MORE,
        AfterValidator(_sold_to_anyone),
    ] = [Capacity.ON_DEMAND]
    """OnDemand, Spot or both."""
