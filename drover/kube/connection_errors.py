"""Describes why a request to the API server failed, as a clause that follows "cannot be reached:"."""

import os

import aiohttp


def describe_connection_error(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        return f"its certificate is not trusted ({getattr(error.certificate_error, 'verify_message', 'unknown')})"
    if isinstance(error, aiohttp.ClientConnectorDNSError):
        return f"there is no host named {error.host}"
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        why = os.strerror(cause.errno).lower() if isinstance(cause, ConnectionError) and cause.errno else str(cause)
        why = why or "it hung up"
        return f"its proxy: {why}" if isinstance(error, aiohttp.ClientProxyConnectionError) else why
    if isinstance(error, aiohttp.ClientPayloadError | aiohttp.ServerDisconnectedError):
        return "it hung up"
    if isinstance(error, TimeoutError):
        return "no answer"
    return str(error).rstrip(".") if isinstance(error, aiohttp.ClientError) else f"its answer makes no sense ({error})"
