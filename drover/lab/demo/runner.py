"""Starts a lab, runs the demo in it, and then stops or keeps the lab."""

import asyncio
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.text import Text

from drover.lab.access import Lab
from drover.lab.demo import real_demo
from drover.lab.demo.comparison import demo_failures, show_comparison
from drover.lab.demo.context import checked_demo
from drover.lab.demo.demo_workloads import JOB, ON_FAILED_GPU, POD_START, SERVER, STORE
from drover.lab.demo.screen import DemoScreen
from drover.lab.demo.with_drover import repair_with_drover
from drover.lab.demo.with_kubectl import drain_with_kubectl
from drover.lab.kube.mirror import mirroring
from drover.lab.runtime.background import add_worker, start_lab, stop_lab
from drover.lab.runtime.running import LabOptions, running_lab
from drover.model.common.errors import DroverError


@dataclass(frozen=True)
class Demo:
    options: LabOptions
    nodes: str  # a description, such as "4 simulated GPU nodes"
    show: Callable[[Lab, DemoScreen], Coroutine[None, None, None]]

    @classmethod
    def of(cls, *, real_nodes: bool) -> "Demo":
        if real_nodes:
            options = real_demo.OPTIONS
            return cls(options, f"{options.real_nodes} nodes with real kubelets", real_demo.show_failed_requests)
        options = LabOptions(pod_start=POD_START, worker=False, server=True)
        return cls(options, f"{options.nodes} simulated GPU nodes", _show_repair)


def run_demo(demo: Demo, directory: Path | None, console: Console) -> None:
    async def in_a_lab(where: Path) -> None:
        screen = _opening(demo, console)
        async with running_lab(where, demo.options) as lab:
            await demo.show(lab, screen)

    if directory:
        asyncio.run(in_a_lab(directory))
        return
    with TemporaryDirectory(prefix="drover-demo-") as scratch:
        try:
            asyncio.run(in_a_lab(Path(scratch)))
        except DroverError as error:
            if scratch in error.way_out:
                error.way_out = "To keep the logs, run the demo again with --dir."
            raise


def run_demo_and_keep_lab(demo: Demo, directory: Path | None, console: Console) -> Lab:
    """Run the demo in a background lab, which is left running only if the demo succeeds."""
    screen = _opening(demo, console)
    lab = start_lab(directory, demo.options)
    try:
        asyncio.run(demo.show(lab, screen))
        add_worker(directory)
    except BaseException:
        stop_lab(directory)
        raise
    return lab


def _opening(demo: Demo, console: Console) -> DemoScreen:
    screen = DemoScreen(console)
    screen.narrate(f"Starting the lab: real Temporal and Kubernetes, {demo.nodes}.")
    return screen


async def _show_repair(lab: Lab, screen: DemoScreen) -> None:
    async with checked_demo(lab, screen) as demo:
        others = f"a StatefulSet ({STORE}), a Job ({JOB}) and another Deployment ({ON_FAILED_GPU})"
        screen.narrate(f"The workloads are a one-replica model server ({SERVER}), {others}.")
        screen.narrate(f"A PodDisruptionBudget (PDB) with minAvailable: 1 protects {SERVER}.")
        async with mirroring(demo.board.nodes, demo.board.pods), screen.showing(demo.board):
            with_pdb, without_pdb = await drain_with_kubectl(demo)
            drover = await repair_with_drover(demo)
    show_comparison(screen.console, drover, with_pdb, without_pdb)
    demo.raise_on_failure(demo_failures(drover))
    screen.console.print(Text(f"No invariant was broken by any of Drover's {demo.writes} writes.", "bold green"))
