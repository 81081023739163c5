"""Connects to Temporal as its own CLI does, by the `TEMPORAL_*` variables or a profile, and explains failures."""

import asyncio
import os
import re
from codecs import BOM_UTF8
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from urllib.parse import quote

from temporalio.api.workflowservice.v1 import DescribeNamespaceRequest
from temporalio.client import Client
from temporalio.envconfig import ClientConfig, ClientConnectConfig
from temporalio.runtime import Runtime
from temporalio.service import RPCError, RPCStatusCode, TLSConfig

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.settings import Settings
from drover.temporal.converter import DATA_CONVERTER

# These are Temporal's own defaults, so `drover worker --embedded` listens there too.
DEFAULT_PORT = 7233
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
UI_PORT_OFFSET = 1000
_CONNECT_SECONDS = 5
_ANSWER_TIMEOUT = timedelta(seconds=3)
# The SDK reports a failed connection as the debug form of a Rust value.
_PLAIN_REASONS = {
    "refused|tcp connect error": "connection refused",
    "dns error": "there is no such host",
    "^$|timeout|timed out|deadline": "no answer",
    "invalid (target|port|uri)": "that is not a host and port",
}
_CLIENT_PAIR = "Check TEMPORAL_TLS_CLIENT_CERT_PATH and TEMPORAL_TLS_CLIENT_KEY_PATH."
_TLS_FAULTS = {
    "NotValidForName": ("shows a certificate for another name", "Set TEMPORAL_TLS_SERVER_NAME to a name in it."),
    r"InvalidCertificate\((Expired|NotValidYet)": ("shows a certificate that is out of date", "Renew it."),
    "InvalidCertificate": (
        "shows a certificate that is not trusted",
        "Set TEMPORAL_TLS_SERVER_CA_CERT_PATH to the PEM file of its authority.",
    ),
    "InvalidContentType": ("does not speak TLS", "An API key turns TLS on: set TEMPORAL_TLS=false, or unset the key."),
    "KeyMismatch|PrivateKeyParse|CertificateParse|both client cert": (
        "was not called: our certificate and key are not a pair of PEM files",
        _CLIENT_PAIR,
    ),
    "AlertReceived": ("refused our certificate, or wants one", _CLIENT_PAIR),
}
# A refused certificate shows only after the handshake, as whichever error the closing connection meets first.
_HUNG_UP = "after connection.*hyper::Error|Failed client connect.*(ConnectionReset|handshake eof)"


def connection_config() -> ClientConnectConfig:
    """Load the settings. Values are stripped, as a key file ends in a newline, and empty variables count as unset."""
    variables = {key: text.strip() for key, text in os.environ.items() if key.startswith("TEMPORAL_") and text.strip()}
    try:
        config = ClientConfig.load_client_connect_config(override_env_vars=variables)
    except (RuntimeError, OSError, ValueError) as error:
        raise DroverError(Code.BAD_SETTINGS, f"Temporal's connection settings cannot be read: {error}.") from error
    config["target_host"] = config.get("target_host", "").strip() or DEFAULT_ADDRESS
    if isinstance(tls := config.get("tls"), TLSConfig):
        for name in ("server_root_ca_cert", "client_cert", "client_private_key"):
            setattr(tls, name, (pem := getattr(tls, name)) and pem.removeprefix(BOM_UTF8))
    return config


def config_if_changed(config: ClientConnectConfig) -> ClientConnectConfig | None:
    """Return the new configuration if a certificate file has changed. A client reads those only when it is created."""
    with suppress(DroverError):
        if (now := connection_config()) != config:
            return now
    return None


async def connect(config: ClientConnectConfig | None = None, runtime: Runtime | None = None) -> Client:
    config = config or connection_config()
    try:
        async with asyncio.timeout(_CONNECT_SECONDS):
            return await Client.connect(**{**config, "data_converter": DATA_CONVERTER, "runtime": runtime})  # type: ignore[arg-type]
    except (RuntimeError, ValueError, TimeoutError) as error:
        raise temporal_error(config["target_host"], error) from error


async def read_namespace_id(client: Client) -> str:
    """Return the namespace's id. Unlike gRPC's health check, this also proves the credentials and the namespace."""
    try:
        async with asyncio.timeout(_ANSWER_TIMEOUT.total_seconds()):
            request = DescribeNamespaceRequest(namespace=client.namespace)
            answer = await client.workflow_service.describe_namespace(request, timeout=_ANSWER_TIMEOUT)
    except (RPCError, TimeoutError) as error:
        raise temporal_error(client.service_client.config.target_host, error) from error
    return answer.namespace_info.id


@contextmanager
def translate_rpc_errors(client: Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise temporal_error(client.service_client.config.target_host, error) from error


@contextmanager
def ignore_rpc_status(*statuses: RPCStatusCode) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        if error.status not in statuses:
            raise


def temporal_error(address: str, error: Exception) -> DroverError:
    """Convert an error from the SDK into a `DroverError` that says what to check."""
    text = shorten(str(error), 300).rstrip(".")
    if re.search(r"Namespace \S+ is not found", text):
        way_out = "Check TEMPORAL_NAMESPACE. If the namespace was lost, create it again, and run `drover recover`."
        return DroverError(Code.BAD_SETTINGS, f"Temporal at {address} says: {text}.", way_out)
    if isinstance(error, RPCError) and re.search("workflow (execution )?not found", text, re.IGNORECASE):
        cause = f"Temporal at {address} no longer has the operation: its database was lost, or someone deleted it."
        return DroverError(Code.OPERATION_LOST, cause, "Run `drover recover`, and then start the operation again.")
    if re.search("unauthenticated|permission_?denied", f"{getattr(error, 'status', '')!r} {error}", re.IGNORECASE):
        way_out = "Check TEMPORAL_API_KEY, or the TEMPORAL_TLS_* variables."
        return DroverError(Code.CREDENTIALS_FAILED, f"Temporal at {address} refused our credentials.", way_out)
    for pattern, (fault, way_out) in _TLS_FAULTS.items():
        if re.search(pattern, str(error)):
            return DroverError(Code.CREDENTIALS_FAILED, f"Temporal at {address} {fault}.", way_out)
    if re.search(_HUNG_UP, str(error)):
        way_out = f"It may require TLS (set TEMPORAL_TLS=true) or a client certificate. {_CLIENT_PAIR}"
        return DroverError(Code.TEMPORAL_UNREACHABLE, f"Temporal at {address} cannot be reached: it hung up.", way_out)
    why = next((reason for regex, reason in _PLAIN_REASONS.items() if re.search(regex, str(error), re.I)), text)
    way_out = "Check TEMPORAL_ADDRESS, or start one with `drover worker --embedded`."
    return DroverError(Code.TEMPORAL_UNREACHABLE, f"Temporal at {address} cannot be reached: {why}.", way_out)


def ui_link(settings: Settings, client: Client, workflow_id: str, run_id: str | None = None) -> str | None:
    """Return a link to the workflow in the Temporal UI, or None if the UI's address is not set or derivable."""
    host, _, port = client.service_client.config.target_host.rpartition(":")
    if settings.ui_url:
        base = settings.ui_url.rstrip("/")
    elif host in ("127.0.0.1", "localhost") and port.isdecimal():
        base = f"http://{host}:{int(port) + UI_PORT_OFFSET}"
    elif host.endswith((".tmprl.cloud", ".api.temporal.io")):
        base = "https://cloud.temporal.io"
    else:
        return None
    link = f"{base}/namespaces/{quote(client.namespace, safe='')}/workflows/{quote(workflow_id, safe='')}"
    return f"{link}/{run_id}/history" if run_id else link
