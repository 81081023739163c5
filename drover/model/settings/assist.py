"""The `assist_drains` settings, which say whether and how `drover serve` answers the webhook on evictions."""

from datetime import timedelta
from typing import Annotated

from pydantic import Field

from drover.model.clouds.common import FilePath
from drover.model.common.config_base import ConfigModel
from drover.model.common.durations import Duration


class AssistSettings(ConfigModel):
    enabled: bool = False
    """Whether `drover serve` answers the webhook. The chart's value `assistDrains` sets this and the files below."""
    limit: Duration = timedelta(minutes=10)
    """The longest that Drover makes another tool's eviction wait."""
    port: Annotated[int, Field(ge=0, le=65535)] = 9422
    """The webhook's HTTPS port, on the address `server.listen`."""
    cert_file: FilePath | None = None
    """A file with the webhook's certificate, in PEM. This file and the next three are read again when they change."""
    key_file: FilePath | None = None
    """A file with the certificate's private key."""
    secret_file: FilePath | None = None
    """A file with 32 to 200 random letters, digits, `-` or `_`. The webhook answers only at `/evictions/SECRET`."""
    client_ca_file: FilePath | None = None
    """A file of certificate authorities. If it is set, callers also need a client certificate from one of them."""
