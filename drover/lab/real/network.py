"""The lab's isolated network. This process's namespace is the router, with one veth pair to each machine."""

import asyncio
import os
import socket
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from drover.lab.real import layout, linux
from drover.lab.real.layout import ROUTER
from drover.lab.real.shell import run_command
from drover.model.common.errors import Code, DroverError
from drover.servers.ports import LOOPBACK

Stream = tuple[asyncio.StreamReader, asyncio.StreamWriter]

_CHUNK_BYTES = 2**16
# Below the host's own range, so that a port of the host can always be exposed under its own number.
_OUTGOING_PORTS = "11000 29999"


class LabNetwork:
    """Creating this moves the calling thread into new network and mount namespaces, so do it before starting threads.

    From then on an ordinary socket can reach only the lab. Use `host_socket` to reach the host's loopback.
    """

    def __init__(self, resolver: Path) -> None:
        self._host = os.open("/proc/self/ns/net", os.O_RDONLY)
        linux.unshare(linux.NEW_NETWORK | linux.NEW_MOUNTS)
        linux.mount("", "/", flags=linux.SLAVE | linux.RECURSIVE)
        self._own = os.open("/proc/self/ns/net", os.O_RDONLY)
        self._exposed: dict[int, asyncio.Server] = {}
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        Path("/proc/sys/net/ipv4/ip_local_port_range").write_text(_OUTGOING_PORTS)
        domain = layout.CLUSTER_DOMAIN
        layout.write_file(resolver, f"nameserver {ROUTER}\nsearch default.svc.{domain} svc.{domain} {domain}\n")
        if Path("/etc/resolv.conf").exists():
            linux.bind(resolver, Path("/etc/resolv.conf"), read_only=True)

    async def bring_up(self, service_network: str) -> None:
        # A packet needs a route before kube-proxy's rules see it, so Services get one that leads nowhere.
        service_route = f"route add {service_network} dev lo src {ROUTER}"
        await _ip("link set lo up", f"address add {ROUTER}/32 dev lo", service_route)

    async def connect_machine(self, slot: int, pid: int) -> None:
        link, address = f"node{slot}", layout.node_address(slot)
        await _ip(
            f"link add {link} type veth peer name eth0 netns {pid}",
            f"link set {link} up",
            f"route add {address} dev {link} src {ROUTER}",
            f"route add {layout.pod_network(slot)} via {address} src {ROUTER}",
        )
        inside = ("link set lo up", f"address add {address} peer {ROUTER} dev eth0", "link set eth0 up")
        script = "\n".join([*inside, f"route add default via {ROUTER}"])
        forwarding = "echo 1 >/proc/sys/net/ipv4/ip_forward && exec ip -batch -"
        await run_command("nsenter", f"--target={pid}", "--net", "sh", "-c", forwarding, stdin=script)

    async def disconnect_machine(self, slot: int) -> None:
        with suppress(DroverError):  # The link disappears by itself once the machine's namespace has ended.
            await _ip(f"link delete node{slot}")

    def host_socket(self) -> socket.socket:
        linux.enter(self._host)
        try:
            made = socket.socket(proto=socket.IPPROTO_TCP)
        finally:
            linux.enter(self._own)
        made.setblocking(False)
        return made

    async def expose(self, port: int) -> None:
        """Serve a port of the host's loopback at the router's address, and on the router's loopback."""

        async def dial(_: Stream) -> Stream:
            to_host = self.host_socket()
            try:
                await asyncio.get_running_loop().sock_connect(to_host, (LOOPBACK, port))
            except BaseException:
                to_host.close()
                raise
            return await asyncio.open_connection(sock=to_host)

        if not 0 < port < 2**16:
            raise DroverError(Code.BAD_INPUT, f"There is no port {port}.", "Give 1 to 65535.")
        if port not in self._exposed:
            try:
                self._exposed[port] = await asyncio.start_server(_relay(dial), [LOOPBACK, str(ROUTER)], port)
            except OSError as error:
                raise DroverError(Code.BAD_INPUT, f"Port {port} is in use in the lab's network: {error}.") from None

    async def serve_egress(self, path: str) -> None:
        """Start an HTTP CONNECT proxy, through which the API server reaches kubelets, pods and Services."""

        async def dial(client: Stream) -> Stream:
            reader, writer = client
            host, _, port = (await reader.readuntil(b"\r\n\r\n")).split()[1].decode().rpartition(":")
            try:
                server = await asyncio.open_connection(host, int(port))
            except OSError:
                writer.write(b"HTTP/1.1 502 Bad Gateway\r\n\r\n")
                raise
            writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
            return server

        await asyncio.start_unix_server(_relay(dial), path)


async def _ip(*commands: str) -> None:
    await run_command("ip", "-batch", "-", stdin="\n".join(commands))


def _relay(dial: Callable[[Stream], Awaitable[Stream]]) -> Callable[..., Awaitable[None]]:
    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writers = [writer]
        try:
            server_reader, server_writer = await dial((reader, writer))
            writers.append(server_writer)
            await asyncio.gather(_copy(reader, server_writer), _copy(server_reader, writer))
        except (OSError, asyncio.IncompleteReadError):
            pass  # One end has gone, and closing the connections tells the other.
        finally:
            for open_writer in writers:
                open_writer.close()

    return serve


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    while data := await reader.read(_CHUNK_BYTES):
        writer.write(data)
        await writer.drain()
    writer.write_eof()
