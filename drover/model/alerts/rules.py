"""What Drover may do by itself, and the rules that say what each alert asks for."""

import re
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, Field, model_validator

from drover.model.common.config_base import TEXT_VALUES, ConfigModel, ManifestModel, any_spelling
from drover.model.common.durations import Delay, Duration
from drover.model.common.enums import Allow
from drover.model.common.requests import list_of_choices
from drover.model.health.results import Remedy

REPAIR_REMEDIES = (Remedy.RESET_GPU, Remedy.REBOOT, Remedy.REPLACE)


class AlertAction(StrEnum):
    """From the mildest."""

    RECORD = "record"
    NOTIFY = "notify"
    CHECK = "check"
    PAUSE = "pause"
    DRAIN = "drain"
    RECALL = "recall"
    REPAIR = "repair"

    @property
    def holds_node(self) -> bool:
        return self not in (AlertAction.RECORD, AlertAction.NOTIFY, AlertAction.CHECK)


def _pattern(text: str) -> str:
    try:
        re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return text


class AlertRule(ConfigModel):
    match: Annotated[
        dict[str, Annotated[str, Field(max_length=500), AfterValidator(_pattern)]], Field(max_length=20), TEXT_VALUES
    ]
    """By label, a regular expression for its whole value. All must match."""
    action: Annotated[AlertAction, any_spelling(AlertAction)]
    """What a matching alert leads to."""
    remedy: Annotated[Remedy, any_spelling(Remedy)] | None = None
    """Where a repair begins: `reset-gpu`, `reboot` or `replace`. Default: the alert's, or a reboot. With `replace`, the
    machine is given up even if no check sees the fault."""

    @model_validator(mode="after")
    def _remedy_repairs(self) -> Self:
        if self.remedy and (self.action is not AlertAction.REPAIR or self.remedy not in REPAIR_REMEDIES):
            raise ValueError(
                f"`remedy` needs the action repair, and is {', '.join(REPAIR_REMEDIES[:-1])} or {REPAIR_REMEDIES[-1]}"
            )
        return self


class Automation(ManifestModel):
    """What a group leaves out comes from the settings."""

    enabled: bool | None = None
    """Whether alerts may hold, drain and repair nodes, and are not only recorded. Default: false."""
    allow: Annotated[list[Allow], list_of_choices(*Allow)] | None = None
    """The permissions that a blocked automatic drain gets. `forbid` outranks them."""
    allow_after: Delay | None = None
    """How long after the recall it gets them. Default: 15m."""
    notice_overrides_budgets: bool | None = None
    """Whether a pod is deleted in spite of its PodDisruptionBudget when the cloud is about to take its node. Default:
    false."""
    notice_lead: Annotated[Duration, Field(ge=timedelta(minutes=10))] | None = None
    """How long before its deadline a notice holds its node whatever the group's out-of-service limit. Default: 1h."""
    boot_grace: Delay | None = None
    """How long after a node has become Ready a fault must last to count; `0s` for none. Default: 5m."""
    max_reboots: Annotated[int, Field(ge=0, le=5)] | None = None
    """How often a machine is rebooted, and a GPU reset, before the next step. Default: 2."""
    reboots_within: Duration | None = None
    """How long those count. Default: 3d."""
    timeout: Duration | None = None
    """For each drain, reboot and purchase of a repair. Default: 30m."""
    overdue_after: Duration | None = None
    """When people are told, once, that a recall is still open. Default: 1d."""


class AutomationRules(BaseModel):
    """A group's `Automation`, with nothing left out."""

    enabled: bool = False
    allow: list[Allow] = []
    allow_after: timedelta = timedelta(minutes=15)
    notice_overrides_budgets: bool = False
    notice_lead: timedelta = timedelta(hours=1)
    boot_grace: timedelta = timedelta(minutes=5)
    max_reboots: int = 2
    reboots_within: timedelta = timedelta(days=3)
    timeout: timedelta = timedelta(minutes=30)
    overdue_after: timedelta = timedelta(days=1)

    @classmethod
    def from_layers(cls, *layers: Automation) -> Self:
        """A later layer wins."""
        return cls(**{name: value for layer in layers for name, value in layer if value is not None})
