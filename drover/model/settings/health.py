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
    """How many physical GPUs a node should have. Default: the number that its machine type or Node reports."""
    validation_pod: FilePath | None = None
    """The path, on the workers, of a Pod manifest. The pod must succeed on a node before the node enters service."""
    validation_timeout: Duration = timedelta(minutes=20)
    """How long the validation pod may take."""

    @cached_property
    def thresholds(self) -> HealthThresholds:
        return HealthThresholds.model_validate(
            self.model_dump(include=set(HealthThresholds.model_fields), exclude_unset=True)
        )


class HealthSettings(GroupHealthSettings):
    sweep: bool = True
    """Whether sweeps run on a schedule. The Temporal Schedule exists only while some group has agents."""
    sweep_interval: Annotated[Duration, Field(ge=timedelta(seconds=2))] = timedelta(minutes=5)
    """The time between sweeps."""
    groups: dict[str, GroupHealthSettings] = {}
    """Overrides by group name. Any of these settings can be overridden except `sweep` and `sweep_interval`."""

    @property
    def stale_after(self) -> timedelta:
        """The age at which a result has missed two sweeps."""
        return 2 * self.sweep_interval

    def for_group(self, group: str) -> GroupHealthSettings:
        return self._merged.get(group) or self._merged[""]

    def thresholds_for(self, group: str) -> HealthThresholds:
        return self.for_group(group).thresholds

    @cached_property
    def _merged(self) -> dict[str, GroupHealthSettings]:
        common = self.model_dump(include=set(GroupHealthSettings.model_fields), exclude_unset=True)
        overrides: dict[str, dict[str, Any]] = {"": {}}
        overrides |= {name: group.model_dump(exclude_unset=True) for name, group in self.groups.items()}
        return {
            name: GroupHealthSettings.model_validate(deep_merge(common, fields)) for name, fields in overrides.items()
        }


class AgentSettings(ConfigModel):
    token_file: FilePath | None = None
    """A file with a secret that all agents share, for agents without Kubernetes credentials. Any node can then reset
    or reboot any other. If it is unset, each node has its own identity."""
    identity_file: FilePath | None = None
    """The service-account token file with which an agent authenticates to `report_to`. The chart mounts it."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9410
    """The port on which agents listen."""
    url: Annotated[str, must_match(r"https?://([^\s{}]|\{(address|node|port)\})+", "a URL")] = "http://{address}:{port}"
    """The URL at which a worker reaches a node's agent. `{node}` is the node's name."""
    through_api_server: bool = False
    """Whether workers reach agents through the API server's proxy instead of `url`. The agent is then the pod labelled
    `app.kubernetes.io/name=gpu-drover-agent` in Drover's namespace."""
    timeout: Duration = timedelta(seconds=75)
    """How long a worker waits for an agent to answer."""
    listen: str = "0.0.0.0"
    """The address on which an agent listens."""
    root: FilePath = Path("/")
    """Where the host's file system is mounted in the agent's container."""
    state_dir: FilePath | None = None
    """The directory in which an agent saves its position in the kernel log and its list of GPUs."""
    report_to: Annotated[str, must_match(r"https?://[^\s/?#@]+(/[^\s?#]*)?", "a URL")] | None = None
    """The URL of `drover serve`, to which agents report kernel faults. Without it, a fault waits for the next sweep."""
    reset_command: Command = []
    """The command that resets a GPU, as a list of arguments in which `{gpu}` is the PCI address. It runs without a
    shell, for at most 2 minutes. If it is unset, the agent resets no GPU."""
    reboot_command: Command = []
    """The command that reboots the host, run like `reset_command`. If it is unset, the agent never reboots."""
