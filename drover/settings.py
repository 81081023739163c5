"""Drover's own settings: the YAML file that `DROVER_CONFIG` names, overridden by `DROVER_*` variables."""

import os
import re
from datetime import timedelta
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, ValidationError, ValidationInfo, field_validator
from pydantic_core import ErrorDetails
from pydantic_settings import BaseSettings, NoDecode, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from drover.model.alerts.rules import AlertRule, Automation
from drover.model.autoscaling.spec import AutoscalingTimes
from drover.model.budgets.rules import BudgetRules
from drover.model.clouds.accounts import Account
from drover.model.clouds.common import FilePath
from drover.model.common.durations import Duration
from drover.model.common.enums import Allow
from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.requests import list_of_choices
from drover.model.common.temporal_names import DEFAULT_TASK_QUEUE
from drover.model.common.text import join_some, shorten
from drover.model.common.validation import describe_errors, must_match, normalise_field_names
from drover.model.groups.bmc import BmcAccount
from drover.model.settings.assist import AssistSettings
from drover.model.settings.drain import MoveSettings
from drover.model.settings.health import AgentSettings, HealthSettings
from drover.model.settings.owners import OwnerEntry
from drover.model.settings.server import ServerSettings
from drover.model.settings.webhooks import Webhook, require_unique_names
from drover.model.settings.worker import WorkerSettings
from drover.yaml_files import expand_path, read_mapping

DEFAULT_NAMESPACE = "gpu-drover"
_MAY_HOLD_SECRETS = (("accounts",), ("bmc_accounts",), ("webhooks",))
_NamespaceName = Annotated[str, must_match(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?", "a namespace's name")]
_AccountName = Annotated[str, must_match(r"[A-Za-z0-9][-A-Za-z0-9_.]{0,62}", "an account's name")]
_KubernetesVersion = Annotated[str, must_match(r"v?1\.[0-9]{1,3}(\.[0-9]+)?", "a version such as 1.30")]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="DROVER_",
        extra="forbid",
        env_ignore_empty=True,
        str_strip_whitespace=True,
        coerce_numbers_to_str=True,
    )

    task_queue: Annotated[str, Field(min_length=1, max_length=200)] = DEFAULT_TASK_QUEUE
    """The Temporal task queue that the workers and the commands use. Give each cluster its own."""
    context: str | None = None
    """The kubeconfig's context to use. Default: the current one."""
    namespace: _NamespaceName = DEFAULT_NAMESPACE
    """The Kubernetes namespace for placeholders and Drover's ConfigMaps. All of a cluster's workers need the same."""
    ui_url: Annotated[str, must_match(r"https?://\S+", "an address that begins with http:// or https://")] | None = None
    """The Temporal UI's address, for links. By default it is derived for a local Temporal and for Temporal Cloud."""
    placeholder_image: Annotated[str, Field(min_length=1)] = "registry.k8s.io/pause:3.10"
    """The image of placeholder pods. A placeholder reserves its capacity even if the image cannot be pulled."""
    dns_check_image: Annotated[str, Field(min_length=1)] = "registry.k8s.io/e2e-test-images/busybox:1.36.1-1"
    """The image with which [an account's trial](../runbooks/trial.md) checks DNS. It needs BusyBox's commands."""
    give_up_after: Annotated[Duration, NoDecode] = timedelta(minutes=2)
    """How long a replacement pod may be unschedulable or failing. Raise it if an autoscaler adds nodes."""
    cleanup_interval: Annotated[Duration, NoDecode] = timedelta(seconds=15)
    """How often a worker cleans up after terminated workflows."""
    list_deleted_for: Annotated[Duration, NoDecode] = timedelta(minutes=10)
    """How long a deleted group stays listed."""
    moves: MoveSettings = Field(default_factory=MoveSettings)
    """How long a drain waits for a job, a checkpoint or an image."""
    assist_drains: AssistSettings = Field(default_factory=AssistSettings)
    """Whether Drover moves the pods that other tools evict, and the webhook through which it hears of them."""
    owners: Annotated[list[OwnerEntry], Field(max_length=100)] = []
    """A list of other controllers that own pods. It takes precedence over Drover's [table](../concepts/owners.md)."""
    budget: BudgetRules = Field(default_factory=BudgetRules)
    """The node budget of each group. A manifest's `spec.budget` overrides it, field by field."""
    automation: Automation = Field(default_factory=Automation)
    """What alerts may do. A manifest's `spec.automation` overrides it, field by field."""
    autoscaling: AutoscalingTimes = Field(default_factory=AutoscalingTimes)
    """The timing of every autoscaled group. A manifest's `spec.autoscaling` overrides it."""
    alert_rules: Annotated[list[AlertRule], Field(max_length=200)] = []
    """A list of rules. The first that matches an alert chooses its action, and the built-in rules come last."""
    forbid: Annotated[list[Allow | Literal["force", "run"]], NoDecode, list_of_choices(*Allow, "force", "run")] = []
    """The permissions that no request may use."""
    health: HealthSettings = Field(default_factory=HealthSettings)
    """The health checks and their thresholds. The workers send these to the agents with each request."""
    agent: AgentSettings = Field(default_factory=AgentSettings)
    """The agents, and how workers reach them."""
    worker: WorkerSettings = Field(default_factory=WorkerSettings)
    """Where a worker answers `/healthz`, `/readyz` and `/metrics`."""
    server: ServerSettings = Field(default_factory=ServerSettings)
    """The settings of `drover serve`, which does not start without a token for alerts."""
    webhooks: Annotated[list[Webhook], Field(max_length=20), AfterValidator(require_unique_names)] = []
    """A list of webhooks to notify. A worker does not start while a variable that a webhook names is unset."""
    accounts: dict[_AccountName, Account] = {}
    """The cloud accounts, by name. Every worker needs the same accounts."""
    default_account: str = ""
    """The account for a manifest or a command that names none. Default: the only account."""
    bmc_accounts: dict[_AccountName, BmcAccount] = {}
    """The accounts on the BMCs of bare-metal nodes, by name. Every worker needs the same accounts."""
    cache_dir: FilePath | None = None
    """Where the clouds' catalogs are cached. Default: `~/.cache/gpu-drover` on Linux."""
    catalog_max_age: Annotated[Duration, NoDecode] = timedelta(hours=6)
    """How long a catalog is used before the cloud is asked again."""
    min_kubernetes_for_gpus: _KubernetesVersion = "1.30"
    """On an older version of Kubernetes, `apply` refuses to create a group with GPUs."""

    @field_validator("default_account")
    @classmethod
    def _names_an_account(cls, name: str, info: ValidationInfo) -> str:
        accounts = info.data.get("accounts")
        if name and accounts and name not in accounts:
            raise ValueError(f"there is no account named {shorten(name, 60)}. {did_you_mean(name, accounts)}")
        return name

    def has_agent(self, group: str) -> bool:
        """Whether the settings say that the group's nodes run the agent. No agent is contacted."""
        configured = self.health.for_group(group).agent
        return self.agent.token_file is not None if configured is None else configured

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_settings() -> Settings:
    path = os.environ.get("DROVER_CONFIG")
    fields = read_mapping(expand_path(path), Code.BAD_SETTINGS) if path else {}
    try:
        # A leading underscore would be taken for an option of the settings library.
        return Settings(**{name.lstrip("_"): value for name, value in normalise_field_names(Settings, fields).items()})
    except ValidationError as error:
        # People paste keys into accounts by mistake, and a webhook's URL is a secret, so neither value is echoed.
        pairs = zip(error.errors(), error.errors(include_input=False), strict=True)
        faults = [redacted if fault["loc"][:1] in _MAY_HOLD_SECRETS else fault for fault, redacted in pairs]
        causes = [f"{_source_variable(fault) or path}: {describe_errors(Settings, [fault])}" for fault in faults]
        raise DroverError(Code.BAD_SETTINGS, join_some(causes, separator=" ")) from None
    except SettingsError as error:  # Its cause is dropped, because that would echo the value.
        name = re.search(r'field "(\w+)"', str(error))
        raise DroverError(Code.BAD_SETTINGS, f"DROVER_{name[1].upper() if name else '*'} is not JSON.") from None
    except ValueError as error:
        raise DroverError(Code.BAD_SETTINGS, f"{path}: {error}.") from None


def _source_variable(fault: ErrorDetails) -> str | None:
    """Return the environment variable that supplied the faulty value, if one did."""
    if not fault["loc"] or fault["loc"][0] not in Settings.model_fields:
        return None
    wanted = f"DROVER_{fault['loc'][0]}".upper()
    return next((name for name, value in os.environ.items() if value and name.upper() == wanted), None)
