"""Fills and renews the chart's Secret for the webhook, and copies its trust and its secret into the registration.

The chart renders neither, so a rendering without a cluster is the same each time. A renewal has three steps, between
which any worker may die or another take over:

1. The next certificate is stored beside the current one, and added to the registration's `caBundle`.
2. Once it has been there for `TRUST_DELAY`, so that every API server trusts it, it becomes the current one.
3. The previous one stays in the `caBundle` until it expires, however long a server takes to see its new files.
"""

import re
from base64 import b64decode, b64encode
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from secrets import token_hex

import structlog
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from drover.kube.client import Json, KubeClient, PatchType, ignore_status, version_of
from drover.kube.eviction_webhook.certificates import LIFETIME, self_signed
from drover.kube.eviction_webhook.configuration import CONFIGURATION_PATH, PATH_PREFIX
from drover.model.common.marks import EVICTION_WEBHOOK

RENEW_BEFORE = LIFETIME / 3
TRUST_DELAY = timedelta(minutes=10)
_CERT_MANAGER = "cert-manager.io/inject-ca-from"
_HELM_MARKS = ("app.kubernetes.io/managed-by", "meta.helm.sh/")
_SECRET_BYTES = 24
_SECRET = re.compile(f"[0-9a-f]{{{2 * _SECRET_BYTES}}}")
log = structlog.get_logger()


async def renew_credentials(client: KubeClient, namespace: str, now: datetime) -> None:
    """Take the next step. Both writes depend on what was read, so a slow worker cannot undo a quicker one's step."""
    # This is read first, so that it is never given an older Secret's contents than it has.
    if not (configuration := await client.find(CONFIGURATION_PATH)):
        return
    webhook = configuration["webhooks"][0]
    service, secrets = webhook["clientConfig"].get("service"), f"/api/v1/namespaces/{namespace}/secrets"
    if not service or service["namespace"] != namespace:  # It is not this installation's chart that registered it.
        return
    secret_path = f"{secrets}/{EVICTION_WEBHOOK}"
    # RBAC can limit a creation to one name only if it is made by an apply.
    secret = await client.find(secret_path) or await client.patch(
        secret_path, _empty_secret(configuration["metadata"]), PatchType.APPLY
    )
    stored = {key: _decode(value) for key, value in secret.get("data", {}).items()}
    wanted = {"secret": kept if _SECRET.fullmatch(kept := stored.get("secret", "")) else token_hex(_SECRET_BYTES)}
    bundle, client_config = _decode(webhook["clientConfig"].get("caBundle", "")), {}
    if _CERT_MANAGER not in configuration["metadata"].get("annotations", {}):
        wanted |= next_certificates(stored, bundle, f"{service['name']}.{namespace}.svc", now)
        if bundle != (trusted := trust_bundle(wanted)):
            client_config["caBundle"] = _encode(trusted)
    if wanted != stored:
        data = dict.fromkeys(stored) | {key: _encode(value) for key, value in wanted.items()}
        update = {"metadata": {"name": EVICTION_WEBHOOK}, "data": data}
        if not await client.compare_and_set(secrets, update, version_of(secret)):
            return
        changed = sorted(key for key in data if stored.get(key) != wanted.get(key))
        log.info("updated the eviction webhook's Secret", keys=changed)
    path = PATH_PREFIX + wanted["secret"]
    if client_config or service.get("path") != path:
        change: Json = {"name": webhook["name"], "clientConfig": {**client_config, "service": {"path": path}}}
        with ignore_status(404, 409):
            patch = {"metadata": {"resourceVersion": version_of(configuration)}, "webhooks": [change]}
            await client.patch(CONFIGURATION_PATH, patch, PatchType.STRATEGIC)


def _empty_secret(registration: Json) -> Json:
    """Replace a deleted Secret with one that Helm takes for its own, and that goes when the registration does."""

    def of_helm(marks: str) -> dict[str, str]:
        return {key: value for key, value in registration.get(marks, {}).items() if key.startswith(_HELM_MARKS)}

    owner = {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration"}
    metadata = {
        "name": EVICTION_WEBHOOK,
        "labels": of_helm("labels"),
        "annotations": of_helm("annotations"),
        "ownerReferences": [{**owner, "name": registration["name"], "uid": registration["uid"]}],
    }
    return {"apiVersion": "v1", "kind": "Secret", "metadata": metadata}


def next_certificates(stored: dict[str, str], bundle: str, host: str, now: datetime) -> dict[str, str]:
    """Return the Secret's certificates after one step. `bundle` is what the registration trusts now."""

    def pair(name: str) -> tuple[str, str] | None:
        certificate, key = stored.get(f"{name}.crt", ""), stored.get(f"{name}.key", "")
        return (certificate, key) if _time_left(certificate, host, now) and _is_key_of(certificate, key) else None

    current, upcoming, previous = pair("tls"), pair("next"), stored.get("previous.crt", "")
    trusted_since = None
    if upcoming and upcoming[0] in bundle:
        trusted_since = _time_in(stored.get("next.trusted-since", "")) or now
    if not current:  # Nothing that a server has is of any use, so there is nothing to wait for.
        current, upcoming, trusted_since = upcoming or self_signed([host], now), None, None
    elif upcoming and trusted_since and now - trusted_since >= TRUST_DELAY:
        previous, current, upcoming, trusted_since = current[0], upcoming, None, None
    elif not upcoming and _time_left(current[0], host, now) < RENEW_BEFORE:
        upcoming = self_signed([host], now)
    found = {"tls.crt": current[0], "tls.key": current[1]}
    if upcoming:
        found |= {"next.crt": upcoming[0], "next.key": upcoming[1]}
    if trusted_since:
        found["next.trusted-since"] = trusted_since.isoformat()
    if _time_left(previous, host, now):
        found["previous.crt"] = previous
    return found


def trust_bundle(stored: dict[str, str]) -> str:
    return "".join(stored.get(key, "") for key in ("previous.crt", "tls.crt", "next.crt"))


def _time_left(pem: str, host: str, now: datetime) -> timedelta:
    """Return how long the certificate is still valid for this host, which is zero if it is not."""
    with suppress(ValueError, x509.ExtensionNotFound):
        certificate = x509.load_pem_x509_certificate(pem.encode())
        names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
        if host in names.get_values_for_type(x509.DNSName) and certificate.not_valid_before_utc <= now:
            return max(certificate.not_valid_after_utc - now, timedelta())
    return timedelta()


def _is_key_of(certificate: str, key: str) -> bool:
    with suppress(ValueError, TypeError, UnsupportedAlgorithm):  # The TypeError is for a key with a password.
        public = x509.load_pem_x509_certificate(certificate.encode()).public_key()
        return load_pem_private_key(key.encode(), None).public_key() == public
    return False


def _time_in(text: str) -> datetime | None:
    with suppress(ValueError):
        return datetime.fromisoformat(text).astimezone(UTC)
    return None


def _decode(value: str) -> str:
    return b64decode(value).decode(errors="replace")


def _encode(text: str) -> str:
    return b64encode(text.encode()).decode()
