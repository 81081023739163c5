"""Runs a kubeconfig's credential plugin. The client library is not used, because it only logs a plugin's failure."""

import asyncio
import json
import os
from asyncio.subprocess import DEVNULL, PIPE, create_subprocess_exec
from base64 import b64encode
from pathlib import Path
from typing import Any

from drover.kube.auth.kubeconfig import KubeContext
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence

TIMEOUT_SECONDS = 60
_CLUSTER_FIELDS = ("server", "tls-server-name", "insecure-skip-tls-verify", "certificate-authority-data", "proxy-url")


async def run_exec_plugin(context: KubeContext) -> dict[str, str]:
    """Run the plugin, and return the `status` of the ExecCredential that it prints."""
    plugin = context.user["exec"]
    command = str(plugin.get("command", ""))

    def failed(why: str) -> DroverError:
        cause = as_sentence(f"The credential plugin `{command}` of context {context.name} {why}")
        return DroverError(Code.CREDENTIALS_FAILED, cause, "Check that `kubectl get nodes` works for this context.")

    args, environment = map(str, plugin.get("args") or []), _environment(context)
    try:
        process = await create_subprocess_exec(command, *args, env=environment, stdin=DEVNULL, stdout=PIPE, stderr=PIPE)
    except OSError as error:
        raise failed(f"cannot be run: {error.strerror}. {plugin.get('installHint') or ''}".strip()) from error
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            out, err = await process.communicate()
    except TimeoutError:
        raise failed(f"did not finish in {TIMEOUT_SECONDS} s.") from None
    finally:
        if process.returncode is None:
            process.kill()
    if process.returncode:
        raise failed(f"exited with {process.returncode}: {err.decode(errors='replace').strip()[-500:]}")
    try:
        status: dict[str, str] = json.loads(out)["status"]
        if status.get("token") or (status["clientCertificateData"] and status["clientKeyData"]):
            return status
    except (ValueError, KeyError, TypeError, AttributeError):
        pass  # The output may hold a secret, so the error repeats none of it.
    raise failed("printed no ExecCredential with a token or a certificate.")


def _environment(context: KubeContext) -> dict[str, str]:
    plugin = context.user["exec"]
    spec: dict[str, Any] = {"interactive": False}
    if plugin.get("provideClusterInfo"):
        spec["cluster"] = {field: context.cluster[field] for field in _CLUSTER_FIELDS if field in context.cluster}
        if authority := context.cluster.get("certificate-authority"):
            spec["cluster"].setdefault("certificate-authority-data", b64encode(Path(authority).read_bytes()).decode())
        for extension in context.cluster.get("extensions", []):
            if extension.get("name") == "client.authentication.k8s.io/exec":
                spec["cluster"]["config"] = extension.get("extension")
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": spec}
    extra = {str(item["name"]): str(item["value"]) for item in plugin.get("env") or []}
    return {**os.environ, **extra, "KUBERNETES_EXEC_INFO": json.dumps(info)}
