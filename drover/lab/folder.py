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


@dataclass
class LabFolder:
    root: Path

    def __post_init__(self) -> None:
        self.data = self.root / "data"  # state and credentials, which are deleted when the lab stops
        self.logs = self.root / "logs"  # kept until the next start
        self.kubeconfig = self.data / "admin.kubeconfig"
        # The worker's user is `drover`, who has the chart's roles and whose writes the audit log records.
        self.worker_kubeconfig = self.data / "drover.kubeconfig"
        self.server_kubeconfig = self.data / "server.kubeconfig"
        # This gives `drover` every right, to test the checker on writes that the roles would refuse.
        self.rogue_kubeconfig = self.data / "rogue.kubeconfig"
        self.settings = self.data / "settings.yaml"
        self.certificate = self.data / "apiserver.crt"  # the API server's, for loopback, and then its authority's
        self.key = self.data / "apiserver.key"
        self.record = self.data / "lab.json"
        self.audit_log = self.logs / "audit.jsonl"
        self.supervisor_log = self.logs / "supervisor.log"

    @classmethod
    def under(cls, directory: Path | None) -> Self:
        return cls((directory or user_state_path("gpu-drover")).expanduser().resolve() / "drover-lab")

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
