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
    """A file with the proxy's shared secret, of 32 characters or more. It is read at each request."""
    user_header: Header = "X-Forwarded-Email"
    """The header that names the user."""
    groups_header: Header | None = None
    """The header that lists the user's groups, separated by commas. The proxy must set it, because users can forge
    any header that the proxy does not set."""
    operators: Names = []
    """The users who are operators. Case is ignored."""
    operator_groups: Names = []
    """The groups whose members are operators."""
    viewer_groups: Names = []
    """The groups whose members are viewers. If it is empty, everyone whom the proxy lets in is a viewer."""

    @model_validator(mode="after")
    def _groups_have_a_header(self) -> Self:
        if (self.operator_groups or self.viewer_groups) and not self.groups_header:
            raise ValueError("groups need `groups_header`, such as X-Forwarded-Groups")
        return self


class SignInSettings(ConfigModel):
    tokens_file: FilePath | None = None
    """A file of users and their tokens, with one line from `drover token` for each."""
    proxy: SignInProxy | None = None
    """An authenticating proxy that passes the user's name in a header."""
    session: Duration = timedelta(hours=12)
    """How long a browser stays signed in."""

    @property
    def is_configured(self) -> bool:
        return bool(self.tokens_file or self.proxy)


class ServerSettings(ConfigModel):
    listen: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address on which the server listens. Use `0.0.0.0` in a pod."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9420
    """The port for the console, the API and alerts."""
    url: Origin | None = None
    """The URL at which browsers reach the server, with no path. With `https://`, cookies are sent only over TLS."""
    sign_in: SignInSettings = Field(default_factory=SignInSettings)
    """Who may use the console and the API. If it is empty, nobody may."""
    token_file: FilePath | None = None
    """A file with the alert token, if `DROVER_ALERT_TOKEN` is unset. It is read at each request, to allow rotation."""
    max_body: Annotated[ByteSize, Field(ge=1024, le=16 * _MIB)] = ByteSize(4 * _MIB)
    """The maximum size of a request to `/alerts`."""
    grafana_signature_header: Header = "X-Grafana-Alerting-Signature"
    """The header in which Grafana sends its signature."""
    grafana_timestamp_header: Header = "X-Grafana-Alerting-Timestamp"
    """The header in which Grafana sends the signature's timestamp."""
    sns_topics: Annotated[list[SnsTopicArn], ONE_OR_MORE] = []
    """The ARNs of the SNS topics to trust. A signature is not enough, because SNS signs for any AWS customer."""
