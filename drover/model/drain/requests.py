"""What each runbook takes."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from drover.model.common.enums import Policy
from drover.model.common.requests import MAX_NODES, DisruptiveRequest, NodeName, NodeRequest, strip_and_lower
from drover.model.common.text import shorten


def _moves_pods(policy: object) -> object:
    if policy not in (Policy.GRACEFUL, Policy.EVICT):
        raise ValueError(f"should be 'graceful' or 'evict', not {shorten(repr(policy), 60)}")
    return policy


DrainPolicy = Annotated[Policy, BeforeValidator(_moves_pods), BeforeValidator(strip_and_lower)]


class BaseDrainRequest(DisruptiveRequest, NodeRequest):
    policy: Annotated[Policy, BeforeValidator(strip_and_lower)] = Policy.GRACEFUL
    # Nodes that are being emptied at the same time, this one among them: none is a destination.
    alongside: Annotated[list[NodeName], Field(max_length=MAX_NODES)] = []
    surge: bool | None = None  # None: as its group says

    @property
    def options_text(self) -> str:
        surge = {None: "", True: " --surge", False: " --no-surge"}[self.surge]
        return f"--policy {self.policy} {super().options_text}{surge}"


class DrainRequest(BaseDrainRequest):
    policy: DrainPolicy = Policy.GRACEFUL


class DrainNodeRequest(DrainRequest):
    notice: bool = False  # it works to the deadline of the node's notice, and is refused without one

    @property
    def is_urgent(self) -> bool:
        return self.urgent or self.notice

    @property
    def is_unattended(self) -> bool:
        return (self.automatic or self.notice) and not self.dry_run
