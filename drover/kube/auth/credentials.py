"""Keeps a context's credentials fresh, by renewing them before they expire and when the server rejects them."""

import asyncio
import base64
import math
import ssl
import tempfile
import time
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any

from drover.kube.auth.exec_plugin import run_exec_plugin
from drover.kube.auth.kubeconfig import KubeContext
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence

_REREAD_SECONDS = 60.0  # Token files and certificates are rotated on disk.
_USED_SHARE_OF_LIFETIME = 0.8
_RETRY_SECONDS = 1.0  # Every watch needs credentials, and a failing plugin must not be run once for each.


@dataclass(frozen=True)
class ActiveCredentials:
    headers: list[tuple[str, str]]
    tls: ssl.SSLContext
    renew_at: float
    expires_at: float


class KubeCredentials:
    def __init__(self, context: KubeContext) -> None:
        self._context = context
        self._active: ActiveCredentials | None = None
        self._renewal: asyncio.Task[ActiveCredentials | DroverError] | None = None
        self._retry_at = 0.0
        self._tls: tuple[object, ssl.SSLContext] | None = None

    async def current(self) -> ActiveCredentials:
        """Return the credentials. Until the old ones expire, a slow or failing renewal delays no request."""
        active, now = self._active, time.time()
        if active and now < active.renew_at:
            return active
        if self._renewal is None or (self._renewal.done() and now >= self._retry_at):
            self._renewal = asyncio.create_task(self._renew())
        if active and now < active.expires_at:
            return active
        outcome = await asyncio.shield(self._renewal)  # A cancelled caller must not kill the plugin that others await.
        if isinstance(outcome, DroverError):
            raise outcome.with_traceback(None)
        return outcome

    def invalidate(self, active: ActiveCredentials) -> None:
        if self._active is active:
            self._active = None

    async def close(self) -> None:
        if self._renewal:
            self._renewal.cancel()
            await asyncio.wait([self._renewal])

    async def _renew(self) -> ActiveCredentials | DroverError:
        try:
            self._active = await self._load()
            return self._active
        except Exception as error:  # A damaged field can make the loader raise anything.
            self._retry_at = time.time() + _RETRY_SECONDS
            cause = as_sentence(f"The credentials of context {self._context.name} cannot be loaded: {error}")
            return error if isinstance(error, DroverError) else DroverError(Code.CREDENTIALS_FAILED, cause)

    async def _load(self) -> ActiveCredentials:
        user = dict(self._context.user)
        lifetime, expires_at = _REREAD_SECONDS, math.inf
        if user.pop("exec", None):
            status = await run_exec_plugin(self._context)
            user |= _as_user_entry(status)
            if expiry := status.get("expirationTimestamp"):
                expires_at = datetime.fromisoformat(expiry).timestamp()
            lifetime = max(1.0, (expires_at - time.time()) * _USED_SHARE_OF_LIFETIME)
        authorization = await _authorization(user)
        headers = [("Authorization", authorization)] if authorization else []
        headers += _impersonation(user)
        return ActiveCredentials(headers, self._tls_for(user), time.time() + lifetime, expires_at)

    def _tls_for(self, user: dict[str, Any]) -> ssl.SSLContext:
        cluster = self._context.cluster
        authority = _pem(cluster, "certificate-authority")
        identity = f"{_pem(user, 'client-certificate')}\n{_pem(user, 'client-key')}".strip()
        # Connections are pooled by TLS context, so a new context is made only when the certificates change.
        if self._tls is None or self._tls[0] != (authority, identity):
            verify = not cluster.get("insecure-skip-tls-verify")
            self._tls = (authority, identity), _tls_context(authority, identity, verify=verify)
        return self._tls[1]


async def _authorization(user: dict[str, Any]) -> str:
    if token := _text_of(user, "tokenFile").strip() or user.get("token"):
        return f"Bearer {token}"
    if not (legacy_fields := {key: user[key] for key in ("auth-provider", "username", "password") if key in user}):
        return ""
    # Importing the client library takes longer than all the rest of a command.
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.config.kube_config import KubeConfigLoader

    document = {
        "current-context": "chosen",
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
        "clusters": [{"name": "chosen", "cluster": {}}],
        "users": [{"name": "chosen", "user": legacy_fields}],
    }
    found = Configuration()
    await KubeConfigLoader(document).load_and_set(found)  # type: ignore[no-untyped-call]
    return str(found.api_key.get("BearerToken", ""))


def _as_user_entry(status: dict[str, str]) -> dict[str, str]:
    entry = {"token": status["token"]} if status.get("token") else {}
    for field, key in (("client-certificate-data", "clientCertificateData"), ("client-key-data", "clientKeyData")):
        if status.get(key):
            entry[field] = base64.b64encode(status[key].encode()).decode()
    return entry


def _pem(entry: dict[str, Any], field: str) -> str:
    if f"{field}-data" not in entry:
        return _text_of(entry, field)
    try:
        return base64.b64decode(entry[f"{field}-data"]).decode()
    except (ValueError, TypeError):
        raise ValueError(f"`{field}-data` is not PEM in base64") from None


def _text_of(entry: dict[str, Any], field: str) -> str:
    try:
        return Path(entry[field]).read_text(encoding="utf-8-sig") if field in entry else ""
    except OSError as error:
        raise ValueError(f"`{field}` is {entry[field]}: {error.strerror}") from None


def _tls_context(authority: str, identity: str, *, verify: bool) -> ssl.SSLContext:
    tls = ssl.create_default_context(cadata=authority or None)
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # Many clusters' CAs fail this check, and kubectl accepts them.
    if not verify:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    if identity:
        with tempfile.NamedTemporaryFile("w") as file:
            file.write(identity)
            file.flush()
            tls.load_cert_chain(file.name, password="")  # Without a password, OpenSSL prompts for an encrypted key's.
    return tls


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user["as"])] if "as" in user else []
    headers += [("Impersonate-Uid", user["as-uid"])] if "as-uid" in user else []
    return headers + [("Impersonate-Group", group) for group in user.get("as-groups", [])]
