"""One gRPC call with no argument on a Unix socket, written out by hand: a gRPC library would double the agent."""

import socket
import time
from collections.abc import Iterator
from pathlib import Path

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_STREAM_WINDOW = 4  # a setting
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_STREAM = 1
_MESSAGE_PREFIX = 5  # whether it is compressed, and its length
_LARGEST_FRAME = 16384  # unless the client allows more
_MOST_BYTES = 2**20
_VARINT, _DELIMITED = 0, 2
_FIXED_SIZES = {1: 8, 5: 4}
_REQUEST = {":authority": "localhost", "content-type": "application/grpc", "te": "trailers"}


def unary_call(path: Path, method: str, seconds: float) -> bytes:
    """Raises OSError if nothing answers in time, and ValueError if the answer is not a message."""
    deadline = time.monotonic() + seconds
    request = {":method": "POST", ":scheme": "http", ":path": method, **_REQUEST}
    headers = b"".join(b"\0" + _string(name) + _string(value) for name, value in request.items())
    with socket.socket(socket.AF_UNIX) as server:
        server.settimeout(seconds)
        server.connect(str(path))
        server.sendall(
            _PREFACE
            + _frame(_SETTINGS, 0, 0, _STREAM_WINDOW.to_bytes(2) + _MOST_BYTES.to_bytes(4))
            + _frame(_WINDOW_UPDATE, 0, 0, _MOST_BYTES.to_bytes(4))
            + _frame(_HEADERS, _END_HEADERS, _STREAM, headers)
            + _frame(_DATA, _END_STREAM, _STREAM, bytes(_MESSAGE_PREFIX))
        )
        return _answer(server, deadline)


def bytes_fields(message: bytes, number: int) -> list[bytes]:
    """The strings or messages in a field."""
    return [value for each, value in decode_fields(message) if each == number and isinstance(value, bytes)]


def decode_fields(message: bytes) -> Iterator[tuple[int, bytes | int]]:
    at = 0
    while at < len(message):
        tag, at = _varint(message, at)
        number, kind = divmod(tag, 8)
        if kind == _VARINT:
            value, at = _varint(message, at)
            yield number, value
            continue
        size, at = _varint(message, at) if kind == _DELIMITED else (_FIXED_SIZES.get(kind, len(message)), at)
        if at + size > len(message):
            raise ValueError("its answer is malformed")
        yield number, message[at : at + size]
        at += size


def _string(text: str) -> bytes:
    return bytes([len(text)]) + text.encode()


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3) + bytes([kind, flags]) + stream.to_bytes(4) + payload


def _answer(server: socket.socket, deadline: float) -> bytes:
    """A call that fails has no message, so the headers, which would need decompressing, can go unread."""
    body = b""
    while len(body) < _MOST_BYTES:
        head = _receive(server, 9, deadline)
        size, kind, flags = int.from_bytes(head[:3]), head[3], head[4]
        if size > _LARGEST_FRAME:
            raise ValueError("it does not speak gRPC")
        payload = _receive(server, size, deadline)
        if kind == _SETTINGS and not flags & _ACK:
            server.sendall(_frame(_SETTINGS, _ACK, 0))
        elif kind == _DATA:
            body += payload
            if len(body) >= _MESSAGE_PREFIX + int.from_bytes(body[1:_MESSAGE_PREFIX]):
                return body[_MESSAGE_PREFIX:]
        elif kind in (_RESET, _GO_AWAY) or (kind == _HEADERS and flags & _END_STREAM):
            raise ValueError("it refused the call, as a daemon does while it starts or with that service off")
    raise ValueError("its answer is too long")


def _receive(server: socket.socket, size: int, deadline: float) -> bytes:
    received = b""
    while len(received) < size:
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError("timed out")
        server.settimeout(left)
        if not (chunk := server.recv(size - len(received))):
            raise ConnectionResetError("it closed the connection")
        received += chunk
    return received


def _varint(message: bytes, at: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(message[at : at + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, at + index + 1
    raise ValueError("its answer is malformed")
