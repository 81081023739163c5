"""Runs the short commands by which the lab builds, connects and inspects its real nodes."""

import asyncio
from contextlib import suppress
from pathlib import Path
from typing import IO

from drover.lab.real.prerequisites import PATH, program_path
from drover.model.common.errors import Code, DroverError


async def run_command(name: str, *arguments: object, stdin: str | IO[bytes] = "") -> str:
    """Run the command and return its output. If it fails, raise an error that quotes the output."""
    process = await asyncio.create_subprocess_exec(
        program_path(name),
        *map(str, arguments),
        stdin=asyncio.subprocess.PIPE if isinstance(stdin, str) else stdin,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.STDOUT,
        env={"PATH": PATH},
    )
    try:
        output, _ = await process.communicate(stdin.encode() if isinstance(stdin, str) else None)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
    text = output.decode(errors="replace").strip()
    if process.returncode:
        raise DroverError(Code.LAB_FAILED, f"{Path(name).name} exited with status {process.returncode}: {text[-600:]}")
    return text


def nsenter_prefix(pid: int) -> list[str]:
    """Return a command prefix that runs the rest of the command in the namespaces of a machine's first process."""
    kinds = ("--mount", "--uts", "--ipc", "--net", "--pid", "--cgroup")
    return [program_path("nsenter"), f"--target={pid}", *kinds, "env", "-i", f"PATH={PATH}"]
