"""Lists the modules that the tests' fork server imports in advance."""

from drover.lab.runtime.forking import fork, preload

__all__ = ["fork"]

preload(
    "pytest",  # Each fork imports the main module again.
    "tests.support.processes.forked_commands",
    "tests.support.processes.forked_workers",
    "starters.cli",
    "drover.control.runbooks",
    "workers.runbook_worker",
    "rich.live",
    "tests.support.processes.warm_up",
)
