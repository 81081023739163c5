"""The request of the drain runbook, and the drain options that other runbooks share."""

from typing import Annotated

from pydantic import BeforeValidator, Field

from drover.model.common import requests
from drover.model.common.enums import Policy
from drover.model.common.requests import MAX_NODES, NodeName, NotAnOption, strip_and_lower
from drover.model.common.text import shorten


def _require_drain_policy(policy: object) -> object:
    if policy not in (Policy.GRACEFUL, Policy.EVICT):
        raise ValueError(f"should be 'graceful' or 'evict', not {shorten(repr(policy), 60)}")
    return policy


DrainPolicy = Annotated[Policy, BeforeValidator(_require_drain_policy), BeforeValidator(strip_and_lower)]


class BaseDrainRequest(requests.DisruptiveRequest, requests.NodeRequest):
    policy: Annotated[Policy, BeforeValidator(strip_and_lower)] = Policy.GRACEFUL
    # The nodes that are being drained at the same time, including this one. None of them receives pods.
    alongside: NotAnOption[Annotated[list[NodeName], Field(max_length=MAX_NODES)]] = []
    surge: bool | None = None  # None means that the group's setting decides

    @property
    def options_text(self) -> str:
        surge = {None: "", True: " --surge", False: " --no-surge"}[self.surge]
        return f"--policy {self.policy} {super().options_text}{surge}"


class DrainRequest(BaseDrainRequest):
    policy: DrainPolicy = Policy.GRACEFUL


class DrainNodeRequest(DrainRequest):
    notice: bool = False  # drain to the deadline of the node's cloud notice; refused if the node has no notice

    @property
    def is_urgent(self) -> bool:
        return self.urgent or self.notice

    @property
    def is_unattended(self) -> bool:
        return (self.automatic or self.notice) and not self.dry_run
