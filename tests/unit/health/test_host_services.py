"""Tests the checks of host services. They connect only to addresses on which the test itself listens."""

import asyncio
import socket
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
from grpc import StatusCode
from hypothesis import given
from hypothesis import strategies as st

from drover.health.host.cri import RuntimeCondition, parse_status
from tests.support.fakes.host import FakeHost, daemon, grpc_daemon, http

HEALTHY = ("healthy", "none", "")
CRI, OTHER_CRI, TAILSCALE = "/run/cri.sock", "/run/other.sock", "/run/ts.sock"


@pytest.fixture
def host():
    with TemporaryDirectory() as root, socket.socket() as deaf:  # pytest's own folders are too long for a socket's path
        deaf.bind(("127.0.0.1", 0))
        host = FakeHost(Path(root))
        host.write("/var/lib/kubelet")
        host.write("/run")
        host.symlink("/var/run", "/run")
        host.limits = {
            "kubelet_url": f"http://127.0.0.1:{deaf.getsockname()[1]}/healthz",
            "runtime_sockets": [OTHER_CRI, f"/var{CRI}"],
            "tailscale_socket": TAILSCALE,
            "service_timeout": "4s",
        }
        yield host


def field(number, content):
    size = len(content)
    return bytes([number << 3 | 2, *([size] if size < 128 else [size & 127 | 128, size >> 7])]) + content


def status(*conditions):
    encoded = (
        field(1, condition.name.encode()) + b"\x10\x01" * condition.is_true + field(3, condition.reason.encode())
        for condition in conditions
    )
    return field(1, b"".join(field(1, message) for message in encoded)) + field(2, b"x" * 300)


def ready(*, runtime=True, network=True):
    return status(RuntimeCondition("RuntimeReady", runtime, "Broken"), RuntimeCondition("NetworkReady", network, ""))


def runtime(path, answer):
    """Serve a fake container runtime, which has no CRI service unless an answer is given."""
    return grpc_daemon(path, "runtime.v1.RuntimeService", **{"Status": answer} if answer else {})


async def test_what_is_not_installed_is_skipped_and_never_called(host):
    host.remove("/var/lib/kubelet")
    with daemon(http(200)) as kubelet:
        host.limits["kubelet_url"] = kubelet.url
        assert [result.state for result in await host.examine("others")] == ["skipped"] * 3
    assert kubelet.requests == []


@pytest.mark.parametrize(
    ("reply", "state"), [(http(200, b"ok"), "healthy"), (http(500), "failed"), (b"\xff\x00 nonsense\r\n", "unknown")]
)
async def test_the_kubelet_is_judged_by_its_status(host, reply, state):
    with daemon(reply) as kubelet:
        host.limits["kubelet_url"] = kubelet.url
        assert await host.state("kubelet") == state
    assert kubelet.requests[0].startswith(b"GET /healthz HTTP/1.1\r\n")


async def test_a_kubelet_that_stays_down_needs_a_restart_and_then_a_reboot(host):
    for seconds, remedy in [(0, "restart-app"), (599, "restart-app"), (1, "reboot")]:
        host.wait(seconds)
        result = await host.result("kubelet")
        assert (result.state, result.remedy, result.readings) == ("failed", remedy, {"status": "Connection refused"})


@pytest.mark.skipif(not Path("/proc/self/ns/net").exists(), reason="It needs network namespaces")
async def test_a_kubelet_that_runs_with_its_health_endpoint_elsewhere_is_not_down(host):
    host.write("/var/lib/kubelet/pod-resources")
    with daemon(b"", host.path("/var/lib/kubelet/pod-resources/kubelet.sock")):
        assert await host.state("kubelet") == "skipped"
    assert await host.state("kubelet") == "failed"


async def test_a_kubelet_in_another_network_is_unknown_and_not_down(host):
    host.symlink("/proc/1/ns/net", "net:[1]")
    state, _, summary = await host.verdict("kubelet")
    assert state == "unknown"
    assert "hostNetwork" in summary


async def test_daemons_that_never_answer_time_out(host):
    with daemon(None) as kubelet, daemon(None, host.path(CRI)), daemon(None, host.path(TAILSCALE)):
        host.limits |= {"kubelet_url": kubelet.url, "service_timeout": "50ms"}
        results = await host.examine("others")
    assert [result.state for result in results] == ["degraded", "failed", "degraded"]
    assert {result.readings["status"] for result in results} == {"timed out"}


@pytest.mark.parametrize(
    ("answer", "state", "words"),
    [
        (ready(), "healthy", ""),
        (ready(network=False), "degraded", "The pod network is not ready"),
        (ready(runtime=False), "degraded", "is unhealthy: Broken"),
        (status(), "unknown", "does not say whether it is ready"),
        (b"\x0a\x7f", "unknown", "malformed"),
        (None, "unknown", "gRPC status UNIMPLEMENTED"),
        ((StatusCode.UNAVAILABLE, "not initialized yet"), "unknown", "gRPC status UNAVAILABLE: not initialized yet"),
    ],
    ids=["ready", "no network", "not ready", "no conditions", "malformed", "no CRI", "error status"],
)
async def test_the_runtime_is_asked_for_its_status(host, answer, state, words):
    with runtime(host.path(CRI), answer):
        result = await host.result("runtime")
    assert result.state == state
    assert words in result.summary


async def test_a_socket_that_outlived_another_runtime_is_passed_over(host):
    with daemon(None, host.path(OTHER_CRI)):
        pass
    with runtime(host.path(CRI), ready()):
        assert (await host.result("runtime")).readings == {"status": "ready", "socket": f"/var{CRI}"}


@pytest.mark.parametrize("waits", [(0, 1, 1, 58), (0, 300, 1)])
async def test_a_runtime_fails_only_after_three_refusals_and_a_minute(host, waits):
    with daemon(None, host.path(CRI)):
        pass
    verdicts = []
    for seconds in waits:
        host.wait(seconds)
        verdicts.append((await host.verdict("runtime"))[:2])
    assert verdicts == [*[("degraded", "none")] * (len(waits) - 1), ("failed", "restart-app")]


async def test_a_socket_that_was_never_there_is_unknown_and_one_that_went_is_down(host):
    assert await host.state("runtime") == "unknown"
    with runtime(host.path(CRI), ready()):
        assert await host.verdict("runtime") == HEALTHY
    host.path(CRI).unlink(missing_ok=True)
    result = await host.result("runtime")
    assert (result.state, result.readings["status"]) == ("degraded", "its socket is gone")


async def test_a_socket_that_does_not_serve_grpc_is_unknown(host):
    with daemon(http(400), host.path(CRI)):
        assert await host.state("runtime") == "unknown"


async def test_a_runtime_that_closes_each_connection_is_down(host):
    async with await asyncio.start_unix_server(lambda _, writer: writer.close(), host.path(CRI)):
        result = await host.result("runtime")
    assert (result.state, result.readings["status"]) == ("degraded", "the connection was closed")


async def test_the_runtime_is_called_directly_although_the_environment_names_a_proxy(host, monkeypatch):
    with daemon(http(502)) as proxy, runtime(host.path(CRI), ready()):
        for name in ("grpc_proxy", "https_proxy", "http_proxy"):
            monkeypatch.setenv(name, proxy.url.removesuffix("/healthz"))
        assert await host.verdict("runtime") == HEALTHY
    assert proxy.requests == []


@given(st.lists(st.builds(RuntimeCondition, st.text(max_size=20), st.booleans(), st.text(max_size=20)), max_size=5))
def test_a_status_is_read_back_as_it_was_written(conditions):
    assert parse_status(status(*conditions)) == conditions


@given(st.binary(max_size=40))
def test_any_bytes_are_a_status_or_are_refused(content):
    with suppress(ValueError):
        assert all(isinstance(condition.name, str) for condition in parse_status(field(1, field(1, content))))


@pytest.mark.parametrize(
    ("reply", "verdict"),
    [
        (http(200, b'{"BackendState": "Running"}'), ("healthy", "none")),
        (http(200, b'{"BackendState": "Stopped"}'), ("degraded", "restart-app")),
        (http(200, b'{"BackendState": "NeedsLogin"}'), ("degraded", "none")),
        (http(200, b"[]"), ("unknown", "none")),
        (http(200, b"\xff{"), ("unknown", "none")),
        (http(403), ("unknown", "none")),
    ],
)
async def test_tailscale_is_judged_by_its_backends_state(host, reply, verdict):
    with daemon(reply, host.path(TAILSCALE)) as tailscale:
        assert (await host.verdict("tailscale"))[:2] == verdict
    assert b"Host: local-tailscaled.sock\r\n" in tailscale.requests[0]


async def test_tailscale_that_is_installed_and_not_started_is_degraded(host):
    host.write("/usr/sbin", tailscaled="")
    assert (await host.verdict("tailscale"))[:2] == ("degraded", "restart-app")
