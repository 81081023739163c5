"""The daemons that a node needs. None is called unless it is installed, and no program of the host's is run."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Unreadable
from drover.health.host.cri import read_runtime_status
from drover.health.host.evaluation import build_finding, track_fault
from drover.health.host.files import any_exists, exists, resolve_on_host
from drover.model.health.results import ReadingValue, Remedy

_DOWN = (ConnectionError, TimeoutError, FileNotFoundError, BlockingIOError)  # the last: its backlog is full
_MOST_BYTES = 2**20


@dataclass(frozen=True)
class ServiceStatus:
    address: str
    status: str  # in the daemon's own words, or why it gave none
    healthy: bool


@dataclass(frozen=True)
class RuntimeStatus:
    service: ServiceStatus | None  # None: a kubelet is installed, and there is no socket
    network_ready: bool | None = None


def read_kubelet(host: Host) -> ServiceStatus:
    limits = host.limits.host
    if not any_exists(host, limits.kubelet_paths):
        raise NotApplicable("No kubelet is installed")
    if _in_another_network(host):
        raise Unreadable("The kubelet listens in the host's network, and this process is in another: set hostNetwork")
    url = urlsplit(limits.kubelet_url)
    try:
        with socket.create_connection((url.hostname, url.port or 0), limits.service_timeout.total_seconds()) as server:
            status, _ = _get(server, url.netloc, limits.kubelet_url.partition(url.netloc)[2])
    except _DOWN as error:
        if isinstance(error, ConnectionRefusedError) and _kubelet_runs(host):
            raise NotApplicable(f"The kubelet runs, but has no health endpoint at {limits.kubelet_url}") from None
        return ServiceStatus(limits.kubelet_url, _cause(error), healthy=False)
    except (OSError, HTTPException) as error:
        raise Unreadable(f"Cannot ask the kubelet at {limits.kubelet_url}: {_cause(error)}") from None
    return ServiceStatus(limits.kubelet_url, f"HTTP {status}", healthy=status == 200)


def _kubelet_runs(host: Host) -> bool:
    """Its `healthzPort` can be changed or turned off, but a kubelet that runs always listens on this socket."""
    for folder in host.limits.host.kubelet_paths:
        with socket.socket(socket.AF_UNIX) as kubelet, suppress(OSError):
            kubelet.setblocking(False)
            kubelet.connect(str(resolve_on_host(host, f"{folder}/pod-resources/kubelet.sock")))
            return True
    return False


def _in_another_network(host: Host) -> bool:
    try:
        return host.path("/proc/1/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    except OSError:
        return False


def read_runtime(host: Host) -> RuntimeStatus:
    """A socket's file outlives its daemon, and Docker's containerd serves no CRI, so each socket there is asked."""
    limits = host.limits.host
    sockets = [path for path in limits.runtime_sockets if exists(resolve_on_host(host, path))]
    if not sockets and not any_exists(host, limits.kubelet_paths):
        raise NotApplicable("No container runtime is installed")
    down, doubts = [], []
    for path in sockets:
        try:
            conditions = read_runtime_status(
                resolve_on_host(host, path), limits.service_timeout.total_seconds() / len(sockets)
            )
        except _DOWN as error:
            down.append(ServiceStatus(path, _cause(error), healthy=False))
        except (OSError, ValueError) as error:
            doubts.append(f"Cannot ask the runtime at {path}: {_cause(error)}")
        else:
            by_name = {condition.name: condition for condition in conditions}
            if ready := by_name.get("RuntimeReady"):
                network = by_name.get("NetworkReady")
                status = "ready" if ready.is_true else ready.reason or "not ready"
                return RuntimeStatus(ServiceStatus(path, status, ready.is_true), network.is_true if network else None)
            doubts.append(f"The runtime at {path} does not say whether it is ready")
    if doubts:
        raise Unreadable(doubts[0])
    return RuntimeStatus(down[0] if down else None)


def read_tailscale(host: Host) -> ServiceStatus:
    """Asks the daemon what `tailscale status --json` asks it."""
    limits, path = host.limits.host, host.limits.host.tailscale_socket
    if not any_exists(host, [path, *limits.tailscale_paths]):
        raise NotApplicable("Tailscale is not installed")
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(limits.service_timeout.total_seconds())
            server.connect(str(resolve_on_host(host, path)))
            status, body = _get(server, "local-tailscaled.sock", "/localapi/v0/status?peers=false")
        fields = json.loads(body) if status == 200 else None
    except _DOWN as error:
        return ServiceStatus(path, _cause(error), healthy=False)
    except (OSError, HTTPException, ValueError, RecursionError) as error:
        raise Unreadable(f"Cannot ask Tailscale at {path}: {_cause(error)}") from None
    if not isinstance(fields, dict) or not isinstance(state := fields.get("BackendState"), str):
        raise Unreadable(f"Tailscale at {path} answered HTTP {status}, with no BackendState")
    return ServiceStatus(path, state[:40], healthy=state == "Running")


def _get(server: socket.socket, name: str, target: str) -> tuple[int, bytes]:
    server.sendall(f"GET {target} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    with HTTPResponse(server) as response:
        response.begin()
        return response.status, response.read(_MOST_BYTES)


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error))[:100]


KUBELET = CheckSource("kubelet", read_kubelet)
RUNTIME = CheckSource("runtime", read_runtime)
TAILSCALE = CheckSource("tailscale", read_tailscale)


def evaluate_kubelet(answer: ServiceStatus, context: CheckContext) -> Iterator[CheckFinding]:
    remedy = _remedy(track_fault(context, not answer.healthy), context)
    failed = [] if answer.healthy else [f"The kubelet at {answer.address} is not well: {answer.status}"]
    yield build_finding({"status": answer.status}, failed=failed, if_failed=remedy)


def evaluate_runtime(runtime: RuntimeStatus, context: CheckContext) -> Iterator[CheckFinding]:
    limits, memory = context.limits.host, context.history
    if runtime.service is None and "socket" not in memory:
        raise Unreadable("A kubelet is installed, and none of the sockets in runtime_sockets exists")
    answer = runtime.service or ServiceStatus(memory["socket"], "its socket is gone", healthy=False)
    memory["socket"], memory["failures"] = answer.address, 0 if answer.healthy else memory.get("failures", 0) + 1
    seconds = track_fault(context, not answer.healthy)
    readings: dict[str, ReadingValue] = {"status": answer.status, "socket": answer.address}
    fault = [f"The runtime at {answer.address} is not well: {answer.status}"]
    if answer.healthy:
        yield build_finding(
            readings, degraded=["The pod network is not ready"] if runtime.network_ready is False else []
        )
    elif memory["failures"] >= limits.runtime_failures and seconds >= limits.runtime_down_for.total_seconds():
        yield build_finding(readings, failed=fault, if_failed=_remedy(seconds, context))
    else:
        yield build_finding(readings, failing=fault)


def evaluate_tailscale(answer: ServiceStatus, context: CheckContext) -> Iterator[CheckFinding]:
    needs_a_person = answer.status in ("NeedsLogin", "NeedsMachineAuth")
    yield build_finding(
        {"status": answer.status},
        degraded=[] if answer.healthy else [f"Tailscale is not running: {answer.status}"],
        if_degraded=Remedy.NONE if needs_a_person else Remedy.RESTART_APP,
    )


def _remedy(seconds_down: float, context: CheckContext) -> Remedy:
    too_long = seconds_down >= context.limits.host.service_reboot_after.total_seconds()
    return Remedy.REBOOT if too_long else Remedy.RESTART_APP
