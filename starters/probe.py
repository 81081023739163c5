from typing import Annotated

import typer

from starters._support import options
from starters._support.run import run

Only = Annotated[
    list[str] | None,
    typer.Option(metavar="CHECK|DIMENSION", help="Run only these checks or dimensions, such as ecc,gpu."),
]
Gpus = Annotated[int | None, typer.Option(metavar="N", min=0, max=1024, help="How many GPUs there should be.")]
Root = Annotated[str | None, typer.Option(metavar="DIR", help="Where the host's file system is mounted.")]
Kmsg = Annotated[
    str | None, typer.Option(metavar="FILE", help="Only list the GPU faults in a saved kernel log (- for stdin).")
]


def probe(
    only: Only = None, gpus: Gpus = None, root: Root = None, kmsg: Kmsg = None, as_json: options.Json = False
) -> None:
    """Check this machine's health, without a cluster or Temporal. Exits with 1 if a check fails."""
    from drover.model.common.errors import Code, DroverError

    if kmsg is None:
        _check_machine(only or [], gpus, "/" if root is None else root, as_json=as_json)
    elif only or gpus is not None or root is not None:
        raise DroverError(Code.BAD_INPUT, "--kmsg reads a file and runs no check.", "Drop --only, --gpus and --root.")
    else:
        _list_faults(kmsg, as_json=as_json)


def _check_machine(only: list[str], gpus: int | None, root: str, *, as_json: bool) -> None:
    import asyncio
    import os
    import socket
    from collections import Counter

    from drover.health.check import Host
    from drover.health.checks import CHECKS
    from drover.health.machine import LocalMachine
    from drover.health.runner import CheckRunner
    from drover.model.common.errors import Code, DroverError
    from drover.model.health.results import State
    from drover.model.health.rules import CheckConfig
    from drover.settings import load_settings
    from drover.yaml_files import expand_path
    from starters._output.health import show_check_results
    from starters._output.terminal import print_line, show_json

    folder = expand_path(root).absolute()
    if not root or not os.access(folder, os.X_OK) or not folder.is_dir():
        raise DroverError(Code.BAD_INPUT, f"--root: {root!r} is not a folder that can be read.")
    health = load_settings().health
    names = [name for value in only for name in value.lower().replace(",", " ").split()]
    config = CheckConfig(limits=health.thresholds_for(""), only=names, gpus=health.gpus if gpus is None else gpus)
    report = asyncio.run(CheckRunner(CHECKS, LocalMachine(Host(folder, config.limits))).run_checks(config))
    states = Counter(result.state for result in report.results)
    if as_json:
        show_json(report.model_copy(update={"node": socket.gethostname()}).model_dump(mode="json"))
    else:
        show_check_results(report.results)
        print_line()
        print_line(", ".join(f"{states[state]} {state}" for state in reversed(State) if states[state]) + ".")
    if states[State.FAILED]:
        raise typer.Exit(1)


def _list_faults(file: str, *, as_json: bool) -> None:
    from drover.health.kernel.saved_log import faults_in_file
    from drover.settings import load_settings
    from drover.yaml_files import expand_path
    from starters._output.terminal import print_line, show_json, show_table

    faults = faults_in_file(None if file == "-" else expand_path(file), load_settings().health.thresholds_for(""))
    if as_json:
        show_json(faults)
    elif faults:
        rows = (["" if value is None else str(value) for value in fault.values()] for fault in faults)
        show_table([name.upper() for name in faults[0]], rows)
    else:
        print_line("The log shows no GPU fault.")


if __name__ == "__main__":
    run(probe)
