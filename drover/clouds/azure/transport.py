"""Builds the SDK's HTTP transport, with the account's proxy, TLS and timeout settings."""

from pathlib import Path
from ssl import create_default_context
from urllib.parse import urlsplit

from azure.core.pipeline.transport import RequestsTransport
from requests import Session
from requests.adapters import HTTPAdapter

from drover.clouds.calls import CONNECT_SECONDS, READ_SECONDS
from drover.model.clouds.pools import CloudError, CloudErrorKind

_CONNECTIONS = 64


def is_loopback(address: str) -> bool:
    return urlsplit(address).hostname in ("localhost", "127.0.0.1", "::1")


def transport_to(address: str, ca_bundle: Path | None) -> RequestsTransport:
    session = Session()
    session.trust_env = not is_loopback(address)  # A proxy cannot reach this machine's loopback address.
    for scheme in ("http://", "https://"):
        session.mount(scheme, HTTPAdapter(pool_maxsize=_CONNECTIONS))
    return RequestsTransport(
        session=session,
        session_owner=False,
        connection_verify=tls_verify_setting(ca_bundle),  # If set on the session, REQUESTS_CA_BUNDLE would override it.
        connection_timeout=CONNECT_SECONDS,
        read_timeout=READ_SECONDS,
    )


def tls_verify_setting(ca_bundle: Path | None) -> str | bool:
    if ca_bundle is None:
        return True
    try:
        create_default_context(cafile=ca_bundle)
    except OSError as error:
        cause = f"Cannot read certificates from {ca_bundle}: {error.strerror}."
        raise CloudError(CloudErrorKind.NOT_ALLOWED, cause, "Check `ca_bundle`.") from None
    return str(ca_bundle)
