"""What the tests' forks have imported already."""

from drover.lab.runtime.forking import fork, preload

__all__ = ["fork"]

preload(
    "pytest",  # each fork imports the main module again
    "tests.support.processes.forked_commands",
    "tests.support.processes.forked_workers",
    "starters.cli",
    "drover.control.runbooks",
    "workers.runbook_worker",
    "rich.live",
    "tests.support.processes.warm_up",
)
