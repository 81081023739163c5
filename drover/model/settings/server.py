"""The settings of `drover serve`."""

import re
from datetime import timedelta
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, Field, model_validator

from drover.model.clouds.common import FilePath
from drover.model.common.config_base import ONE_OR_MORE, ConfigModel
from drover.model.common.durations import Duration
from drover.model.common.validation import must_match

ALERT_TOKEN_VARIABLE = "DROVER_ALERT_TOKEN"
_MIB = 1024 * 1024

Header = Annotated[str, must_match(r"[-A-Za-z0-9]{1,100}", "a header's name")]
SnsTopicArn = Annotated[
    str, must_match(r"arn:aws(-us-gov)?:sns:[a-z]{2}(-[a-z]+)+-[0-9]+:[0-9]{12}:[-\w]+", "a topic's ARN")
]


Names = Annotated[list[Annotated[str, Field(min_length=1, max_length=300)]], Field(max_length=1000), ONE_OR_MORE]
Origin = Annotated[
    str,
    must_match(r"(?i)https?://([-a-z0-9.]+|\[[0-9a-f:]+\])(:[0-9]{1,5})?/?", "an address with no path"),
    AfterValidator(lambda url: re.sub(r"^(http://.*):80$|^(https://.*):443$", r"\1\2", url.rstrip("/").lower())),
]


class SignInProxy(ConfigModel):
    secret_file: FilePath
    """Holds the secret, of 32 characters or more, by which the proxy proves itself. It is read at each request."""
    user_header: Header = "X-Forwarded-Email"
    """The header that names the user."""
    groups_header: Header | None = None
    """The header that lists the user's groups, joined by commas. Name only one that the proxy sets: its users can set
    any other."""
    operators: Names = []
    """The users who are operators, in any letter case."""
    operator_groups: Names = []
    """The groups whose members are operators."""
    viewer_groups: Names = []
    """The groups whose members are viewers. With none, whoever the proxy lets in is one."""

    @model_validator(mode="after")
    def _groups_have_a_header(self) -> Self:
        if (self.operator_groups or self.viewer_groups) and not self.groups_header:
            raise ValueError("groups need `groups_header`, such as X-Forwarded-Groups")
        return self


class SignInSettings(ConfigModel):
    tokens_file: FilePath | None = None
    """The people and programs that have a token, as `drover token` prints them."""
    proxy: SignInProxy | None = None
    """A proxy that signs people in, and names them in a header."""
    session: Duration = timedelta(hours=12)
    """How long a browser stays signed in."""

    @property
    def is_configured(self) -> bool:
        return bool(self.tokens_file or self.proxy)


class ServerSettings(ConfigModel):
    listen: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address on which it listens: `0.0.0.0` in a pod."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9420
    """For the console, the API and alerts."""
    url: Origin | None = None
    """Where browsers reach it, with no path. With `https://`, cookies are sent only over TLS."""
    sign_in: SignInSettings = Field(default_factory=SignInSettings)
    """Who may use the console and the API. With nothing here, nobody may."""
    token_file: FilePath | None = None
    """Holds the alerts' token, where `DROVER_ALERT_TOKEN` is not set. It is read at each request, so it can be
    rotated."""
    max_body: Annotated[ByteSize, Field(ge=1024, le=16 * _MIB)] = ByteSize(4 * _MIB)
    """The largest request to `/alerts`."""
    grafana_signature_header: Header = "X-Grafana-Alerting-Signature"
    """The header in which Grafana sends its signature."""
    grafana_timestamp_header: Header = "X-Grafana-Alerting-Timestamp"
    """The header in which Grafana sends the time that it signed."""
    sns_topics: Annotated[list[SnsTopicArn], ONE_OR_MORE] = []
    """The ARNs of the topics that are believed. Any AWS customer can have SNS sign a message."""
