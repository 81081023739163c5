"""What each runbook takes."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from drover.model.cluster.pod_templates import PodTemplate
from drover.model.drain.requests import DrainRequest


class ReleaseRequest(DrainRequest):
    # For a scale-down, which takes no node that is under repair, and none once the group is this small.
    down_to: Annotated[int, Field(ge=0)] | None = None
    idle_only: bool = False  # it moves no pod, and is refused if the node has any work
    but_for: Annotated[str, Field(max_length=600)] = ""  # a multi-node job that could not start, and is no such work


class RebootRequest(DrainRequest):
    force: bool = False
    run: PodTemplate | None = None  # on the empty node, before the reboot

    @model_validator(mode="after")
    def _runs_on_an_empty_node(self) -> Self:
        if self.run and self.force:
            raise ValueError("`run` needs an empty node, and `force` moves no pod")
        return self

    @property
    def is_urgent(self) -> bool:
        return self.urgent or self.force

    @property
    def options_text(self) -> str:
        return super().options_text + " --force" * self.force

    @property
    def permissions_used(self) -> list[str]:
        return [*super().permissions_used, *["force"] * self.force, *["run"] * bool(self.run)]
