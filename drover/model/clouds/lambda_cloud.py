from datetime import timedelta
from typing import Annotated, Literal

from pydantic import Field

from drover.model.clouds.common import BaseAccount, BaseOptions, CloudConventions, FilePath
from drover.model.common.config_base import ONE_OR_MORE, EnvVarName
from drover.model.common.durations import Duration

_Name = Annotated[str, Field(max_length=64)]
_Names = Annotated[list[_Name], Field(max_length=50), ONE_OR_MORE]


class LambdaAccount(BaseAccount):
    provider: Literal["lambda"]
    api_key_file: FilePath | None = None
    """A file that contains only the API key."""
    api_key_env: EnvVarName = "LAMBDA_API_KEY"
    """The environment variable that holds the API key, if no file is set."""
    startup_script: FilePath | None = None
    """The script that joins a machine to the cluster, which is required to launch one. It contains a join token, so it
    is a file on the worker and not part of a manifest."""
    ssh_key: _Name = ""
    """The name of an SSH key in the account, for groups that name none."""
    request_interval: Duration = timedelta(seconds=1)
    """The minimum time between two requests from one process."""
    launch_interval: Duration = timedelta(seconds=12)
    """The minimum time between two launches from one process."""


class LambdaOptions(BaseOptions):
    ssh_key: _Name = ""
    """The name of an SSH key in the account. Default: the account's `ssh_key`."""
    file_systems: _Names = []
    """The names of file systems to mount."""
    firewall_rulesets: _Names = []
    """The ids of firewall rulesets, which apply in addition to the account's global rules."""


class LambdaConventions(CloudConventions):
    installs_drivers = False
