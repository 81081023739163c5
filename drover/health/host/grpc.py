"""Calls the gRPC APIs of the container runtime and the kubelet over their Unix sockets.

grpcio and protobuf are imported on first use, so that a host with neither daemon does not pay for their memory.
"""

import re
import socket
from pathlib import Path
from urllib.parse import quote

_CHANNEL_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    ("grpc.default_authority", "localhost"),
    ("grpc.use_local_subchannel_pool", 1),  # Calls in other threads must not share a connection or its back-off.
]
_CONNECTION_LOST = re.compile("Socket closed|End of TCP stream|Connection reset|Connection refused|Broken pipe")


def unary_call(path: Path, method: str, seconds: float) -> bytes:
    """Call a method with an empty request. Raise OSError if nothing answers in time, or ValueError for an error."""
    # gRPC reports every failure to connect as UNAVAILABLE. The errno tells a stopped daemon from a denied permission.
    with socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(seconds)
        probe.connect(str(path))
    import grpc  # type: ignore[import-untyped]

    try:
        with grpc.insecure_channel(f"unix:{quote(str(path))}", _CHANNEL_OPTIONS) as channel:
            return bytes(channel.unary_unary(method)(b"", timeout=seconds))
    except grpc.RpcError as error:
        status, details = error.code(), error.details() or ""
    if status is grpc.StatusCode.DEADLINE_EXCEEDED:
        raise TimeoutError("timed out")
    if status is grpc.StatusCode.UNAVAILABLE and _CONNECTION_LOST.search(details):
        raise ConnectionResetError("the connection was closed")
    raise ValueError(f"gRPC status {status.name}: {details.rpartition(f'{path}: ')[2]}")


def decode_fields(message: bytes) -> list[tuple[int, object]]:
    """Return the number and value of each field of a protobuf message, without a schema, or raise ValueError."""
    from google.protobuf import empty_pb2, unknown_fields
    from google.protobuf.message import DecodeError

    try:
        fields = unknown_fields.UnknownFieldSet(empty_pb2.Empty.FromString(message))
    except DecodeError:
        raise ValueError("the response is malformed") from None
    return [(fields[index].field_number, fields[index].data) for index in range(len(fields))]


def bytes_fields(message: bytes, number: int) -> list[bytes]:
    """Return the strings or nested messages in the field with this number."""
    return [value for field, value in decode_fields(message) if field == number and isinstance(value, bytes)]
