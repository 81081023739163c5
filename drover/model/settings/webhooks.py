"""The `webhooks` setting. A webhook's URL is a secret, so no error message here includes it."""

from collections.abc import Sequence
from datetime import timedelta
from enum import StrEnum
from typing import Annotated, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, SecretStr, model_validator

from drover.model.common.config_base import ONE_OR_MORE, ConfigModel, EnvVarName, any_spelling
from drover.model.common.durations import Duration
from drover.model.common.notifications import NotificationTopic


class WebhookFormat(StrEnum):
    JSON = "json"
    SLACK = "slack"


def is_http_url(text: str) -> bool:
    try:
        url = urlsplit(text)
        return url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0 and len(text.split()) == 1
    except ValueError:
        return False


def _check_url(url: SecretStr) -> SecretStr:
    if not is_http_url(url.get_secret_value().strip()):
        raise ValueError("is not an address that begins with http:// or https://")
    return url


def _check_name(name: str) -> str:
    if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum() and len(name) <= 63):
        raise ValueError("should be at most 63 letters, digits, - and _")
    return name


class Webhook(ConfigModel):
    name: Annotated[str, AfterValidator(_check_name)]
    """The name that histories, logs and errors use for the webhook. They never show its URL."""
    url: Annotated[SecretStr, AfterValidator(_check_url)] | None = None
    """The webhook's URL. Set either this or `url_env`."""
    url_env: EnvVarName | None = None
    """The environment variable that holds the URL."""
    format: Annotated[WebhookFormat, any_spelling(WebhookFormat)] = WebhookFormat.JSON
    """The payload format: Drover's own `json`, or `slack` for a Slack incoming webhook."""
    topics: Annotated[list[Annotated[NotificationTopic, any_spelling(NotificationTopic)]], ONE_OR_MORE] = []
    """The notification topics to send. Default: all."""
    token_env: EnvVarName | None = None
    """The environment variable whose value is sent as `Authorization: Bearer`."""
    secret_env: EnvVarName | None = None
    """The environment variable that holds the key with which each body is signed."""
    give_up_after: Annotated[Duration, Field(ge=timedelta(seconds=1), le=timedelta(days=7))] = timedelta(hours=6)
    """How long a message is retried."""

    @model_validator(mode="after")
    def _has_one_address(self) -> Self:
        if (self.url is None) == (self.url_env is None):
            raise ValueError("needs either `url` or `url_env`")
        return self

    def subscribes_to(self, topic: NotificationTopic) -> bool:
        return not self.topics or topic in self.topics


def require_unique_names(webhooks: Sequence[Webhook]) -> Sequence[Webhook]:
    names = [webhook.name for webhook in webhooks]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise ValueError(f"two are named {twice}")
    return webhooks
