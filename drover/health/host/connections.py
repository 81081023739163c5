"""Counts a pod's TCP connections, through the /proc entry of one of its processes. That needs the host's PIDs."""

from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from drover.health.check import Host, Unreadable

# The states in /proc/net/tcp, from the kernel's tcp_states.h.
_ESTABLISHED, _SYN_RECEIVED, _CLOSE_WAIT, _LISTEN = "01", "03", "08", "0A"
_LAST_PROCESS = "connections"  # The key in `Host.source_state` that caches a process of each container.
_MAX_CACHED = 256


@dataclass(frozen=True)
class ConnectionCounts:
    open: int
    accepted: int


def count_connections(host: Host, container: str, ports: Collection[int]) -> ConnectionCounts:
    """Count the connections in the container's network namespace, which all containers of its pod share."""
    network = _process_of(host, container) / "net"
    try:
        tables = [table.read_text() for table in (network / "tcp", network / "tcp6") if table.exists()]
        counters = (network / "snmp").read_text().splitlines()
        names, values = (line.split() for line in counters if line.startswith("Tcp:"))
    except (OSError, ValueError) as error:
        raise Unreadable(f"Cannot read the sockets of container {container}: {error}") from None
    sockets = (line.split() for table in tables for line in table.splitlines()[1:])
    served = [(fields[3], int(fields[4].partition(":")[0], 16)) for fields in sockets if _port(fields[1]) in ports]
    if not any(state == _LISTEN for state, _ in served):
        # A sandbox such as gVisor or Kata has its own network stack, so an empty table here proves nothing.
        raise Unreadable(f"No socket of container {container} listens on its Services' ports")
    # A socket that the server has closed still counts while more than its FIN waits to be sent.
    in_use = sum(
        state in (_ESTABLISHED, _SYN_RECEIVED, _CLOSE_WAIT) or (state != _LISTEN and unsent > 1)
        for state, unsent in served
    )
    return ConnectionCounts(open=in_use, accepted=int(values[names.index("PassiveOpens")]))


def _port(address: str) -> int:
    return int(address.rpartition(":")[2], 16)


def _process_of(host: Host, container: str) -> Path:
    """Find a process of the container. Every runtime puts the container's id in the name of its cgroup."""
    found: dict[str, Path] = host.source_state.setdefault(_LAST_PROCESS, {})
    if (known := found.get(container)) and _is_in_container(known, container):
        return known
    if len(found) >= _MAX_CACHED:
        found.clear()
    for process in host.path("/proc").glob("[0-9]*"):
        if _is_in_container(process, container):
            found[container] = process
            return process
    raise Unreadable(f"No process of container {container} is visible to the agent")


def _is_in_container(process: Path, container: str) -> bool:
    with suppress(OSError):
        # CRI-O's monitor has the id in its cgroup too, but runs in the host's network.
        return container in (cgroups := (process / "cgroup").read_text()) and f"conmon-{container}" not in cgroups
    return False
