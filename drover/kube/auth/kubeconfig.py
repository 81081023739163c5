"""Chooses the cluster and the user as kubectl does.

The client library is not used. It takes the last file's `current-context` where kubectl takes the first, so it could
pick a different cluster from the one that the operator is looking at.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drover.model.common.errors import Code, DroverError, did_you_mean
from drover.model.common.text import join_some
from drover.yaml_files import expand_path, read_mapping

SERVICE_ACCOUNT_DIR = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_NOT_TEXT: dict[str, tuple[type, str]] = {
    "insecure-skip-tls-verify": (bool, "true or false, without quotes"),
    "as-groups": (list, "a list"),
    "extensions": (list, "a list"),
    "exec": (dict, "a mapping"),
    "auth-provider": (dict, "a mapping"),
}
_TEXT = (*_PATH_FIELDS, "server", "proxy-url", "tls-server-name", "token", "as", "as-uid")


@dataclass(frozen=True)
class KubeContext:
    """A kubeconfig's `cluster` and `user` entries, with every path in them absolute."""

    name: str
    cluster: dict[str, Any]
    user: dict[str, Any]


def choose_context(
    kubeconfig: str | None = None, name: str | None = None, service_account: Path = SERVICE_ACCOUNT_DIR
) -> KubeContext:
    """Load a context from `kubeconfig`, `KUBECONFIG` or `~/.kube/config`, or else use the pod's service account."""
    listed = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    paths = [expand_path(part) for part in listed.split(os.pathsep) if part]
    files = {path: read_mapping(path, Code.BAD_KUBECONFIG) for path in paths if _may_exist(path)}
    if any(config.get("contexts") for config in files.values()):
        return _from_files(files, name)
    if os.environ.get("KUBERNETES_SERVICE_HOST") and not (kubeconfig or name):
        return _in_cluster(service_account)
    cause = f"The kubeconfig {listed} has no `contexts`." if files else f"There is no kubeconfig at {listed}."
    raise DroverError(Code.BAD_KUBECONFIG, cause, "Set KUBECONFIG to the file that kubectl uses.")


def _may_exist(path: Path) -> bool:
    try:
        return path.exists()
    except OSError:  # Reading the file will report what is wrong.
        return True


def _from_files(files: dict[Path, dict[str, Any]], name: str | None) -> KubeContext:
    entries: dict[str, dict[str, tuple[Path, dict[str, Any]]]] = {"cluster": {}, "user": {}, "context": {}}
    for path, config in files.items():
        name = name or config.get("current-context")
        for kind, known in entries.items():
            try:
                for entry in config.get(f"{kind}s") or []:
                    known.setdefault(str(entry["name"]), (path, {**(entry.get(kind) or {})}))
            except (KeyError, TypeError, AttributeError) as error:
                cause = f"{path}: `{kind}s` is not a list of entries with a `name` and a `{kind}`."
                raise DroverError(Code.BAD_KUBECONFIG, cause) from error
    listed = ", ".join(map(str, files))

    def lookup(kind: str, wanted: object) -> dict[str, Any]:
        if str(wanted) not in entries[kind]:
            way_out = did_you_mean(str(wanted), entries[kind]) or f"It has: {join_some(list(entries[kind])) or 'none'}."
            raise DroverError(Code.BAD_KUBECONFIG, f"There is no {kind} named {wanted} in {listed}.", way_out)
        path, entry = entries[kind][str(wanted)]
        return _with_absolute_paths(_validated(entry, f"{path}, {kind} {wanted}"), path.absolute().parent)

    if not name:
        way_out = f"Name one with --context: {join_some(list(entries['context']))}."
        raise DroverError(Code.BAD_KUBECONFIG, f"{listed} has no `current-context`.", way_out)
    context = lookup("context", name)
    if "cluster" not in context:
        raise DroverError(Code.BAD_KUBECONFIG, f"Context {name} in {listed} names no `cluster`.")
    cluster = lookup("cluster", context["cluster"])
    if "server" not in cluster:
        raise DroverError(Code.BAD_KUBECONFIG, f"The cluster of context {name} in {listed} has no `server`.")
    return KubeContext(str(name), cluster, lookup("user", context["user"]) if "user" in context else {})


def _validated(entry: dict[str, Any], where: str) -> dict[str, Any]:
    """Check the fields' types, since a quoted "false" would count as true. Errors omit values, which may be secret."""
    entry = {key: value for key, value in entry.items() if value not in (None, "")}
    for field, (kind, expected) in (dict.fromkeys(_TEXT, (str, "text")) | _NOT_TEXT).items():
        if field in entry and not isinstance(entry[field], kind):
            raise DroverError(Code.BAD_KUBECONFIG, f"{where}: `{field}` should be {expected}.")
    if "exec" in entry and not isinstance(entry["exec"].get("command"), str):
        raise DroverError(Code.BAD_KUBECONFIG, f"{where}: `exec` has no `command`.")
    return {key: value.strip() if key in _TEXT else value for key, value in entry.items()}


def _with_absolute_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Paths in a kubeconfig are relative to the file that names them."""
    entry |= {field: str(folder / entry[field]) for field in _PATH_FIELDS if field in entry}
    if "exec" in entry and os.sep in (command := entry["exec"]["command"]):
        entry["exec"] = {**entry["exec"], "command": str(folder / command)}
    return entry


def _in_cluster(service_account: Path) -> KubeContext:
    host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    cluster = {"server": server, "certificate-authority": str(service_account / "ca.crt")}
    return KubeContext("in-cluster", cluster, {"tokenFile": str(service_account / "token")})
