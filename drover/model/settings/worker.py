"""The settings of `drover worker`."""

from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ConfigModel


class WorkerSettings(ConfigModel):
    listen: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address on which it listens: `0.0.0.0` in a pod."""
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """With none it does not listen, so that any number of workers can share a machine."""
