"""The daemons that a node needs. None is called unless it is installed, and no program of the host's is run."""

import json
import socket
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from http.client import HTTPException, HTTPResponse
from pathlib import Path
from urllib.parse import urlsplit

from drover.health.check import Absent, Context, Finding, Host, Source, Unreadable
from drover.health.host.cri import ask_status
from drover.health.host.files import any_exists, exists, located
from drover.health.host.judging import lasted, verdict
from drover.model.health.results import Reading, Remedy

_DOWN = (ConnectionError, TimeoutError, FileNotFoundError, BlockingIOError)  # the last: its backlog is full
_MOST_BYTES = 2**20


@dataclass(frozen=True)
class Answer:
    address: str
    status: str  # in the daemon's own words, or why it gave none
    well: bool


@dataclass(frozen=True)
class Runtime:
    answer: Answer | None  # None: a kubelet is installed, and there is no socket
    network_ready: bool | None = None


def read_kubelet(host: Host) -> Answer:
    limits = host.limits.host
    if not any_exists(host, limits.kubelet_paths):
        raise Absent("No kubelet is installed")
    if _in_another_network(host):
        raise Unreadable("The kubelet listens in the host's network, and this process is in another: set hostNetwork")
    url = urlsplit(limits.kubelet_url)
    try:
        with socket.create_connection((url.hostname, url.port or 0), limits.service_timeout.total_seconds()) as server:
            status, _ = _get(server, url.netloc, limits.kubelet_url.partition(url.netloc)[2])
    except _DOWN as error:
        if isinstance(error, ConnectionRefusedError) and _kubelet_runs(host):
            raise Absent(f"The kubelet runs, but has no health endpoint at {limits.kubelet_url}") from None
        return Answer(limits.kubelet_url, _cause(error), well=False)
    except (OSError, HTTPException) as error:
        raise Unreadable(f"Cannot ask the kubelet at {limits.kubelet_url}: {_cause(error)}") from None
    return Answer(limits.kubelet_url, f"HTTP {status}", well=status == 200)


def _kubelet_runs(host: Host) -> bool:
    """Its `healthzPort` can be changed or turned off, but a kubelet that runs always listens on this socket."""
    for folder in host.limits.host.kubelet_paths:
        with socket.socket(socket.AF_UNIX) as kubelet, suppress(OSError):
            kubelet.setblocking(False)
            kubelet.connect(str(located(host, f"{folder}/pod-resources/kubelet.sock")))
            return True
    return False


def _in_another_network(host: Host) -> bool:
    try:
        return host.path("/proc/1/ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    except OSError:
        return False


def read_runtime(host: Host) -> Runtime:
    """A socket's file outlives its daemon, and Docker's containerd serves no CRI, so each socket there is asked."""
    limits = host.limits.host
    sockets = [path for path in limits.runtime_sockets if exists(located(host, path))]
    if not sockets and not any_exists(host, limits.kubelet_paths):
        raise Absent("No container runtime is installed")
    down, doubts = [], []
    for path in sockets:
        try:
            conditions = ask_status(located(host, path), limits.service_timeout.total_seconds() / len(sockets))
        except _DOWN as error:
            down.append(Answer(path, _cause(error), well=False))
        except (OSError, ValueError) as error:
            doubts.append(f"Cannot ask the runtime at {path}: {_cause(error)}")
        else:
            by_name = {condition.name: condition for condition in conditions}
            if ready := by_name.get("RuntimeReady"):
                network = by_name.get("NetworkReady")
                status = "ready" if ready.holds else ready.reason or "not ready"
                return Runtime(Answer(path, status, ready.holds), network.holds if network else None)
            doubts.append(f"The runtime at {path} does not say whether it is ready")
    if doubts:
        raise Unreadable(doubts[0])
    return Runtime(down[0] if down else None)


def read_tailscale(host: Host) -> Answer:
    """Asks the daemon what `tailscale status --json` asks it."""
    limits, path = host.limits.host, host.limits.host.tailscale_socket
    if not any_exists(host, [path, *limits.tailscale_paths]):
        raise Absent("Tailscale is not installed")
    try:
        with socket.socket(socket.AF_UNIX) as server:
            server.settimeout(limits.service_timeout.total_seconds())
            server.connect(str(located(host, path)))
            status, body = _get(server, "local-tailscaled.sock", "/localapi/v0/status?peers=false")
        fields = json.loads(body) if status == 200 else None
    except _DOWN as error:
        return Answer(path, _cause(error), well=False)
    except (OSError, HTTPException, ValueError, RecursionError) as error:
        raise Unreadable(f"Cannot ask Tailscale at {path}: {_cause(error)}") from None
    if not isinstance(fields, dict) or not isinstance(state := fields.get("BackendState"), str):
        raise Unreadable(f"Tailscale at {path} answered HTTP {status}, with no BackendState")
    return Answer(path, state[:40], well=state == "Running")


def _get(server: socket.socket, name: str, target: str) -> tuple[int, bytes]:
    server.sendall(f"GET {target} HTTP/1.1\r\nHost: {name}\r\nConnection: close\r\n\r\n".encode())
    with HTTPResponse(server) as response:
        response.begin()
        return response.status, response.read(_MOST_BYTES)


def _cause(error: Exception) -> str:
    return (getattr(error, "strerror", None) or str(error))[:100]


KUBELET = Source("kubelet", read_kubelet)
RUNTIME = Source("runtime", read_runtime)
TAILSCALE = Source("tailscale", read_tailscale)


def judge_kubelet(answer: Answer, context: Context) -> Iterator[Finding]:
    remedy = _remedy(lasted(context, not answer.well), context)
    failed = [] if answer.well else [f"The kubelet at {answer.address} is not well: {answer.status}"]
    yield verdict({"status": answer.status}, failed=failed, if_failed=remedy)


def judge_runtime(runtime: Runtime, context: Context) -> Iterator[Finding]:
    limits, memory = context.limits.host, context.memory
    if runtime.answer is None and "socket" not in memory:
        raise Unreadable("A kubelet is installed, and none of the sockets in runtime_sockets exists")
    answer = runtime.answer or Answer(memory["socket"], "its socket is gone", well=False)
    memory["socket"], memory["failures"] = answer.address, 0 if answer.well else memory.get("failures", 0) + 1
    seconds = lasted(context, not answer.well)
    readings: dict[str, Reading] = {"status": answer.status, "socket": answer.address}
    fault = [f"The runtime at {answer.address} is not well: {answer.status}"]
    if answer.well:
        yield verdict(readings, degraded=["The pod network is not ready"] if runtime.network_ready is False else [])
    elif memory["failures"] >= limits.runtime_failures and seconds >= limits.runtime_down_for.total_seconds():
        yield verdict(readings, failed=fault, if_failed=_remedy(seconds, context))
    else:
        yield verdict(readings, failing=fault)


def judge_tailscale(answer: Answer, context: Context) -> Iterator[Finding]:
    needs_a_person = answer.status in ("NeedsLogin", "NeedsMachineAuth")
    yield verdict(
        {"status": answer.status},
        degraded=[] if answer.well else [f"Tailscale is not running: {answer.status}"],
        if_degraded=Remedy.NONE if needs_a_person else Remedy.RESTART_APP,
    )


def _remedy(seconds_down: float, context: Context) -> Remedy:
    too_long = seconds_down >= context.limits.host.service_reboot_after.total_seconds()
    return Remedy.REBOOT if too_long else Remedy.RESTART_APP
