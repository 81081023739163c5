"""The settings of `drover worker`."""

from typing import Annotated

from pydantic import Field

from drover.model.common.config_base import ConfigModel


class WorkerSettings(ConfigModel):
    listen: Annotated[str, Field(min_length=1)] = "127.0.0.1"
    """The address on which the worker listens. Use `0.0.0.0` in a pod."""
    port: Annotated[int, Field(ge=0, le=65535)] | None = None
    """The port for probes and metrics. If it is unset, the worker does not listen, so several can share a machine."""
