"""Turns the account's start-up script into user data, with variables that say which Node to register."""

import re
import shlex
from collections.abc import Mapping
from pathlib import Path

import yaml

from drover.clouds.calls import read_secret
from drover.model.clouds.pools import CloudError, CloudErrorKind

_MAX_BYTES = 1_000_000
_SHELL = re.compile(r"#! ?(\S*/env +(-S +)?|\S*/)(ba|da|k|z)?sh(\s.*)?")
_TOKEN_LIKE = re.compile(r"[\w.+/-]{12,}")
_SEE_EXAMPLE = "Start from examples/lambda-join.sh."


class StartupScript:
    """The account's start-up script. Its text is a secret, so no error quotes it."""

    def __init__(self, path: Path | None) -> None:
        if path is None:
            cause = "The account has no `startup_script`, so a Lambda machine would never join the cluster."
            raise CloudError(CloudErrorKind.INVALID, cause, f"Name one in the account's settings. {_SEE_EXAMPLE}")
        self._path = path
        self._text = read_secret(path, "startup_script")

    @property
    def secrets(self) -> set[str]:
        return set(_TOKEN_LIKE.findall(self._text))

    def user_data(self, variables: Mapping[str, str]) -> str:
        exports = [f"export {name}={shlex.quote(value)}" for name, value in variables.items()]
        first, _, rest = self._text.partition("\n")
        if first.rstrip() == "#cloud-config":
            text = self._cloud_config(exports)
        elif _SHELL.fullmatch(first):
            text = "\n".join([first, *exports, rest, ""])
        else:
            raise self._invalid("begins with neither a shell's #! line nor #cloud-config", _SEE_EXAMPLE)
        if len(text.encode()) > _MAX_BYTES:
            raise self._invalid("is over Lambda's limit of 1 MB", "Let it download what is large.")
        return text

    def _cloud_config(self, exports: list[str]) -> str:
        """Put the exports first in each command list. cloud-init runs a list as one script, so the rest see them."""
        try:
            config = yaml.safe_load(self._text + "\n")
        except (yaml.YAMLError, ValueError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise self._invalid(f"is not valid YAML{where}", "Check it with `cloud-init schema`.") from None
        if not isinstance(config, dict) or not isinstance(config.get("runcmd"), list):
            raise self._invalid("has no `runcmd` list", "Join the cluster in `runcmd`, with the DROVER_ variables.")
        for section in ("bootcmd", "runcmd"):
            if isinstance(config.get(section), list):
                config[section] = exports + config[section]
        return "#cloud-config\n" + yaml.safe_dump(config, sort_keys=False, width=_MAX_BYTES)

    def _invalid(self, fault: str, way_out: str) -> CloudError:
        return CloudError(CloudErrorKind.INVALID, f"The account's `startup_script`, {self._path}, {fault}.", way_out)
