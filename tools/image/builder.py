"""Runs buildah and mmdebstrap so that all they write stays in the user's cache folder."""

import json
import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from filelock import FileLock
from platformdirs import user_cache_path

from drover.model.common.errors import Code, DroverError
from drover.servers.process import log_tail

_PROGRAMS = ("buildah", "mmdebstrap")
# The namespaces end with the command or with this process, and take the command's mounts and processes with them.
_IN_NAMESPACES = (
    "setpriv",
    "--pdeathsig=KILL",
    "unshare",
    "--mount",
    "--pid",
    "--fork",
    "--kill-child",
    "--mount-proc",
)
# No option moves the files that buildah keeps in these folders, so it gets empty ones.
_HIDDEN = (Path("/var/cache"), Path("/var/lib"))


@dataclass(frozen=True)
class ImageBuilder:
    folder: Path
    log: IO[str]

    @property
    def scratch(self) -> Path:
        return self.folder / "scratch"

    def run(self, *command: str | Path, output: IO[str] | int | None = None) -> str:
        """Run the command, and return what it printed if `output` is a pipe. By default its output goes to the log."""
        hiding = [f"mount -t tmpfs tmpfs {folder}" for folder in _HIDDEN if not self.folder.is_relative_to(folder)]
        done = subprocess.run(
            [*_IN_NAMESPACES, "sh", "-c", " && ".join([*hiding, 'exec "$@"']), "sh", *command],
            env=os.environ | {"TMPDIR": str(self.scratch), "CONTAINERS_CONF": str(self.scratch / "containers.conf")},
            stdin=subprocess.DEVNULL,
            stdout=output or self.log,
            stderr=self.log,
            text=True,
            check=False,
        )
        if done.returncode:
            last_lines = log_tail(Path(self.log.name), 15)
            cause = f"{command[0]} exited with status {done.returncode}. Its last lines:\n{last_lines}\n"
            raise DroverError(Code.LAB_FAILED, cause, f"The whole log is {self.log.name}.")
        return (done.stdout or "").strip()

    def buildah(self, *arguments: str | Path, output: int | None = None) -> str:
        storage = (f"--root={self.folder / 'storage'}", f"--runroot={self.scratch / 'run'}", "--storage-driver=overlay")
        return self.run("buildah", *storage, *arguments, output=output)

    def buildah_output(self, *arguments: str | Path) -> str:
        """Run buildah, and return what it printed."""
        return self.buildah(*arguments, output=subprocess.PIPE)


def why_cannot_build() -> str:
    """Return why this machine cannot build the image, or "" if it can."""
    if os.geteuid() != 0:
        return "Building the image requires root."
    if missing := [program for program in _PROGRAMS if not shutil.which(program)]:
        return f"Building the image requires Debian's {' and '.join(missing)}."
    return ""


@contextmanager
def exclusive_builder() -> Iterator[ImageBuilder]:
    """Yield a builder after waiting for any other build, because builds share their cache."""
    if cause := why_cannot_build():
        raise DroverError(Code.LAB_FAILED, cause, f"Run it as root, after `apt-get install {' '.join(_PROGRAMS)}`.")
    folder = user_cache_path("gpu-drover") / "image"
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / "lock"), (folder / "build.log").open("w") as log:
        builder = ImageBuilder(folder, log)
        shutil.rmtree(builder.scratch, ignore_errors=True)  # A build that was killed leaves it.
        builder.scratch.mkdir(mode=0o700)
        networks = json.dumps(str(builder.scratch / "networks"))
        (builder.scratch / "containers.conf").write_text(f"[network]\nnetwork_config_dir = {networks}\n")
        try:
            builder.buildah("rm", "--all")  # It also leaves its working containers.
            yield builder
        finally:
            shutil.rmtree(builder.scratch, ignore_errors=True)
