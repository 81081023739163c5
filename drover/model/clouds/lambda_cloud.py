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
    """Holds the API key and nothing else."""
    api_key_env: EnvVarName = "LAMBDA_API_KEY"
    """The variable that holds the key, where there is no file."""
    startup_script: FilePath | None = None
    """Joins a machine to the cluster, and is needed to launch one. It holds a join token, so it is a file of the
    worker's and in no manifest."""
    ssh_key: _Name = ""
    """The name of an SSH key in the account, for groups that name none."""
    request_interval: Duration = timedelta(seconds=1)
    """The least time between two requests of one process."""
    launch_interval: Duration = timedelta(seconds=12)
    """The least time between two launches of one process."""


class LambdaOptions(BaseOptions):
    ssh_key: _Name = ""
    """The name of a key in the account. Default: the account's `ssh_key`."""
    file_systems: _Names = []
    """The names of file systems to mount."""
    firewall_rulesets: _Names = []
    """The ids of firewall rulesets, which apply beside the account's global rules."""


class LambdaConventions(CloudConventions):
    installs_drivers = False
