"""`python -m drover.lab.real.device_plugin`: offers a real machine's GPUs to its kubelet, as NVIDIA's plugin does.

Each device's id is its GPU's UUID. The few messages of the v1beta1 API are encoded by hand, to avoid generated code.
"""

import json
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import grpc  # type: ignore[import-untyped]

from drover.health.host.grpc import bytes_fields
from drover.lab.real.layout import GPU_HEALTH

_FOLDER = Path("/var/lib/kubelet/device-plugins")
_SOCKET = _FOLDER / "nvidia-gpu.sock"
_POLL_SECONDS = 0.25


def _field(number: int, value: bytes) -> bytes:
    """Encode a protobuf string or message field of at most 16,383 bytes."""
    high, low = divmod(len(value), 128)
    return bytes([number << 3 | 2, *([low | 128, high] if high else [low])]) + value


def _list_and_watch(_request: bytes, context: Any) -> Iterator[bytes]:
    reported = None
    while context.is_active():
        if (health := json.loads(GPU_HEALTH.read_text())) != reported:
            reported = health
            devices = (_field(1, uuid.encode()) + _field(2, state.encode()) for uuid, state in health.items())
            yield b"".join(_field(1, device) for device in devices)
        time.sleep(_POLL_SECONDS)


def _allocate(request: bytes, _context: Any) -> bytes:
    """Give each container the variable from which NVIDIA's runtime would learn its GPUs."""
    variables = (
        _field(1, b"NVIDIA_VISIBLE_DEVICES") + _field(2, b",".join(bytes_fields(container, 1)))
        for container in bytes_fields(request, 1)
    )
    return b"".join(_field(1, _field(1, variable)) for variable in variables)


def serve_one_kubelet() -> None:
    """Serve until the socket is deleted, which is how a restarted kubelet tells its plugins to register again."""
    handlers = {
        "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda _request, _context: b""),
        "ListAndWatch": grpc.unary_stream_rpc_method_handler(_list_and_watch),
        "Allocate": grpc.unary_unary_rpc_method_handler(_allocate),
    }
    service = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", handlers)
    server = grpc.server(ThreadPoolExecutor(4), [service])
    _FOLDER.mkdir(parents=True, exist_ok=True)
    server.add_insecure_port(f"unix://{_SOCKET}")
    server.start()
    registered = False
    while _SOCKET.exists():
        registered = registered or _register()
        time.sleep(_POLL_SECONDS)
    server.stop(0).wait()


def _register() -> bool:
    request = _field(1, b"v1beta1") + _field(2, _SOCKET.name.encode()) + _field(3, b"nvidia.com/gpu")
    with grpc.insecure_channel(f"unix://{_FOLDER}/kubelet.sock") as channel:
        try:
            channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=30)
        except grpc.RpcError:
            return False
    print("Registered with the kubelet.", flush=True)
    return True


if __name__ == "__main__":
    while True:
        serve_one_kubelet()
