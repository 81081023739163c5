"""Reaches Temporal as its own CLI does: `TEMPORAL_ADDRESS` and its siblings, or a profile."""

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
from temporalio.service import RPCError, TLSConfig

from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten
from drover.settings import Settings
from drover.temporal.converter import DATA_CONVERTER

# Temporal's own defaults, and so where `drover worker --embedded` listens.
DEFAULT_PORT = 7233
DEFAULT_ADDRESS = f"127.0.0.1:{DEFAULT_PORT}"
UI_PORT_OFFSET = 1000
_CONNECT_SECONDS = 5
_ANSWER_SECONDS = 3
# The SDK reports a failed connection as the debug form of a Rust value.
_IN_WORDS = {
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
    "InvalidContentType": ("does not speak TLS", "An API key turns TLS on: set TEMPORAL_TLS=false, or unset it."),
    "KeyMismatch|PrivateKeyParse|CertificateParse|both client cert": (
        "was not called: our certificate and key are not a pair of PEM files",
        _CLIENT_PAIR,
    ),
    "AlertReceived": ("refused our certificate, or wants one", _CLIENT_PAIR),
}
# A refused certificate shows only after the handshake, as whichever error the closing connection meets first.
_HUNG_UP = "after connection.*hyper::Error|Failed client connect.*(ConnectionReset|handshake eof)"


def connection_config() -> ClientConnectConfig:
    """A key from a file ends in a line break, and a template leaves a variable empty that it means to leave out."""
    variables = {name: value.strip() for name, value in os.environ.items() if name.startswith("TEMPORAL_")}
    try:
        config = ClientConfig.load_client_connect_config(
            override_env_vars={name: value for name, value in variables.items() if value}
        )
    except (RuntimeError, OSError, ValueError) as error:
        raise DroverError(Code.BAD_SETTINGS, f"Temporal's connection settings cannot be read: {error}.") from error
    config["target_host"] = config.get("target_host", "").strip() or DEFAULT_ADDRESS
    if isinstance(tls := config.get("tls"), TLSConfig):
        for name in ("server_root_ca_cert", "client_cert", "client_private_key"):
            setattr(tls, name, (pem := getattr(tls, name)) and pem.removeprefix(BOM_UTF8))
    return config


def config_if_changed(config: ClientConnectConfig) -> ClientConnectConfig | None:
    """If a certificate's file has changed since. A client reads one only when it is made."""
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
    """Also the check of a connection: unlike gRPC's health call, it needs good credentials and the namespace."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            answer = await client.workflow_service.describe_namespace(
                DescribeNamespaceRequest(namespace=client.namespace), timeout=timedelta(seconds=_ANSWER_SECONDS)
            )
    except (RPCError, TimeoutError) as error:
        raise temporal_error(client.service_client.config.target_host, error) from error
    return answer.namespace_info.id


@contextmanager
def translate_rpc_errors(client: Client) -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise temporal_error(client.service_client.config.target_host, error) from error


def temporal_error(address: str, error: Exception) -> DroverError:
    """Or, where Temporal did answer, what it has against our settings."""
    text = shorten(str(error), 300).rstrip(".")
    if re.search(r"Namespace \S+ is not found", text):
        way_out = "Check TEMPORAL_NAMESPACE. If the namespace was lost, create it again, and run `drover recover`."
        return DroverError(Code.BAD_SETTINGS, f"Temporal at {address} says: {text}.", way_out)
    if isinstance(error, RPCError) and re.search("workflow (execution )?not found", text, re.IGNORECASE):
        cause = f"Temporal at {address} no longer has the operation: its database was lost, or someone deleted it."
        return DroverError(Code.OPERATION_LOST, cause, "`drover recover` settles what it left; then start it again.")
    if re.search("unauthenticated|permission_?denied", f"{getattr(error, 'status', '')!r} {error}", re.IGNORECASE):
        way_out = "Check TEMPORAL_API_KEY, or the TEMPORAL_TLS_* variables."
        return DroverError(Code.CREDENTIALS_FAILED, f"Temporal at {address} refused our credentials.", way_out)
    for sign, (fault, way_out) in _TLS_FAULTS.items():
        if re.search(sign, str(error)):
            return DroverError(Code.CREDENTIALS_FAILED, f"Temporal at {address} {fault}.", way_out)
    if re.search(_HUNG_UP, str(error)):
        way_out = f"It may want TLS: set TEMPORAL_TLS=true. Or a client's certificate. {_CLIENT_PAIR}"
        return DroverError(Code.TEMPORAL_UNREACHABLE, f"Temporal at {address} cannot be reached: it hung up.", way_out)
    why = next((words for sign, words in _IN_WORDS.items() if re.search(sign, str(error), re.IGNORECASE)), text)
    way_out = "Check TEMPORAL_ADDRESS, or start one with `drover worker --embedded`."
    return DroverError(Code.TEMPORAL_UNREACHABLE, f"Temporal at {address} cannot be reached: {why}.", way_out)


def ui_link(settings: Settings, client: Client, workflow_id: str, run_id: str | None = None) -> str | None:
    """None where the UI's address is neither set nor can be told from Temporal's."""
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
