"""Reaches a lab's real nodes from any process of the user who runs the lab. `lab.real` is a `RealNodes`.

`LabOptions(real_nodes=3)` starts `real-0` to `real-2`, as does the `fleet` fixture in tests/real. They form the group
`real` in the lab's cloud, which reboots, stops, releases and provisions them as it does simulated machines.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import aiohttp
from pydantic import BaseModel

from drover.lab.folder import LabFolder
from drover.lab.real import layout
from drover.lab.real.manager_protocol import CONTROL_SOCKET, DesiredMachine, real_folder
from drover.lab.real.prerequisites import program_path
from drover.lab.real.shell import nsenter_prefix
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import shorten

_TIMEOUT = aiohttp.ClientTimeout(total=1800)  # a large image can take minutes on a busy machine


class RealNodes(BaseModel):
    folder: LabFolder
    manager_pid: int
    cgroups: list[Path]
    # The gateway, on the host's loopback. `/NODE/...` is that node's agent, and `/pods/ADDRESS/PORT/...` is a real pod.
    url: str

    def command(self, argv: Sequence[str | Path], *, node: str | None = None) -> list[str]:
        """Return the command line that runs `argv` as root on `node`, or else in the lab's network.

        The lab's network has the host's files and its own kube-proxy, so it outlives any node. Services, pods, nodes,
        cluster DNS and the addresses in `lab.variables()` are all reachable there.
        """
        if node is None:
            nsenter = [program_path("nsenter"), f"--target={self.manager_pid}", "--net", "--mount", "--wd=."]
            return [*nsenter, "--", *map(str, argv)]
        try:
            pid = int(real_folder(self.folder).node(node).pid_file.read_text())
        except (OSError, ValueError):
            cause = f"{shorten(node, 60)} is not a real node that is powered on."
            raise DroverError(Code.BAD_INPUT, cause, f"`kubectl get nodes -l {layout.LABEL}` lists them.") from None
        return [*nsenter_prefix(pid), *map(str, argv)]

    async def expose(self, port: int) -> str:
        """Let nodes and pods reach a port of the host's loopback, and return the `address:port` to use.

        The API server, Temporal, `drover serve` and the cloud emulators are exposed from the start.
        """
        await self._request("PUT", f"/ports/{port}")
        return f"{layout.ROUTER}:{port}"

    async def load_image(self, archive: Path) -> list[str]:
        """Import an OCI or Docker archive on every node, including those that boot later. Return its images' names."""
        return list(await self._request("POST", "/images", str(Path.cwd() / archive)))

    async def run_agents(self, wanted: bool) -> None:
        """Start or stop each node's own agent without waiting. Stopping it frees its port for a DaemonSet."""
        await self._request("PUT", "/agents", wanted)

    async def catch_up(self) -> None:
        """Wait until the machines have the faults that their Nodes' annotations list."""
        await self._request("POST", "/catch-up")

    async def reaches_services(self) -> bool:
        """Return whether the kube-proxy that `command` relies on has written its rules."""
        return bool(await self._request("GET", "/reaches-services"))

    async def set_machine(self, name: str, desired: DesiredMachine) -> None:
        """Apply the fake cloud's state to a machine, and wait until it is off or has started its kubelet."""
        await self._request("PUT", f"/machines/{name}", desired.model_dump())

    async def remove_machine(self, name: str, *, keep_disk: bool = False) -> None:
        """Remove a machine. With `keep_disk`, the next machine of that name inherits its disk and images."""
        await self._request("DELETE", f"/machines/{name}", keep_disk)

    async def _request(self, method: str, path: str, body: object = None) -> Any:
        connector = aiohttp.UnixConnector(f"/proc/{self.manager_pid}/cwd/{CONTROL_SOCKET}")
        try:
            async with (
                aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT) as session,
                session.request(method, f"http://manager{path}", json=body) as response,
            ):
                answer = await response.json()
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = f"The manager of the real nodes does not answer: {error}."
            raise DroverError(Code.LAB_FAILED, cause, f"Its log is in {self.folder.logs}.") from error
        if not response.ok:
            raise DroverError(next(code for code in Code if code == answer["code"]), answer["cause"], answer["way_out"])
        return answer
