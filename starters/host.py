"""`python -m starters.host`, which the chart sets as `agent.reset_command` and `agent.reboot_command`.

It acts immediately on the machine that it runs on, so it is deliberately not a `drover` command.
"""

from enum import StrEnum
from typing import Annotated

import typer

from drover.health import host_commands
from drover.health.check import Host, Unreadable
from drover.model.common.errors import Code, DroverError
from drover.model.common.text import as_sentence
from drover.settings import load_settings
from starters._support.run import run


class Action(StrEnum):
    RESET_GPU = "reset-gpu"
    REBOOT = "reboot"


def host(action: Action, gpu: Annotated[str, typer.Argument(help="The PCI address of the GPU to reset.")] = "") -> None:
    """Reset one of this machine's GPUs, or reboot this machine. Nothing is drained first."""
    if bool(gpu) != (action is Action.RESET_GPU):
        raise DroverError(Code.BAD_INPUT, "Give `reset-gpu ADDRESS`, or `reboot` alone.")
    try:
        if action is Action.REBOOT:
            host_commands.reboot_host()
        else:
            settings = load_settings()
            host_commands.reset_gpu(Host(settings.agent.root, settings.health.thresholds_for("")), gpu)
    except Unreadable as error:
        raise DroverError(Code.AGENT_FAILED, as_sentence(str(error))) from None


if __name__ == "__main__":
    run(host, "python -m starters.host")
