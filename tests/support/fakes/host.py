"""A fake host in a folder, on which the real checks run, and small servers that stand in for its daemons."""

import shutil
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import grpc

from drover.health.check import Host
from drover.health.checks import HOST_CHECKS
from drover.health.machine import LocalMachine
from drover.health.runner import CheckRunner
from drover.model.health.rules import CheckConfig, HealthThresholds

LIBRARY = b"\x7fELF\x02\x01\x01"
LIBRARIES = "/usr/lib/x86_64-linux-gnu"
ROOT_MOUNT = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw,errors=remount-ro\n"
ROOT_PORT, SWITCH_PORT = "0000:00:01.0", "0000:02:00.0"


def stat_line(pid, name="python", state="S", ticks=7, started=500):
    return f"{pid} ({name}) {state} 1 1 1 0 -1 4194560 9 0 0 0 {ticks} 3 0 0 20 0 1 0 {started} 1000 25 0 0\n"


class FakeHost:
    """A host that starts as a healthy machine with no GPU, an hour after its boot."""

    def __init__(self, root):
        self.root, self.limits, self.gpus, self.now = root, {}, None, 0
        self._runner = CheckRunner(HOST_CHECKS, LocalMachine(Host(root)))
        self._logged = 0
        self.wait(3600)
        self.write("/dev", kmsg="")
        self.write(
            "/proc", stat="cpu  10 0 10 78 0 0 0 2 0 0\ncpu0 1 1 1 1 1 1 1 1 0 0", loadavg="250.50 1.0 1.0 1/9 9"
        )
        self.write("/proc", meminfo="MemTotal: 67108864 kB\nMemFree: 1 kB\nMemAvailable: 33554432 kB", modules="")
        self.write("/proc", cpuinfo="processor\t: 0\nflags\t\t: fpu vme")
        self.write("/proc/1", stat=stat_line(1, "systemd"), mountinfo=ROOT_MOUNT)
        self.write("/proc/sys/kernel/random", boot_id="first")
        self.write("/proc/sys/fs", **{"file-nr": "100\t0\t1000"})
        self.write("/sys/devices/system/cpu", online="0-3,6,8-10")
        self.write("/sys/class/net/veth1", operstate="down")
        self.link("eth0")
        self.device([ROOT_PORT], "0x8086", "0x060400")

    def path(self, absolute):
        return self.root / absolute.lstrip("/")

    def write(self, folder, **files):
        self.path(folder).mkdir(parents=True, exist_ok=True)
        for name, content in files.items():
            (self.path(folder) / name).write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())

    def symlink(self, path, target):
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).unlink(missing_ok=True)
        self.path(path).symlink_to(target)

    def remove(self, path):
        target = self.path(path)
        shutil.rmtree(target) if target.is_dir() and not target.is_symlink() else target.unlink()

    def wait(self, seconds):
        self.now += seconds
        self.write("/proc", uptime=f"{self.now} 0")

    def log(self, *messages):
        with self.path("/dev/kmsg").open("a") as log:
            for message in messages:
                self._logged += 1
                log.write(f"3,{self._logged},{self.now * 10**6},-;{message}\n")

    def link(self, name, state="up", errors=0, changes=2):
        self.write(f"/sys/class/net/{name}", operstate=state, carrier_changes=changes, device="")
        self.write(f"/sys/class/net/{name}/statistics", rx_errors=errors, tx_errors=0)

    def port(self, device, *, up=True, gbps=400, downed=0):
        folder = f"/sys/class/infiniband/{device}/ports/1"
        state, physical = ("4: ACTIVE", "5: LinkUp") if up else ("1: DOWN", "2: Polling")
        self.write(folder, state=state, phys_state=physical, rate=f"{gbps} Gb/sec (4X NDR)", link_layer="InfiniBand")
        self.write(f"{folder}/counters", link_downed=downed)

    def device(self, chain, vendor, kind, **files):
        folder = "/".join(["devices/pci0000:00", *chain])
        self.write(f"/sys/{folder}", **{"vendor": vendor, "class": kind, "config": bytes(4096), **files})
        self.symlink(f"/sys/bus/pci/devices/{chain[-1]}", f"../../../{folder}")

    def gpu(self, address, **files):
        self.device([ROOT_PORT, SWITCH_PORT, address], "0x10de", "0x030200", **files)

    def with_gpus(self):
        self.device([ROOT_PORT, SWITCH_PORT], "0x1000", "0x060400", aer_dev_fatal="DLP 0\nTOTAL_ERR_FATAL 0")
        self.gpu("0000:03:00.0")
        self.gpu("0000:04:00.0")
        self.write("/proc", modules="nvidia 54386688 7 nvidia_modeset, Live 0x0000000000000000 (POE)")
        for name in ("libcuda.so", "libnvidia-ml.so"):
            self.write(LIBRARIES, **{f"{name}.570.86": LIBRARY})
            self.symlink(f"{LIBRARIES}/{name}.1", f"{LIBRARIES}/{name}.570.86")
        return self

    async def examine(self, *only):
        return (
            await self._runner.run_checks(
                CheckConfig(limits=HealthThresholds(host=self.limits), only=only, gpus=self.gpus)
            )
        ).results

    async def result(self, check):
        [result] = await self.examine(check)
        return result

    async def verdict(self, check):
        result = await self.result(check)
        return result.state, result.remedy, result.summary

    async def state(self, check):
        return (await self.result(check)).state


class FakeDaemon:
    """Sends each caller `reply`, or keeps the caller waiting if that is None."""

    def __init__(self, listener, reply):
        self.listener, self.reply, self.requests = listener, reply, []

    @property
    def url(self):
        return f"http://127.0.0.1:{self.listener.getsockname()[1]}/healthz"

    def serve(self):
        with suppress(OSError):
            while True:
                with self.listener.accept()[0] as caller, suppress(ConnectionError):
                    self.requests.append(caller.recv(65536))
                    caller.sendall(self.reply or b"")
                    while caller.recv(65536):
                        pass


def http(status, body=b""):
    return b"HTTP/1.1 %d Status\r\nContent-Length: %d\r\n\r\n%s" % (status, len(body), body)


@contextmanager
def daemon(reply, path=None):
    """Run a daemon on its own loopback port, or on a Unix socket whose file is left behind."""
    with socket.socket(socket.AF_UNIX if path else socket.AF_INET) as listener:
        listener.bind(str(path) if path else ("127.0.0.1", 0))
        listener.listen()
        served = FakeDaemon(listener, reply)
        threading.Thread(target=served.serve, daemon=True).start()
        try:
            yield served
        finally:
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


@contextmanager
def grpc_daemon(path, service, **answers):
    """Run a real gRPC server on a Unix socket. Each answer is the response's bytes, or a status and its details."""

    def handler(answer):
        return grpc.unary_unary_rpc_method_handler(
            lambda _, context: answer if isinstance(answer, bytes) else context.abort(*answer)
        )

    methods = {name: handler(answer) for name, answer in answers.items()}
    with ThreadPoolExecutor(1) as threads:
        server = grpc.server(threads, [grpc.method_handlers_generic_handler(service, methods)])
        server.add_insecure_port(f"unix:{path}")
        server.start()
        try:
            yield
        finally:
            server.stop(None).wait()
