"""Records what a run did and when, to be read alongside the processes' logs."""

from datetime import UTC, datetime
from pathlib import Path


class Journal:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def note(self, line: str) -> None:
        with (self.folder / "journal.log").open("a") as file:
            file.write(f"{datetime.now(UTC):%H:%M:%S.%f} {line}\n")
