"""Checks the kubelet, the container runtime and Tailscale, if they are installed. No program on the host is run."""

import json
import socket
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

from drover.health.check import CheckContext, CheckFinding, CheckSource, Host, NotApplicable, Readings, Unreadable
from drover.health.host.cri import read_runtime_status
from drover.health.host.evaluation import build_finding, track_fault
from drover.health.host.files import any_exists, exists, resolve_on_host
from drover.model.health.results import Remedy

_DOWN_ERRORS = (ConnectionError, TimeoutError, FileNotFoundError, BlockingIOError)  # The last means a full backlog.
_MAX_BYTES = 2**20


@dataclass(frozen=True)
class ServiceStatus:
    address: str
    status: str  # The status that the daemon reported, or why it reported none.
    healthy: bool


@dataclass(frozen=True)
class RuntimeStatus:
    service: ServiceStatus | None  # None if a kubelet is installed but there is no runtime socket.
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
            status, _ = _http_get(server, url.netloc, limits.kubelet_url.partition(url.netloc)[2])
    except _DOWN_ERRORS as error:
        if isinstance(error, ConnectionRefusedError) and _kubelet_runs(host):
            raise NotApplicable(f"The kubelet runs, but has no health endpoint at {limits.kubelet_url}") from None
        return ServiceStatus(limits.kubelet_url, _cause(error), healthy=False)
    except (OSError, HTTPException) as error:
        raise Unreadable(f"Cannot ask the kubelet at {limits.kubelet_url}: {_cause(error)}") from None
    return ServiceStatus(limits.kubelet_url, f"HTTP {status}", healthy=status == 200)


def _kubelet_runs(host: Host) -> bool:
    """Try the pod-resources socket, on which a kubelet always listens even if its `healthzPort` is changed or off."""
    for folder in host.limits.host.kubelet_paths:
        with socket.socket(socket.AF_UNIX) as kubelet, suppress(OSError):
            kubelet.setblocking(False)
            kubelet.connect(str(resolve_on_host(host, f"{folder}/pod-resources/kubelet.sock")))
            return True
    return False


def _in_another_network(host: Host) -> bool:
    with suppress(OSError):
        return host.path("/proc/1/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    return False


def read_runtime(host: Host) -> RuntimeStatus:
    """Try every runtime socket, because a socket file outlives its daemon and Docker's containerd serves no CRI."""
    limits = host.limits.host
    sockets = [path for path in limits.runtime_sockets if exists(resolve_on_host(host, path))]
    if not sockets and not any_exists(host, limits.kubelet_paths):
        raise NotApplicable("No container runtime is installed")
    down, errors = [], []
    for path in sockets:
        try:
            seconds = limits.service_timeout.total_seconds() / len(sockets)
            conditions = read_runtime_status(resolve_on_host(host, path), seconds)
        except _DOWN_ERRORS as error:
            down.append(ServiceStatus(path, _cause(error), healthy=False))
        except (OSError, ValueError) as error:
            errors.append(f"Cannot ask the runtime at {path}: {_cause(error)}")
        else:
            by_name = {condition.name: condition for condition in conditions}
            if ready := by_name.get("RuntimeReady"):
                network = by_name.get("NetworkReady")
                status = "ready" if ready.is_true else ready.reason or "not ready"
                return RuntimeStatus(ServiceStatus(path, status, ready.is_true), network.is_true if network else None)
            errors.append(f"The runtime at {path} does not say whether it is ready")
    if errors:
        raise Unreadable(errors[0])
    return RuntimeStatus(down[0] if down else None)


def read_tailscale(host: Host) -> ServiceStatus:
    """Send tailscaled the same request as `tailscale status --json`."""
    limits, path = host.limits.host, host.limits.host.tailscale_socket
    if not any_exists(host, [path, *limits.tailscale_paths]):
        raise NotApplicable("Tailscale is not installed")
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(limits.service_timeout.total_seconds())
            server.connect(str(resolve_on_host(host, path)))
            status, body = _http_get(server, "local-tailscaled.sock", "/localapi/v0/status?peers=false")
        fields = json.loads(body) if status == 200 else None
    except _DOWN_ERRORS as error:
        return ServiceStatus(path, _cause(error), healthy=False)
    except (OSError, HTTPException, ValueError, RecursionError) as error:
        raise Unreadable(f"Cannot ask Tailscale at {path}: {_cause(error)}") from None
    if not isinstance(fields, dict) or not isinstance(state := fields.get("BackendState"), str):
        raise Unreadable(f"Tailscale at {path} answered HTTP {status}, with no BackendState")
    return ServiceStatus(path, state[:40], healthy=state == "Running")


def _http_get(server: socket.socket, name: str, target: str) -> tuple[int, bytes]:
    server.sendall(f"GET {target} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    with HTTPResponse(server) as response:
        response.begin()
        return response.status, response.read(_MAX_BYTES)


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error))[:100]


KUBELET = CheckSource("kubelet", read_kubelet)
RUNTIME = CheckSource("runtime", read_runtime)
TAILSCALE = CheckSource("tailscale", read_tailscale)


def evaluate_kubelet(service: ServiceStatus, context: CheckContext) -> CheckFinding:
    remedy = _remedy(track_fault(context, not service.healthy), context)
    failed = [] if service.healthy else [f"The kubelet at {service.address} is unhealthy: {service.status}"]
    return build_finding({"status": service.status}, failed=failed, if_failed=remedy)


def evaluate_runtime(runtime: RuntimeStatus, context: CheckContext) -> CheckFinding:
    limits, history = context.limits.host, context.history
    if runtime.service is None and "socket" not in history:
        raise Unreadable("A kubelet is installed, and none of the sockets in runtime_sockets exists")
    service = runtime.service or ServiceStatus(history["socket"], "its socket is gone", healthy=False)
    history["socket"], history["failures"] = service.address, 0 if service.healthy else history.get("failures", 0) + 1
    seconds = track_fault(context, not service.healthy)
    readings: Readings = {"status": service.status, "socket": service.address}
    fault = [f"The runtime at {service.address} is unhealthy: {service.status}"]
    if service.healthy:
        degraded = ["The pod network is not ready"] if runtime.network_ready is False else []
        return build_finding(readings, degraded=degraded)
    if history["failures"] >= limits.runtime_failures and seconds >= limits.runtime_down_for.total_seconds():
        return build_finding(readings, failed=fault, if_failed=_remedy(seconds, context))
    return build_finding(readings, failing=fault)


def evaluate_tailscale(service: ServiceStatus, context: CheckContext) -> CheckFinding:
    remedy = Remedy.NONE if service.status in ("NeedsLogin", "NeedsMachineAuth") else Remedy.RESTART_APP
    degraded = [] if service.healthy else [f"Tailscale is not running: {service.status}"]
    return build_finding({"status": service.status}, degraded=degraded, if_degraded=remedy)


def _remedy(seconds_down: float, context: CheckContext) -> Remedy:
    too_long = seconds_down >= context.limits.host.service_reboot_after.total_seconds()
    return Remedy.REBOOT if too_long else Remedy.RESTART_APP
