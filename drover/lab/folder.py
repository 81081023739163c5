"""The paths of a lab's files. They are all in a subfolder of their own, so the lab never touches the user's files."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from filelock import FileLock, Timeout
from platformdirs import user_state_path

from drover.model.common.errors import Code, DroverError


@dataclass(frozen=True)
class LabFolder:
    root: Path

    @classmethod
    def under(cls, directory: Path | None) -> Self:
        return cls((directory or user_state_path("gpu-drover")).expanduser().resolve() / "drover-lab")

    @property
    def data(self) -> Path:
        """The folder for state and credentials, which is deleted when the lab stops."""
        return self.root / "data"

    @property
    def logs(self) -> Path:
        """The folder for logs, which is kept until the next start."""
        return self.root / "logs"

    @property
    def kubeconfig(self) -> Path:
        return self.data / "admin.kubeconfig"

    @property
    def worker_kubeconfig(self) -> Path:
        """The kubeconfig of the user `drover`, who has the chart's roles and whose writes the audit log records."""
        return self.data / "drover.kubeconfig"

    @property
    def server_kubeconfig(self) -> Path:
        return self.data / "server.kubeconfig"

    @property
    def rogue_kubeconfig(self) -> Path:
        """A kubeconfig that gives `drover` every right, to test the checker on writes that the roles would refuse."""
        return self.data / "rogue.kubeconfig"

    @property
    def settings(self) -> Path:
        return self.data / "settings.yaml"

    @property
    def certificate(self) -> Path:
        """The API server's certificate, valid for loopback, followed by its authority's certificate."""
        return self.data / "apiserver.crt"

    @property
    def key(self) -> Path:
        return self.data / "apiserver.key"

    @property
    def record(self) -> Path:
        return self.data / "lab.json"

    @property
    def audit_log(self) -> Path:
        return self.logs / "audit.jsonl"

    @property
    def supervisor_log(self) -> Path:
        return self.logs / "supervisor.log"

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Lock the folder and empty it for a new lab. Delete the data when the block ends."""
        lock = FileLock(self.root / "lock", blocking=False)
        try:
            self._adopt()
            lock.acquire()
        except Timeout:
            cause = f"A lab is already starting or running in {self.root.parent}."
            raise DroverError(Code.LAB_FAILED, cause, "Stop it with `drover lab down`, or use another --dir.") from None
        except OSError as error:
            cause = f"The lab cannot keep its files in {self.root.parent}: {error.strerror}."
            raise DroverError(Code.BAD_INPUT, cause, "Choose another --dir.") from error
        try:
            for folder in (self.data, self.logs):
                shutil.rmtree(folder, ignore_errors=True)
                folder.mkdir(mode=0o700)
            yield
        finally:
            self.discard_data()
            lock.release()

    def discard_data(self) -> None:
        shutil.rmtree(self.data, ignore_errors=True)

    def _adopt(self) -> None:
        mark = self.root / "made-by-drover"
        self.root.mkdir(mode=0o700, parents=True, exist_ok=True)
        if any(self.root.iterdir()) and not mark.exists():
            raise DroverError(Code.BAD_INPUT, f"{self.root} holds files that no lab made.", "Choose another --dir.")
        mark.touch()
