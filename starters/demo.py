from pathlib import Path
from typing import Annotated

import typer

from starters._support.run import run
from starters.lab import announce_download, show_directions


def demo(
    keep: Annotated[bool, typer.Option("--keep", help="Leave the lab, its UI and a worker running.")] = False,
    real: Annotated[
        bool, typer.Option("--real", help="Count failed requests on real kubelets, beside kubectl's. Needs root.")
    ] = False,
    directory: Annotated[
        Path | None,
        typer.Option("--dir", metavar="DIR", help="Where the lab keeps its files. Its logs stay.", show_default=False),
    ] = None,
) -> None:
    """Fail a GPU in a local lab and watch its node be repaired, with the worker killed half-way."""
    import signal

    from drover.lab.demo.show import Demo, show_and_clean_up, show_and_keep
    from starters._output.terminal import out, say

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    announce_download(real_nodes=real)
    if keep:
        lab = show_and_keep(Demo.of(real_nodes=real), directory, out)
        say("The lab is still running, with a worker.")
        show_directions(directory, lab.console_link, lab.ui_url, lab.folder.logs)
    else:
        show_and_clean_up(Demo.of(real_nodes=real), directory, out)
        say("The lab is gone. `--keep` leaves it running, with its UI.", "dim")


if __name__ == "__main__":
    run(demo)
