"""The requests of the release and reboot runbooks."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from drover.model.cluster.pod_templates import PodTemplate
from drover.model.common.requests import NotAnOption
from drover.model.drain.requests import DrainRequest


class ReleaseRequest(DrainRequest):
    # A scale-down sets this. The release is refused if the node is under repair, or the group is already this small.
    down_to: NotAnOption[Annotated[int, Field(ge=0)] | None] = None
    idle_only: NotAnOption[bool] = False  # refuse the release if the node runs a workload
    but_for: NotAnOption[Annotated[str, Field(max_length=600)]] = ""  # Stored name. `idle_only` skips this failed job.


class RebootRequest(DrainRequest):
    force: bool = False
    power_cycle: bool = False
    run: NotAnOption[PodTemplate | None] = None  # a maintenance pod; web users may not run any pod on any node

    @model_validator(mode="after")
    def _check_run_is_not_forced(self) -> Self:
        if self.run and self.force:
            raise ValueError("`run` needs an empty node, and `force` moves no pod")
        return self

    @property
    def is_urgent(self) -> bool:
        return self.urgent or self.force

    @property
    def options_text(self) -> str:
        return super().options_text + (" --force" * self.force) + (" --power-cycle" * self.power_cycle)

    @property
    def permissions_used(self) -> list[str]:
        return [*super().permissions_used, *(name for name in ("force", "run") if getattr(self, name))]
