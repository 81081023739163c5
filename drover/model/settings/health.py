"""The settings of health checks, and of the agents that run them."""

from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from drover.model.clouds.common import FilePath
from drover.model.common.config_base import ConfigModel
from drover.model.common.durations import Duration
from drover.model.common.validation import must_match
from drover.model.health.rules import HealthThresholds, deep_merge

Command = Annotated[list[str], Field(max_length=50)]


class GroupHealthSettings(HealthThresholds):
    agent: bool | None = None
    """Whether the nodes run an agent. Default: yes in the chart, or if `agent.token_file` is set."""
    gpus: Annotated[int, Field(ge=0, le=1024)] | None = None
    """How many cards a node has. Default: as its machine type or the Node says."""
    validation_pod: FilePath | None = None
    """The path, on the workers, of a Pod's manifest. It must succeed on a node before the node takes work."""
    validation_timeout: Duration = timedelta(minutes=20)
    """How long that pod may take."""

    @cached_property
    def thresholds(self) -> HealthThresholds:
        return HealthThresholds.model_validate(
            self.model_dump(include=set(HealthThresholds.model_fields), exclude_unset=True)
        )


class HealthSettings(GroupHealthSettings):
    sweep: bool = True
    """Whether sweeps start by themselves. There is no Schedule while no group has an agent."""
    sweep_interval: Annotated[Duration, Field(ge=timedelta(seconds=2))] = timedelta(minutes=5)
    """How often they do."""
    groups: dict[str, GroupHealthSettings] = {}
    """By a group's name, what differs for it: any of these settings but the sweep's."""

    @property
    def stale_after(self) -> timedelta:
        """A result this old has missed two sweeps."""
        return 2 * self.sweep_interval

    def for_group(self, group: str) -> GroupHealthSettings:
        return self._merged.get(group) or self._merged[""]

    def thresholds_for(self, group: str) -> HealthThresholds:
        return self.for_group(group).thresholds

    @cached_property
    def _merged(self) -> dict[str, GroupHealthSettings]:
        common = self.model_dump(include=set(GroupHealthSettings.model_fields), exclude_unset=True)
        own: dict[str, dict[str, Any]] = {"": {}}
        own |= {name: each.model_dump(exclude_unset=True) for name, each in self.groups.items()}
        return {name: GroupHealthSettings.model_validate(deep_merge(common, fields)) for name, fields in own.items()}


class AgentSettings(ConfigModel):
    token_file: FilePath | None = None
    """Holds a secret that all agents share, for agents that have no Kubernetes credentials. Any node can then reset or
    reboot any other. Without it, each node has an identity of its own."""
    identity_file: FilePath | None = None
    """Holds the service-account token by which an agent proves its node to `report_to`. The chart mounts it."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9410
    """The port on which an agent listens, and a worker asks."""
    url: Annotated[str, must_match(r"https?://([^\s{}]|\{(address|node|port)\})+", "a URL")] = "http://{address}:{port}"
    """Where a worker finds a node's agent. `{node}` is the node's name."""
    through_api_server: bool = False
    """Whether a worker goes through the API server's proxy instead, to the pod labelled
    `app.kubernetes.io/name=gpu-drover-agent` in Drover's namespace."""
    timeout: Duration = timedelta(seconds=75)
    """After which a worker counts an agent that has not answered as silent."""
    listen: str = "0.0.0.0"
    """The address on which an agent listens."""
    root: FilePath = Path("/")
    """Where the host's file system is mounted in the agent's container."""
    state_dir: FilePath | None = None
    """Where an agent keeps its place in the kernel log, and its list of GPUs."""
    report_to: Annotated[str, must_match(r"https?://[^\s/?#@]+(/[^\s?#]*)?", "a URL")] | None = None
    """The URL of `drover serve`, for an agent. Without it, a kernel fault waits for the next sweep."""
    reset_command: Command = []
    """A list of words, run with no shell for at most 2 minutes, that resets the GPU whose PCI address `{gpu}` stands
    for. Without it, an agent resets none."""
    reboot_command: Command = []
    """Likewise, to reboot the host. Without it, an agent never does."""
