"""Works out which Node a machine's `user_data` would register. The script is read, and never run."""

import re
import shlex
from dataclasses import dataclass

import yaml

from drover.kube.client import Json

_EXPORT = re.compile(r"""^export DROVER_(\w+)=((?:'[^']*'|"'"|[^\s'"])+)$""", re.MULTILINE)
_NEEDED = {"NODE_NAME", "PROVIDER_ID", "NODE_LABELS", "NODE_TAINTS"}


@dataclass(frozen=True)
class JoinConfig:
    node: str
    provider_id: str
    labels: dict[str, str]
    taints: list[Json]


def parse_join_config(user_data: str) -> JoinConfig | None:
    """Return how the machine would join the cluster, or None if it never would."""
    exports = {name: "".join(shlex.split(value)) for name, value in _EXPORT.findall(_commands(user_data))}
    if not exports.keys() >= _NEEDED:
        return None
    labels = [text.partition("=") for text in exports["NODE_LABELS"].split(",") if text]
    taints = [_taint(text) for text in exports["NODE_TAINTS"].split(",") if text]
    return JoinConfig(exports["NODE_NAME"], exports["PROVIDER_ID"], {key: value for key, _, value in labels}, taints)


def _commands(user_data: str) -> str:
    """Return what cloud-init would run. It goes by the first bytes, and cannot run a script with CRLF line ends."""
    if user_data.startswith("#!"):
        return "" if "\r" in user_data else user_data
    try:
        config = yaml.safe_load(user_data) if user_data.startswith("#cloud-config") else None
    except yaml.YAMLError:
        return ""
    commands = config.get("runcmd") if isinstance(config, dict) else None
    return "\n".join(line for line in commands if isinstance(line, str)) if isinstance(commands, list) else ""


def _taint(text: str) -> Json:
    pair, _, effect = text.rpartition(":")
    key, _, value = pair.partition("=")
    return {"key": key, **({"value": value} if value else {}), "effect": effect}
