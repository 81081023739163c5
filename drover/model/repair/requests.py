"""What each runbook takes."""

from typing import Self

from pydantic import model_validator

from drover.model.common.requests import AttributedRequest
from drover.model.drain.requests import BaseDrainRequest


class RecallRequest(BaseDrainRequest):
    adopt_only: bool = False  # take over a recall whose run is missing, and never open a new one
    auto: bool = False  # Drover repairs it and returns it

    @property
    def options_text(self) -> str:
        return super().options_text + " --auto" * self.auto

    @property
    def is_urgent(self) -> bool:
        """A recall is for a fault."""
        return True


class StageRequest(AttributedRequest):
    """For `RecallNode`'s signals and updates."""

    override: bool = False
    automatic: bool = False  # no person vouches for the node, so only its agent's checks can return it

    @model_validator(mode="after")
    def _override_says_why(self) -> Self:
        if self.override and not self.reason.strip():
            raise ValueError("An override needs a `reason`, which is recorded")
        if self.override and self.automatic:
            raise ValueError("Only a person can override")
        return self
