"""The inputs of `RecallNode` and of its signals and updates."""

from typing import Self

from pydantic import model_validator

from drover.model.common.requests import AttributedRequest, NotAnOption
from drover.model.drain.requests import BaseDrainRequest


class RecallRequest(BaseDrainRequest):
    adopt_only: NotAnOption[bool] = False  # Continue a recall that has no running workflow, and never open a new one.
    auto: bool = False  # Drover repairs the node and returns it to production.

    @property
    def options_text(self) -> str:
        return f"{super().options_text} --auto" if self.auto else super().options_text

    @property
    def is_urgent(self) -> bool:
        """Return True, because a recalled node is faulty and must not wait for a maintenance window."""
        return True


class StageRequest(AttributedRequest):
    """The payload of the `repair`, `production` and `undo` signals and updates."""

    override: bool = False
    automatic: NotAnOption[bool] = False  # No person vouches for the node, so only its agent's checks can return it.

    @model_validator(mode="after")
    def _validate_override(self) -> Self:
        if self.override and not self.reason.strip():
            raise ValueError("An override needs a `reason`, which is recorded")
        if self.override and self.automatic:
            raise ValueError("Only a person can override")
        return self
