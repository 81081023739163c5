from pathlib import Path
from typing import Annotated

import typer

from starters._support.run import run
from starters.lab import announce_download, show_lab_instructions


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the lab, its UI and a worker running.")] = False,
    real: Annotated[
        bool, typer.Option("--real", help="Compare failed requests with kubectl drain's, on real kubelets. Needs root.")
    ] = False,
    directory: Annotated[
        Path | None, typer.Option("--dir", metavar="DIR", help="The directory for the lab's files. The logs are kept.")
    ] = None,
) -> None:
    """Fail a GPU in a local lab and watch Drover repair the node, even though its worker is killed half-way."""
    import signal

    from drover.lab.demo.runner import Demo, run_demo, run_demo_and_keep_lab
    from starters._output.terminal import out, print_line

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    announce_download(real_nodes=real)
    if keep:
        lab = run_demo_and_keep_lab(Demo.of(real_nodes=real), directory, out)
        print_line("The lab is still running, with a worker.")
        show_lab_instructions(directory, lab.console_link, lab.ui_url, lab.folder.logs)
    else:
        run_demo(Demo.of(real_nodes=real), directory, out)
        print_line("The lab is gone. `--keep` leaves it running, with its UI.", "dim")


if __name__ == "__main__":
    run(demo)
